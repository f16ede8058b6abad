"""Restores each selected row from the newest copy of it that was really deleted."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import closing, suppress
from functools import partial

from sweeper import (
    Archive,
    Damaged,
    Denied,
    Entry,
    MissingObject,
    Pass,
    PassFailed,
    Restored,
    Selection,
    Store,
    SweeperError,
    TimedOut,
    Tombstones,
    Transient,
    cached_property,
    protect,
)

from . import records
from .archiving import recover_receipt
from .insertion import Destination, Taken
from .live import are_present, compare
from .partitions_journal import Journal
from .partitions_restore import without_partition
from .records import Header, Record
from .restored import insert_audited
from .seen import SeenKeys
from .settings import Settings

Insert = Callable[[Sequence[Record]], list[tuple[Record, str]]]
Overflow = Callable[[], Iterable[Record]]


class Restore:
    """One restore. It never overwrites a live row."""

    def __init__(
        self, sweep: Pass, settings: Settings, selection: Selection, report: Restored
    ) -> None:
        self._sweep = sweep
        self._settings = settings
        self._selection = selection
        self._report = report
        self._archive = Archive(sweep)
        self._met: set[str] = set()
        self._unread: dict[str | None, str] = {}  # by store, a newer object that could not be read

    def run(self) -> None:
        with closing(SeenKeys()) as self._seen:
            self._restore_objects()

    def _restore_objects(self) -> None:
        sweep = self._sweep
        journal = Journal(sweep, self._archive)
        if journal.has_attempts:
            for store in self._stores.values():
                journal.recover(store)
        for entry in self._archive.without_receipt():
            with suppress(SweeperError):  # its rows then count as deleted, which loses nothing
                store = self._store(entry.store or "")
                table = self._settings.table_in(store, sweep.fleet.settings)
                if store not in journal:
                    recover_receipt(self._archive, entry, store, table)
        entries = self._archive.entries(self._selection)
        tombstones = Tombstones(sweep, self._archive)
        sweep.progress.expect(len(entries))
        for entry in entries:
            sweep.checkpoint()
            try:
                with tombstones.applied(entry) as (read, kept):
                    self._restore_object(entry, read, set(kept))
            except SweeperError as error:
                if isinstance(error, PassFailed) and not isinstance(error, Damaged | MissingObject):
                    raise
                sweep.units.add_error(entry.name, error)
                if isinstance(error, Damaged | MissingObject):
                    self._unread.setdefault(entry.store, entry.name)
            sweep.progress.add(1)
        self._selection.report_missing_keys(sweep, self._met)

    def _restore_object(
        self, entry: Entry, read: Callable[[], Iterable[bytes]], kept: set[int]
    ) -> None:
        header, archived = records.read(read())
        entry.scope_id = header.scope_id

        def overflow() -> Iterable[Record]:
            return records.overflow(read()) if header.overflow else ()

        if header.is_tangled:
            for line in overflow():
                archived[line.of or 0].extend(line)
            header.overflow = 0
        taken = [record for n, record in enumerate(archived) if n not in kept]
        if self._selection.filters_items:
            taken = [record for record in taken if self._takes(entry, header, record)]
        new = self._seen.add(header.store, header.table.name, header.table.keys_of(taken))
        chosen = [taken[n] for n in new]
        self._report.superseded += len(taken) - len(chosen)
        if chosen and (newer := self._unread.get(entry.store)):
            self._sweep.warn(f"{newer} could not be read, and may hold newer copies of these rows")
        if chosen:  # in one transaction, as they were deleted
            self._restore_rows(header, chosen, overflow)

    def _takes(self, entry: Entry, header: Header, record: Record) -> bool:
        fields = records.as_typed(header, record)
        if taken := self._selection.matches(entry, fields):
            self._met.update(self._selection.matched_keys(entry, fields))
        return taken

    def _restore_rows(self, header: Header, chosen: list[Record], overflow: Overflow) -> None:
        sweep, report = self._sweep, self._report
        destination = self._destination(header)
        absent = self._absent(destination, header, chosen, overflow)
        absent = self._with_partition(destination, header, absent)
        report.restorable += len(absent)
        if absent and not sweep.plan:
            sweep.permit(destroying=True)
            destination.prepare()
            keys = header.table.keys_of(absent)
            until = protect(sweep, header.store, keys, self._settings.retain)
            insert = partial(insert_audited, sweep, destination, header, overflow)
            for orphaned in (True, False):
                self._insert(header, insert, [r for r in absent if r.orphaned == orphaned])
            report.protected_until = until if report.restored else None
            sweep.sleep(self._settings.batch_pause.total_seconds())

    def _with_partition(
        self, destination: Destination, header: Header, rows: list[Record]
    ) -> list[Record]:
        """The rows that some partition would take. The others fail, with what to create."""
        if not rows or (table := destination.table(header.table)) is None:
            return rows
        homeless: set[int] = set()
        for statement, some in without_partition(destination.database, table, rows).items():
            homeless.update(map(id, some))
            self._report.failed += len(some)
            advice = f"create the partition that is missing, and restore again: {statement}"
            self._sweep.note(advice)  # whole, since an error is cut short
            self._sweep.units.add_error(_named(header, some[0]), SweeperError(advice))
        return [record for record in rows if id(record) not in homeless]

    def _absent(
        self, destination: Destination, header: Header, chosen: list[Record], overflow: Overflow
    ) -> list[Record]:
        if (table := destination.table(header.table)) is None:
            return chosen
        found = compare(destination.database, table, header.table, chosen)
        absent, equal = [], []
        for record, same in zip(chosen, found, strict=True):
            if same is None:
                absent.append(record)
            elif same:
                equal.append(record)
            else:
                self._differs(header, record)
        broken = _with_other_children(destination, header, equal)
        if equal and any(_with_other_children(destination, header, [line]) for line in overflow()):
            broken = equal
        for record in broken:
            self._differs(header, record)
        self._report.present += len(equal) - len(broken)
        unbroken = {id(record): record for record in equal}
        for record in broken:
            del unbroken[id(record)]
        if header.unlinked and unbroken and not self._sweep.plan:
            self._sweep.permit(destroying=True)
            destination.prepare()
            destination.relink(list(unbroken.values()))
        return absent

    def _differs(self, header: Header, record: Record) -> None:
        self._report.differing += 1
        self._sweep.warn(f"{_named(header, record)} was not restored: other data has its place")
        self._sweep.note("a copy whose place is taken can be restored `--into` another database")

    def _insert(self, header: Header, insert: Insert, rows: list[Record]) -> None:
        """A row that failed may have needed a later one, so go round while any succeeds."""
        failures: list[tuple[Record, SweeperError]] = []
        while rows:
            failures = self._insert_halving(header, insert, rows)
            is_worth_repeating = header.is_tangled and len(failures) < len(rows)
            rows = [record for record, _ in reversed(failures)] if is_worth_repeating else []
        for record, error in failures:
            if isinstance(error, Taken):
                self._differs(header, record)
            else:
                self._report.failed += 1
                self._sweep.units.add_error(_named(header, record), error)

    def _insert_halving(
        self, header: Header, insert: Insert, rows: list[Record]
    ) -> list[tuple[Record, SweeperError]]:
        """Insert the rows, halving what the database refuses until the bad ones are alone."""
        try:
            altered = insert(rows)
        except (Transient, TimedOut, Denied, PassFailed):
            raise
        except SweeperError as error:
            if len(rows) == 1:
                return [(rows[0], error)]
            halves = rows[: len(rows) // 2], rows[len(rows) // 2 :]
            return [each for half in halves for each in self._insert_halving(header, insert, half)]
        self._report.restored += len(rows)
        self._report.altered += len(altered)
        for record, how in altered:
            self._sweep.warn(f"{_named(header, record)} is back, but {how}")
        return []

    def _destination(self, header: Header) -> Destination:
        if into := self._selection.into:
            return Destination(self._sweep.fleet.elsewhere(into), header, foreign=True)
        return Destination(self._store(header.store).tables, header, foreign=False)

    def _store(self, name: str) -> Store:
        if name not in self._stores:
            raise SweeperError(
                f"its store {name} is no longer in the fleet; restore it `--into` another"
            )
        return self._stores[name]

    @cached_property
    def _stores(self) -> dict[str, Store]:
        return {name: store for store in self._sweep.fleet.stores() for name in store.names}


def _with_other_children(
    destination: Destination, header: Header, parents: list[Record]
) -> list[Record]:
    """Those with an archived child that is missing or changed."""
    broken = {}
    for name, layout in header.children.items():
        pairs = list(records.child_rows(parents, name, layout))
        if not pairs:
            continue
        children, present = [child for _, child in pairs], [False] * len(pairs)
        if table := destination.table(layout):
            present = are_present(destination.database, table, layout, children)
        for (parent, _), found in zip(pairs, present, strict=True):
            if not found:
                broken[id(parent)] = parent
    return list(broken.values())


def _named(header: Header, record: Record) -> str:
    fields = records.as_typed(header, record)
    key = " ".join(f"{name}={fields[name]}" for name in header.table.key)
    return f"{header.table.name} {key}" + (f" of {header.scope_id}" if header.scope_id else "")
