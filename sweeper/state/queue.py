"""A queue for one process's writers to a SQLite state.

SQLite has waiters poll for its lock, so busy threads can keep it from a lease's renewal for good.
"""

import threading
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager

from sweeper.errors import TimedOut


class WriteQueue:
    def __init__(self, timeout: float) -> None:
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
                raise TimedOut(f"other writers kept it busy for {self._timeout:g}s")
            yield
        finally:
            with self._lock:
                self._waiting.remove(called)
                if self._waiting:
                    self._waiting[0].set()
