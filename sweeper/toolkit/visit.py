"""Calls a function for each unit: in turns, in parallel, with backoff, each failing alone."""

import heapq
import random
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar
from weakref import WeakKeyDictionary

from sweeper.engine.context import Pass
from sweeper.errors import PassFailed, Stopped, SweeperError, UnderHold, Unsupported
from sweeper.fleet.units import Unit

U = TypeVar("U", bound=Unit)
Order = Callable[[Unit], Any]

# Read from the state once in a pass, however many visits it makes.
_owed: WeakKeyDictionary[Pass, set[str]] = WeakKeyDictionary()

# Where ten units begin within 20 ms, nothing waits for a database or a hook. More than two threads
# would then only contend for Python's lock, so the others rest.
_BRISK_UNITS = 10
_BRISK_SECONDS = 0.02
_BRISK_THREADS = 2


@dataclass
class Visit(Generic[U]):
    """The result of a visit: what happened to each of this pass's units."""

    total: int = 0
    done: list[U] = field(default_factory=list)
    failed: list[U] = field(default_factory=list)
    unsupported: list[U] = field(default_factory=list)
    backing_off: int = 0

    @property
    def tried(self) -> int:
        return len(self.done) + len(self.failed) + len(self.unsupported)

    @property
    def deferred(self) -> int:
        """Left for a later pass: backing off, paused, held, outside the window, or not reached."""
        return self.total - self.tried


def visit(
    sweep: Pass,
    units: Iterable[U],
    work: Callable[[U], object],
    *,
    order: Order | None = None,
    limit: int | None = None,
    every_shard: Callable[[U], bool] = lambda unit: False,
) -> Visit[U]:
    """Call `work` for at most `limit` of this pass's units, skipping those that are backing off.

    With no `order`, or with `least_recently_tried`, the next pass resumes a visit that was cut
    short. It returns normally even when the pass has to stop, so that the caller can complete its
    report.
    """
    visitor = _Visitor(sweep, work)
    ready = visitor.select_ready(units, every_shard)
    key = order or _Round(sweep)
    window = sorted(ready, key=key) if limit is None else heapq.nsmallest(max(limit, 1), ready, key)
    visitor.run(window[:limit])
    if limit != 0 and visitor.pending:
        sweep.more = True
    if isinstance(key, _Round) and visitor.begun and visitor.ready != visitor.begun:
        key.carry_over(visitor.ready, visitor.begun)
    return visitor.result


def visit_in_rounds(
    sweep: Pass, units: Iterable[U], work: Callable[[U], object], limit: int
) -> Visit[U]:
    """Like `visit`, for units that are still there after their work succeeds.

    Each gets one turn in a round, which may take several passes. A pass with `--scope` or
    `--tenant` is no part of a round, so it visits all of its units.
    """
    visitor, this_round = _Visitor(sweep, work), _Round(sweep)
    ready = sorted(visitor.select_ready(units, lambda unit: False), key=this_round)
    owed = [unit for unit in ready if unit.id in this_round.owed] or ready
    visitor.run(ready if sweep.run.narrowed else owed[:limit])
    if visitor.begun:
        left = {unit.id for unit in owed if not sweep.spares(unit)}
        left -= visitor.begun
        sweep.more |= bool(left)
        this_round.save(left)
    return visitor.result


class _Round:
    """An order in which the units that an earlier pass did not reach come first.

    A unit that arrives later waits for the next round, so no stream of new ones can starve the
    old. A position among the ids would not do, since new ids can keep falling just ahead of it.
    """

    def __init__(self, sweep: Pass) -> None:
        self._sweep = sweep
        self._memo, self._key = sweep.memo("round"), str(sweep.run.part)
        if sweep not in _owed:
            _owed[sweep] = set() if sweep.run.narrowed else set(self._memo.get(self._key) or ())
        self.owed = _owed[sweep]

    def __call__(self, unit: Unit) -> tuple[Any, ...]:
        return unit.id not in self.owed, _sort_key(unit.id)

    def carry_over(self, ready: set[str], begun: set[str]) -> None:
        """Save what is left of this round, or else of the next, which the pass has started on."""
        self.save((ready & self.owed) - begun or ready - (begun - self.owed))

    def save(self, left: set[str]) -> None:
        if left != self.owed:
            self._remember(self._key, list(left))

    def _remember(self, key: str, value: object) -> None:
        if self._sweep.run.whole:
            with suppress(PassFailed):  # the pass is ending anyway, and this only serves fairness
                self._memo.put({key: value})


class _FailingLast(_Round):
    """A round in which new units go ahead of those that have failed.

    After a pass that went mostly to them, they wait for one pass, so that the round still ends.
    """

    def __init__(self, sweep: Pass) -> None:
        super().__init__(sweep)
        self._overtaken_key = f"{self._key} overtaken"
        self._overtaken = bool(self.owed and self._memo.get(self._overtaken_key))

    def __call__(self, unit: Unit) -> tuple[Any, ...]:
        failure = self._sweep.units.last_failure(unit)
        waits = unit.id not in self.owed and (self._overtaken or failure is not None)
        return waits, failure.tried_at.timestamp() if failure else 0, *super().__call__(unit)

    def carry_over(self, ready: set[str], begun: set[str]) -> None:
        super().carry_over(ready, begun)
        unfinished = bool((ready & self.owed) - begun)
        mostly_new = len(begun - self.owed) > len(begun & self.owed)
        self._remember(self._overtaken_key, unfinished and mostly_new)


def least_recently_tried(sweep: Pass) -> Order:
    """An order by rounds. In each, units that have not failed go before those that have."""
    return _FailingLast(sweep)


def from_random_start(units: Sequence[Unit]) -> Order:
    """An order by id that starts at a random unit and wraps round."""
    start = _sort_key(random.choice(units).id) if units else ""
    return lambda unit: (_sort_key(unit.id) < start, _sort_key(unit.id))


def _sort_key(unit: str) -> str:
    """Pad a numeric id, so that 9 sorts before 10."""
    return unit.zfill(20) if unit.isdigit() else unit


class _Visitor(Generic[U]):
    """The queue and the threads of one visit."""

    def __init__(self, sweep: Pass, work: Callable[[U], object]) -> None:
        self.result: Visit[U] = Visit()
        self.pending = 0  # ready and not yet tried, not counting those known to be unsupported
        self.ready: set[str] = set()  # the ids of the units that may be tried
        self.begun: set[str] = set()
        self._sweep = sweep
        self._work = work
        self._lock = threading.Lock()
        self._begun_at: deque[float] = deque(maxlen=_BRISK_UNITS)

    def select_ready(self, units: Iterable[U], every_shard: Callable[[U], bool]) -> Iterator[U]:
        sweep, paused = self._sweep, set(self._sweep.paused_scopes)
        for unit in units:
            if not sweep.selects(unit, any_shard=every_shard(unit)) or sweep.legal_holds.bind(unit):
                continue
            self.result.total += 1
            if sweep.units.is_backing_off(unit) and not sweep.job.settings.once_per_slot:
                self.result.backing_off += 1
            elif unit.scope_id not in paused and unit.id not in sweep.units.failed:
                self.pending += self._is_pending(unit)
                self.ready.add(unit.id)
                sweep.units.expect(unit)
                yield unit

    def run(self, window: list[U]) -> None:
        """Work on these units. One that was in progress when a process died goes last, alone."""
        sweep = self._sweep
        sweep.progress.units_total += len(window)
        crashed = {u.id for u in window if (last := sweep.units.last_failure(u)) and last.fatal}
        queue = deque(unit for unit in window if unit.id not in crashed)
        extras = range(1, min(sweep.job.settings.concurrency, len(queue)))
        threads = [threading.Thread(target=self._work_through, args=[queue, n]) for n in extras]
        for thread in threads:
            thread.start()
        self._work_through(queue)
        for thread in threads:
            thread.join()
        self._work_through(deque(unit for unit in window if unit.id in crashed))

    def _work_through(self, queue: deque[U], thread: int = 0) -> None:
        while self._may_go_on(thread, queue) and (unit := self._next(queue)):
            try:
                self._try(unit)
            except UnderHold as held:
                self._sweep.note(str(held))
                self._count(unit, [])
            except (Exception, SystemExit, Stopped) as error:
                if not self._sweep.fail(unit, error):
                    self._count(unit, [])
                elif isinstance(error, Unsupported):
                    self._count(unit, self.result.unsupported)
                elif not isinstance(error, Stopped):
                    self._count(unit, self.result.failed)
            else:
                self._sweep.units.succeed(unit)
                self._count(unit, self.result.done)

    def _may_go_on(self, thread: int, queue: deque[U]) -> bool:
        """Wait until this thread is of use. While the pass is slowed, only the first goes on."""
        while thread >= _BRISK_THREADS and self._is_brisk() and queue and not self._sweep.stopped:
            time.sleep(_BRISK_SECONDS)
        return thread == 0 or not self._sweep.slowed

    def _is_brisk(self) -> bool:
        times = self._begun_at
        return len(times) == _BRISK_UNITS and time.monotonic() - times[0] < _BRISK_SECONDS

    def _next(self, queue: deque[U]) -> U | None:
        with self._lock:
            while queue:
                try:
                    # The first unit ignores the budget, or a short budget would allow no work.
                    self._sweep.stopping.check(budget=bool(self.begun) or self._sweep.stopped)
                except Stopped:
                    return None
                unit = queue.popleft()
                if not self._sweep.spares(unit):
                    self.begun.add(unit.id)
                    self._begun_at.append(time.monotonic())
                    return unit
                self.pending -= self._is_pending(unit)
        return None

    def _try(self, unit: U) -> None:
        if unit.problem:
            raise SweeperError(unit.problem)
        with self._sweep.units.attempt(unit), unit.connected():
            self._work(unit)

    def _count(self, unit: U, outcomes: list[U]) -> None:
        with self._lock:
            outcomes.append(unit)
            self.pending -= self._is_pending(unit)
            self._sweep.progress.units_seen += 1

    def _is_pending(self, unit: U) -> bool:
        last_failure = self._sweep.units.last_failure(unit)
        return not (last_failure and last_failure.unsupported)
