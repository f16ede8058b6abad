"""Turns SIGTERM and SIGINT into an orderly stop."""

import _thread
import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


def end_on_signal(number: int) -> None:
    """Have the signal end the process, even as a container's first, which has no such default."""
    if os.getpid() == 1:
        signal.signal(number, lambda *_: os._exit(128 + number))
    else:
        signal.signal(number, signal.SIG_DFL)


@contextmanager
def shutdown_on_signal(*also: int, patient: bool = False) -> Iterator[threading.Event]:
    """An event that the first signal sets. Unless `patient`, a second ends the process at once."""
    shutdown, numbers = threading.Event(), (signal.SIGTERM, signal.SIGINT, *also)
    if threading.current_thread() is not threading.main_thread():
        yield shutdown  # only the main thread can have handlers
        return

    def handle(number: int, frame: object) -> None:
        # A handler must take no lock, as it may have interrupted the very code that holds it.
        # Setting the event takes one, and so does starting a `threading.Thread`.
        _thread.start_new_thread(shutdown.set, ())
        for each in () if patient else numbers:
            end_on_signal(each)

    previous = {number: signal.signal(number, handle) for number in numbers}
    try:
        yield shutdown
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


@contextmanager
def on_signal(number: int, action: Callable[[], None]) -> Iterator[None]:
    """Meanwhile the signal calls `action`, which must take no lock."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous = signal.signal(number, lambda *_: action())
    try:
        yield
    finally:
        signal.signal(number, previous)
