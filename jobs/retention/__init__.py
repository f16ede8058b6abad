"""Deletes the old rows of any table, and archives them first if asked."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

from sweeper import (
    Archive,
    Batches,
    Change,
    Expiry,
    Kind,
    Pass,
    Restored,
    Selection,
    Space,
    Store,
    SweeperError,
    Tally,
    census,
    guarded,
    protected,
    tally_children,
    tally_rows,
)

from . import records
from .advice import check
from .archiving import ArchivingRemoval, recover_receipt
from .batches import InOrder, OldRows
from .partitions_drop import Drops
from .period_batches import PeriodBatches
from .periods import Periods, describe_tenant
from .ranges import Ranges
from .reading_ahead import ReadAhead
from .removal import Removal
from .restore import Restore
from .settings import Retained, Settings
from .sifting import sift
from .suggestion import suggest
from .survey import Survey, count_held


class Retention(Change[Store]):
    """Deletes each store's old rows, with their children."""

    def __init__(self, sweep: Pass, settings: Settings, report: Retained) -> None:
        self._periods = periods = Periods(sweep, settings) if settings.tenant_retain else None
        cutoff = periods.latest_cutoff if periods else settings.cutoff(sweep.guard.as_of)
        super().__init__(sweep, cutoff)
        report.cutoff = self.cutoff
        self._settings = settings
        self._report = report
        self._archive = Archive(sweep) if settings.archive and not sweep.plan else None
        if self._archive:
            self._archive.check_manifest()
        self._pending = self._archive.without_receipt() if self._archive else []
        self._drops = Drops(sweep, settings, report, self._archive)
        self._restored = protected(sweep)
        self._space = Space(sweep)

    def count(self) -> list[Tally]:
        self._found = census(self.sweep, self.sweep.fleet.stores(), self._survey)
        self._count_held_stores()
        return _tallies(self.sweep, self._found.all)

    def units(self) -> list[Store]:
        found = self._found
        return [s for s in found.units if found.own[s.id].eligible or self._drops.has_work(s)]

    def batches(self, unit: Store) -> Iterator[Batches[Any]]:
        sweep, survey = self.sweep, self._found.own[unit.id]
        remove = Removal(sweep, survey.deleter, self._report)
        if self._archive:
            remove = ArchivingRemoval(sweep, survey.deleter, self._report, unit, self._archive)
        self._space.track(unit, remove.deleted)
        yield from self._drops.batches(unit, remove)
        yield from self._unchained(survey, remove)
        if survey.chains:
            yield InOrder(sweep, survey, remove)
        self._drops.drop_empty(unit, remove)
        remove.finish()

    def finish(self) -> None:
        report = self._report
        if self._found.complete:
            report.add("eligible", 0)
            report.backlog = max(0, (report.eligible or 0) - report.deleted)
        if self._archive:
            self._archive.write_manifests()
        self._space.finish()

    def _unchained(self, survey: Survey, remove: Removal) -> Iterator[OldRows]:
        """The rows that no old row refers to, by the quickest way that suits the table."""
        sweep, dialect = self.sweep, survey.store.database.dialect
        may_overlap = not (self._settings.batch_pause or dialect.writes_are_exclusive)
        if survey.periods:
            yield PeriodBatches(sweep, survey, remove)
        elif survey.is_plain and not self._archive:
            yield Ranges(sweep, survey, remove)
        elif survey.is_plain and may_overlap and isinstance(remove, ArchivingRemoval):
            with ThreadPoolExecutor(1, "read-ahead") as reader:
                yield ReadAhead(sweep, survey, remove, reader)
        else:
            yield OldRows(sweep, survey, remove)

    def _count_held_stores(self) -> None:
        """Report the old rows of the stores that a legal hold keeps from being visited."""
        sweep, report = self.sweep, self._report
        for store in filter(sweep.legal_holds.bind, sweep.fleet.stores()):
            if sweep.selects(store) and store.id not in self._found.own and not sweep.stopped:
                with suppress(SweeperError), sweep.outside_budget():  # it is left alone anyway
                    held = count_held(sweep, self._settings, store, self.cutoff, self._periods)
                    report.kept = dict(Counter(report.kept) + Counter(legal_hold=held))

    def _survey(self, store: Store) -> Survey:
        sweep, is_own = self.sweep, self.sweep.selects(store)
        table = self._settings.table_in(store, sweep.fleet.settings)
        is_recovered = is_own and self._drops.recover(store, table, self.cutoff)
        for entry in self._pending:
            if self._archive and is_recovered and entry.store in store.names:
                recover_receipt(self._archive, entry, store, table)
        keys = [key for name in store.names for key in self._restored.get(name, ())]
        restored = {tuple(map(records.unpack, key)) for key in keys}
        survey = Survey(sweep, self._settings, store, table, self.cutoff, restored, self._periods)
        if is_own:
            _report_survey(sweep, survey, self._report)
            self._space.watch(store)
            self._drops.count(survey, self.cutoff)
        return survey


def run(sweep: Pass, settings: Settings, report: Retained) -> None:
    retention = Retention(sweep, settings, report)
    expiry = Expiry(sweep, settings.keep_archive, "rows", report)
    expiry.tidy()
    guarded(sweep, retention, expiry)
    expiry.finish()
    retention.finish()


def _tallies(sweep: Pass, surveys: list[Survey]) -> list[Tally]:
    """One for the table, and one for each of its children."""
    families = defaultdict(list)
    for survey in surveys:
        for child in survey.family.children:
            families[survey.family.name(child)].append((survey.family, survey.going, child))

    rows = tally_rows(sweep, [(survey.going, survey.eligible) for survey in surveys])
    if not rows.eligible:
        return [rows]
    return [rows, *(tally_children(sweep, f"rows of {n}", each) for n, each in families.items())]


def _report_survey(sweep: Pass, survey: Survey, report: Retained) -> None:
    """A plan also counts each other table, and says what an operator should know."""
    family, times = survey.family, []
    counts = {family.root: survey.eligible}
    if sweep.plan:
        counts |= survey.dependents()
        times = survey.span() if survey.eligible else []
        for remark in survey.remarks():
            sweep.note(remark)
    if survey.chains and (error := survey.chains.endless()):
        sweep.units.add_error(survey.store.id, error)
    elif survey.chains and survey.chains.is_partial:
        sweep.more = True

    with sweep.lock:
        report.add("eligible", survey.eligible)
        for table in [*family.members, *(link.child for link in family.unlinks)]:
            report.table(family.name(table))
        for table, count in counts.items():
            own = report.table(family.name(table))
            own.eligible = (own.eligible or 0) + count
        report.kept = dict(Counter(report.kept) + survey.kept)
        times += [time for time in (report.oldest, report.newest) if time]
        report.oldest, report.newest = min(times, default=None), max(times, default=None)


def restore(sweep: Pass, settings: Settings, selection: Selection, report: Restored) -> None:
    Restore(sweep, settings, selection, report).run()


def _describe(settings: Settings) -> str:
    which = f"are older than {settings.retain}" if settings.retain else "have expired"
    if settings.tenant_retain:
        which = "are older than their tenant's period"
    if settings.where:
        which += " and meet its condition"
    others = ", with the rows that depend on them" if settings.children or settings.cascade else ""
    first = f", after archiving them to {settings.archive}" if settings.archive else ""
    unlinks = f" Clears the references to them in {', '.join(settings.unlink)}."
    deletes = f"Deletes the rows of {settings.table} that {which}{others}{first}."
    return deletes + (unlinks if settings.unlink else "")


kind = Kind(
    Settings,
    Retained,
    run,
    restore=restore,
    unpack=records.fields,
    sift=sift,
    check=check,
    suggest=suggest,
    describe_tenant=describe_tenant,
    describe=_describe,
)
