"""Reaping scopes, once no other job has work left in them."""

from collections.abc import Collection, Iterable
from contextlib import ExitStack
from typing import Any, Literal

import sqlalchemy as sa

from sweeper.config.hooks import HookSettings
from sweeper.db.sql import Condition, bind
from sweeper.engine.context import Pass
from sweeper.errors import SweeperError
from sweeper.fleet.units import Scope
from sweeper.toolkit.rows import Rows
from sweeper.toolkit.scopes.own_rows import ScopeRows
from sweeper.toolkit.scopes.storage import checked_rows, claim, removal
from sweeper.toolkit.scopes.waiting import OtherJobs


class Reaper(ExitStack):
    """Claims scopes and removes their storage.

    A tombstone does not show whether its storage has gone, so a memo lists those in doubt. An
    entry is written before the claim and removed after the storage. It holds the status that the
    scope `was` in, whether its store is known to be `built`, and whether to `ask` other jobs,
    which ends with the first attempt at removal.

    A `disposable` scope, such as a fork, leaves no tombstone. A scope whose id is in `abandon`
    goes even if other jobs have work there.
    """

    def __init__(
        self,
        sweep: Pass,
        hook: HookSettings | None,
        *,
        disposable: bool = False,
        abandon: Collection[str] = (),
    ) -> None:
        super().__init__()
        self._others = self.enter_context(OtherJobs(sweep, abandon))
        self._sweep, self._hook, self._disposable = sweep, hook, disposable
        self._directory, self._begun = sweep.fleet.directory, sweep.memo("reaping")
        self._reaped = self._directory.scopes.has_status("reaped")

    @property
    def unfinished(self) -> Condition:
        """The scopes that any shard has claimed, and whose storage may still be there."""
        begun = self._directory.scopes.text_among("scope_id", self._begun.all())
        return sa.and_(self._reaped, begun)

    def forget_all_but(self, scopes: Iterable[Scope]) -> None:
        """Drop what a crash noted of scopes that it never claimed, and that are no longer due."""
        stale = self._begun.all().keys() - {scope.id for scope in scopes}
        self._begun.remove(filter(self._sweep.run.part.owns, stale))

    def reap(self, scope: Scope, due: Condition) -> Literal["reaped", "waiting", "kept"]:
        """It is "kept" in a plan, if it is no longer `due`, or if the guard allows no more."""
        sweep, directory, status = self._sweep, self._directory, self._directory.scopes["status"]
        if "status" not in directory.scopes:
            raise SweeperError(f"{directory.scopes} has no status column, in which to claim it")
        this = directory.is_scope(scope)
        unbuilt = directory.scopes.has_status("provisioning")
        found = directory.database.rows(sa.select(status, self._reaped, unbuilt).where(this))
        if not found:
            return "kept"
        was, resumed, provisioning = found[0]
        entry = self._begun.get(scope.id) if resumed else None
        if resumed and entry is None and not self._disposable:  # someone else has reaped it
            return "kept"
        entry = entry or {"was": was, "ask": True, "built": not (resumed or provisioning)}
        row = self._checked_row(scope) if self._disposable else None
        remove = removal(sweep, scope, self._hook)
        if (sweep.plan or not resumed) and self._must_wait(scope, entry):
            return "waiting"
        if sweep.plan:
            return "kept"
        self._begun.put({scope.id: entry})
        unchanged = status.is_(None) if was is None else status == bind(was)
        if not claim(sweep, scope, self._reaped if resumed else sa.and_(unchanged, due)):
            return "kept"  # its entry stays, in case the claim committed and its answer was lost
        # Work may have arrived just before the claim, and no job visits a tombstone.
        if self._must_wait(scope, entry):
            undo = sa.update(directory.scopes.sql).where(this, self._reaped)
            sweep.confirm()
            directory.database.change(undo.values({status: bind(entry["was"])}))
            sweep.guard.give_back("scopes", 0 if resumed else 1)
            self._begun.remove([scope.id])
            return "waiting"
        self._begun.put({scope.id: entry | {"ask": False}})
        remove()
        if row:
            self._remove_row(row)
        self._begun.remove([scope.id])
        return "reaped"

    def _must_wait(self, scope: Scope, entry: dict[str, Any]) -> bool:
        return entry["ask"] and self._others.hold(scope, built=entry.get("built", True))

    def _checked_row(self, scope: Scope) -> ScopeRows:
        directory, scopes = self._directory, self._directory.scopes
        # A view shows none of its table's keys.
        if not scopes.info.unique_keys and directory.has(scopes.id_text("forked_from") == scope.id):
            raise SweeperError("deleting its row might cascade into a scope that is forked from it")
        row = Rows(directory.database, scopes, directory.is_scope(scope))
        return checked_rows(self._sweep, scope, directory.tables, row, [scopes])

    def _remove_row(self, row: ScopeRows) -> None:
        self._sweep.confirm()
        if not row.remove(row.rows.where(self._reaped, ~self._directory.primary)):
            raise SweeperError("its storage is gone, but its row was changed after the claim")
