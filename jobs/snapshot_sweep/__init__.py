"""Deletes expired forks and previews, and the snapshots of runs that ended long ago."""

from datetime import datetime

from sweeper import (
    Batch,
    DestructiveSettings,
    HookSettings,
    Kind,
    Pass,
    Period,
    Report,
    tally_scopes,
)

from .forks import Forks, expired_forks, sweep_forks
from .runs import Runs, RunSweep


class Settings(DestructiveSettings, frozen=True, kw_only=True):
    batch: Batch = 1000
    forks: bool = True
    delete_hook: HookSettings | None = None
    retain: Period | None = None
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
    forks = expired_forks(sweep) if settings.forks else []
    tallies, runs = [tally_scopes(sweep, forks)], None
    if settings.retain:
        report.cutoff, report.runs = sweep.guard.as_of - settings.retain, Runs()
        going = {fork.id for fork in forks}
        stores = [store for store in sweep.fleet.stores() if store.scope_id not in going]
        runs = RunSweep(sweep, report.cutoff, settings.on_deleted, report.runs, stores)
        tallies += runs.tallies
    sweep.guard.check(report.cutoff or sweep.guard.as_of, *tallies)
    if settings.forks:
        report.forks = Forks()
        sweep_forks(sweep, forks, settings.delete_hook, report.forks)
    if runs:
        runs.run()


kind = Kind(Settings, Swept, run)
