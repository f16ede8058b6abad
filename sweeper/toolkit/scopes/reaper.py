"""Reaps scopes: claims each in the directory, and then removes its storage."""

from abc import abstractmethod
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any, Literal

import sqlalchemy as sa

from sweeper.config.hooks import HookSettings
from sweeper.db.sql import Condition, bind
from sweeper.engine.approvals.tally import Tally
from sweeper.engine.context import Pass
from sweeper.errors import SweeperError
from sweeper.fleet.units import Scope
from sweeper.toolkit.accounting import line_of
from sweeper.toolkit.batches import OneByOne, unguarded
from sweeper.toolkit.guarded import Change
from sweeper.toolkit.rows import Rows
from sweeper.toolkit.scopes.own_rows import ScopeRows
from sweeper.toolkit.scopes.storage import checked_rows, prepare_removal
from sweeper.toolkit.scopes.waiting import OtherJobs
from sweeper.toolkit.visit import least_recently_tried


def tally_scopes(sweep: Pass, doomed: Iterable[Scope]) -> Tally:
    """Tally the scopes to reap, as a share of all that are not yet reaped."""
    directory = sweep.fleet.directory
    unreaped = sa.and_(directory.included, directory.scopes.lacks_status("reaped"))
    fleet = Rows(directory.database, directory.scopes, unreaped)
    chosen = [scope for scope in doomed if sweep.selects(scope, any_shard=True)]
    paused = set(sweep.paused_scopes)
    going = [scope for scope in chosen if scope.id not in paused and sweep.guard.covers(scope)]
    return Tally("scopes", len(going), fleet.count, small=10, units=going)


def claim(sweep: Pass, scope: Scope, condition: Condition) -> bool:
    """Set the scope's status to `reaped` if it still meets `condition`. Return whether it did."""
    directory, scopes = sweep.fleet.directory, sweep.fleet.directory.scopes
    sweep.permit(destroying=True)
    mark = sa.update(scopes.sql).where(directory.is_scope(scope), condition)
    mark = mark.values({scopes["status"]: scopes.spellings("reaped")[0]})
    return directory.database.change(mark) > 0


@dataclass
class _Reaping:
    """A scope that has passed its checks and is ready to be destroyed."""

    scope: Scope
    is_resumed: bool  # an earlier pass claimed it
    progress: dict[str, Any]  # its entry in the memo
    remove_storage: Callable[[], object]
    row: ScopeRows | None  # its row in the directory, if that goes too


class Reaper(Change[Scope], ExitStack):
    """The change that destroys scopes, once no other job has work there. Use it in a `with`.

    Removing storage cannot be conditional, so a scope is first claimed: one conditional UPDATE
    sets its status to `reaped`. The status does not show whether the storage has gone, so a memo
    has an entry for the scope from before the claim until after the removal:

        was     the status to put back if the claim is undone
        built   whether its store is known to have been created
        ask     whether other jobs must still be asked; false once the removal has begun
    """

    verb = "reap"
    noun = "scope"
    disposable = False  # whether the directory's row goes too, as a fork's does

    def __init__(
        self, sweep: Pass, cutoff: datetime, hook: HookSettings | None, abandon: Collection[str]
    ) -> None:
        """A scope whose id is in `abandon` goes even if other jobs have work there."""
        Change.__init__(self, sweep, cutoff)
        ExitStack.__init__(self)
        self.order = least_recently_tried(sweep)
        self.doomed: list[Scope] = []
        self._others = self.enter_context(OtherJobs(sweep, abandon))
        self._hook = hook
        self._directory = sweep.fleet.directory
        self._in_progress = sweep.memo("reaping")
        self._reaped = self._directory.scopes.has_status("reaped")

    @abstractmethod
    def due(self, *, lock: bool) -> Condition:
        """The scopes that should go. `lock` is set when the condition is part of a claim."""

    @abstractmethod
    def record(self, fate: Literal["reaped", "waiting", "no longer due"]) -> None:
        """Count in the report what became of one scope."""

    @property
    def unfinished(self) -> Condition:
        """The scopes that any shard has claimed, and whose storage may still be there."""
        in_progress = self._directory.scopes.text_among("scope_id", self._in_progress.all())
        return sa.and_(self._reaped, in_progress)

    def count(self) -> list[Tally]:
        """Count the scopes that are due, and those that were claimed and must be finished."""
        only = [~self._directory.primary] if self.disposable else []
        self.doomed = list(self._directory.select(self.due(lock=False) | self.unfinished, *only))
        # A pass may have crashed between writing an entry and claiming the scope.
        stale = self._in_progress.all().keys() - {scope.id for scope in self.doomed}
        self._in_progress.remove(filter(self.sweep.run.part.owns, stale))
        self.doomed = [scope for scope in self.doomed if not self.sweep.legal_holds.bind(scope)]
        for scope in self.doomed:
            self.sweep.legal_holds.require_known(scope)
        return [replace(tally_scopes(self.sweep, self.doomed), verb=self.verb)]

    def units(self) -> list[Scope]:
        return self.doomed

    def batches(self, unit: Scope) -> Iterator[OneByOne[_Reaping]]:
        sweep, reaping = self.sweep, self._prepare(unit)
        if reaping is None:
            self.record("no longer due")
        elif (sweep.plan or not reaping.is_resumed) and self._must_wait(reaping):
            self.record("waiting")
        elif sweep.plan:
            sweep.note(f"would {self.verb} the {self.noun} {unit.id}")
        elif reaping.is_resumed:
            with unguarded(sweep, "the guard counted the scope when it was claimed", unit):
                sweep.audit.expect(lines := Counter([line_of(unit, "scopes", "deleted")]))
                if self._reap(reaping):
                    sweep.audit.record(lines)
        else:
            yield OneByOne(sweep, "scopes", [reaping], self._reap, self._is_unclaimed)

    def _prepare(self, scope: Scope) -> _Reaping | None:
        """Raise if the scope's storage cannot be removed. Return None if it is already reaped."""
        directory, scopes = self._directory, self._directory.scopes
        if "status" not in scopes:
            raise SweeperError(f"{scopes} has no status column, in which to claim it")
        query = sa.select(scopes["status"], self._reaped, scopes.has_status("provisioning"))
        if not (found := directory.database.rows(query.where(directory.is_scope(scope)))):
            return None
        was, is_resumed, is_provisioning = found[0]
        progress = self._in_progress.get(scope.id) if is_resumed else None
        if is_resumed and progress is None and not self.disposable:
            return None
        progress = progress or {
            "was": was,
            "ask": True,
            "built": not (is_resumed or is_provisioning),
        }
        row = self._checked_row(scope) if self.disposable else None
        return _Reaping(
            scope, is_resumed, progress, prepare_removal(self.sweep, scope, self._hook), row
        )

    def _reap(self, reaping: _Reaping) -> bool:
        scope, progress, status = reaping.scope, reaping.progress, self._directory.scopes["status"]
        unchanged = status.is_(None) if progress["was"] is None else status == bind(progress["was"])
        condition = self._reaped if reaping.is_resumed else unchanged & self.due(lock=True)
        self._in_progress.put({scope.id: progress})
        if not claim(self.sweep, scope, condition):
            self.record("no longer due")
            return False  # its entry stays, in case the claim committed and its answer was lost
        # Work may have arrived just before the claim, and no job visits a claimed scope.
        if self._must_wait(reaping):
            self._undo_claim(reaping)
            self.record("waiting")
            return False

        self._in_progress.put({scope.id: progress | {"ask": False}})
        with unguarded(self.sweep, "the guard has counted the scope that owns this storage", scope):
            reaping.remove_storage()
        if reaping.row:
            self._remove_row(reaping.row)
        self._in_progress.remove([scope.id])
        self.record("reaped")
        return True

    def _is_unclaimed(self, reaping: _Reaping) -> bool:
        directory = self._directory
        return directory.has(
            directory.is_scope(reaping.scope), directory.scopes.lacks_status("reaped")
        )

    def _undo_claim(self, reaping: _Reaping) -> None:
        directory, scopes = self._directory, self._directory.scopes
        undo = sa.update(scopes.sql).where(directory.is_scope(reaping.scope), self._reaped)
        self.sweep.confirm()
        directory.database.change(undo.values({scopes["status"]: bind(reaping.progress["was"])}))
        self._in_progress.remove([reaping.scope.id])

    def _must_wait(self, reaping: _Reaping) -> bool:
        built = reaping.progress.get("built", True)
        return reaping.progress["ask"] and self._others.have_work(reaping.scope, built=built)

    def _checked_row(self, scope: Scope) -> ScopeRows:
        directory, scopes = self._directory, self._directory.scopes
        # It may be a view, which hides its table's foreign keys.
        if not scopes.info.unique_keys and directory.has(scopes.id_text("forked_from") == scope.id):
            raise SweeperError("deleting its row might cascade into a scope that is forked from it")
        row = Rows(directory.database, scopes, directory.is_scope(scope))
        return checked_rows(self.sweep, scope, directory.tables, row, [scopes])

    def _remove_row(self, row: ScopeRows) -> None:
        self.sweep.confirm()
        if not row.remove(row.rows.where(self._reaped, ~self._directory.primary)):
            raise SweeperError("its storage is gone, but its row was changed after the claim")
