"""Shares `max_passes` between a worker's jobs. Each pass has a place, and a thread.

- Jobs wait in one line, and go to its end each time that one of their shards gets a place.
- While there are short passes, long ones leave the last place to them.
- If long passes have every place even so, one gives way at its next batch and is followed up.
  So does one that has run many times as long as a waiting job's last pass.
- Passes that cannot give way leave the last place to the others, unless they are known to be short.
"""

import math
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial

from sweeper.engine.context import Pass
from sweeper.engine.report import Report
from sweeper.state.shards import Shard

# Seconds after which a pass is long, and for which a place is kept after a short one.
LONG = 5.0
_KEPT_FOR = 600.0
_MANY_TIMES = 10

# Runs a pass. It returns the job's shards that are due afterwards, or None if nothing ran.
Serve = Callable[[str, Shard], Sequence[Shard] | None]


@dataclass
class _Waiting:
    shards: list[Shard]
    since: float = field(default_factory=time.monotonic)


@dataclass
class _Place:
    job: str
    shard: Shard
    was_long: bool  # the shard's last pass
    turn: float  # seconds of its budget before which it does not give way
    began: float = field(default_factory=time.monotonic)
    took: float | None = None
    gives_way: bool = False

    @property
    def age(self) -> float:
        return time.monotonic() - self.began

    @property
    def is_long(self) -> bool:
        return self.was_long or self.age >= LONG


class Places:
    """Starts the passes that are due, at most `limit` at once. Those that wait claim nothing."""

    def __init__(self, limit: int, serve: Serve) -> None:
        self.limit = limit
        self._serve = serve
        self._lock = threading.RLock()
        self._line: dict[str, _Waiting] = {}
        self._taken: dict[threading.Thread, _Place] = {}
        self._last: dict[tuple[str, Shard], _Place] = {}
        self._kept_until = -math.inf
        self.can_give_way: Mapping[str, bool] = {}  # by job

    def offer(self, job: str, due: Sequence[Shard]) -> None:
        """Say which of a job's shards are due now. Those that were waiting keep their order."""
        with self._lock:
            running = [place.shard for place in self._taken.values() if place.job == job]
            free = [shard for shard in due if not any(map(shard.overlaps, running))]
            if free:
                waiting = self._line.setdefault(job, _Waiting([]))
                waiting.shards = [s for s in dict.fromkeys(waiting.shards + free) if s in free]
                self._fill()
            else:
                self._line.pop(job, None)

    def resize(self, limit: int) -> None:
        with self._lock:
            self.limit = limit
            self._fill()

    def waited(self, job: str) -> float:
        """For how many seconds the job has waited for a place, or 0."""
        waiting = self._line.get(job)
        return time.monotonic() - waiting.since if waiting else 0

    def waiting(self) -> set[str]:
        with self._lock:
            return set(self._line)

    def running(self) -> set[str]:
        with self._lock:
            return {place.job for place in self._taken.values()}

    def close(self) -> None:
        """Start no more passes, and wait for those under way."""
        with self._lock:
            self.limit, threads = 0, list(self._taken)
        for thread in threads:
            thread.join()

    @contextmanager
    def watch(self, sweep: Pass, report: Report) -> Iterator[None]:
        """Time the pass that this thread runs, and let it find out when to give way."""
        with self._lock:
            place = self._taken[threading.current_thread()]
        # Any other pass would not be followed up, or has someone waiting for all of it.
        if sweep.run.automatic and sweep.run.whole and not sweep.job.settings.once_per_slot:
            sweep.stopping.should_give_way = partial(self._should_give_way, place)
        yield
        place.took = place.age

    def _fill(self) -> None:
        while len(self._taken) < self.limit and (chosen := self._next()):
            job, shard = chosen
            if others := [each for each in self._line.pop(job).shards if each != shard]:
                self._line[job] = _Waiting(others)
            last = self._last.get(chosen)
            # The turn doubles, or work that starts over in each pass might never get to its end.
            turn = 2 * last.took if last and last.took and last.gives_way else LONG
            place = _Place(job, shard, self._was_long(job, shard), turn)
            thread = threading.Thread(target=self._occupy, args=[place])
            thread.start()
            self._taken[thread] = place

    def _next(self) -> tuple[str, Shard] | None:
        if self._long_passes() >= max(1, self.limit - 1):
            short = self._next_short()
            if short or time.monotonic() < self._kept_until:
                return short
        return next(self._waiting(), None)

    def _long_passes(self) -> int:
        return sum(place.is_long for place in self._taken.values())

    def _next_short(self) -> tuple[str, Shard] | None:
        return next((each for each in self._waiting() if not self._was_long(*each)), None)

    def _waiting(self) -> Iterator[tuple[str, Shard]]:
        """The shards in line that may have the next place."""
        staying = sum(self._may_stay_long(place.job) for place in self._taken.values())
        is_last = 0 < self.limit - 1 <= staying
        is_kept = is_last and not all(map(self._may_stay_long, self.can_give_way))
        for job, waiting in self._line.items():
            if not (is_kept and self._may_stay_long(job)):
                yield from ((job, shard) for shard in waiting.shards)

    def _may_stay_long(self, job: str) -> bool:
        is_short = (job, Shard()) in self._last and not self._was_long(job, Shard())
        return not (self.can_give_way.get(job, True) or is_short)

    def _was_long(self, job: str, shard: Shard) -> bool:
        last = self._last.get((job, shard))
        return last is not None and (last.took or 0) >= LONG

    def _should_give_way(self, place: _Place, budget_used: float) -> bool:
        if budget_used < place.turn:
            return False
        with self._lock:
            if not any(each.gives_way for each in self._taken.values()):
                place.gives_way = self._shuts_out_short() or self._shuts_out_shorter(budget_used)
            return place.gives_way

    def _shuts_out_short(self) -> bool:
        return self._long_passes() >= self.limit and self._next_short() is not None

    def _shuts_out_shorter(self, seconds: float) -> bool:
        """Whether a job waits that is long too, but whose last pass took a fraction of this."""
        if self._long_passes() < self.limit - 1:
            return False
        waiting = [each for each in self._waiting() if self.waited(each[0]) >= LONG]
        lasts = [self._last[each] for each in waiting if self._was_long(*each)]
        return any(_MANY_TIMES * (last.took or 0) <= seconds for last in lasts)

    def _occupy(self, place: _Place) -> None:
        due = None
        try:
            due = self._serve(place.job, place.shard)
        finally:
            with self._lock:
                del self._taken[threading.current_thread()]
                if place.took is not None:
                    self._last[place.job, place.shard] = place
                    if place.took < LONG:
                        self._kept_until = time.monotonic() + _KEPT_FOR
                if due is not None:
                    self.offer(place.job, due)
                self._fill()
