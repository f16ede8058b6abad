"""Expires archived files, but for those that are due back to an owner that has reopened."""

from collections.abc import Iterator
from datetime import datetime
from typing import Any

from sweeper import Entry, Expiry, Pass, Tally, Unit, instant

from .owners import Owners
from .restoring import CLOSED_SINCE, EXPIRED_UNTIL
from .settings import Moved, Settings


class FileExpiry(Expiry):
    """An `Expiry` that knows about owners."""

    def __init__(self, sweep: Pass, settings: Settings, owners: Owners, report: Moved) -> None:
        super().__init__(sweep, settings.keep_archive, "files", report)
        self._keeps_for_ever = settings.keep_archive is None
        self._owners = owners
        self._reopened: set[str] = set()

    def count(self) -> list[Tally]:
        if not self._keeps_for_ever:
            self._find_reopened()
        return super().count()

    def batches(self, unit: Unit) -> Iterator[Any]:
        self._find_reopened()
        return super().batches(unit)

    def why_kept(self, entry: Entry) -> str | None:
        if entry.store in self._reopened:
            return "their owner has reopened, and they are not yet back"
        return super().why_kept(entry)

    def on_expired(self, entries: list[Entry]) -> None:
        """Remember which closed owners have lost files, to say so if they reopen."""
        closed_since, memo = self.sweep.memo(CLOSED_SINCE).all(), self.sweep.memo(EXPIRED_UNTIL)
        newest = {}
        for entry in sorted(entries, key=lambda entry: entry.archived_at):
            since = closed_since.get(entry.labels["owner"])
            if since and not entry.is_void and entry.archived_at >= datetime.fromisoformat(since):
                newest[entry.labels["owner"]] = instant(entry.archived_at)
        memo.put(newest)

    def _find_reopened(self) -> None:
        """An owner that has been reaped, or has left the directory, has not reopened."""
        away, is_closed = self.sweep.memo(CLOSED_SINCE).all(), self._owners.closed()
        owners = (owner for owner in self._owners.all(also=away) if owner.id in away)
        self._reopened = {each.id for each in owners if each.has_storage and not is_closed(each)}
