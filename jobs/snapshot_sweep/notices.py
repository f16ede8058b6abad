"""Tells `on_deleted` of every run that was really deleted, at least once.

A batch's ids are written to the state before it is deleted, and removed once the hook has them.
After a crash in between, the store itself says which of them went.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import msgspec
import sqlalchemy as sa

from sweeper import HookSettings, Pass, Rows, Store, Table, Unit, as_text, visit


class Notice(msgspec.Struct):
    tenant_id: str | None
    scope_id: str | None
    runs: list[tuple[Any, Any]]  # scope and run
    certain: bool


class Notices:
    """A store has at most one notice, since it deletes no more until that is delivered."""

    def __init__(self, sweep: Pass, hook: HookSettings | None) -> None:
        self._sweep = sweep
        self._hook = None if sweep.plan else hook
        self._memo = sweep.memo("deleted")
        self._open = msgspec.convert(self._memo.all() if self._hook else {}, dict[str, Notice])

    def expect(self, store: Store, batch: Rows) -> None:
        if self._hook:
            self._keep(store, batch.read(batch.table["scope_id"], batch.table["run_id"]), False)

    def confirm(self, store: Store, gone: Sequence[Sequence[Any]]) -> None:
        if self._hook:
            self._keep(store, gone, certain=True)

    def deliver_left(self, store: Store, table: Table) -> None:
        """What an earlier pass did not deliver."""
        notice = self._open.get(store.id)
        if notice and not notice.certain:
            named = table.among([table.column("run_id")], [(run,) for _, run in notice.runs])
            query = sa.select(table["scope_id"], table["run_id"]).where(named)
            survivors = set(map(_ids, store.database.rows(query)))
            self._keep(store, [run for run in notice.runs if run not in survivors], certain=True)
        self.deliver(store)

    def deliver_orphans(self, stores: list[Store]) -> None:
        """The notices of stores that are themselves gone, and their runs with them."""
        orphans = [
            Unit(id=store, scope_id=notice.scope_id, tenant_id=notice.tenant_id)
            for store, notice in self._open.items()
            if store not in {present.id for present in stores}
        ]
        visit(self._sweep, orphans, self.deliver)

    def deliver(self, store: Unit) -> None:
        notice = self._open.get(store.id)
        if notice is None or self._hook is None:
            return
        by_scope: dict[Any, list[Any]] = defaultdict(list)
        for scope, run in notice.runs:
            by_scope[notice.scope_id or scope].append(run)
        scopes = self._sweep.fleet.directory.lookup([key for key in by_scope if key is not None])
        for key, runs in by_scope.items():
            scope_id = None if key is None else as_text(key)
            names = {"scope_id": scope_id, "tenant_id": notice.tenant_id}
            unlisted = Unit(
                id=scope_id or store.id, scope_id=scope_id, tenant_id=notice.tenant_id, values=names
            )
            unit = scopes.get(scope_id or "", unlisted)
            self._sweep.call(
                self._hook, unit, {"runIds": runs}, target=repr(sorted(map(str, runs)))
            )
        self._memo.remove([store.id])
        del self._open[store.id]

    def _keep(self, store: Store, runs: Sequence[Sequence[Any]], certain: bool) -> None:
        notice = Notice(store.tenant_id, store.scope_id, list(map(_ids, runs)), certain)
        self._memo.put({store.id: msgspec.to_builtins(notice)})
        self._open[store.id] = notice


def _ids(row: Sequence[Any]) -> tuple[Any, Any]:
    scope, run = (as_text(value) if isinstance(value, bytes) else value for value in row[:2])
    return scope, run
