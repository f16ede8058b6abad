"""Turns SIGTERM and SIGINT into an orderly stop."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_SIGNALS = (signal.SIGTERM, signal.SIGINT)


@contextmanager
def shutdown_on_signal() -> Iterator[threading.Event]:
    """An event that the first signal sets. A second one ends the process at once."""
    shutdown = threading.Event()
    if threading.current_thread() is not threading.main_thread():
        yield shutdown  # only the main thread can have handlers
        return

    def handle(number: int, frame: object) -> None:
        # A handler that took the event's lock could interrupt the very code that holds it.
        threading.Thread(target=shutdown.set).start()
        for each in _SIGNALS:
            signal.signal(each, signal.SIG_DFL)

    previous = {number: signal.signal(number, handle) for number in _SIGNALS}
    try:
        yield shutdown
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
