"""Deletes expired forks and previews: their storage, and then their rows in the directory."""

from dataclasses import replace

import sqlalchemy as sa

from sweeper import Backlog, Done, Level, Pass, Reaper, Report, Rows, Tally, instant, sql

from .settings import Settings


class Forks(Report):
    """The report's counts of forks and previews."""

    eligible: Level = None
    deleted: Done = 0
    waiting: Level = None  # for another job to finish its work there
    unreadable: Level = None  # kept, because their expiry cannot be read
    backlog: Backlog = None


class ForkReaper(Reaper):
    """Deletes the forks and previews that are past their expiry."""

    verb = "delete"
    noun = "fork"
    disposable = True

    def __init__(self, sweep: Pass, settings: Settings, report: Forks) -> None:
        super().__init__(sweep, sweep.guard.as_of, settings.delete_hook, settings.abandon)
        self._report = report

    def due(self, *, lock: bool) -> sql.Condition:
        directory = self.sweep.fleet.directory
        return ~directory.primary & directory.scopes.time("expires_at").before(self.cutoff)

    def count(self) -> list[Tally]:
        sweep, directory = self.sweep, self.sweep.fleet.directory
        expiry = sweep.time(directory.scopes, "expires_at")
        forks = Rows(directory.database, directory.scopes, ~directory.primary & directory.included)
        with sweep.carrying_on(str(directory.scopes)):
            forks.require_readable(expiry)
        unreadable = sa.and_(~directory.primary, expiry.stored.is_not(None), expiry.unreadable)
        (tally,) = super().count()

        report = self._report
        report.unreadable = sum(map(sweep.selects, directory.select(unreadable, sweep.narrowing)))
        report.eligible = report.backlog = sum(map(sweep.selects, self.doomed))
        return [replace(tally, detail=f"forks that expired before {instant(self.cutoff)}")]

    def record(self, fate: str) -> None:
        if fate == "waiting":
            self._report.add("waiting")
        else:
            self._report.add("deleted", fate == "reaped")
            self._report.add("backlog", -1)
