"""Work that may hang, on a thread that can be abandoned."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

from sweeper.errors import SweeperError, TimedOut

T = TypeVar("T")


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


def within(timeout: float, action: Callable[[], T], *, what: str) -> T:
    """Run `action`, and abandon it if it overruns."""
    outcome = start(action)
    try:
        error = outcome.exception(timeout)
    except TimeoutError:
        raise TimedOut(f"{what} timed out after {timeout:g}s") from None
    if error and not isinstance(error, Exception):  # a hook's sys.exit() must not end the worker
        raise SweeperError(f"{what} raised {error!r}")
    return outcome.result()
