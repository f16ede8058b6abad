"""A store's `schedule_state` and newest events, read for many scopes at once."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

import sqlalchemy as sa

from sweeper import Pass, PassFailed, Scope, Store, SweeperError, Table, sql

# An event from further in the future would keep its type fresh until then.
_CLOCK_SKEW = timedelta(hours=1)


@dataclass(frozen=True)
class StateRow:
    """A row of `schedule_state` as it was last read or written. It may not exist yet."""

    scope: Scope
    kind: str
    key: str
    exists: bool = False
    stamp: Any = None  # `last_run_at`, as the store holds it
    status: str | None = None


class ScopePage:
    """The rows and newest events of some scopes of one store."""

    def __init__(self, sweep: Pass, store: Store, scopes: list[Scope], types: list[str]) -> None:
        self.store = store
        self._sweep = sweep
        self._scopes = scopes
        self._types = types
        self._lock = threading.Lock()
        self._rekeyed: bool | None = None

    def load(self) -> bool:
        """Read the page, unless that is done. Return False if the store still has the old key."""
        with self._lock:
            try:
                if self._rekeyed is None:
                    self._rekeyed = self._read()
            except SweeperError as error:
                if self.store.sole:  # no one scope is at fault
                    raise PassFailed(str(error)) from None
                raise
            return self._rekeyed

    def row(self, scope: Scope, kind: str, key: str) -> StateRow:
        found = self._rows.get((scope.id, kind, key))
        return StateRow(scope, kind, key, True, *found) if found else StateRow(scope, kind, key)

    def stamp(self, row: StateRow, moment: datetime) -> object:
        """`moment` in the form of the row's own time, or else of another row's."""
        return self.time.write(moment, self._example if row.stamp is None else row.stamp)

    def compare_and_set(self, row: StateRow, stamp: object, status: str) -> StateRow | None:
        """Write the row, unless someone else has written it since it was read."""
        table = self._table
        values = {"last_run_at": stamp, "last_status": status}
        key = {"kind": row.kind, "schedule_op": row.key}
        owner = {"scope_id": row.scope.key_in(table)} if "scope_id" in table else {}
        statement: sa.Update | sa.Insert
        if row.exists:
            key |= owner if self._keyed_by_scope else {}
            statement = sa.update(table.sql).where(
                table["last_run_at"].is_not_distinct_from(sql.bind(row.stamp)),
                *(table[name] == sql.bind(value) for name, value in key.items()),
            )
        else:
            insert = table.dialect.insert_if_absent(table.sql)
            statement = insert.execution_options(preserve_rowcount=True)
            values |= key | owner
        statement = statement.values({table[name]: sql.bind(v) for name, v in values.items()})
        if not self.store.database.change(statement):
            return None
        return StateRow(row.scope, row.kind, row.key, True, stamp, status)

    def _read(self) -> bool:
        self._table = table = self.store.tables["schedule_state"]
        self._keyed_by_scope = table.column("scope_id").name in table.info.primary_key
        if not is_rekeyed(self.store, table):
            return False
        self.time = self._sweep.time(table, "last_run_at")
        names = [table.text("kind"), table.text("schedule_op")]
        query = sa.select(*names, table["last_run_at"], table.text("last_status"))
        rows = self._by_scope(table, query, self._keyed_by_scope)
        self._rows = {(scope, kind, op): rest for scope, (kind, op, *rest) in rows}
        self._example = next((at for at, _ in self._rows.values() if self.time.read(at)), None)
        self.read_at = self._sweep.now()
        self.newest = self._read_newest() if self._types else {}
        return True

    def _read_newest(self) -> dict[tuple[str, str], datetime | None]:
        """By scope and type. None where there are events, but none with a readable time."""
        outbox, shared = outbox_of(self.store), self.store.scope is None
        time, event_type = self._sweep.time(outbox, "occurred_at"), outbox.text("type")
        plausible = sa.case((time.before(self.read_at + _CLOCK_SKEW), time.instant))
        query = sa.select(event_type, sa.func.max(plausible)).where(event_type.in_(self._types))
        query = query.group_by(event_type, *([outbox["scope_id"]] if shared else []))
        rows = self._by_scope(outbox, query, shared)
        return {(scope, name): time.read_instant(at) for scope, (name, at) in rows}

    def _by_scope(
        self, table: Table, query: sa.Select[Any], scoped: bool
    ) -> list[tuple[str, Sequence[Any]]]:
        database = self.store.database
        if not scoped:
            return [(self._scopes[0].id, row) for row in database.rows(query)]
        keys = [(scope.key_in(table),) for scope in self._scopes]
        query = query.add_columns(table.id_text("scope_id").label("owner"))
        rows = database.rows(query.where(table.among([table.column("scope_id")], keys)))
        return [(row[-1], row[:-1]) for row in rows]


def is_rekeyed(store: Store, table: Table) -> bool:
    """Whether the table has the new key. Raise if it has neither key, or cannot be used."""
    key = set(table.info.primary_key) - {table.column("scope_id").name}
    if key == {table.column("schedule_op").name}:
        return False
    wanted = ["kind", "schedule_op", *([] if store.scope else ["scope_id"])]
    table.require(*wanted, "last_run_at", "last_status")
    if len(key) != 2 or not {table.column(n).name for n in wanted} <= {*table.info.primary_key}:
        raise SweeperError(f"the primary key of {table} is not ({', '.join(wanted)})")
    if table.column("last_run_at").family == "date":
        raise SweeperError(f"{table} holds last_run_at as a date, with no time of day")
    return True


def outbox_of(store: Store) -> Table:
    outbox = store.tables["outbox"]
    outbox.require("type", "occurred_at", *([] if store.scope else ["scope_id"]))
    return outbox
