"""Reaps scopes that were archived long ago, and tenants that have long been marked for deletion."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime

import sqlalchemy as sa

from sweeper import (
    Backlog,
    Change,
    Checkup,
    DestructiveSettings,
    Done,
    HookSettings,
    Kind,
    Level,
    Name,
    OneByOne,
    Pass,
    Reaper,
    Report,
    RetentionPeriod,
    Rows,
    Tally,
    Unit,
    as_text,
    guarded,
    sql,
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
    sweep.fleet.directory.scopes.require("status")
    counts = report.scopes = Scopes(waiting=0)
    archived: sql.Condition = sa.false()
    if settings.archived_after:
        counts.cutoff = settings.archived_after.before(sweep.guard.as_of)
        archived = _archived_before(sweep, counts.cutoff, counts)
    leaving = None
    if settings.deleting_after:
        report.tenants = Tenants()
        leaving = Leaving(sweep, settings.deleting_after.before(sweep.guard.as_of), report.tenants)

    class ScopeReaper(Reaper):
        def due(self, *, lock: bool) -> sql.Condition:
            return archived | leaving.owns_scope(lock) if leaving else archived

        def record(self, fate: str) -> None:
            if fate in ("reaped", "waiting"):
                counts.add(fate)

    cutoff = max(part.cutoff for part in (counts, report.tenants) if part and part.cutoff)
    with ScopeReaper(sweep, cutoff, settings.delete_hook, settings.abandon) as reaper:
        guarded(sweep, reaper, *([MarkTenants(leaving, reaper)] if leaving else []))
    counts.eligible = sum(map(sweep.selects, reaper.doomed))
    counts.backlog = counts.eligible - counts.reaped


def _archived_before(sweep: Pass, cutoff: datetime, report: Scopes) -> sql.Condition:
    directory, scopes = sweep.fleet.directory, sweep.fleet.directory.scopes
    since, archived = sweep.time(scopes, "archived_at"), scopes.has_status("archived")
    with sweep.carrying_on(str(scopes)):
        Rows(directory.database, scopes, archived & directory.included).require_readable(since)
    undated = directory.select(archived, since.unreadable, sweep.narrowing)
    report.unknown_age = sum(map(sweep.selects, undated))
    return archived & since.before(cutoff)


class Leaving:
    """The tenants that have been `deleting` since before the cutoff."""

    def __init__(self, sweep: Pass, cutoff: datetime, report: Tenants) -> None:
        directory = sweep.fleet.directory
        directory.scopes.require("tenant_id")  # or every tenant would seem to have no scope
        table = directory.tables["tenants"]
        deleting = Rows(directory.database, table, table.has_status("deleting"))
        since = sweep.time(table, "deleting_at")
        with sweep.carrying_on(str(table)):
            deleting.require_readable(since)

        self.report = report
        self.rows = deleting.where(since.before(cutoff))
        self.tenants = _tenants(self.rows)
        self.is_owner = directory.scopes.matches("tenant_id", table, "tenant_id")
        self.unreaped = directory.scopes.lacks_status("reaped")
        report.cutoff, report.eligible = cutoff, sum(map(sweep.selects, self.tenants))
        report.unknown_age = sum(map(sweep.selects, _tenants(deleting.where(since.unreadable))))

    def owns_scope(self, lock: bool) -> sql.Condition:
        """With `lock`, a claim waits for a restore of the tenant that has yet to commit."""
        owner = self.rows.where(self.is_owner).select(sa.literal(1))
        owner = owner.with_for_update(read=True) if lock else owner
        return self.unreaped & owner.exists()


class MarkTenants(Change[Unit]):
    """Marks a leaving tenant `reaped`, once all its scopes are."""

    every_shard = True  # so that whichever reaps a tenant's last scope marks it

    def __init__(self, leaving: Leaving, reaper: Reaper) -> None:
        super().__init__(reaper.sweep, reaper.cutoff)
        self._leaving = leaving
        self._reaper = reaper
        self._table = leaving.rows.table

    def count(self) -> list[Tally]:
        eligible = sum(self.sweep.selects(unit, any_shard=True) for unit in self.units())
        standing = replace(self._leaving.rows, condition=self._table.lacks_status("reaped"))
        return [Tally("tenants", eligible, standing.count, small=10, verb="mark as reaped")]

    def units(self) -> list[Unit]:
        return self._leaving.tenants

    def batches(self, unit: Unit) -> Iterator[OneByOne[Rows]]:
        sweep, leaving, table = self.sweep, self._leaving, self._table
        if sweep.plan:
            sweep.note(f"would mark the tenant {unit.tenant_id} after its scopes")
            return
        this = leaving.rows.where(table["tenant_id"] == sql.bind(unit.values["key"]))
        its_own = this.where(leaving.is_owner).select(sa.literal(1)).exists()
        remains = sa.exists().where(leaving.is_owner, leaving.unreaped)
        empty = this.where(~remains.correlate(table.sql))
        # In this order, or another shard could claim a scope between the two looks.
        if empty.count() and not sweep.fleet.directory.has(its_own, self._reaper.unfinished):
            yield OneByOne(sweep, "tenants", [empty], self._mark, lambda row: row.count() > 0)

    def _mark(self, row: Rows) -> bool:
        table = self._table
        update = sa.update(table.sql).where(row.condition)
        if not row.database.change(update.values({table["status"]: table.spellings("reaped")[0]})):
            return False
        self._leaving.report.add("reaped")
        return True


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
