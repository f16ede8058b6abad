"""Deletes expired forks and previews, and the snapshots of runs that ended long ago."""

from contextlib import ExitStack
from datetime import datetime
from typing import Any

from sweeper import Change, Checkup, Kind, Pass, Report, Store, guarded

from ..tables import SNAPSHOT_TABLES
from .forks import ForkReaper, Forks
from .runs import Runs, RunSweep, check_cascades
from .settings import Settings


class Swept(Report):
    """The report of a snapshot-sweep pass. A part that did not run is None."""

    cutoff: datetime | None = None
    forks: Forks | None = None
    runs: Runs | None = None


def run(sweep: Pass, settings: Settings, report: Swept) -> None:
    changes: list[Change[Any]] = []
    forks = runs = None
    with ExitStack() as stack:
        if settings.forks:
            report.forks = Forks(waiting=0)
            forks = stack.enter_context(ForkReaper(sweep, settings, report.forks))
            changes.append(forks)
        if settings.retain:
            report.cutoff, report.runs = settings.retain.before(sweep.guard.as_of), Runs()
            runs = RunSweep(sweep, report.cutoff, settings.on_deleted, report.runs, forks)
            changes.append(runs)
        guarded(sweep, *changes)
    if runs:
        runs.finish()


def check(checkup: Checkup, settings: Settings) -> None:
    def check_store(store: Store) -> None:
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
        checkup.each_store(check_store)
    directory = checkup.fleet.directory
    if settings.forks and directory.has(~directory.primary):
        checkup.times(directory.database, directory.scopes, "expires_at")
        checkup.may(directory.database, directory.scopes, "DELETE")
        checkup.may_remove(~directory.primary, settings.delete_hook)


def _describe(settings: Settings) -> str:
    forks = "expired forks and previews" if settings.forks else None
    runs = (
        f"the snapshots of runs that ended over {settings.retain} ago" if settings.retain else None
    )
    return f"Deletes {', and '.join(filter(None, [forks, runs]))}."


kind = Kind(Settings, Swept, run, check=check, tables=SNAPSHOT_TABLES, describe=_describe)
