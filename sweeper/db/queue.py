"""A queue for one process's writers to a database that takes one writer at a time.

Without it they would poll for the database's lock. They would sleep while it is free, and busy
threads could starve another, such as a lease's renewal.
"""

import threading
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager

from sweeper.errors import Locked


class WriteQueue:
    """Lets writers in one at a time, in the order in which they came."""

    def __init__(self, name: object, timeout: float) -> None:
        self._name = name
        self._timeout = timeout
        self._lock = threading.Lock()
        self._waiting: deque[threading.Event] = deque()  # the first has its turn

    @contextmanager
    def turn(self) -> Iterator[None]:
        """Wait for the writers ahead, and hold up those behind until the block ends."""
        with self._lock:
            self._waiting.append(called := threading.Event())
            self._waiting[0].set()
        try:
            if not called.wait(self._timeout):
                raise Locked(f"{self._name}: database is locked, by the sweeper's other writers")
            yield
        finally:
            with self._lock:
                self._waiting.remove(called)
                if self._waiting:
                    self._waiting[0].set()
