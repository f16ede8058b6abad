"""The guard: a pass destroys no more than it has counted, and a great deal only with approval."""

import hashlib
import math
import threading
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING

import msgspec

from sweeper.config.jobs import DestructiveSettings
from sweeper.engine import decisions
from sweeper.engine.brake import Stop
from sweeper.engine.tenure import Tenure
from sweeper.errors import PassFailed
from sweeper.fleet.units import Unit
from sweeper.ids import ulid
from sweeper.plain import instant
from sweeper.state import approvals, incidents
from sweeper.state.approvals import Approval
from sweeper.state.database import Tx

if TYPE_CHECKING:
    from sweeper.engine.passes import Pass


@dataclass(frozen=True)
class Tally:
    """How many of one sort of thing a job would destroy, over all its stores and shards."""

    what: str  # a plural, such as "rows"
    eligible: int
    total: Callable[[int], int]  # counts all there are, and may stop at the number it is given
    small: int = 1000  # a total under this is exempt from `max_share`
    detail: str = ""  # for whoever is asked to approve it

    def __str__(self) -> str:
        return f"{self.eligible} {self.what}" + (f" ({self.detail})" if self.detail else "")

    def excess(self, share: float) -> str | None:
        """A total of `enough` shows the share to be safe, so the count goes no further."""
        enough = math.ceil(round(self.eligible / share, 6))
        if share == 1 or enough <= self.small:
            return None
        total = self.total(enough)
        if not self.small <= total < enough:
            return None
        return f"{self.eligible} of {total} {self.what} is more than max_share = {share:g}"


class Guard:
    def __init__(self, sweep: "Pass", tenure: Tenure) -> None:
        self.uncounted: set[str] = set()  # before `check`, add the units that its tallies lack
        self._sweep = sweep
        self._tenure = tenure
        self._lock = threading.Lock()
        self._left: Counter[str] | None = None
        self._counted = 0
        self._passed = False
        settings = sweep.job.settings
        self._limits = settings if isinstance(settings, DestructiveSettings) else None
        self._granted: Approval | None = None
        if self._limits and not sweep.run.restores:
            with tenure.state.read() as tx:
                last = self._last(tx)
            self._granted = last if last and last.status == "approved" else None
        self.uncovered = set(self._granted.uncounted if self._granted else ())

    @property
    def as_of(self) -> datetime:
        """The time to count a cutoff back from. An approval holds it at that of its request."""
        return self._granted.as_of if self._granted else self._sweep.started_at

    def covers(self, unit: Unit) -> bool:
        """False for one that the approval in force did not count, and that has to wait."""
        return unit.id not in self.uncovered

    def check(self, cutoff: datetime, *tallies: Tally) -> None:
        """Call once, with all that the pass would destroy. If that is too much, the pass stops."""
        sweep = self._sweep
        if self._limits is None:
            raise PassFailed("a kind that destroys data must extend DestructiveSettings")
        self._left = Counter()
        self.uncounted.update(sweep.paused_scopes)
        if sweep.stopped:  # so the count may be unfinished
            return None
        found = [tally for tally in tallies if tally.eligible]
        if self._granted:
            sweep.note(f"under approval {self._granted.id}, {decisions.decision(self._granted)}")
        elif reasons := _reasons(self._limits, found) or self._unfinished_business(bool(found)):
            return self._block(cutoff, found, reasons)
        self._left.update({tally.what: tally.eligible for tally in found})
        self._counted = self._left.total()
        self._passed = True
        return None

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
        if approval.status == "open":
            decisions.end(tx, approval, "cancelled", f"run {run.id} needed no approval")
        elif (
            approval.status == "approved"
            and self._granted
            and (why := self._is_spent(tx, approval))
        ):
            decisions.end(tx, approval, "spent", why)

    def _unfinished_business(self, anything_eligible: bool) -> list[str]:
        """Why a count within the limits is not enough: it may be of the very rows in question."""
        with self._tenure.state.read() as tx:
            last, veto = self._last(tx), self._veto(tx)
        if anything_eligible and veto:
            return [f"the answer to {veto.id} was no ({veto.ending})"]
        if last and last.status == "open" and (missing := self._missing_from(last)):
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
            with self._tenure.write() as tx:
                approval = approvals.lock(tx, self._granted.id)
                count = min(count, approval.left(what))
                approval.used[what] = approval.used.get(what, 0) + count
                approvals.save(tx, approval)
            if approval.status in ("withdrawn", "cancelled"):
                reason = f"approval {approval.id} has ended: {approval.ending}"
                self._sweep.brake.pull(Stop("interrupted", reason, resumable=False))
        self._left[what] -= count
        return count

    def _block(self, cutoff: datetime, found: list[Tally], reasons: list[str]) -> None:
        sweep = self._sweep
        if sweep.plan:
            return sweep.warn(f"a real pass would be blocked: {'; '.join(reasons)}")
        with self._tenure.write(with_job=True) as tx:
            approval = self._standing(tx) or self._ask(tx, cutoff, found, reasons)
        outlook = decisions.decision(approval) if approval.answer else "open"
        reason = f"approval {approval.id} is {outlook}: {'; '.join(reasons)}"
        return sweep.brake.pull(Stop("blocked", reason, resumable=False))

    def _standing(self, tx: Tx) -> Approval | None:
        """The request that is live, or was rejected too lately to be made again."""
        last = self._last(tx)
        if last and last.status == "rejected" and last.decided_at and self._limits:
            return last if tx.now < last.decided_at + self._limits.approval.deadline else None
        return last if last and last.status in approvals.LIVE else None

    def _ask(self, tx: Tx, cutoff: datetime, found: list[Tally], reasons: list[str]) -> Approval:
        assert self._limits
        job, run = self._sweep.job, self._sweep.run
        plan = self._in_words(cutoff, found, reasons)
        counts = {tally.what: tally.eligible for tally in found}
        facts = msgspec.json.encode([plan, instant(cutoff), counts, job.digest])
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
            settings=job.digest,
            digest=hashlib.sha256(facts).hexdigest()[:16],
            asked_at=tx.now,
            deadline=tx.now + self._limits.approval.deadline,
            default=None if self._veto(tx) else self._limits.approval.default,
        )
        approvals.save(tx, approval)
        ask = f"{plan} Answer by {instant(approval.deadline)}: sweeper approve {approval.id}"
        incidents.begin(tx, job.name, decisions.INCIDENT, approval.id, ask, run.id)
        return approval

    def _in_words(self, cutoff: datetime, found: list[Tally], reasons: list[str]) -> str:
        assert self._limits
        job, run = self._sweep.job, self._sweep.run
        what, source = " and ".join(map(str, found)), self._limits.deletes_from(job.fleet)
        places = {"from": source, "of scope": run.scope, "of tenant": run.tenant}
        where = "".join(f" {word} {name}" for word, name in places.items() if name)
        fate = f"after archiving them to {job.archive}" if job.archive else "with no archive"
        rest = f" It leaves out the units that could not be counted: {len(self.uncounted)}."
        return (
            f"{job.name} would delete {what}{where}, up to the cutoff {instant(cutoff)}, {fate}."
            f" It asks because {'; '.join(reasons)}.{rest if self.uncounted else ''}"
        )

    def _veto(self, tx: Tx) -> Approval | None:
        run = self._sweep.run
        return approvals.veto(tx, run.job, self._sweep.job.digest, run.scope, run.tenant)

    def _last(self, tx: Tx) -> Approval | None:
        run = self._sweep.run
        last = approvals.latest(tx, run.job, run.scope, run.tenant)
        return last if last and last.settings == self._sweep.job.digest else None


def _reasons(limits: DestructiveSettings, tallies: Sequence[Tally]) -> list[str]:
    eligible = sum(tally.eligible for tally in tallies)
    reasons = [excess for tally in tallies if (excess := tally.excess(limits.max_share))]
    if limits.max_rows is not None and eligible > limits.max_rows:
        reasons.append(f"{eligible} is more than max_rows = {limits.max_rows}")
    if eligible and limits.approval.always:
        reasons.append("the job always asks")
    return reasons
