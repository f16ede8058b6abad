"""A queue for one process's writers to a SQLite file.

SQLite has waiters poll for its lock, so threads sleep while it is free, and busy ones can keep it
from another, such as a lease's renewal, for good.
"""

import threading
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager

from sweeper.errors import Locked


class WriteQueue:
    def __init__(self, name: object, timeout: float) -> None:
        self._name = name
        self._timeout = timeout
        self._lock = threading.Lock()
        self._waiting: deque[threading.Event] = deque()  # the first has its turn

    @contextmanager
    def turn(self) -> Iterator[None]:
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
