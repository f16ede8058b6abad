"""The guard: a pass changes no more than it counted, and needs approval to exceed the limits."""

import threading
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from datetime import datetime
from typing import Protocol

from sweeper.config.jobs import DestructiveSettings
from sweeper.engine.approvals import decisions
from sweeper.engine.approvals.asking import ApprovalNeed, JobApprovals
from sweeper.engine.approvals.shares import share_of
from sweeper.engine.approvals.tally import Tally, find_excess, other_limits, parts_outside
from sweeper.engine.audit import AuditTrail
from sweeper.engine.job import Job
from sweeper.engine.lease import LeaseKeeper
from sweeper.engine.stopping import Stop, StopController
from sweeper.errors import PassFailed
from sweeper.fleet.units import Unit
from sweeper.state import approvals
from sweeper.state.approvals import Approval, Share
from sweeper.state.database import Tx
from sweeper.state.runs import Run

_NAMED_UNITS = 3  # in a run's reason; the request lists them all


class GuardedPass(Protocol):
    """What the guard needs of its pass."""

    job: Job
    run: Run
    started_at: datetime
    stopping: StopController
    audit: AuditTrail
    more: bool

    @property
    def stopped(self) -> bool: ...
    @property
    def paused_scopes(self) -> list[str]: ...
    def outside_budget(self) -> AbstractContextManager[None]: ...
    def note(self, text: str) -> None: ...
    def warn(self, text: str) -> None: ...


class Guard:
    """Checks a pass's tallies against the limits once, and then allows batches up to that count."""

    def __init__(self, sweep: GuardedPass, keeper: LeaseKeeper) -> None:
        self.uncounted: set[str] = set()  # before `check`, add the units that its tallies lack
        self.blocked: str | None = None  # why some stores or scopes wait, while the others go on
        self._sweep = sweep
        self._keeper = keeper
        self._lock = threading.Lock()
        self._left: Counter[str] | None = None
        self._allowed: int | None = None  # in all, once `check` has let the pass go on
        self._approved: Approval | None = None
        if isinstance(sweep.job.settings, DestructiveSettings) and not sweep.run.restores:
            with keeper.state.read() as tx:
                latest = self._approvals.latest(tx)
            self._approved = latest if latest and latest.status == "approved" else None
        self.uncovered = set(self._approved.uncounted if self._approved else ())

    @property
    def as_of(self) -> datetime:
        """The time to count a cutoff back from. Under an approval it is that of the request."""
        return self._approved.as_of if self._approved else self._sweep.started_at

    def earliest_as_of(self) -> datetime:
        """The earliest `as_of` that a later pass may have, under a request that is still live."""
        with self._keeper.state.read() as tx:
            live = approvals.live(tx, self._sweep.job.name)
        return min([self.as_of, *(approval.as_of for approval in live)])

    @property
    def allowed(self) -> int | None:
        """How many items all shards together may change, once `check` has let the pass go on."""
        return self._allowed

    def covers(self, unit: Unit) -> bool:
        """False for a unit that waits for an approval, or that the one in force leaves out."""
        return unit.id not in self.uncovered

    def leave_out(self, unit: Unit) -> None:
        """Change nothing in a unit whose count has failed."""
        self.uncounted.add(unit.id)
        self.uncovered.add(unit.id)

    def check(self, cutoff: datetime, *tallies: Tally) -> None:
        """Call once, with all that the pass would change. If that is too much, the pass stops.

        If only some stores or scopes are over the limit, they wait and the pass goes on.
        """
        limits = self._approvals.limits
        self._left = Counter({tally.what: 0 for tally in tallies})
        self.uncounted.update(self._sweep.paused_scopes)
        if self._sweep.stopped:  # so the count may be unfinished
            return

        found = [tally for tally in tallies if tally.eligible]
        if self._approved:
            allowed = self._within_approval(self._approved, found, limits)
        elif (judged := self._judge(cutoff, found, limits)) is not None:
            allowed = judged
        else:
            return
        self._left.update({tally.what: tally.eligible for tally in allowed if not tally.dependent})
        self._allowed = self._left.total()

    def left(self, what: str) -> int:
        """How many of those that were counted may still be changed."""
        if self._left is None:
            raise PassFailed("a kind must pass the guard before it destroys anything")
        if what not in self._left:
            raise PassFailed(f"the guard was given no tally of {what!r}")
        return self._left[what]

    def take(self, what: str, wanted: int) -> int:
        """Reserve up to `wanted` items to change, and return how many. See `give_back`."""
        with self._lock:
            allowed = self._draw(what, min(wanted, self.left(what)))
        self._sweep.more |= allowed < wanted
        return allowed

    def give_back(self, what: str, unused: int) -> None:
        """Release items that were reserved but not changed."""
        with self._lock:
            self._draw(what, -unused)

    def finish(self, tx: Tx) -> None:
        """At the end of a real pass, close an approval that is used up or no longer needed."""
        if self._allowed is None or not (latest := self._approvals.latest(tx)):
            return
        approval = approvals.lock(tx, latest.id)
        if approval.status == "open" and not (self.blocked or self._uncounted_since(approval)):
            decisions.end(tx, approval, "cancelled", f"run {self._sweep.run.id} needed no approval")
        elif approval.status == "approved" and (why := self._why_spent(approval, tx.now)):
            decisions.end(tx, approval, "spent", why)

    @property
    def _approvals(self) -> JobApprovals:
        job = self._sweep.job
        if not isinstance(job.settings, DestructiveSettings):
            raise PassFailed("a kind that destroys data must extend DestructiveSettings")
        return JobApprovals(job, self._sweep.run, job.settings)

    def _within_approval(
        self, approval: Approval, found: list[Tally], limits: DestructiveSettings
    ) -> list[Tally]:
        """The part of the tallies that the approval covers. The rest waits until it is spent."""
        self._sweep.note(f"under approval {approval.id}, {decisions.decision(approval)}")
        if units := set(approval.units):
            self.uncovered |= parts_outside(found, units)
            allowed = [tally.only(units) for tally in found]
        else:
            # Nobody has approved a store or scope that went over the limit after the request.
            with self._keeper.state.read() as tx:
                known = self._approvals.over_limit(tx, approval)
            known.update(id for tally in found for part in tally.among(known) for id in part.parts)
            late = find_excess(found, limits.max_share).parts.keys() - known
            self.uncovered |= late
            allowed = [tally.without(late) for tally in found]
        self._sweep.more |= sum(t.eligible for t in allowed) < sum(t.eligible for t in found)
        return allowed

    def _judge(
        self, cutoff: datetime, found: list[Tally], limits: DestructiveSettings
    ) -> list[Tally] | None:
        """Ask for approval of what needs it. Return what may go without, or None to stop."""
        with self._keeper.state.read() as tx:
            latest, vetoes = self._approvals.latest(tx), self._approvals.vetoes(tx)
        reasons, over_limit = find_excess(found, limits.max_share)
        vetoed = {id: veto for veto in vetoes for id in veto.units if _has_items_in(found, id)}
        waiting = {id: [_veto_reason(veto)] for id, veto in vetoed.items()} | over_limit
        rest = [tally.without(waiting) for tally in found]

        reasons += other_limits(found if reasons else rest, limits)
        if reasons := reasons or self._earlier_requests(found, latest, vetoes):
            if reason := self._ask(ApprovalNeed(cutoff, found, reasons, self.uncounted, waiting)):
                self._sweep.stopping.request_stop(Stop("blocked", reason, resumable=False))
            return None
        if waiting:
            self.uncovered.update(waiting)
            self.blocked = self._ask_for_units(cutoff, found, waiting, vetoed)
        return rest

    def _earlier_requests(
        self, found: list[Tally], latest: Approval | None, vetoes: list[Approval]
    ) -> list[str]:
        """Reasons to ask even within the limits: an earlier request may be about these rows."""
        for veto in vetoes:
            if found and not (veto.units and all(tally.parts for tally in found)):
                return [_veto_reason(veto)]
        is_open = latest and latest.status == "open" and not latest.units
        if latest and is_open and (missing := self._uncounted_since(latest)):
            return [f"{min(missing)} was counted for it, and cannot be counted now"]
        return []

    def _ask_for_units(
        self,
        cutoff: datetime,
        found: list[Tally],
        waiting: Mapping[str, list[str]],
        vetoed: Mapping[str, Approval],
    ) -> str | None:
        """Ask about the stores and scopes that wait, except those that were just rejected."""
        is_recent, now = self._approvals.is_recent_rejection, self._sweep.started_at
        units = sorted(id for id in waiting if not (id in vetoed and is_recent(vetoed[id], now)))
        if not units:
            reasons = _by_unit({id: [_veto_reason(vetoed[id])] for id in waiting})
            return self._blocked_by(None, reasons)
        theirs = [part for tally in found if (part := tally.only(units)).eligible]
        reasons = _by_unit({id: waiting[id] for id in units})
        return self._ask(ApprovalNeed(cutoff, theirs, reasons, self.uncounted, units, units))

    def _ask(self, need: ApprovalNeed) -> str | None:
        approval = None
        if not self._sweep.run.plan:
            shares = self._shares(need)
            with self._keeper.write(with_job=True) as tx:
                approval = self._approvals.request(tx, need, self.as_of, shares)
        return self._blocked_by(approval, need.reasons)

    def _shares(self, need: ApprovalNeed) -> list[Share]:
        """Whole tables are counted for a new request alone, and not in each pass that it blocks."""
        with self._keeper.state.read() as tx:
            if self._approvals.is_asked(tx, need):
                return []
        job, tenants_of = self._sweep.job, self._sweep.audit.tenants_of
        with self._sweep.outside_budget():
            return [share_of(job, tally, need, tenants_of) for tally in need.tallies]

    def _blocked_by(self, approval: Approval | None, reasons: list[str]) -> str | None:
        """The reason of a blocked run. A plan is not blocked, and only warns."""
        why = "; ".join(reasons)
        if self._sweep.run.plan:
            self._sweep.warn(f"a real pass would be blocked: {why}")
            return None
        if approval is None:
            return why
        if approval.answer:
            return f"approval {approval.id} is {decisions.decision(approval)}: {why}"
        # Not by `note`, which drops a line once a large fleet's notes have filled the list.
        self._sweep.run.notes.append(f"to let it go ahead: sweeper approve {approval.id}")
        return f"approval {approval.id} is open: {why}"

    def _uncounted_since(self, approval: Approval) -> set[str]:
        """The units that were counted for the request, and could not be in this pass."""
        return self.uncounted.difference(approval.uncounted)

    def _why_spent(self, approval: Approval, now: datetime) -> str | None:
        """Why the approval should now end, or None if it has more to cover."""
        if not self._approved:  # it was approved while this pass ran
            return None
        assert self._left is not None and approval.decided_at
        if not (self._left.total() or self._uncounted_since(approval)):
            return "all that it covered is gone"
        if not any(map(approval.left, approval.counts)):
            return "its count is used up"
        # Otherwise one unit that always fails would keep the job at an old cutoff for ever.
        stuck = self._left.total() == self._allowed and not self._sweep.stopped
        if stuck and now > approval.decided_at + (approval.deadline - approval.asked_at):
            return "what is left of it cannot be changed"
        return None

    def _draw(self, what: str, count: int) -> int:
        """Subtract from what is left. An approval is charged first, so a crash cannot exceed it."""
        assert self._left is not None
        if self._approved and count:
            with self._keeper.write() as tx:
                approval = approvals.lock(tx, self._approved.id)
                count = min(count, approval.left(what))
                approval.used[what] = approval.used.get(what, 0) + count
                approvals.save(tx, approval)
            if approval.status in ("withdrawn", "cancelled"):
                reason = f"approval {approval.id} has ended: {approval.ending}"
                self._sweep.stopping.request_stop(Stop("interrupted", reason, resumable=False))
        self._left[what] -= count
        return count


def _has_items_in(tallies: Sequence[Tally], unit: str) -> bool:
    return any(tally.only({unit}).eligible for tally in tallies)


def _veto_reason(veto: Approval) -> str:
    return f"the answer to {veto.id} was no ({veto.ending})"


def _by_unit(waiting: Mapping[str, list[str]]) -> list[str]:
    reasons = [f"in {unit}, {' and '.join(waiting[unit])}" for unit in sorted(waiting)]
    if (others := len(reasons) - _NAMED_UNITS) > 0:
        reasons[_NAMED_UNITS:] = [f"stores or scopes that also wait: {others}"]
    return reasons
