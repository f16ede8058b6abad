"""Stops a pass early: on its budget, a signal, a hold, `cancel`, a failure or a lost lease."""

import math
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from sweeper.engine.holds import checks
from sweeper.engine.holds.checks import HoldMonitor, Readings
from sweeper.engine.lease import LeaseKeeper
from sweeper.errors import Stopped, UnderHold, describe
from sweeper.retry import Retry
from sweeper.state import jobs, leases, legal_holds, pauses, runs
from sweeper.state.database import StateDown
from sweeper.state.jobs import JobRecord
from sweeper.state.leases import LeaseLost
from sweeper.state.legal_holds import LegalHold
from sweeper.state.pauses import Pause
from sweeper.state.runs import Outcome, Run

# Seconds between reads of the state. A check before destroying anything always reads it.
_FRESH_FOR = 0.1
_CANCEL_FRESH_FOR = 0.5  # during one long action


@dataclass(frozen=True)
class Stop:
    """Why a pass stopped early."""

    outcome: Outcome | None  # None leaves the outcome to the work that was done
    reason: str | None
    resumable: bool  # whether a worker should follow up on what was left


OUT_OF_BUDGET = Stop(None, None, resumable=True)
SHUTDOWN = Stop("interrupted", "stopped by a signal", resumable=True)


def _lost(error: LeaseLost) -> Stop:
    return Stop("lost", describe(error), resumable=True)


def _cancelled_by(canceller: str) -> Stop:
    return Stop("interrupted", f"cancelled by {canceller}", resumable=False)


def _priority(stop: Stop | None) -> int:
    """Stop reasons by priority: failure, then hold, signal or cancel, then budget."""
    if stop is None:
        return 0
    return {None: 1, "failed": 3, "lost": 3}.get(stop.outcome, 2)


class StopController:
    """Looks for reasons to stop a pass, and keeps the most important one."""

    def __init__(
        self, job: JobRecord, run: Run, keeper: LeaseKeeper, retry: Retry, monitor: HoldMonitor
    ) -> None:
        self.stop: Stop | None = None
        self.pauses: list[Pause] = []
        self.legal_holds: list[LegalHold] = []
        # Why, and the hold to name if there is one yet. Any legal hold then stops the pass.
        self.cannot_tell_owners: tuple[str, LegalHold | None] | None = None
        self.slowed = False  # a load under `holds` cannot be read just now
        self.unread: dict[str, str] = {}  # each such load in the whole pass, and why
        # Asked between batches, with the seconds of budget used, whether to end the budget now.
        self.should_give_way: Callable[[float], bool] = lambda used: False
        self.gave_way = False
        self._job = job
        self._run = run
        self._keeper = keeper
        self._retry = retry
        self._monitor = monitor
        self._read_at = -math.inf
        self._lock = threading.Lock()
        self._cancelled = False
        self._cancel_read_at = time.monotonic()

    @property
    def cut_short(self) -> bool:
        """Whether anything but its budget has stopped the pass."""
        return _priority(self.stop) > _priority(OUT_OF_BUDGET)

    def check(self, *, budget: bool, fresh: bool = False) -> None:
        """Raise `Stopped` if the pass must not go on. Without `budget`, work under way may end."""
        if self._retry.shutdown.is_set():
            self.request_stop(SHUTDOWN)
        elif budget and time.monotonic() >= self._retry.deadline:
            self.request_stop(OUT_OF_BUDGET)
        elif budget and not self.stop and self.should_give_way(self._budget_used()):
            self.gave_way = True
            self.request_stop(OUT_OF_BUDGET)
        with self._lock:
            stale = fresh or time.monotonic() - self._read_at > _FRESH_FOR
            if stale and _priority(self.stop) <= _priority(OUT_OF_BUDGET):
                self._read_state()
        if self.stop and (budget or self.stop is not OUT_OF_BUDGET):
            raise Stopped

    def refresh_legal_holds(self) -> None:
        """Read them now, also in a pass that is ending."""
        with self._lock, self._keeper.state.read() as tx:
            self.legal_holds = legal_holds.in_force(tx)

    def ignore_hours(self) -> None:
        self._job.hours = None

    def check_cancelled(self) -> None:
        """Raise `Stopped` on a signal, a `cancel` or a lost lease, but not on a hold."""
        if self._retry.shutdown.is_set():
            self._cancel(SHUTDOWN)
        elif self._keeper.lapsed:
            self._cancel(_lost(LeaseLost()))
        elif time.monotonic() - self._cancel_read_at > _CANCEL_FRESH_FOR:
            self._cancel_read_at = time.monotonic()
            self._read_cancel()
        if self._cancelled:
            raise Stopped

    def request_stop(self, stop: Stop) -> None:
        """Keep this reason, unless an earlier one is at least as important."""
        if _priority(stop) > _priority(self.stop):
            self.stop = stop

    def fail(self, error: BaseException) -> None:
        if isinstance(error, UnderHold):
            self.request_stop(Stop("held", str(error), resumable=False))
        elif isinstance(error, Stopped):
            # With no reason yet, a signal has ended a wait.
            self.request_stop(self.stop or SHUTDOWN)
        elif isinstance(error, LeaseLost):
            self.request_stop(_lost(error))
        else:
            self.request_stop(Stop("failed", describe(error), resumable=False))

    def sleep(self, seconds: float) -> None:
        self._retry.shutdown.wait(max(0, min(seconds, self._retry.deadline - time.monotonic())))

    def _cancel(self, stop: Stop) -> None:
        self.request_stop(stop)
        self._cancelled = True

    def _read_cancel(self) -> None:
        try:
            # An outage of the state that is shorter than the lease does no harm.
            with suppress(StateDown), self._keeper.state.read() as tx:
                leases.confirm(tx, self._keeper.lease, lock=False)
                if canceller := runs.canceller(tx, self._run.id):
                    self._cancel(_cancelled_by(canceller))
        except LeaseLost as error:
            self._cancel(_lost(error))

    def _budget_used(self) -> float:
        """In seconds, and minus infinity during work that is outside the budget."""
        return self._job.budget - (self._retry.deadline - time.monotonic())

    def _read_state(self) -> None:
        readings = Readings() if self._run.restores else self._monitor.read()
        self.slowed = bool(readings.missing)
        self.unread |= readings.missing
        asked = time.monotonic()
        try:
            with self._keeper.state.read() as tx:
                leases.confirm(tx, self._keeper.lease, lock=False)
                canceller = runs.canceller(tx, self._run.id)
                restore_waits = jobs.is_awaited(tx, self._run.job, urgently=True)
                self.pauses = pauses.in_force(tx) if self._run.obeys_pauses else []
                self.legal_holds = legal_holds.in_force(tx)
                found = checks.find(tx, self._job, self._run, self.pauses, readings)
        except (LeaseLost, StateDown) as error:
            self.fail(error)
            return
        self._read_at = asked
        if canceller:
            self.request_stop(_cancelled_by(canceller))
        if restore_waits and not self._run.restores:
            self.request_stop(Stop("held", "it yielded to a restore or an erasure", resumable=True))
        if hold := checks.first_stopping(self._run, found):
            self.request_stop(Stop("held", hold.reason, resumable=True))
        if self.legal_holds and self.cannot_tell_owners:
            cause, named = self.cannot_tell_owners
            reason = legal_holds.why_held(named or self.legal_holds[0], cause)
            self.request_stop(Stop("held", reason, resumable=False))
