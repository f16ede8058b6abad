"""Forks and previews past their expiry: claim, remove the storage, remove the directory's row."""

import sqlalchemy as sa

from sweeper import (
    Backlog,
    Done,
    Level,
    Pass,
    Reaper,
    Report,
    Rows,
    Scope,
    least_recently_tried,
    sql,
    visit,
)


class Forks(Report):
    eligible: Level = None
    deleted: Done = 0
    waiting: Level = None  # for another job to finish its work there
    unreadable: Level = None  # kept, because their expiry cannot be read
    backlog: Backlog = None


def expired_forks(sweep: Pass, reaper: Reaper) -> list[Scope]:
    """Once claimed, one is finished even if it was renewed too late."""
    directory = sweep.fleet.directory
    forks = Rows(directory.database, directory.scopes, ~directory.primary & directory.included)
    with sweep.carrying_on(str(directory.scopes)):
        forks.require_readable(directory.scopes.time("expires_at"))
    return list(directory.select(sa.or_(_expired(sweep), reaper.unfinished), ~directory.primary))


def sweep_forks(sweep: Pass, forks: list[Scope], reaper: Reaper, report: Forks) -> None:
    directory, expired = sweep.fleet.directory, _expired(sweep)
    renewed = []

    def delete(fork: Scope) -> None:
        if (fate := reaper.reap(fork, expired)) != "kept":
            report.add("deleted" if fate == "reaped" else "waiting")
        elif sweep.plan:
            sweep.note(f"would delete the fork {fork.id}")
        elif not directory.has(directory.is_scope(fork), expired):  # or the guard kept it
            renewed.append(fork)

    reaper.forget_all_but(forks)
    expiry = sweep.time(directory.scopes, "expires_at")
    unreadable = sa.and_(~directory.primary, expiry.stored.is_not(None), expiry.unreadable)
    report.unreadable = sum(map(sweep.selects, directory.select(unreadable, sweep.narrowing)))
    report.waiting = 0
    report.eligible = visit(sweep, forks, delete, order=least_recently_tried(sweep)).total
    report.backlog = report.eligible - report.deleted - len(renewed)


def _expired(sweep: Pass) -> sql.Condition:
    directory = sweep.fleet.directory
    past = directory.scopes.time("expires_at").before(sweep.guard.as_of)
    return sa.and_(~directory.primary, past)
