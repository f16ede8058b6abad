"""Fires each scope's recurring operations, and judges whether its events are fresh."""

from collections import defaultdict
from datetime import datetime, timedelta

from msgspec import field

from sweeper import (
    Checkup,
    Count,
    Done,
    Kind,
    Level,
    Pass,
    PassFailed,
    Report,
    Scope,
    Store,
    SweeperError,
    Unsupported,
    visit,
)

from ..tables import OUTBOX, SCHEDULE_STATE
from .page import Page, is_rekeyed, outbox_of
from .settings import Schedule, Settings

HEARTBEAT = timedelta(hours=1)  # after which a verdict that has not changed is recorded again


class Verdicts(Report):
    ok: Level = None
    stale: Level = None
    skipped: Level = None
    recorded: Count = 0
    findings: list[str] = field(default_factory=list)


class Fired(Report):
    scopes: Level = None
    due: Level = 0
    fired: Done = 0
    failed: Count = 0
    unsupported: Count = 0
    claimed_elsewhere: Count = 0
    awaiting_migration: Level = None
    deferred: Level = None
    freshness: Verdicts = field(default_factory=Verdicts)


def run(sweep: Pass, settings: Settings, report: Fired) -> None:
    directory, windows = sweep.fleet.directory, settings.windows
    scopes = [
        scope
        for scope in directory.select(directory.callable, sweep.narrowing)
        if sweep.selects(scope) and (windows or settings.schedules_of(scope))
    ]
    pages = _pages(sweep, scopes, settings)
    unmigrated: set[str] = set()

    def tend(scope: Scope) -> None:
        page = pages[scope.id]
        if not _open(page):
            unmigrated.add(page.store.id)
            return
        for schedule in settings.schedules_of(scope):
            _fire(sweep, settings, page, scope, schedule, report)
        for event_type, window in windows.items():
            _judge(sweep, page, scope, event_type, window, report.freshness)

    visited = visit(sweep, scopes, tend)
    report.scopes, report.deferred = visited.total, visited.deferred
    report.awaiting_migration = len(unmigrated)
    report.freshness.findings.sort()
    sweep.advanced |= report.freshness.recorded > 0
    if unmigrated:
        sweep.warn(f"stores that wait for schedule-state-migration: {len(unmigrated)}")


def _pages(sweep: Pass, scopes: list[Scope], settings: Settings) -> dict[str, Page]:
    residents = defaultdict(list)
    for scope in sorted(scopes, key=lambda scope: scope.id):
        residents[sweep.fleet.store_of(scope).id].append(scope)
    pages: dict[str, Page] = {}
    for group in residents.values():
        for start in range(0, len(group), settings.batch):
            some = group[start : start + settings.batch]
            page = Page(sweep, sweep.fleet.store_of(some[0]), some, list(settings.windows))
            pages |= {scope.id: page for scope in some}
    return pages


def _open(page: Page) -> bool:
    try:
        return page.open()
    except SweeperError as error:
        if page.store.sole:  # no scope is to blame
            raise PassFailed(str(error)) from None
        raise


def _fire(
    sweep: Pass, settings: Settings, page: Page, scope: Scope, schedule: Schedule, report: Fired
) -> None:
    def fail(error: Exception) -> None:
        """Not the scope's failure, whose backoff would put off its other operations."""
        report.add("failed")
        sweep.units.add_error(f"{scope.id}/{schedule.operation}", error)

    entry, now = page.entry(scope, "schedule", schedule.operation), sweep.now()
    last = page.time.read(entry.stamp)
    if last is None and entry.stamp is not None:
        return fail(SweeperError(f"its last_run_at, {entry.stamp!r}, cannot be read as a time"))
    if not _has_passed(schedule.every, last, now):
        return None
    stamp = page.stamp(entry, now)
    if _has_passed(schedule.every, page.time.read(stamp), now):  # such a claim would bar nobody
        return fail(SweeperError(f"last_run_at is too coarse for a period of {schedule.every}"))
    report.add("due")
    if sweep.plan:
        return sweep.note(f"would fire {schedule.operation} on {scope.id}")

    sweep.permit()
    claim = page.swap(entry, stamp, "running")
    if claim is None:
        return report.add("claimed_elsewhere")
    assert settings.hook
    body = {"operation": schedule.operation, "input": schedule.input}
    period = int(now.timestamp() // schedule.every.total_seconds())
    status = "failed"
    try:
        sweep.call(settings.hook, scope, body, f"{schedule.operation}@{period}", permitted=True)
        status = "ok"
        report.add("fired")
    except Unsupported:
        status = "skipped"
        report.add("unsupported")
    except Exception as error:
        fail(error)
    finally:
        page.swap(claim, stamp, status)
    return None


def _judge(
    sweep: Pass, page: Page, scope: Scope, event_type: str, window: timedelta, report: Verdicts
) -> None:
    entry, now = page.entry(scope, "freshness", f"freshness:{event_type}"), page.read_at
    # An earlier verdict shows that the type was seen, though its events have been pruned since.
    seen = (scope.id, event_type) in page.newest or entry.status in ("ok", "failed")
    verdict = _verdict(page.newest.get((scope.id, event_type)), window, now) if seen else "skipped"
    for name, meaning in (("ok", "ok"), ("stale", "failed"), ("skipped", "skipped")):
        report.add(name, verdict == meaning)
    if verdict == "failed":
        report.findings.append(f"{scope.id}/{event_type}")
    if verdict == entry.status and not _has_passed(HEARTBEAT, page.time.read(entry.stamp), now):
        return
    if sweep.plan:
        sweep.note(f"would record {event_type} as {verdict} on {scope.id}")
        return
    sweep.permit()
    if page.swap(entry, page.stamp(entry, now), verdict):
        report.add("recorded")


def _verdict(newest: datetime | None, window: timedelta, now: datetime) -> str:
    return "ok" if newest and now - newest <= window else "failed"


def _has_passed(period: timedelta, since: datetime | None, now: datetime) -> bool:
    return since is None or now - since >= period


def check(checkup: Checkup, settings: Settings) -> None:
    def look(store: Store) -> None:
        database, table = store.database, store.tables["schedule_state"]
        if not is_rekeyed(store, table):
            waiting = f"{table.info.name} has the old key, so nothing fires there"
            checkup.warn(waiting, "run a schedule-state-migration job")
        checkup.may(database, table, "INSERT")
        checkup.may(database, table, "UPDATE", "last_run_at", "last_status")
        checkup.times(database, table, "last_run_at")
        if settings.freshness:
            checkup.times(database, outbox_of(store), "occurred_at")

    checkup.each_store(look)


kind = Kind(Settings, Fired, run, check=check, tables=(SCHEDULE_STATE, OUTBOX))
