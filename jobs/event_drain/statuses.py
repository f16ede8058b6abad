"""A column that marks an outbox's rows by a status: text, an enum, a number or a flag."""

import sqlalchemy as sa

from sweeper import Database, Rejected, SweeperError, Table, Transient, sql

from .settings import StatusSettings, StatusValue, is_number


class _Undo(Exception):
    """Rolls a trial back."""


class StatusColumn:
    """The conditions on one table's status.

    Values are literals, since SQLite matches a partial index to no parameter.
    """

    def __init__(self, database: Database, table: Table, settings: StatusSettings) -> None:
        """Raises if the column is missing, or its type cannot hold one of the values."""
        self._table = table
        _check_column(table, settings)
        self.column = table.column(settings.column)
        (self.stored,) = table.of([self.column])
        pending = [self._value(value) for value in settings.pending_values]
        self.pending: sql.Condition = self.stored.in_(pending)
        self.other = sa.or_(self.stored.is_(None), self.stored.not_in(pending))
        self.shipped: sql.Condition = sa.false()
        self.change: dict[sql.Expression, object] = {}
        self.index_condition = ""
        for value in settings.values:
            self._check_fits(database, value)
        if settings.shipped is not None:
            self._add_shipped(database, settings.shipped, pending)

    def __str__(self) -> str:
        return f"{self._table}.{self.column.name}"

    def try_change(
        self, database: Database, among: sql.Condition, values: dict[sql.Expression, object]
    ) -> None:
        """Mark one pending row and roll back. Raise if a constraint or a trigger forbids it."""
        table = self._table
        first = sa.select(*table.of(table.key)).where(among).limit(1)

        def trial(connection: sa.Connection) -> None:
            row = table.among(table.key, database.tuples_on(connection, first))
            connection.execute(sa.update(table.sql).values(values).where(row, among))
            table.dialect.check_deferred(connection)
            if database.tuples_on(connection, first.where(row)):
                raise Rejected("a trigger or a policy keeps the row pending")
            raise _Undo

        try:
            database.write(trial)
        except _Undo:
            pass
        except Rejected as error:
            raise SweeperError(
                f"{self} cannot be set to the value in `status.shipped`, so nothing was shipped"
                f" ({error}); correct that value, or name under `columns` as `drained_at` a time"
                " that must be set with it"
            ) from None

    def _add_shipped(
        self, database: Database, value: StatusValue, pending: list[sql.Expression]
    ) -> None:
        shipped = self._value(value)
        if not self._table.dialect.compares_any_types and database.value(
            sa.select(self._cast(value).in_(pending))
        ):
            raise SweeperError(f"in {self}, {value!r} is both pending and shipped")
        self.shipped = self.stored == shipped
        self.change = {self.stored: shipped}
        # Both searches repeat this, so one partial index serves them. Unlike <>, the ranges can
        # also use an ordinary index.
        name, literal = sql.quoted(self.column.name), self._literal(value)
        self.index_condition = f"{name} IS NULL OR {name} < {literal} OR {name} > {literal}"
        unshipped = sa.or_(self.stored.is_(None), self.stored < shipped, self.stored > shipped)
        self.pending &= unshipped
        self.other &= unshipped

    def _check_fits(self, database: Database, value: StatusValue) -> None:
        cause = ""
        if self._table.dialect.compares_any_types:
            fits = self.column.family not in ("integer", "number") or is_number(value)
        else:
            try:  # a cast cuts text that is too long, which then differs
                fits = database.value(sa.select(self._cast(value) == self._value(value)))
            except Transient:
                raise
            except SweeperError as error:
                fits, cause = False, f" ({error})"
        if not fits:
            raise SweeperError(
                f"{self} has the type {self.column.type}, which cannot hold {value!r}{cause};"
                " correct `status`"
            )

    def _cast(self, value: StatusValue) -> sql.Expression:
        return sa.cast(self._value(value), sql.Declared(self.column.type))

    def _value(self, value: StatusValue) -> sql.Expression:
        return sql.fragment(self._literal(value))

    def _literal(self, value: StatusValue) -> str:
        dialect = self._table.dialect
        text = dialect.boolean_text(value) if isinstance(value, bool) else str(value)
        if dialect.compares_any_types and not isinstance(value, str):
            return text
        return "'" + text.replace("'", "''") + "'"  # which is read as the column's type


def _check_column(table: Table, settings: StatusSettings) -> None:
    table.require(settings.column)
    column = table.column(settings.column)
    if settings.shipped is not None and column.generated:
        raise SweeperError(f"{table}.{column.name} is generated, so the drain cannot set it")
    for name in ("id", "payload"):
        if column == table.column(name):
            raise SweeperError(f"{table}.{column.name} cannot be both `status` and `{name}`")
    if column == table.column("drained_at"):
        raise SweeperError(
            f"{table}.{column.name} cannot be both `status` and `drained_at`, which takes a time;"
            " take it out of `columns`"
        )
