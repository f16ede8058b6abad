"""The guard: a pass destroys no more than it has counted, and a great deal only with approval."""

import hashlib
import threading
from collections import Counter
from collections.abc import Sequence
from datetime import datetime
from typing import TYPE_CHECKING

import msgspec

from sweeper.config.jobs import DestructiveSettings
from sweeper.engine.approvals import decisions
from sweeper.engine.approvals.tally import Tally, find_excess, parts_outside
from sweeper.engine.lease import LeaseKeeper
from sweeper.engine.stopping import Stop
from sweeper.errors import PassFailed
from sweeper.fleet.units import Unit
from sweeper.ids import ulid
from sweeper.plain import instant
from sweeper.state import approvals, incidents
from sweeper.state.approvals import Approval
from sweeper.state.database import Tx

if TYPE_CHECKING:
    from sweeper.engine.context import Pass


_NAMED_PARTS = 3  # in a reason; the request lists them all


class Guard:
    def __init__(self, sweep: "Pass", keeper: LeaseKeeper) -> None:
        self.uncounted: set[str] = set()  # before `check`, add the units that its tallies lack
        self.blocked: str | None = None  # why some stores or scopes wait, while the others go on
        self._sweep = sweep
        self._keeper = keeper
        self._lock = threading.Lock()
        self._left: Counter[str] | None = None
        self._counted = 0
        self._passed = False
        settings = sweep.job.settings
        self._limits = settings if isinstance(settings, DestructiveSettings) else None
        self._granted: Approval | None = None
        if self._limits and not sweep.run.restores:
            with keeper.state.read() as tx:
                last = self._last(tx)
            self._granted = last if last and last.status == "approved" else None
        self.uncovered = set(self._granted.uncounted if self._granted else ())

    @property
    def as_of(self) -> datetime:
        """The time to count a cutoff back from. An approval holds it at that of its request."""
        return self._granted.as_of if self._granted else self._sweep.started_at

    def covers(self, unit: Unit) -> bool:
        """False for one that waits for an approval, or that the one in force does not cover."""
        return unit.id not in self.uncovered

    def leave_out(self, unit: Unit) -> None:
        """Destroy nothing in a unit whose count has failed."""
        self.uncounted.add(unit.id)
        self.uncovered.add(unit.id)

    def check(self, cutoff: datetime, *tallies: Tally) -> None:
        """Call once, with all that the pass would destroy. If that is too much, the pass stops.

        If only some stores or scopes are over the limit, they wait and the pass goes on.
        """
        sweep = self._sweep
        if self._limits is None:
            raise PassFailed("a kind that destroys data must extend DestructiveSettings")
        self._left = Counter()
        self.uncounted.update(sweep.paused_scopes)
        if sweep.stopped:  # so the count may be unfinished
            return

        found = [tally for tally in tallies if tally.eligible]
        allowed = (
            self._approved(self._granted, found) if self._granted else self._judge(cutoff, found)
        )
        if allowed is not None:
            self._left.update({t.what: t.eligible for t in allowed if not t.dependent})
            self._counted = self._left.total()
            self._passed = True

    def left(self, what: str) -> int:
        """How many of those that were counted are still to be destroyed."""
        if self._left is None:
            raise PassFailed("a kind must pass the guard before it destroys anything")
        return self._left[what]

    def take(self, what: str, wanted: int) -> int:
        """How many of `wanted` may be destroyed. They count as gone until they are given back."""
        with self._lock:
            allowed = self._draw(what, min(wanted, self.left(what)))
        self._sweep.more |= allowed < wanted
        return allowed

    def give_back(self, what: str, unused: int) -> None:
        with self._lock:
            self._draw(what, -unused)

    def settle(self, tx: Tx) -> None:
        """At the end of a real pass, close the approval that has nothing more to cover."""
        run = self._sweep.run
        last = self._last(tx) if self._passed else None
        approval = last and approvals.lock(tx, last.id)
        if approval is None or self._left is None:
            return
        if approval.status == "open" and not (self.blocked or self._missing_from(approval)):
            decisions.end(tx, approval, "cancelled", f"run {run.id} needed no approval")
        elif (
            approval.status == "approved"
            and self._granted
            and (why := self._is_spent(tx, approval))
        ):
            decisions.end(tx, approval, "spent", why)

    def _approved(self, approval: Approval, found: list[Tally]) -> list[Tally]:
        """The part of the tallies that the approval covers."""
        self._sweep.note(f"under approval {approval.id}, {decisions.decision(approval)}")
        if not (units := set(approval.units)):
            return found
        self.uncovered |= parts_outside(found, units)
        self._sweep.more |= any(tally.without(units).eligible for tally in found)
        return [tally.only(units) for tally in found]

    def _judge(self, cutoff: datetime, found: list[Tally]) -> list[Tally] | None:
        """Ask for approval of what needs it. Return what may go without, or None to stop."""
        assert self._limits
        with self._keeper.state.read() as tx:
            last, vetoes = self._last(tx), self._vetoes(tx)
        reasons, waiting = find_excess(found, self._limits.max_share)
        for veto in vetoes:
            for unit in veto.units:
                if any(part.eligible for tally in found for part in tally.among({unit})):
                    waiting.setdefault(unit, [_refusal(veto)])

        rest = [tally.without(waiting) for tally in found]
        reasons += _other_limits(self._limits, found if reasons else rest)
        if reasons := reasons or self._earlier_requests(last, vetoes, bool(found)):
            if reason := self._block(cutoff, found, reasons, []):
                self._sweep.stopping.request_stop(Stop("blocked", reason, resumable=False))
            return None

        if waiting:
            theirs = [part for tally in found if (part := tally.only(waiting)).eligible]
            self.blocked = self._block(cutoff, theirs, _by_unit(waiting), sorted(waiting))
            self.uncovered.update(waiting)
        return rest

    def _earlier_requests(
        self, last: Approval | None, vetoes: list[Approval], anything_eligible: bool
    ) -> list[str]:
        """Why a count within the limits is not enough: it may be of the very rows in question."""
        veto = next((veto for veto in vetoes if not veto.units), None)
        if anything_eligible and veto:
            return [_refusal(veto)]
        is_open = last and last.status == "open" and not last.units
        if last and is_open and (missing := self._missing_from(last)):
            return [f"{min(missing)} was counted for it, and cannot be counted now"]
        return []

    def _missing_from(self, approval: Approval) -> set[str]:
        return self.uncounted.difference(approval.uncounted)

    def _is_spent(self, tx: Tx, approval: Approval) -> str | None:
        assert self._left is not None and approval.decided_at
        if not (self._left.total() or self._missing_from(approval)):
            return "all that it covered is gone"
        if not any(map(approval.left, approval.counts)):
            return "its count is used up"
        # Or one unit that always fails would hold the job at an old cutoff for ever.
        stuck = self._left.total() == self._counted and not self._sweep.stopped
        if stuck and tx.now > approval.decided_at + (approval.deadline - approval.asked_at):
            return "what is left of it cannot be deleted"
        return None

    def _draw(self, what: str, count: int) -> int:
        """An approval is drawn on before the deletion, so that a crash can only waste it."""
        assert self._left is not None
        if self._granted and count:
            with self._keeper.write() as tx:
                approval = approvals.lock(tx, self._granted.id)
                count = min(count, approval.left(what))
                approval.used[what] = approval.used.get(what, 0) + count
                approvals.save(tx, approval)
            if approval.status in ("withdrawn", "cancelled"):
                reason = f"approval {approval.id} has ended: {approval.ending}"
                self._sweep.stopping.request_stop(Stop("interrupted", reason, resumable=False))
        self._left[what] -= count
        return count

    def _block(
        self, cutoff: datetime, found: list[Tally], reasons: list[str], units: list[str]
    ) -> str | None:
        """Make or adopt a request, and return the run's reason. A plan only warns."""
        if self._sweep.plan:
            self._sweep.warn(f"a real pass would be blocked: {'; '.join(reasons)}")
            return None
        with self._keeper.write(with_job=True) as tx:
            self._drop_outdated(tx, units)
            approval = self._standing(tx) or self._ask(tx, cutoff, found, reasons, units)
        outlook = decisions.decision(approval) if approval.answer else "open"
        return f"approval {approval.id} is {outlook}: {'; '.join(reasons)}"

    def _drop_outdated(self, tx: Tx, waiting: list[str]) -> None:
        """Cancel an open request if none of its units waits any more, so that others can ask."""
        last = self._last(tx)
        if not (last and last.units and waiting and set(last.units).isdisjoint(waiting)):
            return
        approval = approvals.lock(tx, last.id)
        if approval.status == "open" and not self._missing_from(approval):
            decisions.end(tx, approval, "cancelled", "its units are within the limits")

    def _standing(self, tx: Tx) -> Approval | None:
        """The request that is live, or was rejected too lately to be made again."""
        last = self._last(tx)
        if last and last.status == "rejected" and last.decided_at and self._limits:
            return last if tx.now < last.decided_at + self._limits.approval.deadline else None
        return last if last and last.status in approvals.LIVE else None

    def _ask(
        self, tx: Tx, cutoff: datetime, found: list[Tally], reasons: list[str], units: list[str]
    ) -> Approval:
        assert self._limits
        job, run = self._sweep.job, self._sweep.run
        plan = self._in_words(cutoff, found, reasons)
        counts = {tally.what: tally.eligible for tally in found if not tally.dependent}
        facts = msgspec.json.encode([plan, instant(cutoff), counts, job.digest, *units])
        approval = Approval(
            id=ulid(tx.now),
            job=job.name,
            scope=run.scope,
            tenant=run.tenant,
            run_id=run.id,
            root_request_key=run.root_request_key,
            plan=plan,
            as_of=self.as_of,
            cutoff=cutoff,
            counts=counts,
            uncounted=sorted(self.uncounted),
            units=units,
            settings=job.digest,
            digest=hashlib.sha256(facts).hexdigest()[:16],
            asked_at=tx.now,
            deadline=tx.now + self._limits.approval.deadline,
            default=None if self._vetoes(tx) else self._limits.approval.default,
        )
        approvals.save(tx, approval)
        ask = f"{plan} Answer by {instant(approval.deadline)}: sweeper approve {approval.id}"
        incidents.begin(tx, job.name, decisions.INCIDENT, approval.id, ask, run.id)
        return approval

    def _in_words(self, cutoff: datetime, found: list[Tally], reasons: list[str]) -> str:
        assert self._limits
        job, run = self._sweep.job, self._sweep.run
        what = " and ".join(str(tally) for tally in found if not tally.dependent)
        places = {
            "from": self._limits.deletes_from(job.fleet),
            "with": " and ".join(str(tally) for tally in found if tally.dependent),
            "of scope": run.scope,
            "of tenant": run.tenant,
        }
        where = "".join(f" {word} {name}" for word, name in places.items() if name)
        fate = f"after archiving them to {job.archive}" if job.archive else "with no archive"
        rest = f" It leaves out the units that could not be counted: {len(self.uncounted)}."
        return (
            f"{job.name} would delete {what}{where}, up to the cutoff {instant(cutoff)}, {fate}."
            f" It asks because {'; '.join(reasons)}.{rest if self.uncounted else ''}"
        )

    def _vetoes(self, tx: Tx) -> list[Approval]:
        run = self._sweep.run
        return approvals.vetoes(tx, run.job, self._sweep.job.digest, run.scope, run.tenant)

    def _last(self, tx: Tx) -> Approval | None:
        run = self._sweep.run
        last = approvals.latest(tx, run.job, run.scope, run.tenant)
        return last if last and last.settings == self._sweep.job.digest else None


def _refusal(veto: Approval) -> str:
    return f"the answer to {veto.id} was no ({veto.ending})"


def _by_unit(waiting: dict[str, list[str]]) -> list[str]:
    reasons = [f"in {unit}, {' and '.join(waiting[unit])}" for unit in sorted(waiting)]
    others = len(reasons) - _NAMED_PARTS
    return reasons[:_NAMED_PARTS] + (
        [f"stores or scopes that also wait: {others}"] if others > 0 else []
    )


def _other_limits(limits: DestructiveSettings, tallies: Sequence[Tally]) -> list[str]:
    eligible, reasons = sum(tally.eligible for tally in tallies), []
    if limits.max_rows is not None and eligible > limits.max_rows:
        reasons.append(f"{eligible} is more than max_rows = {limits.max_rows}")
    if eligible and limits.approval.always:
        reasons.append("the job always asks")
    return reasons
