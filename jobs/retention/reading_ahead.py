"""Reads each batch of an unpaced archive while the one before is being stored and deleted."""

from collections.abc import Sequence
from concurrent.futures import Executor, Future
from contextlib import suppress

from sweeper import Key, Pass, SweeperError

from .archiving import ArchivingRemoval
from .batches import OldRows
from .copying import Copy
from .survey import Survey

_Page = tuple[Sequence[Key], Key | None, Copy | None]


class ReadAhead(OldRows):
    """Takes a second connection. An early copy is safe, since the delete checks every row."""

    def __init__(
        self, sweep: Pass, survey: Survey, remove: ArchivingRemoval, reader: Executor
    ) -> None:
        super().__init__(sweep, survey, remove)
        self._removal = remove
        self._reader = reader
        self._next: dict[tuple[Key | None, int], Future[_Page]] = {}

    def page(self, after: Key | None, size: int) -> tuple[Sequence[Key], Key | None]:
        keys, following, self._removal.ahead = self._take(after, size)
        self._next.clear()
        if following and size == self.size:  # smaller ones follow a timeout, or spare the database
            self._next[following, size] = self._reader.submit(self._read, following, size)
        return keys, following

    def _take(self, after: Key | None, size: int) -> _Page:
        if reading := self._next.get((after, size)):
            with suppress(SweeperError):  # what fails is tried again in its turn
                return reading.result()
        return *self.rows.page(after, size), None

    def _read(self, after: Key, size: int) -> _Page:
        keys, following = self.rows.page(after, size)
        copy = self._removal.read_if_narrow([[key] for key in keys]) if keys else None
        return keys, following, copy
