"""Drops a store's old partitions.

    stamp its rows -> archive them -> detach -> compare the stamp -> drop -> write the receipts

Whatever ends this early, the partition is attached again and its rows are deleted by row.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from typing import Any

import sqlalchemy as sa

from sweeper import (
    NOBODY,
    Archive,
    Batches,
    Changes,
    Entry,
    Lines,
    Partition,
    Pass,
    Rows,
    Store,
    SweeperError,
    Table,
    TimedOut,
    Transient,
    Unit,
    unguarded,
)

from .archiving import ArchivingRemoval
from .partitions import OldPartitions, by_row, is_narrowed
from .partitions_journal import Journal
from .removal import Removal
from .settings import Retained, Settings
from .survey import Survey


class _Abandoned(Exception):
    """A drop would no longer be the same as deleting the rows. It says why."""


class Drops:
    """What a pass does about partitions, in all of its stores."""

    def __init__(
        self, sweep: Pass, settings: Settings, report: Retained, archive: Archive | None
    ) -> None:
        self._sweep, self._settings, self._report, self._archive = sweep, settings, report, archive
        self._journal = Journal(sweep, archive)
        self._droppers: dict[str, _Dropper] = {}
        if self._journal.has_attempts:
            self._recover_held()

    def _recover_held(self) -> None:
        """A held scope's store is never visited, but its rows must not stay detached."""
        sweep = self._sweep
        for store in sweep.fleet.stores():
            if sweep.selects(store) and sweep.legal_holds.bind(store):
                self._journal.recover(store)

    def recover(self, store: Store, table: Table, cutoff: datetime) -> bool:
        """Attach what was left detached, so that it is counted. Returns False if that failed.

        That includes an old partition whose concurrent detach, by anyone, was interrupted.
        """
        sweep, settings, journal = self._sweep, self._settings, self._journal
        journal.recover(store)
        may_adopt = not (sweep.plan or store in journal or is_narrowed(sweep, store))
        if settings.partitions == "drop" and may_adopt:
            old = OldPartitions(settings, store, settings.family(store.tables, table), cutoff)
            if pending := next((each for each in old.found if each.is_half_detached), None):
                sweep.permit()
                journal.adopt(store, pending)
        return store not in journal

    def count(self, survey: Survey, cutoff: datetime) -> None:
        if self._settings.partitions != "drop":
            return
        sweep, report = self._sweep, self._report
        old = OldPartitions(self._settings, survey.store, survey.family, cutoff)
        if old.obstacle:
            sweep.note(by_row(old.table, old.obstacle))
            return
        dropper = _Dropper(sweep, survey, old, report, self._journal, self._archive)
        dropper.count()
        with sweep.lock:
            report.partitions.eligible += len(dropper.eligible)
        if dropper.eligible:
            self._droppers[survey.store.id] = dropper

    def has_work(self, store: Store) -> bool:
        return store.id in self._droppers

    def batches(self, store: Store, remove: Removal) -> Iterator[Batches[int]]:
        if self.has_work(store):
            yield from self._droppers[store.id].batches(remove)

    def drop_empty(self, store: Store, remove: Removal) -> None:
        if self.has_work(store):
            self._droppers[store.id].drop_empty(remove)


class _Dropper:
    """Drops the old partitions of one store, each of which holds only rows that may go."""

    def __init__(
        self,
        sweep: Pass,
        survey: Survey,
        old: OldPartitions,
        report: Retained,
        journal: Journal,
        archive: Archive | None,
    ) -> None:
        assert old.partitioner
        self._sweep, self._survey, self._old, self._report = sweep, survey, old, report
        self._store, self._partitioner = survey.store, old.partitioner
        self._journal, self._archive = journal, archive
        self._copied = sweep.memo("copied")  # by store, the last partition copied and not dropped
        self._is_locked_out = False
        self.eligible: list[Partition] = []

    def count(self) -> None:
        """Find which partitions may go, and note why the others stay."""
        sweep = self._sweep
        for partition in self._old.found:
            reason = self._old.why_kept(partition)
            if is_narrowed(sweep, self._store):
                reason = "the pass is for only some scopes"
            if partition.is_half_detached:
                sweep.note(f"{partition.name} is half detached, so its rows are not counted")
                continue
            try:
                rows = 0 if reason else self._partitioner.stamp(partition)[0]
            except TimedOut:
                rows, reason = 0, "it cannot be read within `statement_timeout`"
            if reason := reason or self._why_rows_stay(partition, rows):
                sweep.note(by_row(partition.name, reason))
                continue
            self.eligible.append(partition)
            if sweep.plan:
                sweep.note(f"would drop the partition {partition.name}, with {rows} rows")

    def batches(self, remove: Removal) -> Iterator[Batches[int]]:
        """Each partition with rows, as one batch. One that was copied in vain goes by row."""
        copied = self._copied.get(self._store.id)
        for partition in self._remaining():
            if self._archive and partition.oid == copied:
                self._sweep.note(f"{partition.name} is emptied by row, since its last drop failed")
            elif (stamp := self._partitioner.stamp(partition))[0]:
                yield _WholePartition(self, partition, stamp, remove)
                self._sweep.checkpoint()

    def drop_empty(self, remove: Removal) -> None:
        """Drop those that have no rows, or have none left."""
        for partition in self._remaining():
            stamp = self._partitioner.stamp(partition)
            if not stamp[0]:
                with unguarded(self._sweep, "the partition has no rows", NOBODY):
                    if self._sweep.may_destroy():
                        self.drop(partition, stamp, remove)

    def drop(self, partition: Partition, stamp: tuple[int, str], remove: Removal) -> int:
        """Drop it if its rows keep this stamp, and return how many they were."""
        store, journal, rows = self._store, self._journal, stamp[0]
        try:
            entries = self._copy(partition, rows, remove)
            self._detach_and_drop(partition, stamp)
        except (_Abandoned, Transient, TimedOut) as reason:
            self._is_locked_out = not isinstance(reason, _Abandoned)
            self._undo()
            if not self._partitioner.exists(partition):  # the answer to the commit was lost
                raise SweeperError(f"{partition.name} went while it was being dropped") from None
            self._sweep.warn(f"{partition.name} was not dropped with its rows: {reason}")
            return 0
        except BaseException:
            with suppress(SweeperError):  # or else the next pass does it
                self._undo()
            raise

        self.eligible.remove(partition)
        self._count_drop(partition, rows, remove)
        if self._archive:
            for entry in entries:
                self._archive.write_receipt(entry, ())
        journal.close(store)
        return rows

    def by_owner(self, partition: Partition, rows: int) -> Lines:
        """Its rows by owner. A drop is abandoned if they have changed since their stamp."""
        audit = self._survey.deleter.audit
        if not audit.ids:
            return Lines({audit.line: rows})
        whole = Rows(self._store.database, self._old.table, sa.true())
        return audit.count(self._old.rows_in(partition, whole).condition)

    def still_has(self, partition: Partition) -> bool:
        return self._partitioner.exists(partition)

    def _remaining(self) -> Iterator[Partition]:
        for partition in list(self.eligible):
            if self._sweep.plan or self._is_locked_out or self._store in self._journal:
                return
            yield partition

    def _copy(self, partition: Partition, rows: int, remove: Removal) -> list[Entry]:
        """Archive all its rows. The budget does not end this, since half a copy is of no use."""
        if not (rows and isinstance(remove, ArchivingRemoval)):
            return []
        sweep, after = self._sweep, None
        entries: list[Entry] = []
        self._require_going(partition, rows)
        self._copied.put({self._store.id: partition.oid})
        self._journal.record(self._store, partition, may_be_detached=False)
        source = self._old.rows_in(partition, self._survey.candidates)
        while True:
            keys, after = source.page(after, sweep.job.settings.batch)
            self._require_permission()
            entries += remove.copy(keys) if keys else []
            if after is None:
                break
            sweep.sleep(self._old.pause)
        if sum(entry.items or 0 for entry in entries) != rows:
            raise _Abandoned("some of its rows changed, have large objects or cannot be archived")
        return entries

    def _detach_and_drop(self, partition: Partition, stamp: tuple[int, str]) -> None:
        self._require_going(partition, stamp[0])
        if self._archive and self._partitioner.stamp(partition) != stamp:  # spares an attach
            raise _Abandoned("its rows changed meanwhile")
        self._require_permission()
        self._journal.record(self._store, partition, may_be_detached=True)
        self._partitioner.detach(partition, self._old.table.info.fingerprint)
        if not self._partitioner.drop(partition, stamp):
            raise _Abandoned("its rows changed meanwhile")

    def _require_going(self, partition: Partition, rows: int) -> None:
        self._require_permission()
        if reason := self._why_rows_stay(partition, rows):
            raise _Abandoned(reason)

    def _require_permission(self) -> None:
        sweep = self._sweep
        if not sweep.may_destroy():
            raise _Abandoned("deletes were paused")
        if sweep.spares(self._store):
            raise _Abandoned("its scope was paused, or put under a legal hold")

    def _why_rows_stay(self, partition: Partition, rows: int) -> str | None:
        """Paused, held and waiting owners are looked up again, since they change during a pass."""
        allowed = Rows.within(self._sweep, self._store, self._old.table).condition
        going = self._old.rows_in(partition, self._survey.going.where(allowed)).count()
        if going > rows:
            return "its rows changed meanwhile"
        return f"{rows - going} of its {rows} rows must stay" if going < rows else None

    def _undo(self) -> None:
        if self._store in self._journal:
            self._journal.undo(self._store)

    def _count_drop(self, partition: Partition, rows: int, remove: Removal) -> None:
        remove.count_dropped(rows)
        with self._sweep.lock:
            self._report.partitions.dropped += 1
        if self._archive:
            self._report.add("archived", rows)
        self._sweep.advanced = True
        self._sweep.note(f"dropped the partition {partition.name}, with {rows} rows")


class _WholePartition(Batches[int]):
    """A partition's rows as a single batch, so that the guard grants all of them or none go."""

    what, size = "rows", 1
    obeys_holds = True  # a drop is abandoned if any of the rows must stay

    def __init__(
        self, dropper: _Dropper, partition: Partition, stamp: tuple[int, str], remove: Removal
    ) -> None:
        self._dropper, self._partition = dropper, partition
        self._stamp, self._remove = stamp, remove

    def page(self, after: Any, size: int) -> tuple[Sequence[int], None]:
        return range(self._stamp[0]), None

    def change(self, keys: Sequence[int]) -> int:
        if len(keys) < self._stamp[0]:
            return 0
        return self._dropper.drop(self._partition, self._stamp, self._remove)

    def affected(self, unit: Unit | None, keys: Sequence[int]) -> Lines:
        return self._dropper.by_owner(self._partition, len(keys))

    def settle(
        self, changes: Changes, unit: Unit | None, keys: Sequence[int], changed: int | None
    ) -> None:
        if changed is None:
            with suppress(SweeperError):
                if self._dropper.still_has(self._partition):
                    return
        if changed != 0:
            changes.record(changes.most, exact=changed is not None)

    def count_unchanged(self, keys: Sequence[int]) -> int:
        return len(keys) if self._dropper.still_has(self._partition) else 0

    def report_failure(self, key: int, error: Exception) -> None:
        raise error
