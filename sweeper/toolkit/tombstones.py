"""Reaping scopes whose rows stay, once no other job has work left in them."""

from collections.abc import Iterable
from contextlib import ExitStack
from typing import Literal

import sqlalchemy as sa

from sweeper.config.hooks import HookSettings
from sweeper.db.sql import Condition, bind
from sweeper.engine.passes import Pass
from sweeper.errors import PassFailed, SweeperError
from sweeper.fleet.units import Scope
from sweeper.toolkit.storage import claim, removal


class Reaper(ExitStack):
    """A tombstone does not show whether its storage has gone, so a memo lists those in doubt.

    An entry is written before the claim and removed after the storage. It holds the status that
    the scope `was` in, and whether other jobs are still to be asked, which ends with the first
    attempt at removal.
    """

    def __init__(self, sweep: Pass, hook: HookSettings | None) -> None:
        super().__init__()
        self._sweep, self._hook = sweep, hook
        self._directory, self._begun = sweep.fleet.directory, sweep.memo("reaping")
        self._reaped = self._directory.scopes.has_status("reaped")
        self._directory.scopes.require("status")
        self._others = {
            name: job.kind.has_work(self.enter_context(sweep.as_plan_of(job)), job.settings)
            for name, job in sweep.job.configured.items()
            if job.kind.has_work and job.settings.works_on_scopes
        }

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
        this = directory.is_scope(scope)
        unbuilt = directory.scopes.has_status("provisioning")
        found = directory.database.rows(sa.select(status, self._reaped, unbuilt).where(this))
        if not found:
            return "kept"
        was, resumed, provisioning = found[0]
        entry = self._begun.get(scope.id) if resumed else {"was": was, "ask": not provisioning}
        if entry is None:  # someone else has reaped it
            return "kept"
        remove = removal(sweep, scope, self._hook)
        if (sweep.plan or not resumed) and entry["ask"] and self._has_work(scope):
            return "waiting"
        if sweep.plan:
            return "kept"
        self._begun.put({scope.id: entry})
        unchanged = status.is_(None) if was is None else status == bind(was)
        if not claim(sweep, scope, self._reaped if resumed else sa.and_(unchanged, due)):
            return "kept"  # its entry stays, in case the claim committed and its answer was lost
        # Work may have arrived just before the claim, and no job visits a tombstone.
        if entry["ask"] and self._has_work(scope):
            undo = sa.update(directory.scopes.sql).where(this, self._reaped)
            sweep.confirm()
            directory.database.change(undo.values({status: bind(entry["was"])}))
            sweep.guard.give_back("scopes", 0 if resumed else 1)
            self._begun.remove([scope.id])
            return "waiting"
        self._begun.put({scope.id: entry | {"ask": False}})
        remove()
        self._begun.remove([scope.id])
        return "reaped"

    def _has_work(self, scope: Scope) -> bool:
        for name, has_work in self._others.items():
            try:
                if has_work(scope):
                    self._sweep.note(f"the scope {scope.id} waits for {name}")
                    return True
            except PassFailed:
                raise
            except SweeperError as error:
                self._sweep.warn(f"the scope {scope.id} waits, as {name} cannot read it: {error}")
                return True
        return False
