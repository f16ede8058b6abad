"""Replaces and removes an archive's objects. A sink never overwrites, so a new one has a new name.

    put the new object beside the old -> read it back -> record it -> expire the old one

Until the last step both are there, and a restore takes each row once. The new name comes from the
content, so a pass that repeats the work after a crash writes the same object and not a third.
"""

import re
import tempfile
from collections.abc import Iterator
from pathlib import Path

import msgspec

from sweeper.state import archives
from sweeper.state.archives import Entry
from sweeper.toolkit.archive.catalog import (
    EXPIRED,
    RECEIPT,
    Damaged,
    ListedObject,
    manifest_name,
)
from sweeper.toolkit.archive.places import LABEL, owner_labels
from sweeper.toolkit.archive.restoring import Selection
from sweeper.toolkit.archive.subjects import Sifted
from sweeper.toolkit.archive.writer import Archive, measure

_STEM = 26  # the length of a ULID
_TAG = 12  # of the checksum's digits, in the name of a rewritten object


class Rewriter(Archive):
    """An archive whose objects may be replaced. Its pass must hold the job's whole lease."""

    def every_entry(self) -> Iterator[Entry]:
        """Void objects too, since they still hold copies."""
        return (entry for entry, _ in self._scan(Selection()))

    def is_foreign(self, entry: Entry) -> bool:
        """Whether another state wrote it while this one was in use."""
        first = self._origin
        if not first or entry.origin in (None, first.run_id) or self.recorded([entry.name]):
            return False
        return entry.archived_at > first.archived_at

    def replace(self, entry: Entry, sifted: Sifted | None) -> None:
        """Put what is left of an object in its place, or with None remove it. Then call `tidy`."""
        self.expiring.put({archives.month_of(entry.archived_at): True})
        is_recorded, new = bool(self.recorded([entry.name])), None
        if sifted and len(sifted.gone) < sifted.items:
            new = self._put_successor(entry, sifted)
            if is_recorded:
                self._record(new)
        if not is_recorded:
            self._amend_manifest(entry, new)
        self._sweep.job_state.write(lambda tx: None)  # fails if the lease has been lost
        self.sink.put(entry.name + EXPIRED, b"")
        self.sink.delete(entry.name)

    def _put_successor(self, old: Entry, sifted: Sifted) -> Entry:
        items, kept = sifted.items - len(sifted.gone), sifted.renumbered(old.kept)
        labels = {name: text for name, text in old.labels.items() if name != LABEL}
        labels |= owner_labels(sifted.staying)
        with tempfile.NamedTemporaryFile() as file:
            sifted.write(file)
            file.flush()
            size, sha256 = measure(Path(file.name))
            new = msgspec.structs.replace(
                old,
                name=_successor(old.name, sha256),
                labels=labels,
                items=items,
                size=size,
                sha256=sha256,
                kept=kept,
                deleted=None if old.deleted is None else items - len(kept),
            )
            # Under a marker, the receipt can come first without the object seeming lost.
            self.sink.put(new.name + EXPIRED, b"")
            if new.deleted is not None and not self.sink.has(new.name + RECEIPT):
                self.sink.put(new.name + RECEIPT, msgspec.json.encode(new))
            self.sink.put(new.name, Path(file.name))
        try:
            self.verify(new)
        except Damaged:
            self.sink.delete(new.name)
            raise
        return new

    def _amend_manifest(self, old: Entry, new: Entry | None) -> None:
        """Correct a manifest that an earlier state wrote, which this one cannot write again."""
        name = manifest_name(self.job.name, archives.month_of(old.archived_at))
        if not self.sink.has(name):
            return
        manifest = self.read_manifest(name)
        if all(each.name != old.name for each in manifest.objects):
            return
        others = [e for e in manifest.objects if e.name not in (old.name, new and new.name)]
        if new:
            others.append(ListedObject(new.name, new.items, new.size, new.sha256))
        manifest.objects = sorted(others, key=lambda each: each.name)
        self.sink.delete(name)
        if others:
            self.sink.put(name, msgspec.json.encode(manifest))


def _successor(name: str, sha256: str) -> str:
    """It keeps the ULID, and with it the object's age and its place in the order."""
    folder, _, file = name.rpartition("/")
    suffix = re.sub(rf"^\.[0-9a-f]{{{_TAG}}}(?=\.)", "", file[_STEM:])
    return f"{folder}/{file[:_STEM]}.{sha256[:_TAG]}{suffix}"
