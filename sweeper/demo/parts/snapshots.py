"""Forks and previews that have expired, and workflow runs that ended long ago."""

import sqlite3
from datetime import timedelta

from sweeper.demo.part import Part, Report
from sweeper.demo.platform import Platform, ago, insert
from sweeper.ids import ulid

CONFIG = """
# Deletes expired forks and previews, and workflow runs that ended over `retain` ago.
[jobs.snapshot-sweep]
every = "30s"  # in production, more likely: cron = "0 3 * * *"
mode = "on"
retain = "7d"
"""

TABLES = """
CREATE TABLE machine_snapshots (run_id TEXT PRIMARY KEY, status TEXT, updated_at TEXT);
CREATE TABLE standing (run TEXT PRIMARY KEY);
"""
EXPIRED, UNEXPIRED = 24, 16
OLD_RUNS, PINNED_RUNS = 80, 6
DAY = timedelta(days=1)


def seed(platform: Platform) -> str:
    sources = platform.some(EXPIRED + UNEXPIRED)
    for scope in platform.installs:
        with platform.store(scope) as db:
            db.executescript("BEGIN;" + TABLES)
            _add_run(db, "live", age=30 * DAY)
            _add_run(db, "done", age=DAY)
    for n, source in enumerate(sources):
        platform.fork(source, ("fork", "preview")[n % 2], -DAY if n < EXPIRED else 3 * DAY)
    for n, scope in enumerate(platform.some(OLD_RUNS)):
        with platform.store(scope) as db:
            run = _add_run(db, platform.random.choice(("done", "failed")), age=30 * DAY)
            if n < PINNED_RUNS:
                insert(db, "standing", {"run": run})
    return (
        f"{EXPIRED} of {len(sources)} forks have expired; "
        f"{OLD_RUNS} runs are old, {PINNED_RUNS} of them pinned"
    )


def produce(platform: Platform) -> None:
    source, busy = platform.some(2)
    platform.fork(source, "preview", expires_in=timedelta(seconds=20))
    with platform.store(busy) as db:
        _add_run(db, "done", age=8 * DAY)


def describe(report: Report) -> dict[str, int]:
    return {"forks deleted": report["forks"]["deleted"], "runs deleted": report["runs"]["deleted"]}


def _add_run(db: sqlite3.Connection, status: str, age: timedelta) -> str:
    run = ulid()
    insert(db, "machine_snapshots", {"run_id": run, "status": status, "updated_at": ago(age)})
    return run


part = Part(
    "snapshot-sweep",
    CONFIG,
    seed,
    describe,
    produce,
    suggestions=(("run snapshot-sweep --dry-run", "plan a pass, changing nothing"),),
)
