"""Measures load. Each probe raises if it cannot."""

import threading
import time
from collections import deque
from contextlib import suppress
from functools import cache
from pathlib import Path

from sweeper.db import sql
from sweeper.db.database import Database
from sweeper.errors import SweeperError

# Seconds over which throttling is averaged, and for which a stall is remembered.
WINDOW = 10.0
_TICK = 0.25  # longer than two of the scheduler's usual periods
_CGROUPS = Path("/sys/fs/cgroup")
_MEMBERSHIP = Path("/proc/self/cgroup")


class Throttling:
    """The share of recent scheduling periods in which the container ran out of CPU."""

    def __init__(self) -> None:
        self._samples: deque[tuple[float, int, int]] = deque()

    def share(self) -> float:
        samples = self._samples
        while samples and samples[0][0] < time.monotonic() - WINDOW:
            samples.popleft()
        if not samples:  # the counters run from the container's start, so one says nothing of now
            samples.append(_cpu_counters())
            time.sleep(_TICK)
        samples.append(_cpu_counters())
        periods, throttled = (samples[-1][n] - samples[0][n] for n in (1, 2))
        return throttled / periods if periods > 0 else 0


def _cpu_counters() -> tuple[float, int, int]:
    for line in _MEMBERSHIP.read_text().splitlines():
        _, controllers, own = line.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):  # cgroup v2 names none
            continue
        # A container may see its own group at the root, while the path is the host's.
        for mount in (controllers, "cpu") if controllers else ("",):
            for group in (own.lstrip("/"), ""):
                with suppress(OSError, KeyError):
                    words = (_CGROUPS / mount / group / "cpu.stat").read_text().split()
                    stat = dict(zip(words[::2], words[1::2], strict=True))
                    return time.monotonic(), int(stat["nr_periods"]), int(stat["nr_throttled"])
    raise SweeperError("no cgroup of this process counts throttling")


class _StallWatch:
    """A thread that only sleeps. The time by which it wakes late is a stall of the process."""

    def __init__(self) -> None:
        self._wakings = deque([(time.monotonic(), 0.0)], maxlen=round(WINDOW / _TICK))
        threading.Thread(target=self._watch, daemon=True).start()

    def longest_stall(self) -> float:
        return max(self._lateness(), *(late for _, late in self._wakings.copy()))

    def _lateness(self) -> float:
        return time.monotonic() - self._wakings[-1][0] - _TICK

    def _watch(self) -> None:
        while True:
            time.sleep(_TICK)
            self._wakings.append((time.monotonic(), self._lateness()))


_stall_watch = cache(_StallWatch)


def loop_lag() -> float:
    """The longest recent stall of this process, in seconds. The first call starts the watch."""
    return _stall_watch().longest_stall()


def says_hold(database: Database, query: str) -> bool:
    """Whether the user's query gives a first value other than NULL, false, zero or empty text."""
    with database.transaction(write=False) as connection:
        value = connection.scalar(sql.query(query, limit=1))
    with suppress(TypeError, ValueError):
        return float(value) != 0
    return bool(value) and str(value).lower() not in ("f", "false")
