"""Forks and previews past their expiry: claim, remove the storage, remove the directory's row."""

import sqlalchemy as sa

from sweeper import (
    Backlog,
    Done,
    HookSettings,
    Level,
    Pass,
    Report,
    Scope,
    SweeperError,
    instant,
    least_recently_tried,
    reap,
    sql,
    visit,
)

# The forks that a pass set out to delete. Once claimed, one is finished even if renewed too late.
_BEGUN = "forks"


class Forks(Report):
    eligible: Level = None
    deleted: Done = 0
    unreadable: Level = None  # kept, because their expiry cannot be read
    backlog: Backlog = None


def expired_forks(sweep: Pass) -> list[Scope]:
    return list(sweep.fleet.directory.select(_expired(sweep)))


def sweep_forks(sweep: Pass, forks: list[Scope], hook: HookSettings | None, report: Forks) -> None:
    directory, begun, expired = sweep.fleet.directory, sweep.memo(_BEGUN), _expired(sweep)
    scopes = directory.scopes
    renewed = []

    def delete(fork: Scope) -> None:
        begun.put({fork.id: instant(sweep.now())})
        if reap(sweep, fork, expired, hook):
            claimed = sa.and_(directory.is_scope(fork), scopes.has_status("reaped"))
            sweep.confirm()
            if not directory.database.change(
                sa.delete(scopes.sql).where(claimed, ~directory.primary)
            ):
                raise SweeperError("its storage is gone, but its row was changed after the claim")
            report.add("deleted")
        elif sweep.plan:
            sweep.note(f"would delete the fork {fork.id}")
        elif not directory.has(directory.is_scope(fork), expired):  # or the guard kept it
            renewed.append(fork)
        begun.remove([fork.id])

    # What a crash left after its last step, or a renewal after a claim that failed.
    begun.remove(filter(sweep.run.part.owns, begun.all().keys() - {fork.id for fork in forks}))
    expiry = sweep.time(scopes, "expires_at")
    unreadable = sa.and_(~directory.primary, expiry.stored.is_not(None), expiry.unreadable)
    report.unreadable = sum(map(sweep.selects, directory.select(unreadable, sweep.narrowing)))
    report.eligible = visit(sweep, forks, delete, order=least_recently_tried(sweep)).total
    report.backlog = report.eligible - report.deleted - len(renewed)


def _expired(sweep: Pass) -> sql.Condition:
    directory = sweep.fleet.directory
    scopes = directory.scopes
    past = scopes.time("expires_at").before(sweep.guard.as_of)
    begun = scopes.text_among("scope_id", sweep.memo(_BEGUN).all())
    return sa.and_(~directory.primary, sa.or_(past, sa.and_(scopes.has_status("reaped"), begun)))
