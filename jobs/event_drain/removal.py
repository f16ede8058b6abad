"""Deletes an outbox's rows, and no others."""

import sqlalchemy as sa

from sweeper import Database, RowAudit, SweeperError, Table, refuse_cascades, side_effects, sql


class Remover:
    """Deletes from one table, and refuses where a cascade or a trigger would reach further."""

    def __init__(self, database: Database, table: Table) -> None:
        """Raises if the catalog shows that a delete would reach other rows."""
        refuse_cascades(database, table)
        self._table = table
        self._has_triggers = side_effects.possible(database, [table.info])
        if self._has_triggers and (others := side_effects.foreseen(database, [table.info])):
            raise self._refusal(others[0])

    def delete(self, connection: sa.Connection, condition: sql.Condition, audit: RowAudit) -> int:
        """Delete and count the rows. If a trigger reaches others, raise so that it rolls back."""
        statement = sa.delete(self._table.sql).where(condition)
        if not self._has_triggers:
            return audit.delete(connection, statement)
        with side_effects.counted(connection, [self._table.info]) as changed:
            gone = audit.delete(connection, statement)
        changed[str(self._table)] -= gone
        del changed[side_effects.LARGE_OBJECTS]  # as lo_manage does; their content has shipped
        if others := sorted(+changed):
            raise self._refusal(others[0])
        return gone

    def _refusal(self, other: str) -> SweeperError:
        return SweeperError(
            f"deleting from {self._table} sets off a trigger or a rule that removes or changes"
            f" other rows in {other}; only stamp its rows, and remove them with a retention job"
        )
