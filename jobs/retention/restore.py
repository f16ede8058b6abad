"""Restoring: for each selected row, the newest copy that was really deleted."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property

from sweeper import (
    Archive,
    Damaged,
    Entry,
    Key,
    MissingObject,
    Pass,
    PassFailed,
    Restored,
    Selection,
    Store,
    SweeperError,
    TimedOut,
    Transient,
)

from . import protection, records
from .insertion import Destination
from .records import Header, Record
from .removal import live_rows, place, settle_by_looking
from .settings import Settings

# Rows in one transaction, during which a SQLite application cannot write.
_AT_A_TIME = 500


class Restore:
    def __init__(
        self, sweep: Pass, settings: Settings, selection: Selection, report: Restored
    ) -> None:
        self._sweep = sweep
        self._settings = settings
        self._selection = selection
        self._report = report
        self._archive = Archive(sweep)
        self._until = sweep.started_at + max(
            protection.SHORTEST, settings.retain or protection.SHORTEST
        )
        self._seen: dict[str, set[Key]] = defaultdict(set)
        self._matched = False

    def run(self) -> None:
        sweep = self._sweep
        for entry in self._archive.leftovers():
            with suppress(SweeperError):  # its rows then count as deleted, which loses nothing
                store = self._store(entry.store or "")
                table = self._settings.table_in(store, sweep.fleet.settings)
                settle_by_looking(self._archive, entry, store, table)
        entries = self._archive.entries(self._selection)
        sweep.units_total = len(entries)
        for entry in entries:
            sweep.checkpoint()
            try:
                self._restore_object(entry)
            except SweeperError as error:
                if isinstance(error, PassFailed) and not isinstance(error, Damaged | MissingObject):
                    raise
                sweep.ledger.add_error(entry.name, error)
            sweep.units_seen += 1
        if not (self._matched or sweep.run.error_count):
            raise PassFailed("nothing in the archive matches; `sweeper archive list` shows it")

    def _restore_object(self, entry: Entry) -> None:
        header, archived = records.read(self._archive.read(entry))
        entry.scope_id = header.scope_id
        seen, kept, chosen = self._seen[header.store], set(entry.kept), []
        for record in (record for n, record in enumerate(archived) if n not in kept):
            key = header.table.key_of(record)
            if key not in seen and self._takes(entry, record):
                chosen.append(record)
            seen.add(key)
        self._matched |= bool(chosen)
        for start in range(0, len(chosen), _AT_A_TIME):
            self._restore_rows(entry, header, chosen[start : start + _AT_A_TIME])

    def _takes(self, entry: Entry, record: Record) -> bool:
        if not self._selection.looks_inside:
            return True
        return self._selection.takes(entry, records.as_typed(record))

    def _restore_rows(self, entry: Entry, header: Header, chosen: list[Record]) -> None:
        sweep, report = self._sweep, self._report
        destination = self._destination(header)
        absent = self._absent(destination, header, chosen)
        report.restorable += len(absent)
        if absent and not sweep.plan:
            sweep.permit(destroying=True)
            keys = list(map(header.table.key_of, absent))
            protection.protect(sweep, header.store, keys, self._until)
            report.protected_until = self._until
            self._insert(entry, destination, absent)
            sweep.sleep(self._settings.batch_pause.total_seconds())

    def _absent(
        self, destination: Destination, header: Header, chosen: list[Record]
    ) -> list[Record]:
        if (table := destination.table(header.table)) is None:
            return chosen
        pairs = list(
            zip(chosen, live_rows(destination.database, table, header.table, chosen), strict=True)
        )
        self._report.present += sum(live == record.row for record, live in pairs)
        self._report.differing += sum(live not in (None, record.row) for record, live in pairs)
        return [record for record, live in pairs if live is None]

    def _insert(self, entry: Entry, destination: Destination, rows: Sequence[Record]) -> None:
        """Halves what the database refuses, so that one row with no parent costs only itself."""
        try:
            placed = destination.insert(rows)
        except (Transient, TimedOut):
            raise
        except SweeperError as error:
            if len(rows) == 1:
                self._report.failed += 1
                return self._sweep.ledger.add_error(entry.name, error)
            self._insert(entry, destination, rows[: len(rows) // 2])
            return self._insert(entry, destination, rows[len(rows) // 2 :])
        self._report.restored += placed
        self._report.differing += len(rows) - placed
        return None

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
        return {place(store): store for store in self._sweep.fleet.stores()}
