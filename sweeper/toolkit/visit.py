"""Visiting units: fairly, concurrently, with backoff, and each failing alone."""

import heapq
import random
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from sweeper.engine.context import Pass
from sweeper.errors import Stopped, SweeperError, Unsupported
from sweeper.fleet.units import Unit

U = TypeVar("U", bound=Unit)
Order = Callable[[Unit], Any]


@dataclass
class Visit(Generic[U]):
    """What became of the units that fell to this pass."""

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
        """Left for a later pass: backing off, paused, outside the window, or not reached."""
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
    """Call `work` for each unit that is this pass's and is not backing off, `limit` at most.

    With no `order`, a visit that is cut short is taken up where it ended by the next pass. It
    returns even when the pass has to stop, so that the caller can still complete its report.
    """
    visitor = _Visitor(sweep, work)
    ready = visitor.admit(units, every_shard)
    key = order or visitor.in_rotation
    window = sorted(ready, key=key) if limit is None else heapq.nsmallest(max(limit, 1), ready, key)
    visitor.go(window[:limit])
    if limit != 0 and visitor.wanted:
        sweep.more = True
    if order is None and visitor.last_begun and sweep.stopped:
        sweep.mark_place(_natural(visitor.last_begun.id))
    return visitor.result


def visit_in_rounds(
    sweep: Pass, units: Iterable[U], work: Callable[[U], object], limit: int
) -> Visit[U]:
    """For units that success does not remove. Each gets one turn a round, over as many passes as
    that takes. A narrowed pass keeps no place, so it takes all of its units.
    """
    visitor = _Visitor(sweep, work)
    rest = sorted(visitor.admit(units, lambda unit: False), key=lambda unit: _natural(unit.id))
    window = rest
    if not sweep.run.narrowed:
        rest = [unit for unit in rest if _natural(unit.id) > sweep.place] or rest
        window = rest[:limit]
    visitor.go(window)
    if visitor.last_begun:
        last = visitor.last_begun if sweep.stopped else window[-1]
        place = "" if last is rest[-1] else _natural(last.id)
        sweep.more |= bool(place)
        if place != sweep.place:
            sweep.mark_place(place)
    return visitor.result


def least_recently_tried(sweep: Pass) -> Order:
    """Units never tried come first, so that failing ones cannot crowd out healthy ones."""

    def key(unit: Unit) -> tuple[float, str]:
        last_failure = sweep.units.last_failure(unit)
        return last_failure.tried_at.timestamp() if last_failure else 0, _natural(unit.id)

    return key


def from_random_start(units: Sequence[Unit]) -> Order:
    """Consecutive ids from a random one, wrapping round."""
    start = _natural(random.choice(units).id) if units else ""
    return lambda unit: (_natural(unit.id) < start, _natural(unit.id))


def _natural(unit: str) -> str:
    return unit.zfill(20) if unit.isdigit() else unit


class _Visitor(Generic[U]):
    def __init__(self, sweep: Pass, work: Callable[[U], object]) -> None:
        self.result: Visit[U] = Visit()
        self.wanted = 0  # units that are ready and untried, but for those known to be unsupported
        self.last_begun: U | None = None
        self._sweep = sweep
        self._work = work
        self._lock = threading.Lock()

    def admit(self, units: Iterable[U], every_shard: Callable[[U], bool]) -> Iterator[U]:
        sweep, paused = self._sweep, set(self._sweep.paused_scopes)
        for unit in units:
            if not sweep.selects(unit, any_shard=every_shard(unit)):
                continue
            self.result.total += 1
            if sweep.units.is_backing_off(unit):
                self.result.backing_off += 1
            elif unit.scope_id not in paused and unit.id not in sweep.units.failed:
                self.wanted += self._is_wanted(unit)
                sweep.units.expect(unit)
                yield unit

    def in_rotation(self, unit: Unit) -> tuple[bool, str]:
        return _natural(unit.id) <= self._sweep.place, _natural(unit.id)

    def go(self, window: list[U]) -> None:
        """A unit that was at hand when a process died goes last and alone."""
        self._sweep.units_total += len(window)
        suspect = {
            u.id for u in window if (last := self._sweep.units.last_failure(u)) and last.fatal
        }
        queue = deque(unit for unit in window if unit.id not in suspect)
        others = min(self._sweep.job.settings.concurrency, len(queue)) - 1
        threads = [threading.Thread(target=self._serve, args=[queue, True]) for _ in range(others)]
        for thread in threads:
            thread.start()
        self._serve(queue)
        for thread in threads:
            thread.join()
        self._serve(deque(unit for unit in window if unit.id in suspect))

    def _serve(self, queue: deque[U], extra: bool = False) -> None:
        while not (extra and self._sweep.slowed) and (unit := self._next(queue)):
            try:
                self._try(unit)
            except (Exception, SystemExit, Stopped) as error:
                if not self._sweep.fail(unit, error):
                    self._count(unit, [])
                elif not isinstance(error, Stopped):
                    unsupported = isinstance(error, Unsupported)
                    self._count(
                        unit, self.result.unsupported if unsupported else self.result.failed
                    )
            else:
                self._sweep.units.succeed(unit)
                self._count(unit, self.result.done)

    def _next(self, queue: deque[U]) -> U | None:
        with self._lock:
            while queue:
                try:
                    # The first unit is spared the budget, or a short one would never get anywhere.
                    self._sweep.stopping.check(budget=bool(self.last_begun) or self._sweep.stopped)
                except Stopped:
                    return None
                unit = queue.popleft()
                if unit.scope_id not in self._sweep.paused_scopes:
                    self.last_begun = unit
                    return unit
                self.wanted -= self._is_wanted(unit)
        return None

    def _try(self, unit: U) -> None:
        if unit.problem:
            raise SweeperError(unit.problem)
        with self._sweep.units.attempt(unit), unit.connected():
            self._work(unit)

    def _count(self, unit: U, pile: list[U]) -> None:
        with self._lock:
            pile.append(unit)
            self.wanted -= self._is_wanted(unit)
            self._sweep.units_seen += 1

    def _is_wanted(self, unit: U) -> bool:
        last_failure = self._sweep.units.last_failure(unit)
        return not (last_failure and last_failure.unsupported)
