"""Reaps scopes that were archived long ago, and tenants that have long been marked for deletion."""

from datetime import datetime
from functools import partial

import sqlalchemy as sa

from sweeper import (
    Backlog,
    Checkup,
    DestructiveSettings,
    Done,
    HookSettings,
    Kind,
    Level,
    Name,
    Pass,
    Reaper,
    Report,
    RetentionPeriod,
    Rows,
    Scope,
    Tally,
    Unit,
    as_text,
    least_recently_tried,
    sql,
    tally_scopes,
    visit,
)


class Settings(DestructiveSettings, frozen=True, kw_only=True):
    archived_after: RetentionPeriod | None = None
    deleting_after: RetentionPeriod | None = None
    delete_hook: HookSettings | None = None
    abandon: tuple[Name, ...] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (self.archived_after or self.deleting_after):
            raise ValueError("set `archived_after` or `deleting_after`, or there is nothing to do")


class Scopes(Report):
    cutoff: datetime | None = None
    eligible: Level = None
    reaped: Done = 0
    waiting: Level = None  # for another job to finish its work there
    unknown_age: Level = None
    backlog: Backlog = None


class Tenants(Report):
    cutoff: datetime | None = None
    eligible: Level = None
    reaped: Done = 0
    unknown_age: Level = None


class Reaped(Report):
    scopes: Scopes | None = None
    tenants: Tenants | None = None


def run(sweep: Pass, settings: Settings, report: Reaped) -> None:
    directory, scopes = sweep.fleet.directory, sweep.fleet.directory.scopes
    scopes.require("status")
    report.scopes = counts = Scopes()
    archived: sql.Condition = sa.false()
    leaving = None
    if settings.archived_after:
        counts.cutoff = settings.archived_after.before(sweep.guard.as_of)
        since, status = sweep.time(scopes, "archived_at"), scopes.has_status("archived")
        with sweep.carrying_on(str(scopes)):
            Rows(directory.database, scopes, status & directory.included).require_readable(since)
        archived = sa.and_(status, since.before(counts.cutoff))
        ageless = directory.select(status, since.unreadable, sweep.narrowing)
        counts.unknown_age = sum(map(sweep.selects, ageless))
    if settings.deleting_after:
        report.tenants = Tenants()
        leaving = Leaving(sweep, settings.deleting_after.before(sweep.guard.as_of), report.tenants)

    def due(*, lock: bool) -> sql.Condition:
        return sa.or_(archived, leaving.owns_scope(lock)) if leaving else archived

    with Reaper(sweep, settings.delete_hook, abandon=settings.abandon) as reaper:
        doomed = list(directory.select(sa.or_(due(lock=False), reaper.unfinished)))
        reaper.forget_all_but(doomed)
        cutoff = max(part.cutoff for part in (counts, report.tenants) if part and part.cutoff)
        sweep.guard.check(
            cutoff, tally_scopes(sweep, doomed), *([leaving.tally] if leaving else [])
        )

        def reap(scope: Scope) -> None:
            if (fate := reaper.reap(scope, due(lock=True))) != "kept":
                counts.add(fate)
            elif sweep.plan:
                sweep.note(f"would reap the scope {scope.id}")

        counts.waiting = 0
        counts.eligible = visit(sweep, doomed, reap, order=least_recently_tried(sweep)).total
        counts.backlog = counts.eligible - counts.reaped
        if leaving:
            leaving.mark(reaper)


class Leaving:
    """The tenants that have been `deleting` since before the cutoff."""

    def __init__(self, sweep: Pass, cutoff: datetime, report: Tenants) -> None:
        self._sweep, self._report, self._directory = sweep, report, sweep.fleet.directory
        self._directory.scopes.require("tenant_id")  # or every tenant would seem to have no scope
        self._table = table = self._directory.tables["tenants"]
        everyone = Rows(self._directory.database, table, sa.true())
        deleting = everyone.where(table.has_status("deleting"))
        since = sweep.time(table, "deleting_at")
        with sweep.carrying_on(str(table)):
            deleting.require_readable(since)
        self._due = deleting.where(since.before(cutoff))
        self._units = _tenants(self._due)
        report.cutoff, report.eligible = cutoff, sum(map(sweep.selects, self._units))
        report.unknown_age = sum(map(sweep.selects, _tenants(deleting.where(since.unreadable))))
        eligible = sum(sweep.selects(unit, any_shard=True) for unit in self._units)
        self.tally = Tally(
            "tenants", eligible, everyone.where(table.lacks_status("reaped")).count, small=10
        )

    def owns_scope(self, lock: bool) -> sql.Condition:
        """With `lock`, a claim waits for a restore of the tenant that has yet to commit."""
        owner = self._due.where(self._is_owner).select(sa.literal(1))
        owner = owner.with_for_update(read=True) if lock else owner
        return sa.and_(self._directory.scopes.lacks_status("reaped"), owner.exists())

    def mark(self, reaper: Reaper) -> None:
        """Every shard tries, so that whichever reaps a tenant's last scope marks it."""
        visit(self._sweep, self._units, partial(self._mark, reaper), every_shard=lambda _: True)

    def _mark(self, reaper: Reaper, tenant: Unit) -> None:
        sweep, table, directory = self._sweep, self._table, self._directory
        if sweep.plan:
            sweep.note(f"would mark the tenant {tenant.tenant_id} after its scopes")
            return
        this = self._due.where(table["tenant_id"] == sql.bind(tenant.values["key"]))
        its_own = this.where(self._is_owner).select(sa.literal(1)).exists()
        remains = sa.exists().where(self._is_owner, directory.scopes.lacks_status("reaped"))
        empty = this.where(~remains.correlate(table.sql))
        # In this order, or another shard could claim a scope between the two looks.
        if not empty.count() or directory.has(its_own, reaper.unfinished):
            return
        sweep.permit(destroying=True)
        if sweep.guard.take("tenants", 1):
            update = sa.update(table.sql).where(empty.condition)
            if directory.database.change(
                update.values({table["status"]: table.spellings("reaped")[0]})
            ):
                self._report.add("reaped")
            else:
                sweep.guard.give_back("tenants", 1)

    @property
    def _is_owner(self) -> sql.Condition:
        return self._directory.scopes.matches("tenant_id", self._table, "tenant_id")


def _tenants(rows: Rows) -> list[Unit]:
    keys = [key for (key,) in rows.read(rows.table["tenant_id"]) if key is not None]
    return [Unit(id=f"tenant:{as_text(k)}", tenant_id=as_text(k), values={"key": k}) for k in keys]


def check(checkup: Checkup, settings: Settings) -> None:
    directory = checkup.fleet.directory
    database, scopes = directory.database, directory.scopes
    scopes.require("status")
    checkup.may_remove(sa.true(), settings.delete_hook)
    if settings.archived_after:
        scopes.require("archived_at")
        checkup.times(database, scopes, "archived_at")
    if settings.deleting_after:
        tenants = directory.tables["tenants"]
        scopes.require("tenant_id")
        tenants.require("deleting_at")
        checkup.may(database, tenants, "UPDATE", "status")
        checkup.times(database, tenants, "deleting_at")


kind = Kind(Settings, Reaped, run, check=check)
