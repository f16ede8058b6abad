"""Deletes the old rows of any table, and archives them first if asked."""

from collections import Counter, defaultdict

from sweeper import (
    Archive,
    Change,
    Kind,
    Pass,
    Restored,
    RowBatches,
    Selection,
    Store,
    Tally,
    census,
    guarded,
    protected,
    tally_children,
    tally_rows,
)

from . import records
from .advice import check
from .removal import Removal, settle_by_looking
from .restore import Restore
from .settings import Retained, Settings
from .suggestion import suggest
from .survey import Survey


class Retention(Change[Store]):
    """Deletes each store's old rows, with their children."""

    def __init__(self, sweep: Pass, settings: Settings, report: Retained) -> None:
        super().__init__(sweep, settings.cutoff(sweep.guard.as_of))
        report.cutoff = self.cutoff
        self._settings = settings
        self._report = report
        self._archive = Archive(sweep) if settings.archive and not sweep.plan else None
        if self._archive:
            self._archive.check_manifest()
        self._pending = self._archive.without_receipt() if self._archive else []
        self._restored = protected(sweep)

    def count(self) -> list[Tally]:
        self._found = census(self.sweep, self.sweep.fleet.stores(), self._survey)
        return _tallies(self.sweep, self._found.all)

    def units(self) -> list[Store]:
        return [store for store in self._found.units if self._found.own[store.id].eligible]

    def batches(self, unit: Store) -> list[RowBatches]:
        survey = self._found.own[unit.id]
        remove = Removal(self.sweep, unit, survey.family, self._archive, self._report)
        return [RowBatches(self.sweep, survey.candidates, remove, narrow=survey.narrow)]

    def finish(self) -> None:
        report = self._report
        if self._found.complete:
            report.add("eligible", 0)
            report.backlog = max(0, (report.eligible or 0) - report.deleted)
        if self._archive:
            self._archive.write_manifests()

    def _survey(self, store: Store) -> Survey:
        sweep, is_own = self.sweep, self.sweep.selects(store)
        table = self._settings.table_in(store, sweep.fleet.settings)
        for entry in self._pending:
            if self._archive and is_own and entry.store in store.names:
                settle_by_looking(self._archive, entry, store, table)
        keys = [key for name in store.names for key in self._restored.get(name, ())]
        restored = {tuple(map(records.unpack, key)) for key in keys}
        survey = Survey(sweep, self._settings, store, table, self.cutoff, restored)
        if is_own:
            _add(sweep, survey, self._report)
        return survey


def run(sweep: Pass, settings: Settings, report: Retained) -> None:
    retention = Retention(sweep, settings, report)
    guarded(sweep, retention)
    retention.finish()


def _tallies(sweep: Pass, surveys: list[Survey]) -> list[Tally]:
    """One for the table, and one for each of its children."""
    families = defaultdict(list)
    for survey in surveys:
        for child in survey.family.children:
            in_own_schema = child.info.schema == survey.store.tables.schema
            name = child.info.name if in_own_schema else str(child)
            families[name].append((survey.doomed, child, survey.family.path(child)))

    rows = tally_rows(sweep, [(survey.doomed, survey.eligible) for survey in surveys])
    if not rows.eligible:
        return [rows]
    return [rows, *(tally_children(sweep, f"rows of {n}", each) for n, each in families.items())]


def _add(sweep: Pass, survey: Survey, report: Retained) -> None:
    times = survey.span() if sweep.plan and survey.eligible else []
    if sweep.plan:
        for remark in survey.remarks():
            sweep.note(remark)
    with sweep.lock:
        report.add("eligible", survey.eligible)
        report.kept = dict(Counter(report.kept) + survey.kept)
        times += [time for time in (report.oldest, report.newest) if time]
        report.oldest, report.newest = min(times, default=None), max(times, default=None)


def restore(sweep: Pass, settings: Settings, selection: Selection, report: Restored) -> None:
    Restore(sweep, settings, selection, report).run()


kind = Kind(
    Settings, Retained, run, restore=restore, unpack=records.fields, check=check, suggest=suggest
)
