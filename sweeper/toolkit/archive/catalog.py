"""Reading a job's archive: what is in it, and whether each object is still as it was written.

The state's manifest comes first. An object that it does not know is known by its receipt in the
sink, and failing that by its name, so that losing the state loses nothing.
"""

import hashlib
from collections import deque
from collections.abc import Iterator
from functools import partial
from typing import Literal

import msgspec

from sweeper.caching import cached_property
from sweeper.engine.job import Job
from sweeper.errors import Mistake, PassFailed
from sweeper.ids import ulid_time
from sweeper.retry import Retry
from sweeper.sinks import Sink
from sweeper.state import archives
from sweeper.state.archives import Entry
from sweeper.state.database import State
from sweeper.toolkit.archive.restoring import Selection

RECEIPT = ".receipt.json"


class Damaged(PassFailed):
    """An object is not what was written."""


class Sealed(msgspec.Struct):
    name: str
    items: int | None
    size: int | None
    sha256: str | None


class Seal(msgspec.Struct):
    """The manifest of a finished month, as the sink holds it."""

    sweeper_manifest: Literal[1]
    job: str
    month: str
    objects: list[Sealed]


class Catalog:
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
        """The objects that may hold selected items which were deleted, newest first."""
        known = {entry.name: entry for entry in self._recorded()}
        listed = set(self.sink.names(f"{self.job.name}/dt="))
        unknown = {name.removesuffix(RECEIPT) for name in listed} - known.keys()
        adopted = [self._adopt(name, has_receipt=name + RECEIPT in listed) for name in unknown]
        found = self._sift(list(known.values()), list(filter(None, adopted)), selection)
        chosen = [e for e in found if not e.is_void and selection.may_match(e)]
        if selection.run and len({entry.run_id for entry in chosen}) > 1:
            raise Mistake(f"more than one run matches {selection.run!r}")
        return sorted(chosen, key=lambda entry: (entry.archived_at, entry.name), reverse=True)

    def contains(self, entry: Entry, selection: Selection) -> bool:
        if not selection.filters_items:
            return True
        if not entry.kept and selection.matches(entry, {}):  # its labels say enough
            return True
        items, kept = enumerate(self._unpack(self.read(entry))), set(entry.kept)
        return any(place not in kept and selection.matches(entry, item) for place, item in items)

    def read(self, entry: Entry | Sealed) -> Iterator[bytes]:
        """The object. Trust none of it before its end, which raises if the checksum differs."""
        digest = hashlib.sha256()
        for chunk in self.sink.read(entry.name):
            digest.update(chunk)
            yield chunk
        if entry.sha256 not in (None, digest.hexdigest()):
            raise Damaged(f"{entry.name} in {self.sink} differs from what was written")

    def compare(self, entry: Entry | Sealed) -> None:
        deque(self.read(entry), maxlen=0)

    def verify(self, entry: Entry | Sealed) -> None:
        chunks = self.read(entry)
        count = sum(1 for _ in self._unpack(chunks))
        deque(chunks, maxlen=0)
        if entry.items not in (None, count):
            raise Damaged(f"{entry.name} holds {count} items, not {entry.items}")

    def seals(self) -> list[str]:
        return sorted(self.sink.names(seal_name(self.job.name, "").removesuffix(".json")))

    def read_seal(self, name: str) -> Seal:
        try:
            return msgspec.json.decode(b"".join(self.sink.read(name)), type=Seal)
        except (msgspec.DecodeError, UnicodeError, RecursionError):
            raise Damaged(f"the manifest {name} in {self.sink} cannot be read") from None

    def _recorded(self) -> list[Entry]:
        if self.state is None:
            return []
        with self.state.read() as tx:
            return archives.of(tx, self.job.name)

    def _sift(self, recorded: list[Entry], adopted: list[Entry], wanted: Selection) -> list[Entry]:
        """To list or verify another installation's objects does no harm."""
        return recorded + adopted

    def _adopt(self, name: str, has_receipt: bool) -> Entry | None:
        archived_at = ulid_time(name.rpartition("/")[2].partition(".")[0])
        if archived_at is None:  # not one of ours
            return None
        if has_receipt:
            try:
                entry = msgspec.json.decode(b"".join(self.sink.read(name + RECEIPT)), type=Entry)
                return msgspec.structs.replace(entry, name=name)
            except (msgspec.DecodeError, UnicodeError, RecursionError):
                pass  # the object describes itself, and may well be whole
        return Entry(job=self.job.name, name=name, archived_at=archived_at)


def seal_name(job: str, month: str) -> str:
    return f"{job}/manifests/{month}.json"
