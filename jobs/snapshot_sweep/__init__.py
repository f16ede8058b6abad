"""Deletes expired forks and previews, and the snapshots of runs that ended long ago."""

from dataclasses import replace
from datetime import datetime

from sweeper import (
    Batch,
    Checkup,
    DestructiveSettings,
    HookSettings,
    Kind,
    Name,
    Pass,
    Reaper,
    Report,
    RetentionPeriod,
    Store,
    instant,
    tally_scopes,
)

from ..tables import SNAPSHOT_TABLES
from .forks import Forks, expired_forks, sweep_forks
from .runs import Runs, RunSweep, check_cascades


class Settings(DestructiveSettings, frozen=True, kw_only=True):
    batch: Batch = 1000
    forks: bool = True
    delete_hook: HookSettings | None = None
    abandon: tuple[Name, ...] = ()
    retain: RetentionPeriod | None = None
    on_deleted: HookSettings | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.forks and self.retain is None:
            raise ValueError(
                "`retain` must be set when `forks` is false, or there is nothing to do"
            )


class Swept(Report):
    cutoff: datetime | None = None
    forks: Forks | None = None
    runs: Runs | None = None


def run(sweep: Pass, settings: Settings, report: Swept) -> None:
    with Reaper(sweep, settings.delete_hook, disposable=True, abandon=settings.abandon) as reaper:
        _sweep(sweep, settings, reaper, report)


def _sweep(sweep: Pass, settings: Settings, reaper: Reaper, report: Swept) -> None:
    forks = expired_forks(sweep, reaper) if settings.forks else []
    expired = f"forks that expired before {instant(sweep.guard.as_of)}"
    tallies, runs = [replace(tally_scopes(sweep, forks), detail=expired)], None
    if settings.retain:
        report.cutoff, report.runs = settings.retain.before(sweep.guard.as_of), Runs()
        going = {fork.id for fork in forks}
        stores = [store for store in sweep.fleet.stores() if store.scope_id not in going]
        runs = RunSweep(sweep, report.cutoff, settings.on_deleted, report.runs, stores)
        tallies += runs.tallies
    old_runs = runs and any(tally.eligible for tally in runs.tallies)
    sweep.guard.check(report.cutoff if report.cutoff and old_runs else sweep.guard.as_of, *tallies)
    if settings.forks:
        report.forks = Forks()
        sweep_forks(sweep, forks, reaper, report.forks)
    if runs:
        runs.run()


def check(checkup: Checkup, settings: Settings) -> None:
    def look(store: Store) -> None:
        database, runs = store.database, store.tables["machine_snapshots"]
        log, machines = store.tables.optional("hook_log"), store.tables.optional("run_machines")
        for table in filter(None, [runs, log, machines]):
            checkup.may(database, table, "DELETE")
        for table in filter(None, [machines, store.tables.optional("standing")]):
            checkup.may(database, table, "SELECT")
        with checkup.trying("remove `retain`, and use a retention job with `children`"):
            check_cascades(store)
        checkup.times(database, runs, "updated_at")
        if log:
            checkup.times(database, log, "at")

    if settings.retain:
        checkup.each_store(look)
    directory = checkup.fleet.directory
    if settings.forks and directory.has(~directory.primary):
        checkup.times(directory.database, directory.scopes, "expires_at")
        checkup.may(directory.database, directory.scopes, "DELETE")
        checkup.may_remove(~directory.primary, settings.delete_hook)


kind = Kind(Settings, Swept, run, check=check, tables=SNAPSHOT_TABLES)
