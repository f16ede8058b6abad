"""Shares a database server's `max_connections` between all the threads of this process.

Each transaction takes a turn, which has a rank. One connection is reserved for each rank above the
lowest, and a thread that has a turn takes its next at a higher rank. So threads never wait for
each other in a circle, and nothing that a pass does can keep a lease from being renewed.
"""

import math
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple
from weakref import WeakKeyDictionary

import sqlalchemy as sa

from sweeper.db.options import ConnectionOptions, Rank
from sweeper.errors import PassFailed, SweeperError

# In seconds: how often a waiter looks for a reason to give up, and how long one waits that must
# not wait for ever.
_POLL = 1.0
_PATIENCE = 30.0

_limit: int | None = None
_servers: dict[str, "Server"] = {}


@contextmanager
def limited_to(connections: int | None) -> Iterator[None]:
    """Meanwhile, this process has at most so many connections open to any one server."""
    global _limit
    before, _limit = _limit, connections
    try:
        yield
    finally:
        _limit = before


def at(addresses: list[str]) -> "Server":
    """The server at any of these addresses. A file has none, and no limit."""
    if not addresses:
        return Server(is_file=True)
    known = next((_servers[each] for each in addresses if each in _servers), Server(is_file=False))
    for each in addresses:
        known = _servers.setdefault(each, known)
    return known


@dataclass(eq=False)
class Turn:
    """The right to use one connection."""

    job: str | None
    rank: Rank
    idle_for: Callable[[], float] = lambda: 0  # of its connection, once it has one
    thread: int = field(default_factory=threading.get_ident)
    granted: threading.Event = field(default_factory=threading.Event)


class _Idle(NamedTuple):
    since: float
    connection: sa.Connection


class Server:
    """This process's turns on one server, and the idle connections of each pool."""

    def __init__(self, *, is_file: bool) -> None:
        self._is_file = is_file
        self._changed = threading.Condition()
        self._busy: list[Turn] = []
        self._waiting: list[Turn] = []  # oldest first
        self._idle: WeakKeyDictionary[object, list[_Idle]] = WeakKeyDictionary()  # oldest first
        self._closing = 0

    @property
    def limit(self) -> int | None:
        return None if self._is_file else _limit

    @contextmanager
    def turn(self, options: ConnectionOptions, rank: Rank) -> Iterator[Turn]:
        """Wait for a turn, and have it until the block ends."""
        turn = Turn(options.job, rank)
        if self.limit is None:
            yield turn
            return
        try:
            self._wait(turn, options)
            yield turn
        finally:
            with self._changed:
                (self._busy if turn.granted.is_set() else self._waiting).remove(turn)
                self._grant()
                self._changed.notify_all()

    def take_idle(self, pool: object) -> sa.Connection | None:
        """The connection that the pool used last, if it has any."""
        with self._changed:
            idle = self._idle.get(pool)
            return idle.pop().connection if idle else None

    def add_idle(self, pool: object, connection: sa.Connection) -> None:
        with self._changed:
            self._idle.setdefault(pool, []).append(_Idle(time.monotonic(), connection))

    def close_idle(self, pool: object, keep: int) -> None:
        """Close the pool's idle connections, but for the newest few."""
        while True:
            with self._changed:
                if len(idle := self._idle.get(pool, [])) <= keep:
                    return
                connection = idle.pop(0).connection
                self._closing += 1
            try:
                connection.close()
            finally:
                with self._changed:
                    self._closing -= 1
                    self._changed.notify_all()

    def make_room(self) -> None:
        """Let the holder of a turn connect, by closing the longest idle connection if need be."""
        if self.limit is None:
            return
        with self._changed:
            while True:
                pools = [idle for idle in self._idle.values() if idle]
                if len(self._busy) + self._closing + sum(map(len, pools)) <= self.limit:
                    return
                if pools:
                    oldest = min(pools, key=lambda idle: idle[0].since).pop(0)
                    break
                self._changed.wait()
        oldest.connection.close()

    def _wait(self, turn: Turn, options: ConnectionOptions) -> None:
        with self._changed:
            # Only a renewal, or the state inside all else, may take the leases' connection.
            highest = Rank.LEASE if options.own else Rank.STATE
            if held := [other.rank for other in self._busy if other.thread == turn.thread]:
                turn.rank = Rank(min(max(turn.rank, max(held) + 1), highest))
            self._waiting.append(turn)
            deadline = math.inf if turn.rank == Rank.WORK else time.monotonic() + _PATIENCE
            self._promote(turn)
        while not turn.granted.wait(_POLL):
            options.while_waiting()
            if time.monotonic() > deadline:
                raise (SweeperError if options.own else PassFailed)(
                    f"none of this process's {self.limit} connections to the server came free"
                    f" in {_PATIENCE:g}s; raise `max_connections` under [worker]"
                )
            with self._changed:
                self._promote(turn)

    def _promote(self, turn: Turn) -> None:
        """Grant what can be. Then treat the turn as nested if its job has a stalled transaction.

        That one's thread may be waiting for this one, as for a lock or at the end of a visit.
        """
        self._grant()
        if turn.rank != Rank.WORK or turn.granted.is_set():
            return
        if any(other.job == turn.job and other.idle_for() > _POLL for other in self._busy):
            turn.rank = Rank.NESTED
            self._grant()

    def _grant(self) -> None:
        while self._waiting and (turn := self._next()):
            self._waiting.remove(turn)
            self._busy.append(turn)
            turn.granted.set()

    def _next(self) -> Turn | None:
        """Who may go now: a renewal, or else the first to come of the jobs that have least."""
        free = self._free()
        working = Counter(turn.job for turn in self._busy if turn.rank == Rank.WORK)

        def share(turn: Turn) -> int:
            return working.get(turn.job, 0) if turn.rank == Rank.WORK else 0

        # A job leaves half as many free as it has, so that there are some for others.
        able = [turn for turn in self._waiting if share(turn) / 2 <= free[turn.rank] - 1]
        return min(able, key=lambda turn: (turn.rank != Rank.LEASE, share(turn)), default=None)

    def _free(self) -> dict[Rank, float]:
        """How many more turns of each rank there is room for."""
        limit = self.limit or math.inf
        busy = Counter(turn.rank for turn in self._busy)
        # Each rank, with those below it, leaves one connection for each rank above.
        room = [limit - (Rank.LEASE - top) - sum(busy[r] for r in Rank if r <= top) for top in Rank]
        free = {rank: min(room[rank:]) for rank in Rank}
        # All jobs ask the state at once each second, and would close each other's connections.
        free[Rank.STATE] = min(free[Rank.STATE], limit / 2 - busy[Rank.STATE])
        return free
