"""Tells the audit whose rows a batch changes."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import sqlalchemy as sa

from sweeper.db.sql import Condition, Expression, labelled
from sweeper.db.table import Key, Table
from sweeper.engine.audit import Lines
from sweeper.engine.context import Pass
from sweeper.fleet.stores import Store
from sweeper.fleet.units import Unit, as_text
from sweeper.state.audit import Line
from sweeper.toolkit.rows import Chosen, Rows

Owner = tuple[Any, ...]  # a row's values for `RowAudit.ids`


def line_of(unit: Unit | None, table: str, action: str) -> Line:
    """The line for items that are all the unit's."""
    return Line(table, action, unit.tenant_id, unit.scope_id) if unit else Line(table, action)


class RowAudit:
    """Counts the rows of a store's table by tenant and scope, and records what is done to them."""

    def __init__(self, sweep: Pass, store: Store, table: Table, action: str = "deleted") -> None:
        self._sweep, self._store, self._table = sweep, store, table
        self._columns = sweep.owner_columns(store, table)
        self.line = line_of(store, store.tables.shown(table), action)
        # What says whose a row is. With none, every row is the store's.
        self.ids: list[Expression] = [table.id_text(name) for name in self._columns if name]

    def lines(self, owners: Iterable[tuple[Owner, int]], like: Line | None = None) -> Lines:
        """Lines for so many rows of each owner. `like` gives another table or action."""
        lines: Lines = Counter()
        for owner, count in owners:
            lines[self._line(owner, like or self.line)] += count
        return lines

    def count(self, rows: Condition, connection: sa.Connection | None = None) -> Lines:
        """Count the table's rows that meet a condition."""
        query = sa.select(*self._selected).select_from(self._table.sql).where(rows)
        return self.count_query(query, self.line, connection)

    def count_query(
        self, owners: sa.Select[Any], like: Line, connection: sa.Connection | None = None
    ) -> Lines:
        """Count the rows of a query whose first columns are `ids`."""
        database, found = self._store.database, owners.subquery()
        ids = list(found.c)[: len(self.ids)]
        query = sa.select(*ids, sa.func.count()).select_from(found).group_by(*ids)
        counted = database.tuples_on(connection, query) if connection else database.tuples(query)
        return self.lines(((row[:-1], row[-1]) for row in counted), like)

    def by_key(self, rows: Rows, keys: Sequence[Key]) -> dict[Key, Line]:
        """The line of each of these rows. It is empty if the table names no owners."""
        if not self.ids:
            return {}
        table, width = self._table, len(self.ids)
        query = sa.select(*self._selected, *table.of(rows.key)).where(table.among(rows.key, keys))
        found = rows.database.tuples(query)
        lines = {owner: self._line(owner, self.line) for owner in {row[:width] for row in found}}
        return {row[width:]: lines[row[:width]] for row in found}

    def record(self, counted: Lines, changed: int) -> None:
        """Record a statement that changed so many rows, of those counted in its transaction."""
        audit, excess = self._sweep.audit, max(0, changed - counted.total())
        if len(counted) == 1:
            audit.record(Counter(dict.fromkeys(counted, changed)))
        elif counted.total() == changed:
            audit.record(counted)
        elif changed:  # the application or a trigger changed some between the two
            audit.record(Counter({line: n + excess for line, n in counted.items()}), exact=False)

    def delete(self, connection: sa.Connection, statement: sa.Delete) -> int:
        """Run a DELETE on the table, record it, and count its rows."""
        if self.ids and not self._table.info.unique_keys:  # a view may not allow RETURNING
            assert statement.whereclause is not None
            counted = self.count(statement.whereclause, connection)
            self.record(counted, gone := connection.execute(statement).rowcount)
            return gone
        if self.ids:
            returning = statement.returning(*self._selected)
            owners = Counter(self._store.database.tuples_on(connection, returning))
        else:
            owners = Counter({(): connection.execute(statement).rowcount})
        self._sweep.audit.record(self.lines(owners.items()))
        return owners.total()

    def remove(self, batch: Chosen) -> int:
        """As `Chosen.remove`, and record it."""

        def transaction(connection: sa.Connection) -> int:
            gone = self.delete(connection, batch.delete())
            batch.database.confirm_unchanged(connection, batch.table)
            return gone

        return batch.confirm(batch.database.write(transaction))

    @property
    def _selected(self) -> Sequence[Expression]:
        return labelled("owner", self.ids or [sa.literal(1)])

    def _line(self, owner: Owner, like: Line) -> Line:
        ids = (None if id in (None, "") else as_text(id) for id in owner)
        tenant, scope = (next(ids) if name else None for name in self._columns)
        return Line(like.table, like.action, tenant or like.tenant_id, scope or like.scope_id)
