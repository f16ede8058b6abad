"""Work that may hang, on a thread that can be abandoned."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import TypeVar

from sweeper.errors import SweeperError, TimedOut

T = TypeVar("T")

_POLL = 0.1


def start(action: Callable[[], T]) -> Future[T]:
    """Run `action` on a daemon thread, since an executor's would keep the process from exiting."""
    outcome: Future[T] = Future()

    def run() -> None:
        try:
            outcome.set_result(action())
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return outcome


def within(
    timeout: float, action: Callable[[], T], *, what: str, check: Callable[[], None] = lambda: None
) -> T:
    """Run `action`, and abandon it if it overruns or if `check`, called meanwhile, raises."""
    outcome, deadline = start(action), time.monotonic() + timeout
    while not wait([outcome], min(timeout, _POLL)).done:
        check()
        if time.monotonic() >= deadline and not outcome.done():
            raise TimedOut(f"{what} timed out after {timeout:g}s")
    error = outcome.exception()
    if error and not isinstance(error, Exception):  # a hook's sys.exit() must not end the worker
        raise SweeperError(f"{what} raised {error!r}")
    return outcome.result()
