"""Fires each scope's recurring operations, and checks that its events keep arriving."""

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
    Report,
    Scope,
    Store,
    SweeperError,
    Unsupported,
    visit,
)

from ..tables import OUTBOX, SCHEDULE_STATE
from .page import ScopePage, is_rekeyed, outbox_of
from .settings import Schedule, Settings

HEARTBEAT = timedelta(hours=1)  # after which a verdict that has not changed is recorded again


class Verdicts(Report):
    """The freshness checks, counted by result."""

    ok: Level = None
    stale: Level = None
    skipped: Level = None
    recorded: Count = 0
    findings: list[str] = field(default_factory=list)


class Fired(Report):
    """The report."""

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

    def serve(scope: Scope) -> None:
        page = pages[scope.id]
        if not page.load():
            unmigrated.add(page.store.id)
            return
        for schedule in settings.schedules_of(scope):
            _fire(sweep, settings, page, scope, schedule, report)
        for event_type, window in windows.items():
            _check_freshness(sweep, page, scope, event_type, window, report.freshness)

    visited = visit(sweep, scopes, serve)
    report.scopes, report.deferred = visited.total, visited.deferred
    report.awaiting_migration = len(unmigrated)
    report.freshness.findings.sort()
    sweep.advanced |= report.freshness.recorded > 0
    if unmigrated:
        sweep.warn(f"stores that wait for schedule-state-migration: {len(unmigrated)}")


def _pages(sweep: Pass, scopes: list[Scope], settings: Settings) -> dict[str, ScopePage]:
    """Each scope's page, which it shares with up to `batch` scopes of the same store."""
    by_store = defaultdict(list)
    for scope in sorted(scopes, key=lambda scope: scope.id):
        by_store[sweep.fleet.store_of(scope).id].append(scope)
    pages: dict[str, ScopePage] = {}
    for group in by_store.values():
        for start in range(0, len(group), settings.batch):
            some = group[start : start + settings.batch]
            page = ScopePage(sweep, sweep.fleet.store_of(some[0]), some, list(settings.windows))
            pages |= {scope.id: page for scope in some}
    return pages


def _fire(
    sweep: Pass,
    settings: Settings,
    page: ScopePage,
    scope: Scope,
    schedule: Schedule,
    report: Fired,
) -> None:
    """Claim the operation and call its hook, if it is due."""
    row, now = page.row(scope, "schedule", schedule.operation), sweep.now()
    last = page.time.read(row.stamp)
    if last is None and row.stamp is not None:
        error = SweeperError(f"its last_run_at, {row.stamp!r}, cannot be read as a time")
        _fail(sweep, scope, schedule, report, error)
        return
    if not _has_passed(schedule.every, last, now):
        return
    stamp = page.stamp(row, now)
    if _has_passed(schedule.every, page.time.read(stamp), now):  # it would be due again at once
        error = SweeperError(f"last_run_at is too coarse for a period of {schedule.every}")
        _fail(sweep, scope, schedule, report, error)
        return
    report.add("due")
    if sweep.plan:
        sweep.note(f"would fire {schedule.operation} on {scope.id}")
        return

    sweep.permit()
    claim = page.compare_and_set(row, stamp, "running")
    if claim is None:
        report.add("claimed_elsewhere")
        return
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
    except Exception as failure:
        _fail(sweep, scope, schedule, report, failure)
    finally:
        page.compare_and_set(claim, stamp, status)


def _fail(sweep: Pass, scope: Scope, schedule: Schedule, report: Fired, error: Exception) -> None:
    """Fail the operation alone. If the scope failed, its backoff would delay its other ones."""
    report.add("failed")
    sweep.units.add_error(f"{scope.id}/{schedule.operation}", error)


def _check_freshness(
    sweep: Pass, page: ScopePage, scope: Scope, event_type: str, window: timedelta, report: Verdicts
) -> None:
    row, now = page.row(scope, "freshness", f"freshness:{event_type}"), page.read_at
    # An earlier verdict shows that the type was seen, though its events have been pruned since.
    if (scope.id, event_type) in page.newest or row.status in ("ok", "failed"):
        newest = page.newest.get((scope.id, event_type))
        verdict = "ok" if newest and now - newest <= window else "failed"
    else:
        verdict = "skipped"
    for name, meaning in (("ok", "ok"), ("stale", "failed"), ("skipped", "skipped")):
        report.add(name, verdict == meaning)
    if verdict == "failed":
        report.findings.append(f"{scope.id}/{event_type}")
    if verdict == row.status and not _has_passed(HEARTBEAT, page.time.read(row.stamp), now):
        return
    if sweep.plan:
        sweep.note(f"would record {event_type} as {verdict} on {scope.id}")
        return
    sweep.permit()
    if page.compare_and_set(row, page.stamp(row, now), verdict):
        report.add("recorded")


def _has_passed(period: timedelta, since: datetime | None, now: datetime) -> bool:
    return since is None or now - since >= period


def check(checkup: Checkup, settings: Settings) -> None:
    def check_store(store: Store) -> None:
        database, table = store.database, store.tables["schedule_state"]
        if not is_rekeyed(store, table):
            waiting = f"{table.info.name} has the old key, so nothing fires there"
            checkup.warn(waiting, "run a schedule-state-migration job")
        checkup.may(database, table, "INSERT")
        checkup.may(database, table, "UPDATE", "last_run_at", "last_status")
        checkup.times(database, table, "last_run_at")
        if settings.freshness:
            checkup.times(database, outbox_of(store), "occurred_at")

    checkup.each_store(check_store)


def _describe(settings: Settings) -> str:
    checks = ", and checks that its events keep arriving" if settings.freshness else ""
    return f"Fires each scope's recurring operations when they are due{checks}."


kind = Kind(Settings, Fired, run, check=check, tables=(SCHEDULE_STATE, OUTBOX), describe=_describe)
