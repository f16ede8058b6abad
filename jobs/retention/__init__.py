"""Deletes the old rows of any table, and archives them first if asked."""

from collections import Counter, defaultdict

from sweeper import (
    Archive,
    Kind,
    Pass,
    Restored,
    Selection,
    Store,
    Tally,
    census,
    delete,
    protected,
    tally_children,
    tally_rows,
    visit,
)

from . import records
from .advice import check
from .removal import Removal, settle_by_looking
from .restore import Restore
from .settings import Retained, Settings
from .suggestion import suggest
from .survey import Survey


def run(sweep: Pass, settings: Settings, report: Retained) -> None:
    cutoff = report.cutoff = settings.cutoff(sweep.guard.as_of)
    archive = Archive(sweep) if settings.archive and not sweep.plan else None
    if archive:
        archive.check()
    leftovers, spared = archive.leftovers() if archive else [], protected(sweep)

    def look(store: Store) -> Survey:
        table = settings.table_in(store, sweep.fleet.settings)
        for entry in leftovers:
            if archive and entry.store in store.names and sweep.selects(store):
                settle_by_looking(archive, entry, store, table)
        restored = {
            tuple(map(records.unpack, key)) for name in store.names for key in spared.get(name, ())
        }
        survey = Survey(sweep, settings, store, table, cutoff, restored)
        if sweep.selects(store):
            _add(sweep, survey, report)
        return survey

    def clear(store: Store) -> None:
        survey = found.own[store.id]
        remove = Removal(sweep, store, survey.family, archive, report)
        for _ in delete(sweep, survey.candidates, remove, narrow=survey.narrow):
            pass

    found = census(sweep, sweep.fleet.stores(), look)
    sweep.guard.check(cutoff, *_tallies(sweep, found.all))
    visit(sweep, [store for store in found.units if found.own[store.id].eligible], clear)
    if found.complete:
        report.add("eligible", 0)
        report.backlog = max(0, (report.eligible or 0) - report.deleted)
    if archive:
        archive.seal()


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
    for remark in survey.remarks() if sweep.plan else ():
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
