"""The one retry policy: transient errors only, a few times, never past the deadline."""

import math
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypeVar

from tenacity import RetryCallState, Retrying, retry_if_exception_type, wait_random_exponential

from sweeper.errors import Stopped, Transient

T = TypeVar("T")

# Enough to ride out a dropped connection. A longer outage is left to the unit's backoff.
ATTEMPTS = 3
# A `Retry-After` longer than this is left to the unit's backoff too.
LONGEST_WAIT = 30.0

_backoff = wait_random_exponential(multiplier=0.2, min=0.05)


@dataclass
class Retry:
    """Calls an action, and repeats it after a transient error."""

    deadline: float = math.inf  # on the monotonic clock
    shutdown: threading.Event = field(default_factory=threading.Event)

    def __call__(self, action: Callable[[], T]) -> T:
        try:
            return action()  # nearly always the only try, and quicker than setting tenacity up
        except Transient as error:
            failed = [error]
        return self._again(action, failed)

    def _again(self, action: Callable[[], T], failed: list[Transient]) -> T:
        def attempt() -> T:
            if failed:
                raise failed.pop()
            return action()

        retrying = Retrying(
            retry=retry_if_exception_type(Transient),
            wait=self._wait,
            stop=self._give_up,
            sleep=self._sleep,
            reraise=True,
        )
        return retrying(attempt)

    def _wait(self, call: RetryCallState) -> float:
        error = call.outcome.exception() if call.outcome else None
        return max(_backoff(call), error.retry_after if isinstance(error, Transient) else 0)

    def _give_up(self, call: RetryCallState) -> bool:
        longest = min(LONGEST_WAIT, self.deadline - time.monotonic())
        return call.attempt_number >= ATTEMPTS or call.upcoming_sleep > longest

    def _sleep(self, seconds: float) -> None:
        if self.shutdown.wait(seconds):
            raise Stopped
