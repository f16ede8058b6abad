"""Waits for a lock in short tries, since the application's statements queue behind a wait."""

import random
import time
from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

from sweeper.db.database import Database
from sweeper.engine.context import Pass
from sweeper.errors import Locked, SweeperError
from sweeper.retry import Retry

T = TypeVar("T")

_WAIT = 0.2  # seconds
_PAUSE = 0.5, 1.0  # at random, so that no regular transaction always gets there first


def with_short_waits(sweep: Pass, database: Database) -> Database:
    """A view whose transactions wait only briefly for a lock, and are then tried again."""
    view = database.with_options(replace(database.options, lock_timeout=_WAIT))
    view.options = replace(view.options, retry=_UntilFree(sweep, database, view))
    return view


class _UntilFree(Retry):
    """Also repeats an action that is locked out, until `statement_timeout` or the budget ends."""

    def __init__(self, sweep: Pass, usual: Database, view: Database) -> None:
        super().__init__(sweep.retry.deadline, sweep.retry.shutdown)
        self._sweep, self._usual, self._view = sweep, usual, view

    def __call__(self, action: Callable[[], T]) -> T:
        began = time.monotonic()
        deadline = min(self.deadline, began + self._usual.options.statement_timeout)
        while isinstance(result := self._try(action), Locked) and time.monotonic() < deadline:
            self._sweep.sleep(random.uniform(*_PAUSE))
            self._sweep.permit()
        if isinstance(result, Locked) and self._usual.dialect.is_autovacuuming(self._usual):
            result = self._try_longer(action)
        if isinstance(result, Locked):
            raise SweeperError(
                f"{result}; it was tried for {time.monotonic() - began:.0f}s. Let the other session"
                " end, or raise `statement_timeout`"
            )
        return result

    def _try(self, action: Callable[[], T]) -> T | Locked:
        def attempt() -> T | Locked:
            try:
                return action()
            except Locked as error:  # the usual retries would follow it with hardly a pause
                return error

        return super().__call__(attempt)

    def _try_longer(self, action: Callable[[], T]) -> T | Locked:
        """Autovacuum may run for hours, and gives way only to a wait of a second or more."""
        short = self._view.options
        self._view.options = replace(short, lock_timeout=self._usual.options.lock_timeout)
        try:
            return self._try(action)
        finally:
            self._view.options = short
