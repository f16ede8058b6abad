"""Tracks which units fail and succeed in a pass, for their backoff."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime

from sweeper.engine.job_state import JobState
from sweeper.errors import Unsupported, describe
from sweeper.fleet.units import Unit
from sweeper.plain import LONGEST_LIST
from sweeper.state import runs, unit_failures
from sweeper.state.database import Tx
from sweeper.state.runs import Run, UnitError
from sweeper.state.unit_failures import UnitFailure


class UnitTracker:
    """The units' failures before this pass, and their results in it."""

    def __init__(self, run: Run, job_state: JobState, now: datetime) -> None:
        self.failed: set[str] = set()
        self.first_tries = 0  # units that failed for the first time
        self.can_retry = False  # a unit failed that the next pass may try at once
        self.counted: set[str] = set()  # units that have been counted, but not yet worked on
        self._run = run
        self._job_state = job_state
        self._now = now
        self._met: dict[str, UnitFailure | None] = {}
        self._succeeded: set[str] = set()
        self._with_errors: set[str] = set()  # units in which some item failed
        self._current = threading.local()  # its `unit` is the id that this thread works on
        self._lock = threading.RLock()
        with job_state.read() as tx:
            self._known = {failure.unit: failure for failure in unit_failures.of(tx, run.job)}
            last = runs.last_pass(tx, run.job, run.part)
        self._last_was_lost = last is not None and last.outcome == "lost"

    def last_failure(self, unit: Unit) -> UnitFailure | None:
        """The unit's last failure, unless it had another target then."""
        known = self._known.get(unit.id)
        if known is None:
            return None
        self._met[unit.id] = known if known.target == unit.target else None
        return self._met[unit.id]

    def is_backing_off(self, unit: Unit) -> bool:
        last_failure = self.last_failure(unit)
        asked_for = unit.scope_id is not None and unit.scope_id == self._run.scope
        return last_failure is not None and last_failure.retry_at > self._now and not asked_for

    @contextmanager
    def attempt(self, unit: Unit) -> Iterator[None]:
        """Record the attempt first wherever it might kill the process.

        Doing so for every unit would cost two commits each. So it is done for all only after a
        lost run, and then for the units that were under way, until they succeed.
        """
        watched = self._last_was_lost or ((known := self.last_failure(unit)) and known.fatal)
        run, write = self._run.id, self._job_state.write
        if watched:
            write(lambda tx: unit_failures.begin_attempt(tx, run, unit.id, unit.target))
        self._current.unit = unit.id
        try:
            yield
        finally:
            self._current.unit = None
            if watched:
                write(lambda tx: unit_failures.end_attempts(tx, run, unit.id))

    def expect(self, unit: Unit) -> None:
        """Say that a counted unit has work, so that its failure ends only once that succeeds."""
        if unit.id in self.counted:
            self.counted.remove(unit.id)
            self._succeeded.discard(unit.id)

    def succeed(self, unit: Unit) -> None:
        """Say that the unit's work is done, or that it has none."""
        self._succeeded.add(unit.id)

    def any_succeeded(self, *, without_errors: bool) -> bool:
        succeeded = self._succeeded - self.failed
        return bool(succeeded - self._with_errors if without_errors else succeeded)

    def fail(self, unit: Unit, error: BaseException) -> None:
        """Count a try against the unit, once a pass."""
        message, unsupported = describe(error), isinstance(error, Unsupported)
        with self._lock:
            if unit.id in self.failed:
                return
            self.failed.add(unit.id)
            self.first_tries += self.last_failure(unit) is None
            if not unsupported:
                self.can_retry |= self.last_failure(unit) is None
                self._list_error(unit.id, error)
        self._job_state.write(
            lambda tx: unit_failures.record(
                tx, self._run.job, unit.id, unit.target, message, unsupported=unsupported
            )
        )

    def add_error(self, what: str, error: BaseException) -> None:
        """Put an error in the run, which is then no success, without any backoff."""
        if unit := getattr(self._current, "unit", None):
            self._with_errors.add(unit)
        self._list_error(what, error)

    def _list_error(self, what: str, error: BaseException) -> None:
        with self._lock:
            self._run.error_count += 1
            if len(self._run.errors) < LONGEST_LIST:
                self._run.errors.append(UnitError(what, describe(error)))

    @property
    def waiting(self) -> list[str]:
        """The units that this pass met but did not try, whose last try was a failure."""
        tried = self.failed | self._succeeded
        met = self._met.items()
        return sorted(u for u, last in met if last and not last.unsupported and u not in tried)

    def finish(self, tx: Tx, saw_every_unit: bool) -> None:
        """Forget the failures of units that succeeded, have a new target, or need no more work."""
        over = self._succeeded & self._known.keys()
        over |= {unit for unit, last in self._met.items() if last is None}
        if saw_every_unit:
            over |= {unit for unit in self._known.keys() - self._met if self._run.part.owns(unit)}
        unit_failures.forget(tx, self._run.job, over - self.failed)
        unit_failures.end_attempts(tx, self._run.id)
