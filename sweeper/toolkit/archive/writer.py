"""Writes a job's archive. An object is recorded, written and read back before anything is deleted.

    entry = archive.store(...)            # raises unless the sink has exactly these bytes
    ...                                   # delete the items that are still unchanged
    archive.write_receipt(entry, kept)    # record which items were not deleted

After a crash in between, the next pass finds the entry in `archive.without_receipt()`.
"""

import hashlib
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import datetime, timedelta
from functools import partial
from pathlib import Path

import msgspec

from sweeper.caching import cached_property
from sweeper.engine.context import Pass
from sweeper.errors import PassFailed, SweeperError, describe
from sweeper.fleet.units import Unit
from sweeper.ids import ulid
from sweeper.sinks import MissingObject, NameTaken
from sweeper.state import archives
from sweeper.state.archives import Entry
from sweeper.toolkit.archive.catalog import (
    EXPIRED,
    EXPIRING,
    PAGE,
    RECEIPT,
    Catalog,
    Damaged,
    ListedObject,
    Manifest,
    expired_among,
    manifest_name,
)
from sweeper.toolkit.archive.restoring import Selection
from sweeper.toolkit.visit import visit
from sweeper.words import counted

# Another shard may still be writing the last object of the month.
_MONTH_ENDS_AFTER = timedelta(hours=1)
_FOREIGN = (
    "objects that were written under another state are left out. If that was this installation's,"
    " restore with --any-origin; if not, give each its own folder or prefix"
)


class _Origin(msgspec.Struct):
    """The job's first object under this state, which identifies the state."""

    run_id: str | None
    archived_at: datetime


class Archive(Catalog):
    """A job's archive as a pass uses it: the `Catalog`, and the means to add to it."""

    def __init__(self, sweep: Pass) -> None:
        super().__init__(sweep.job, sweep.job_state.state, sweep.retry)
        self._sweep = sweep
        self._checksums = sweep.memo("sealed")  # of each month's manifest
        self.expiring = sweep.memo(EXPIRING)
        self._alarm = sweep.alarm("verification")
        self._failing = set(self._alarm.causes())

    def entries(self, selection: Selection) -> list[Entry]:
        """Leave out any other origin that wrote while this state did: it may be someone else's."""
        found = list(self._scan(Selection()))
        foreign = self._foreign_origins(found, selection)
        ours = (entry for entry, is_recorded in found if is_recorded or entry.origin not in foreign)
        return list(self._choose(ours, selection))

    def check_manifest(self) -> None:
        """Raise if the newest manifest is damaged. If it is missing, write it again."""
        if not self._sweep.plan and (checksums := self._checksums.all()):
            month = max(checksums)
            manifest = ListedObject(
                manifest_name(self.job.name, month), None, None, checksums[month]
            )
            with self._verifying(f"month {month}"):
                try:
                    self.verify_checksum(manifest)
                except MissingObject:
                    if self.expiring.get(month) is None:
                        self._write_manifest(month)
                except Damaged:  # unless another shard has just replaced it
                    if self._checksums.get(month) == manifest.sha256:
                        raise

    def store(
        self,
        data: bytes | Path,
        suffix: str,
        *,
        items: int,
        store: str,
        scope_id: str | None,
        labels: Mapping[str, str],
    ) -> Entry:
        """Write one object and read it back. `labels` let a selection skip it unread."""
        sweep, now = self._sweep, self._sweep.now()
        sweep.permit()
        size, sha256 = measure(data)
        entry = Entry(
            job=self.job.name,
            name=f"{self.day_of(now)}{ulid(now)}{suffix}",
            archived_at=now,
            origin=self._origin.run_id if self._origin else sweep.run.id,
            run_id=sweep.run.id,
            store=store,
            scope_id=scope_id,
            labels=dict(labels),
            items=items,
            size=size,
            sha256=sha256,
            verified=False,
        )
        self._record(entry)
        self.sink.put(entry.name, data)
        with self._verifying("a new object"):
            self.verify_checksum(entry)
        entry.verified = True
        self._record(entry)
        return entry

    def write_receipt(self, entry: Entry, kept: Iterable[int]) -> None:
        """Record which of the object's items were not deleted, in the sink and in the state."""
        entry.kept = sorted(kept)
        entry.deleted = (entry.items or 0) - len(entry.kept)
        self._sweep.confirm()
        receipt = entry.name + RECEIPT
        try:  # after a crash the receipt may be there already, and then it is the one that counts
            if earlier := self.read_json(receipt, Entry):
                entry.kept, entry.deleted = earlier.kept, earlier.deleted
            else:
                self._sweep.warn(f"the receipt {receipt} cannot be read")
        except MissingObject:
            self.sink.put(receipt, msgspec.json.encode(entry))
        self._record(entry)

    def without_receipt(self) -> list[Entry]:
        """The objects for which a crash left no record of what was deleted. Empty in a plan."""
        with self._sweep.job_state.read() as tx:
            return [] if self._sweep.plan else archives.without_receipt(tx, self.job.name)

    def write_manifests(self) -> None:
        """Verify each finished month and write its manifest. A damaged month fails alone."""
        sweep = self._sweep
        if not sweep.run.whole or sweep.stopped:
            return
        with sweep.job_state.read() as tx:
            months = set(archives.months(tx, self.job.name))
        months -= self._checksums.all().keys() | self.expiring.all().keys()
        current = archives.month_of(sweep.now() - _MONTH_ENDS_AFTER)
        units = [Unit(id=f"month {month}", target=month) for month in months if month < current]
        visit(sweep, units, self._finish_month)

    def forget(self, month: str, expired: Collection[str]) -> None:
        """Take expired objects out of the state and the month's manifest. It may be repeated."""
        if self._origin:  # it must outlast the object that it is taken from
            self._sweep.memo("origin").put({"first": msgspec.to_builtins(self._origin)})
        had_manifest = self._remove_manifest(month, expired)
        self._sweep.job_state.write(lambda tx: archives.remove(tx, self.job.name, list(expired)))
        with self._sweep.job_state.read() as tx:
            has_objects = month in archives.months(tx, self.job.name)
        if had_manifest and has_objects:
            self._write_manifest(month)

    def tidy(self, month: str, on_expired: Callable[[list[Entry]], object] = list) -> None:
        """Remove what still names the month's expired objects, after showing their entries."""
        sweep = self._sweep
        days = [day for day in self.days() if day.startswith(f"{sweep.job.name}/dt={month}")]
        listed = {name for day in days for name in self.sink.names(day)}
        expired = sorted(expired_among(listed))
        for start in range(0, len(expired), PAGE):
            on_expired(self.recorded(expired[start : start + PAGE]))
        if expired:
            sweep.permit()
            self.forget(month, set(expired))
        for name in expired:
            sweep.permit()
            self.sink.delete(name + RECEIPT)
            self.sink.delete(name + EXPIRED)
        for marker in listed & {name + EXPIRED for name in listed}:  # its object was not deleted
            try:
                self.sink.delete(marker)
            except PassFailed as error:
                sweep.warn(str(error))
        self.expiring.remove([month])

    def _remove_manifest(self, month: str, expired: Collection[str]) -> bool:
        """Remove the month's manifest if this state wrote it, and return whether it did."""
        name, checksum = manifest_name(self.job.name, month), self._checksums.get(month)
        is_ours = checksum is not None
        with self._verifying(f"month {month}"), suppress(MissingObject):
            self.verify_checksum(ListedObject(name, None, None, checksum))
            is_ours |= any(each.name in expired for each in self.read_manifest(name).objects)
        if is_ours:
            self._checksums.remove([month])
            self.sink.delete(name)
        return is_ours

    def _foreign_origins(
        self, found: list[tuple[Entry, bool]], wanted: Selection
    ) -> set[str | None]:
        """The origins to leave out. The run is told of any that hold something wanted."""
        if wanted.any_origin or not (first := self._origin):
            return set()
        unrecorded = [entry for entry, is_recorded in found if not is_recorded]
        ours = {None, first.run_id, *(entry.run_id for entry, is_recorded in found if is_recorded)}
        foreign = {e.origin for e in unrecorded if e.archived_at > first.archived_at} - ours
        others = {entry.origin for entry in unrecorded if wanted.may_match(entry)} - ours
        if others & foreign:
            self._sweep.units.add_error(str(self.sink), SweeperError(_FOREIGN))
        if others - foreign:
            self._sweep.warn("some objects are older than this state, and are taken as this job's")
        return foreign

    @cached_property
    def _origin(self) -> _Origin | None:
        if saved := self._sweep.memo("origin").get("first"):
            return msgspec.convert(saved, _Origin)
        with self._sweep.job_state.read() as tx:
            first = archives.first(tx, self.job.name)
        return _Origin(first.run_id, first.archived_at) if first else None

    def _write_manifest(self, month: str) -> None:
        with self._sweep.job_state.read() as tx:
            entries = [e for e in archives.of(tx, self.job.name, month) if not e.is_void]
        for entry in entries:
            if not entry.checked:  # so that a month too large for one pass takes several
                self.verify(entry)
                entry.checked = self._sweep.advanced = True
                self._record(entry)
                self._sweep.checkpoint()
        objects = [ListedObject(e.name, e.items, e.size, e.sha256) for e in entries]
        data = msgspec.json.encode(Manifest(1, self.job.name, month, objects))
        manifest = ListedObject(manifest_name(self.job.name, month), None, *measure(data))
        self._sweep.permit()
        self.sink.put(manifest.name, data)
        self.verify_checksum(manifest)
        self._checksums.put({month: manifest.sha256})
        self._sweep.note(
            f"wrote the manifest of {month}: {counted(len(objects), 'objects')} verified"
        )

    def _finish_month(self, unit: Unit) -> None:
        try:
            with self._verifying(unit.id):
                self._write_manifest(unit.target or "")
        except (Damaged, MissingObject, NameTaken) as error:
            raise SweeperError(f"its manifest cannot be written: {error}") from None

    @contextmanager
    def _verifying(self, what: str) -> Iterator[None]:
        """Begin an incident if the block finds damage, and end it once the same check passes."""
        try:
            yield
        except (Damaged, MissingObject) as error:
            self._alarm.sound(what, f"{what} failed verification: {describe(error)}")
            raise
        if what in self._failing:
            self._failing.discard(what)
            self._alarm.clear(what, f"{what} has passed verification")

    def _record(self, entry: Entry) -> None:
        self._sweep.job_state.write(partial(archives.put, entry=entry))


def measure(data: bytes | Path) -> tuple[int, str]:
    if isinstance(data, bytes):
        return len(data), hashlib.sha256(data).hexdigest()
    with data.open("rb") as file:
        return data.stat().st_size, hashlib.file_digest(file, "sha256").hexdigest()
