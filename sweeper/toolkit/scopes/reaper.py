"""Reaps scopes: claims each in the directory, and then removes its storage."""

from abc import abstractmethod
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
from sweeper.toolkit.batches import OneByOne, unguarded
from sweeper.toolkit.guarded import Change
from sweeper.toolkit.rows import Rows
from sweeper.toolkit.scopes.own_rows import ScopeRows
from sweeper.toolkit.scopes.storage import checked_rows, removal
from sweeper.toolkit.scopes.waiting import OtherJobs
from sweeper.toolkit.visit import least_recently_tried


def tally_scopes(sweep: Pass, doomed: Iterable[Scope]) -> Tally:
    """The tally of the scopes to reap, as a share of those that have not been."""
    directory = sweep.fleet.directory
    standing = sa.and_(directory.included, directory.scopes.lacks_status("reaped"))
    fleet = Rows(directory.database, directory.scopes, standing)
    chosen = [scope for scope in doomed if sweep.selects(scope, any_shard=True)]
    paused = set(sweep.paused_scopes)
    eligible = sum(scope.id not in paused and sweep.guard.covers(scope) for scope in chosen)
    return Tally("scopes", eligible, fleet.count, small=10)


def claim(sweep: Pass, scope: Scope, condition: Condition) -> bool:
    """Mark the scope `reaped`, if `condition` still holds."""
    directory, scopes = sweep.fleet.directory, sweep.fleet.directory.scopes
    sweep.permit(destroying=True)
    mark = sa.update(scopes.sql).where(directory.is_scope(scope), condition)
    mark = mark.values({scopes["status"]: scopes.spellings("reaped")[0]})
    return directory.database.change(mark) > 0


@dataclass
class _Reaping:
    """A scope whose storage has been found to be removable."""

    scope: Scope
    is_resumed: bool  # an earlier pass claimed it
    entry: dict[str, Any]  # its line in the memo
    remove_storage: Callable[[], object]
    row: ScopeRows | None  # its row in the directory, if that goes too


class Reaper(Change[Scope], ExitStack):
    """The change that destroys scopes, once no other job has work there. Use it in a `with`.

    Removing storage cannot be conditional, so the scope is first claimed, by setting its status
    to `reaped`. That does not show whether the storage has gone, so a memo lists the scopes in
    doubt. An entry is written before the claim and removed after the storage. It holds the status
    that the scope `was` in, whether its store is known to be `built`, and whether to `ask` other
    jobs, which ends with the first attempt at removal.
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
        self._begun = sweep.memo("reaping")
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
        begun = self._directory.scopes.text_among("scope_id", self._begun.all())
        return sa.and_(self._reaped, begun)

    def count(self) -> list[Tally]:
        """Once claimed, a scope is finished even if it is no longer due."""
        only = [~self._directory.primary] if self.disposable else []
        self.doomed = list(self._directory.select(self.due(lock=False) | self.unfinished, *only))
        # A crash may have noted scopes that it never claimed.
        stale = self._begun.all().keys() - {scope.id for scope in self.doomed}
        self._begun.remove(filter(self.sweep.run.part.owns, stale))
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
            with unguarded(sweep, "the guard counted the scope when it was claimed"):
                self._reap(reaping)
        else:
            yield OneByOne(sweep, "scopes", [reaping], self._reap, self._is_unclaimed)

    def _prepare(self, scope: Scope) -> _Reaping | None:
        """Raise whatever would keep the storage from going. None if another has reaped it."""
        directory, scopes = self._directory, self._directory.scopes
        if "status" not in scopes:
            raise SweeperError(f"{scopes} has no status column, in which to claim it")
        query = sa.select(scopes["status"], self._reaped, scopes.has_status("provisioning"))
        if not (found := directory.database.rows(query.where(directory.is_scope(scope)))):
            return None
        was, is_resumed, is_provisioning = found[0]
        entry = self._begun.get(scope.id) if is_resumed else None
        if is_resumed and entry is None and not self.disposable:
            return None
        entry = entry or {"was": was, "ask": True, "built": not (is_resumed or is_provisioning)}
        row = self._checked_row(scope) if self.disposable else None
        return _Reaping(scope, is_resumed, entry, removal(self.sweep, scope, self._hook), row)

    def _reap(self, reaping: _Reaping) -> bool:
        scope, entry, status = reaping.scope, reaping.entry, self._directory.scopes["status"]
        unchanged = status.is_(None) if entry["was"] is None else status == bind(entry["was"])
        condition = self._reaped if reaping.is_resumed else unchanged & self.due(lock=True)
        self._begun.put({scope.id: entry})
        if not claim(self.sweep, scope, condition):
            self.record("no longer due")
            return False  # its entry stays, in case the claim committed and its answer was lost
        # Work may have arrived just before the claim, and no job visits a claimed scope.
        if self._must_wait(reaping):
            self._undo_claim(reaping)
            self.record("waiting")
            return False

        self._begun.put({scope.id: entry | {"ask": False}})
        with unguarded(self.sweep, "the guard has counted the scope that this storage is of"):
            reaping.remove_storage()
        if reaping.row:
            self._remove_row(reaping.row)
        self._begun.remove([scope.id])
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
        directory.database.change(undo.values({scopes["status"]: bind(reaping.entry["was"])}))
        self._begun.remove([reaping.scope.id])

    def _must_wait(self, reaping: _Reaping) -> bool:
        entry = reaping.entry
        return entry["ask"] and self._others.hold(reaping.scope, built=entry.get("built", True))

    def _checked_row(self, scope: Scope) -> ScopeRows:
        directory, scopes = self._directory, self._directory.scopes
        # A view shows none of its table's keys.
        if not scopes.info.unique_keys and directory.has(scopes.id_text("forked_from") == scope.id):
            raise SweeperError("deleting its row might cascade into a scope that is forked from it")
        row = Rows(directory.database, scopes, directory.is_scope(scope))
        return checked_rows(self.sweep, scope, directory.tables, row, [scopes])

    def _remove_row(self, row: ScopeRows) -> None:
        self.sweep.confirm()
        if not row.remove(row.rows.where(self._reaped, ~self._directory.primary)):
            raise SweeperError("its storage is gone, but its row was changed after the claim")
