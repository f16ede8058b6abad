"""Lists and reads a job's archive, and checks that each object is still as it was written.

An object's details come from the state. If the state lacks them they come from its receipt in the
sink, and failing that from its name, so the archive stays usable when the state is lost.
"""

import hashlib
from collections import deque
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from functools import partial
from typing import Literal, TypeVar

import msgspec

from sweeper.caching import cached_property
from sweeper.engine.job import Job
from sweeper.errors import Mistake, PassFailed
from sweeper.ids import ulid_time
from sweeper.retry import Retry
from sweeper.sinks import MissingObject, Sink
from sweeper.state import archives, memos
from sweeper.state.archives import Entry
from sweeper.state.database import State
from sweeper.toolkit.archive.restoring import Selection

T = TypeVar("T")

RECEIPT = ".receipt.json"
EXPIRED = ".expired"  # an empty marker, which says that the object beside it may be gone
EXPIRING = "expiring"  # the memo of the months whose records may list expired objects
PAGE = 500  # entries in one read of the state


class Damaged(PassFailed):
    """An archived object differs from what was written."""


class ListedObject(msgspec.Struct):
    """One object in a manifest."""

    name: str
    items: int | None
    size: int | None
    sha256: str | None


class Manifest(msgspec.Struct):
    """The list of a finished month's objects, as it is stored in the sink."""

    sweeper_manifest: Literal[1]
    job: str
    month: str
    objects: list[ListedObject]


class Catalog:
    """Read-only access to one job's archive. It needs no pass, and works without a state."""

    def __init__(self, job: Job, state: State | None, retry: Retry) -> None:
        if job.archive is None or job.unpack is None:
            raise Mistake(f"{job.name} has no archive")
        self.job = job
        self.state = state
        self._unpack = job.unpack
        driver = job.sinks[job.archive]
        self.folder = driver.folder  # where the sink is, if on this machine
        self._open = partial(driver.open_objects, retry)

    @cached_property
    def sink(self) -> Sink:
        return self._open()

    def entries(self, selection: Selection) -> list[Entry]:
        """The objects that may contain selected items that were deleted, newest first."""
        return list(self.newest_first(selection))

    def newest_first(self, selection: Selection, before: str | None = None) -> Iterator[Entry]:
        """`entries`, read as they are needed. `before` is the name of an object to start after."""
        found = (entry for entry, _ in self._scan(selection, before))
        return self._choose(found, selection)

    def days(self) -> list[str]:
        """The folder of each day, in the sink or in the state, oldest first."""
        found = set(self.sink.folders(f"{self.job.name}/"))
        if self.state:
            with self.state.read() as tx:
                found.update(archives.folders(tx, self.job.name))
        return sorted(folder for folder in found if folder.startswith(f"{self.job.name}/dt="))

    def day_of(self, moment: datetime) -> str:
        return f"{self.job.name}/dt={moment.astimezone(UTC).date()}/"

    def expired(self, day: str) -> set[str]:
        """The day's objects that have expired, and that a manifest or the state may still list."""
        return expired_among(set(self.sink.names(day)))

    def recorded(self, names: list[str]) -> list[Entry]:
        """The entries that the state has of these objects."""
        if self.state is None:
            return []
        with self.state.read() as tx:
            return archives.named(tx, self.job.name, names)

    def contains(self, entry: Entry, selection: Selection) -> bool:
        """Whether a selected item in the object was deleted. This may read the object."""
        if not selection.filters_items:
            return True
        if not entry.kept and selection.matches(entry, {}):  # by its labels alone
            return True
        items, kept = enumerate(self._unpack(self.read(entry))), set(entry.kept)
        return any(place not in kept and selection.matches(entry, item) for place, item in items)

    def read(self, entry: Entry | ListedObject) -> Iterator[bytes]:
        """Stream the object. Trust none of it until the end, which raises on a wrong checksum."""
        digest = hashlib.sha256()
        for chunk in self.sink.read(entry.name):
            digest.update(chunk)
            yield chunk
        if entry.sha256 not in (None, digest.hexdigest()):
            raise Damaged(f"{entry.name} in {self.sink} differs from what was written")

    def verify_checksum(self, entry: Entry | ListedObject) -> None:
        deque(self.read(entry), maxlen=0)

    def verify(self, entry: Entry | ListedObject) -> None:
        """Raise unless both the checksum and the number of items are as recorded."""
        chunks = self.read(entry)
        count = sum(1 for _ in self._unpack(chunks))
        deque(chunks, maxlen=0)
        if entry.items not in (None, count):
            raise Damaged(f"{entry.name} holds {count} items, not {entry.items}")

    def manifests(self) -> list[str]:
        return sorted(self.sink.names(manifest_name(self.job.name, "").removesuffix(".json")))

    def read_manifest(self, name: str) -> Manifest:
        if manifest := self.read_json(name, Manifest):
            return manifest
        raise Damaged(f"the manifest {name} in {self.sink} cannot be read")

    def read_json(self, name: str, shape: type[T]) -> T | None:
        """None if the object is there but cannot be decoded."""
        try:
            return msgspec.json.decode(b"".join(self.sink.read(name)), type=shape)
        except (msgspec.DecodeError, UnicodeError, RecursionError):
            return None

    def _scan(
        self, selection: Selection, before: str | None = None
    ) -> Iterator[tuple[Entry, bool]]:
        """Each object of the selected days, newest first, and whether the state has it."""
        for day in reversed(self.days()):
            if selection.since and day < self.day_of(selection.since):
                return
            is_later = selection.until and day > self.day_of(selection.until)
            if not (is_later or (before and day > before)):
                yield from self._scan_day(day, before)

    def _scan_day(self, day: str, before: str | None) -> Iterator[tuple[Entry, bool]]:
        listed = set(self.sink.names(day))
        names = {name.removesuffix(RECEIPT) for name in listed if not name.endswith(EXPIRED)}
        expired = expired_among(listed)
        if self.state:
            with self.state.read() as tx:
                months = memos.read(tx, self.job.name, EXPIRING)
                in_state = archives.names_in(tx, self.job.name, day)
            names |= in_state
            if not any(day.startswith(f"{self.job.name}/dt={month}") for month in months):
                expired -= in_state  # a refused delete left the marker, which excuses no loss
        names -= expired
        ordered = sorted((name for name in names if not before or name < before), reverse=True)
        for start in range(0, len(ordered), PAGE):
            page = ordered[start : start + PAGE]
            recorded = {entry.name: entry for entry in self.recorded(page)}
            for name in page:
                if name in recorded:
                    yield recorded[name], True
                elif entry := self._entry_from_sink(name, has_receipt=name + RECEIPT in listed):
                    yield entry, False

    def _choose(self, found: Iterable[Entry], selection: Selection) -> Iterator[Entry]:
        chosen = (entry for entry in found if not entry.is_void and selection.may_match(entry))
        if not selection.run:
            return chosen
        of_run = list(chosen)
        if len({entry.run_id for entry in of_run}) > 1:
            raise Mistake(f"more than one run matches {selection.run!r}")
        return iter(of_run)

    def _entry_from_sink(self, name: str, has_receipt: bool) -> Entry | None:
        archived_at = ulid_time(name.rpartition("/")[2].partition(".")[0])
        if archived_at is None:  # not one of ours
            return None
        try:
            if has_receipt and (entry := self.read_json(name + RECEIPT, Entry)):
                return msgspec.structs.replace(entry, name=name)
        except MissingObject:  # it has expired since it was listed
            return None
        # An object describes itself, so it can be restored even if its receipt is damaged.
        return Entry(job=self.job.name, name=name, archived_at=archived_at)


def manifest_name(job: str, month: str) -> str:
    return f"{job}/manifests/{month}.json"


def expired_among(listed: set[str]) -> set[str]:
    """The objects that have a marker and are gone. One that is still there has not expired."""
    return {name.removesuffix(EXPIRED) for name in listed if name.endswith(EXPIRED)} - listed
