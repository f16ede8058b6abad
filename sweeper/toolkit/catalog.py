"""Reading a job's archive: what is in it, and whether each object is still as it was written.

The state's manifest comes first. An object that it does not know is known by its receipt in the
sink, and failing that by its name, so that losing the state loses nothing.
"""

import hashlib
from collections import deque
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Literal

import msgspec

from sweeper.caching import cached_property
from sweeper.engine.kinds import Job
from sweeper.engine.restoring import Selection
from sweeper.errors import Mistake, PassFailed
from sweeper.ids import ulid_time
from sweeper.retry import Retry
from sweeper.sinks import Sink
from sweeper.sinks.folder import FolderSink
from sweeper.state import archives
from sweeper.state.archives import Entry
from sweeper.state.database import State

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
        if job.archive is None or job.kind.unpack is None:
            raise Mistake(f"{job.name} has no archive")
        self.job = job
        self.state = state
        self.doubts: list[str] = []  # about whose objects `entries` found
        self._unpack = job.kind.unpack
        self._open = partial(job.open_sink, job.archive, retry)

    @cached_property
    def sink(self) -> Sink:
        return self._open()

    @property
    def folder(self) -> Path | None:
        """Where the sink is, if it is a folder."""
        return self.sink.root if isinstance(self.sink, FolderSink) else None

    def entries(self, selection: Selection) -> list[Entry]:
        """The objects that may hold selected items which were deleted, newest first."""
        known = {entry.name: entry for entry in self._recorded()}
        listed = set(self.sink.names(f"{self.job.name}/dt="))
        unknown = {name.removesuffix(RECEIPT) for name in listed} - known.keys()
        adopted = [self._adopt(name, has_receipt=name + RECEIPT in listed) for name in unknown]
        found = [*known.values(), *self._ours(list(filter(None, adopted)), list(known.values()))]
        chosen = [e for e in found if not e.is_void and selection.may_cover(e)]
        if selection.run and len({entry.run_id for entry in chosen}) > 1:
            raise Mistake(f"more than one run matches {selection.run!r}")
        return sorted(chosen, key=lambda entry: (entry.archived_at, entry.name), reverse=True)

    def holds(self, entry: Entry, selection: Selection) -> bool:
        if not selection.looks_inside:
            return True
        if not entry.kept and selection.takes(entry, {}):  # its labels say enough
            return True
        items, kept = enumerate(self._unpack(self.read(entry))), set(entry.kept)
        return any(place not in kept and selection.takes(entry, item) for place, item in items)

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

    def _ours(self, adopted: list[Entry], recorded: list[Entry]) -> list[Entry]:
        """An origin that wrote while this state did is another installation, and no earlier one."""
        if not recorded:
            return adopted
        since = min(entry.archived_at for entry in recorded)
        ours = {None, *(entry.run_id for entry in recorded)}
        rivals = {entry.origin for entry in adopted if entry.archived_at > since} - ours
        kept = [entry for entry in adopted if entry.origin not in rivals]
        if rivals:
            self.doubts.append(
                f"{len(adopted) - len(kept)} objects in {self.sink} are another installation's,"
                " and are left out; give each its own folder or prefix"
            )
        if any(entry.origin not in ours for entry in kept):
            self.doubts.append(
                "some objects are older than this state, and are taken as this job's"
            )
        return kept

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
