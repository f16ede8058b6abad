"""Reaps scopes that were archived long ago, and tenants that have long been marked for deletion."""

import threading
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime

import sqlalchemy as sa

from sweeper import (
    Backlog,
    Change,
    Checkup,
    Count,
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
    Subject,
    SweeperError,
    Tally,
    Unit,
    archiving_job,
    as_text,
    guarded,
    scrub_archive,
    sql,
)


class Settings(DestructiveSettings, frozen=True, kw_only=True):
    """The keys of a reap job."""

    archived_after: RetentionPeriod | None = None
    deleting_after: RetentionPeriod | None = None
    delete_hook: HookSettings | None = None
    abandon: tuple[Name, ...] = ()
    archives: tuple[Name, ...] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (self.archived_after or self.deleting_after):
            raise ValueError("set `archived_after` or `deleting_after`, or there is nothing to do")
        if self.tenantless:
            raise ValueError("`tenantless` cannot be set, since all that is reaped is a tenant's")
        if self.archives and not self.deleting_after:
            raise ValueError("`archives` goes with `deleting_after`")


class ScopeCounts(Report):
    """The report's counts of scopes."""

    cutoff: datetime | None = None
    eligible: Level = None
    reaped: Done = 0
    waiting: Level = None  # for another job to finish its work there
    unknown_age: Level = None
    backlog: Backlog = None


class TenantCounts(Report):
    """The report's counts of tenants."""

    cutoff: datetime | None = None
    eligible: Level = None
    reaped: Done = 0
    unknown_age: Level = None
    archived: Level = None  # their rows and files in `archives`
    archived_removed: Count = 0


class Reaped(Report):
    """The report of a reap pass."""

    scopes: ScopeCounts | None = None
    tenants: TenantCounts | None = None


def run(sweep: Pass, settings: Settings, report: Reaped) -> None:
    sweep.fleet.directory.scopes.require("status")
    for name in settings.archives:
        archiving_job(sweep.job, name)
    counts = report.scopes = ScopeCounts(waiting=0)
    if settings.archived_after:
        counts.cutoff = settings.archived_after.before(sweep.guard.as_of)
    if settings.deleting_after:
        report.tenants = TenantCounts(cutoff=settings.deleting_after.before(sweep.guard.as_of))

    cutoff = max(part.cutoff for part in (counts, report.tenants) if part and part.cutoff)
    with ScopeReaper(sweep, cutoff, settings, counts) as scopes:
        if report.tenants:
            scopes.tenants = TenantReaper(scopes, report.tenants, settings.archives)
            guarded(sweep, scopes, scopes.tenants)
        else:
            guarded(sweep, scopes)
    counts.eligible = sum(map(sweep.selects, scopes.doomed))
    counts.backlog = counts.eligible - counts.reaped


class ScopeReaper(Reaper):
    """Reaps the scopes that were archived before their cutoff, and all those of `tenants`."""

    tenants: "TenantReaper | None" = None

    def __init__(
        self, sweep: Pass, cutoff: datetime, settings: Settings, report: ScopeCounts
    ) -> None:
        super().__init__(sweep, cutoff, settings.delete_hook, settings.abandon)
        self._report = report
        self._archived = _archived(sweep, report.cutoff, report) if report.cutoff else sa.false()

    def due(self, *, lock: bool) -> sql.Condition:
        return self._archived | self.tenants.owns_scope(lock) if self.tenants else self._archived

    def record(self, fate: str) -> None:
        if fate in ("reaped", "waiting"):
            self._report.add(fate)


def _archived(sweep: Pass, cutoff: datetime, report: ScopeCounts) -> sql.Condition:
    directory, scopes = sweep.fleet.directory, sweep.fleet.directory.scopes
    since, archived = sweep.time(scopes, "archived_at"), scopes.has_status("archived")
    with sweep.carrying_on(str(scopes)):
        Rows(directory.database, scopes, archived & directory.included).require_readable(since)
    undated = directory.select(archived, since.unreadable, sweep.narrowing)
    report.unknown_age = sum(map(sweep.selects, undated))
    return archived & since.before(cutoff)


class TenantReaper(Change[Unit]):
    """Marks a tenant `reaped` if it has been `deleting` long enough and all its scopes are gone."""

    every_shard = True  # so that whichever reaps a tenant's last scope marks it

    def __init__(self, scopes: Reaper, report: TenantCounts, archives: Sequence[str]) -> None:
        super().__init__(scopes.sweep, scopes.cutoff)
        assert report.cutoff
        sweep, directory = self.sweep, self.sweep.fleet.directory
        directory.scopes.require("tenant_id")  # or every tenant would seem to have no scope
        table = directory.tables["tenants"]
        deleting = Rows(directory.database, table, table.has_status("deleting"))
        since = sweep.time(table, "deleting_at")
        with sweep.carrying_on(str(table)):
            deleting.require_readable(since)

        self._scopes, self._report = scopes, report
        self._archives, self._scrubbing = archives, threading.Lock()
        self._due = deleting.where(since.before(report.cutoff))
        self._units = [unit for unit in _tenants(self._due) if not sweep.legal_holds.bind(unit)]
        self._is_owner = directory.scopes.matches("tenant_id", table, "tenant_id")
        self._unreaped = directory.scopes.lacks_status("reaped")
        report.eligible = sum(map(sweep.selects, self._units))
        report.unknown_age = sum(map(sweep.selects, _tenants(deleting.where(since.unreadable))))

    def owns_scope(self, lock: bool) -> sql.Condition:
        """The scopes of due tenants. With `lock`, wait for an uncommitted change to the tenant."""
        owner = self._due.where(self._is_owner).select(sa.literal(1))
        owner = owner.with_for_update(read=True) if lock else owner
        return self._unreaped & owner.exists()

    def count(self) -> list[Tally]:
        going = [unit for unit in self._units if self.sweep.selects(unit, any_shard=True)]
        unreaped = replace(self._due, condition=self._due.table.lacks_status("reaped"))
        detail = f"with all that {' and '.join(self._archives)} archived" if self._archives else ""
        tally = Tally("tenants", len(going), unreaped.count, small=10, units=going)
        return [replace(tally, detail=detail, verb="reap", cutoff=self._report.cutoff)]

    def units(self) -> list[Unit]:
        return self._units

    def batches(self, unit: Unit) -> Iterator[OneByOne[Rows]]:
        sweep, table = self.sweep, self._due.table
        if sweep.plan:
            sweep.note(f"would mark the tenant {unit.tenant_id} after its scopes")
            self._clear_archives(unit)
            return
        this = self._due.where(table["tenant_id"] == sql.bind(unit.values["key"]))
        its_own = this.where(self._is_owner).select(sa.literal(1)).exists()
        remains = sa.exists().where(self._is_owner, self._unreaped)
        empty = this.where(~remains.correlate(table.sql))
        # In this order, or another shard could claim a scope between the two queries.
        if not empty.count() or sweep.fleet.directory.has(its_own, self._scopes.unfinished):
            return
        if sweep.guard.covers(unit) and sweep.guard.left("tenants") and self._clear_archives(unit):
            yield OneByOne(sweep, "tenants", [empty], self._mark, lambda row: row.count() > 0)

    def _clear_archives(self, unit: Unit) -> bool:
        """Remove the tenant from the archives, or in a plan count it. Return whether it is gone."""
        sweep, problems, left = self.sweep, [], 0
        for job in self._archives:
            with self._scrubbing:  # one at a time, since each stops the budget's clock
                traces = scrub_archive(sweep, job, Subject(tenant_id=unit.tenant_id))
                self._report.add("archived", traces.items)
                self._report.add("archived_removed", traces.items - traces.left)
            if traces.held:
                sweep.note(f"a legal hold keeps some of {unit.id} in the archive of {job}")
            for copies in traces.unreached:
                sweep.note(f"out of reach: {copies}")
            problems += traces.problems
            left += traces.left
        if problems:
            raise SweeperError(f"its archives cannot all be removed: {problems[0]}")
        return not left

    def _mark(self, row: Rows) -> bool:
        table = row.table
        update = sa.update(table.sql).where(row.condition)
        if not row.database.change(update.values({table["status"]: table.spellings("reaped")[0]})):
            return False
        self._report.add("reaped")
        return True


def _tenants(rows: Rows) -> list[Unit]:
    keys = [key for (key,) in rows.read(rows.table["tenant_id"]) if key is not None]
    return [Unit(id=f"tenant:{as_text(k)}", tenant_id=as_text(k), values={"key": k}) for k in keys]


def check(checkup: Checkup, settings: Settings) -> None:
    directory = checkup.fleet.directory
    database, scopes = directory.database, directory.scopes
    scopes.require("status")
    for name in settings.archives:
        archiving_job(checkup.job, name)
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


def _describe(settings: Settings) -> str:
    ages = {
        "scopes archived": settings.archived_after,
        "tenants marked for deletion": settings.deleting_after,
    }
    whose = " and of ".join(f"{who} over {age} ago" for who, age in ages.items() if age)
    return f"Removes for good the data of {whose}."


kind = Kind(Settings, Reaped, run, check=check, describe=_describe)
