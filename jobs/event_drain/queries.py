"""The SQL of a drain. Stores of one shape share one set of statements."""

from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa

from sweeper import SweeperError, Table, sql

from .envelopes import Plain, Platform
from .payloads import Payloads
from .settings import Settings

# A batch brings this much of each payload, and a longer one is read alone. That bounds memory.
INLINE = 16 << 10

Position = tuple[Any, ...]
Query = sa.Select[*tuple[Any, ...]]


class Queries:
    def __init__(self, table: Table, settings: Settings, payloads: Payloads) -> None:
        table.require(settings.order_by)
        if settings.after_ship == "stamp" and "drained_at" not in table:
            raise SweeperError(
                f"the table {table} has no column 'drained_at' to take the stamp; add a time"
                ' column, name yours under `columns`, or set after_ship = "delete"'
            )
        # A plain row is whole without a payload, unless the settings speak of one.
        if (
            settings.envelope == "platform"
            or settings.schemas
            or "payload" in table.settings.columns
        ):
            table.require("payload")
        if settings.schemas:
            table.require("type")
        self.table = table
        form: type[Platform | Plain] = Platform if settings.envelope == "platform" else Plain
        self.envelope = form(table, payloads)
        self.pending = table["drained_at"].is_(None) if "drained_at" in table else sa.true()

        # Where the id alone is not unique, a stamp by id would mark rows that never shipped.
        identity = table.column("id")
        self.key = (
            [identity] if table.is_unique("id") else list(dict.fromkeys([identity, *table.key]))
        )
        first = table.column(settings.order_by)
        self._position = table.of(self.key if first == identity else [first, *self.key])
        self._order = list(self._position)
        if first.nullable:
            self._order[0] = self._order[0].nulls_first()
        self._largest = settings.max_event_bytes
        self._pages: dict[object, Query] = {}

    def page(self, scope: str, cursor: Position | None) -> Query:
        """The positions of pending rows after `cursor`. Bind `scope`, `limit` and `at0` onwards.

        `scope` is "any", "only" for the bound scope's rows, or "own" for all but another's.
        """
        variant = scope, cursor and cursor[0] is None
        if variant not in self._pages:
            query = sa.select(*self._position).where(
                self.pending, self.of_scope(scope), self._after(cursor)
            )
            self._pages[variant] = query.order_by(*self._order).limit(sa.bindparam("limit"))
        return self._pages[variant]

    def of_scope(self, scope: str) -> sql.Condition:
        column = self.table["scope_id"]
        if scope == "any":
            return sa.true()
        same = column == sql.bind(name="scope")
        return same if scope == "only" else sa.or_(same, column.is_(None))

    def survey(self, after_scope: object, until_scope: object, limit: int) -> Query:
        """The scope and position of pending rows in a shared store, scope after scope."""
        scope = self.table["scope_id"]
        later = scope.is_not(None) if after_scope is None else scope > sql.bind(after_scope)
        query = sa.select(scope.label("scope"), *self._position).where(self.pending, later)
        if until_scope is not None:
            query = query.where(scope <= sql.bind(until_scope))
        return query.order_by(scope, *self._order).limit(limit)

    def rows(self, keys: Sequence[Position]) -> Query:
        """Each row's key, its envelope's columns, and the start of its payload."""
        columns = [*self.table.of(self.key), *self.envelope.columns, self._payload(INLINE)]
        labelled = [column.label(f"c{n}") for n, column in enumerate(columns)]
        return sa.select(*labelled).where(self.chosen(keys))

    def whole_payload(self, key: Position) -> Query:
        return sa.select(self._payload(self._largest + 1)).where(self.chosen([key]))

    def chosen(self, keys: Sequence[Position]) -> sql.Condition:
        # Written so that no planner prefers the index of pending rows to the key.
        pending = sa.func.coalesce(self.pending, sa.true())
        return sa.and_(self.table.among(self.key, keys), pending)

    def _payload(self, length: int) -> sql.Expression:
        payload = self.table["payload"]
        if self.table.shape.dialect == "sqlite":
            payload = sa.cast(payload, sql.Declared("BLOB"))
            # Its substr of an empty blob is NULL, which would pass for an erased payload.
            return sa.func.coalesce(sa.func.substr(payload, 1, length), payload)
        if self.table.column("payload").family != "bytes":
            payload = self.table.text("payload")
        return sa.func.substr(payload, 1, length)

    def _after(self, cursor: Position | None) -> sql.Condition:
        if cursor is None:
            return sa.true()
        (first, *rest), at = self._position, [sql.bind(name=f"at{n}") for n in range(len(cursor))]
        if cursor[0] is not None:
            return sql.after(self._position, at)
        return sa.or_(first.is_not(None), sql.after(rest, at[1:]) if rest else sa.false())
