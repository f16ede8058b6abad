"""The SQL of a drain. Stores of one shape share one set of statements."""

from typing import Any, Literal

import sqlalchemy as sa

from sweeper import Database, SweeperError, Table, as_text, relations, sql

from . import identity, stamps
from .envelopes import envelope_of
from .large_objects import LargeObjectFiller
from .payloads import Payloads
from .settings import Settings
from .statuses import StatusColumn

# A batch brings this much of each payload, and a longer one is read alone. That bounds memory.
INLINE = 16 << 10

# A row's key, after its `order_by` value where it is used to page.
Position = tuple[Any, ...]
# Which rows are a scope's: "any" row, "only" those with its id, or its "own", which adds NULL ids.
ScopeFilter = Literal["any", "only", "own"]
Query = sa.Select[*tuple[Any, ...]]


class Queries:
    """The statements for one outbox table, and the facts about it that decide them."""

    def __init__(
        self, database: Database, table: Table, settings: Settings, payloads: Payloads
    ) -> None:
        """Raises if the table is not one that these settings can drain."""
        _require_columns(table, settings)
        if settings.payload_format != "json":
            _require_utf8(database, table)
        self.table = table
        self.status = StatusColumn(database, table, settings.status) if settings.status else None
        stamps.check_column(database, table, marks_rows=not self.status)
        status = self.status.column.name if self.status else None
        self.envelope = envelope_of(settings.envelope, table, payloads, status)

        unmarked: sql.Condition = sa.true()
        self.last_stamps = None
        if self.status:
            unmarked = self.status.pending
        elif "drained_at" in table:
            unmarked, self.last_stamps = table["drained_at"].is_(None), stamps.last_stamps(table)
        self.covered = sql.fragment(settings.where) if settings.where else sa.true()
        self.pending = sa.and_(unmarked, self.covered)
        # Written so that no planner prefers the index of pending rows to the key. It lacks `where`,
        # since rows are read in UTC, and one that has shipped is marked even if time has moved on.
        self.still_pending = sa.func.coalesce(unmarked, sa.false())

        # Where the id alone is not unique, a stamp by id would mark rows that never shipped.
        row_id, first = table.column("id"), table.column(settings.order_by)
        self.key = [row_id] if table.is_unique("id") else list(dict.fromkeys([row_id, *table.key]))
        self.key_columns = table.of(self.key)
        self._position = table.of(self.key if first == row_id else [first, *self.key])
        self._order = list(self._position)
        if first.nullable:
            self._order[0] = self._order[0].nulls_first()
        self._first_is_nullable = first.nullable
        self._largest = settings.max_event_bytes
        self._pages: dict[object, Query] = {}
        self._rows: dict[int, Query] = {}

        reuses_ids = relations.reuses_ids(database, table.info, row_id)
        if reuses_ids and settings.after_ship == "delete":
            raise SweeperError(
                f"SQLite gives the ids of rows deleted from {table} to new events, which readers"
                f" would drop as duplicates; declare {row_id.name} INTEGER PRIMARY KEY"
                ' AUTOINCREMENT, or add a `drained_at` column and set after_ship = "stamp" with'
                " `prune_after`"
            )
        self.ids_repeat = reuses_ids or not table.is_unique("id")
        # SQLite hands out the highest id plus one, so while that row stays no id comes again.
        highest = sa.select(sa.func.max(table.sql.alias().c[row_id.name])).scalar_subquery()
        self.removable = table["id"] < highest if reuses_ids else sa.true()

        # Whether a row is acknowledged only if unchanged. Its version tells, if it has one.
        self.checks_unchanged = self.ids_repeat or settings.removes_rows
        self.checks_unchanged |= bool(settings.status or settings.where)
        self.version = table.dialect.version(table) if self.checks_unchanged else []
        self.large_objects = None
        if table.dialect.large_objects:
            self.large_objects = LargeObjectFiller(table, self.envelope.places, self._largest)

    def page(self, scope: ScopeFilter, cursor: Position | None) -> Query:
        """The positions of pending rows after `cursor`. Bind `scope`, `limit` and `at0` onwards."""
        variant = scope, cursor and cursor[0] is None
        if variant not in self._pages:
            query = sa.select(*self._position).where(
                self.pending, self.of_scope(scope), self._after(cursor)
            )
            self._pages[variant] = query.order_by(*self._order).limit(sa.bindparam("limit"))
        return self._pages[variant]

    def pending_so_far(self, database: Database) -> sql.Condition:
        """The rows whose `order_by` is no higher than that of any which is pending now."""
        first = self._position[0]
        descending = first.desc().nulls_last() if self._first_is_nullable else first.desc()
        found = database.tuples(sa.select(first).where(self.pending).order_by(descending).limit(1))
        highest = found[0][0] if found else None
        if isinstance(highest, str) and as_text(highest) != highest:  # not UTF-8, so no parameter
            return sa.true()
        so_far = first <= sql.bind(highest)
        return so_far | first.is_(None) if self._first_is_nullable else so_far

    def of_scope(self, scope: ScopeFilter) -> sql.Condition:
        column = self.table["scope_id"]
        if scope == "any":
            return sa.true()
        same = column == sql.bind(name="scope")
        return same if scope == "only" else sa.or_(same, column.is_(None))

    def scan(self, after_scope: object, until_scope: object, limit: int) -> Query:
        """The scope and position of pending rows in a shared store, scope after scope."""
        scope = self.table["scope_id"]
        later = scope.is_not(None) if after_scope is None else scope > sql.bind(after_scope)
        query = sa.select(scope.label("scope"), *self._position).where(self.pending, later)
        if until_scope is not None:
            query = query.where(scope <= sql.bind(until_scope))
        return query.order_by(scope, *self._order).limit(limit)

    def rows(self, chosen: sql.Condition, payload: int = INLINE) -> Query:
        """Each row's key, any `version`, its envelope's columns, and the start of its payload."""
        if payload not in self._rows:
            columns = [*self.key_columns, *self.version, *self.envelope.columns]
            self._rows[payload] = sa.select(*sql.labelled("c", [*columns, self._payload(payload)]))
        return self._rows[payload].where(chosen)

    def whole_payload(self, chosen: sql.Condition) -> Query:
        return sa.select(self._payload(self._largest + 1)).where(chosen)

    def versions(self, chosen: sql.Condition) -> Query:
        """Each row's key, and its `version` or else all that was read of it."""
        if self.version:
            return sa.select(*self.key_columns, *self.version).where(chosen)
        return self.rows(chosen, self._largest + 1)

    def _payload(self, length: int) -> sql.Expression:
        table = self.table
        return table.dialect.head(table["payload"], table.column("payload"), length)

    def _after(self, cursor: Position | None) -> sql.Condition:
        if cursor is None:
            return sa.true()
        (first, *rest), at = self._position, [sql.bind(name=f"at{n}") for n in range(len(cursor))]
        if cursor[0] is not None:
            return sql.after(self._position, at)
        return sa.or_(first.is_not(None), sql.after(rest, at[1:]) if rest else sa.false())


def _require_columns(table: Table, settings: Settings) -> None:
    table.require(settings.order_by)
    if "drained_at" not in table:
        _check_without_stamp(table, settings)
    # A plain row is whole without a payload, unless the settings speak of one.
    named = "payload" in table.settings.columns or settings.payload_format != "json"
    if settings.envelope == "platform" or settings.schemas or named:
        table.require("payload")
    if settings.schemas:
        table.require("type")
    if settings.envelope == "plain":
        identity.check_names(table)


def _require_utf8(database: Database, table: Table) -> None:
    """Text is read as the bytes that are stored, and UTF-16 would pass for UTF-8 full of NULs."""
    column = table.column("payload")
    if column.family == "bytes" or not table.dialect.is_file:
        return
    if database.value(sa.select(table.dialect.head(sql.fragment("'a'"), column, 2))) != b"a":
        raise SweeperError(
            f"the database of {table} stores text as UTF-16; convert it to UTF-8, or keep payloads"
            " in a BLOB column"
        )


def _check_without_stamp(table: Table, settings: Settings) -> None:
    if settings.status and "drained_at" in table.settings.columns:
        table.require("drained_at")
    if settings.status and settings.prune_after:
        raise SweeperError(
            f"`prune_after` needs the time at which a row shipped, and {table} has no column"
            " 'drained_at'; name such a column under `columns`, or set"
            ' after_ship = "delete" in its place'
        )
    if not settings.status and settings.after_ship == "stamp":
        raise SweeperError(
            f"the table {table} has no column 'drained_at' to take the stamp; name your time"
            " column under `columns`, your status or flag under `status`, or set"
            ' after_ship = "delete"'
        )
