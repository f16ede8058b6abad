"""Tells `on_deleted` of every run that was really deleted, at least once.

A batch's ids are written to the state before it is deleted, and removed once the hook has them.
After a crash in between, the store itself says which of them went.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import msgspec
import sqlalchemy as sa
from msgspec.structs import replace

from sweeper import (
    NOBODY,
    HookSettings,
    Pass,
    Rows,
    Store,
    SweeperError,
    Table,
    TimedOut,
    Unit,
    Unsupported,
    as_text,
    unguarded,
    visit,
)


class Notice(msgspec.Struct):
    """The run ids of one batch, which `on_deleted` has yet to receive."""

    scope_id: str | None  # the scope that has the store to itself
    runs: list[tuple[Any, Any]]  # scope and run
    # What the hook's URL and body need of each scope, which may leave the directory meanwhile.
    addresses: dict[str, dict[str, str]]
    certain: bool = False  # `runs` are known to have been deleted


class Notices:
    """The undelivered notices. A store has at most one: it deletes no more until that is sent."""

    def __init__(self, sweep: Pass, hook: HookSettings | None) -> None:
        self._sweep = sweep
        self._hook = None if sweep.plan else hook
        self._memo = sweep.memo("deleted")
        self._pending = msgspec.convert(self._memo.all() if self._hook else {}, dict[str, Notice])

    def has_pending(self, store: Store) -> bool:
        return store.id in self._pending

    def expect(self, store: Store, batch: Rows) -> None:
        """Save the ids of a batch that is about to be deleted."""
        if self._hook:
            runs = list(map(_ids, batch.read(batch.table["scope_id"], batch.table["run_id"])))
            scopes = self._look_up([store.scope_id or scope for scope, _ in runs])
            addresses = {id_: _address(self._hook, scope) for id_, scope in scopes.items()}
            self._save(store, Notice(store.scope_id, runs, addresses))

    def confirm(self, store: Store, gone: Sequence[Sequence[Any]]) -> None:
        """Record that the whole batch went. A lower count may be from a retry, so is ignored."""
        notice = self._pending.get(store.id)
        if notice and len(gone) >= len(notice.runs):
            self._save(store, replace(notice, runs=list(map(_ids, gone)), certain=True))

    def deliver(self, store: Store, table: Table) -> None:
        """Send the store's notice, if it has one, without any run that is still in the table."""
        notice = self._pending.get(store.id)
        if notice and not notice.certain:
            named = table.among([table.column("run_id")], [(run,) for _, run in notice.runs])
            query = sa.select(table["scope_id"], table["run_id"]).where(named)
            survivors = set(map(_ids, store.database.rows(query)))
            gone = [run for run in notice.runs if run not in survivors]
            self._save(store, replace(notice, runs=gone, certain=True))
        self._send(store)

    def deliver_unswept(self, stores: list[Store]) -> None:
        """Send the notices of stores that are no longer swept, if their runs are surely gone."""
        swept = {store.id for store in stores}
        unswept = [
            Unit(id=store, scope_id=notice.scope_id)
            for store, notice in self._pending.items()
            if store not in swept
            and (notice.certain or (notice.scope_id and not self._look_up([notice.scope_id])))
        ]
        visit(self._sweep, unswept, self._send)

    def _send(self, store: Unit) -> None:
        notice = self._pending.get(store.id)
        if notice is None or self._hook is None:
            return
        by_scope: dict[Any, list[Any]] = defaultdict(list)
        for scope, run in notice.runs:
            by_scope[notice.scope_id or scope].append(run)
        listed = self._look_up(list(by_scope))
        for key, runs in by_scope.items():
            scope_id = None if key is None else as_text(key)
            unit = listed.get(scope_id or "") or _unlisted(store, scope_id, notice)
            try:
                target = repr(sorted(map(str, runs)))
                with unguarded(self._sweep, "these runs are already gone", NOBODY):
                    self._sweep.call(self._hook, unit, {"runIds": runs}, target)
            except (Unsupported, TimedOut) as error:  # an error, since it blocks the store
                raise SweeperError(f"`on_deleted` did not take the deleted runs: {error}") from None
        self._memo.remove([store.id])
        del self._pending[store.id]

    def _look_up(self, keys: Sequence[Any]) -> dict[str, Unit]:
        return dict(self._sweep.fleet.directory.lookup(list(set(keys) - {None})))

    def _save(self, store: Store, notice: Notice) -> None:
        self._memo.put({store.id: msgspec.to_builtins(notice)})
        self._pending[store.id] = notice


def _address(hook: HookSettings, scope: Unit) -> dict[str, str]:
    """The scope's values that the hook needs. The others may contain a database password."""
    needed = "{tenant_id}" + (hook.url or "")
    values = scope.values.items()
    return {name: as_text(v) for name, v in values if v is not None and f"{{{name}}}" in needed}


def _unlisted(store: Unit, scope_id: str | None, notice: Notice) -> Unit:
    """Stand in for a scope that has left the directory."""
    values = {"scope_id": scope_id, **notice.addresses.get(scope_id or "", {})}
    tenant_id = values.get("tenant_id")
    return Unit(id=scope_id or store.id, scope_id=scope_id, tenant_id=tenant_id, values=values)


def _ids(row: Sequence[Any]) -> tuple[Any, Any]:
    scope, run = (as_text(value) if isinstance(value, bytes) else value for value in row[:2])
    return scope, run
