"""Customers' old exports, which are archived and then deleted."""

import sqlite3
from datetime import timedelta

from sweeper.demo.part import Part, Report
from sweeper.demo.platform import Platform, ago, insert
from sweeper.ids import ulid

CONFIG = """
[sinks.vault]
url = "vault"

# Archives exports that ended over `retain` ago, with their parts, and then deletes them.
[jobs.old-exports]
kind = "retention"
every = "30s"
mode = "on"
database = "sqlite:///directory.sqlite"  # without it, the table in every store
table = "exports"
age_column = "finished_at"
retain = "30d"
where = "status in ('done', 'failed')"
children = ["export_parts"]
archive = "vault"
"""

TABLES = """
CREATE TABLE exports (id TEXT PRIMARY KEY, status TEXT, finished_at TEXT);
CREATE TABLE export_parts (export_id TEXT REFERENCES exports, content BLOB);
CREATE TABLE disputes (export_id TEXT PRIMARY KEY REFERENCES exports);
CREATE INDEX exports_by_age ON exports (finished_at);
CREATE INDEX parts_by_export ON export_parts (export_id);
"""
OLD, RECENT, DISPUTED = 120, 30, 4


def seed(platform: Platform) -> str:
    with platform.directory() as db:
        db.executescript("BEGIN;" + TABLES)
        exports = [_add(platform, db, days=45 if n < OLD else 3) for n in range(OLD + RECENT)]
        for export in exports[:DISPUTED]:
            insert(db, "disputes", {"export_id": export})
    return f"{OLD} of {len(exports)} exports are old; a dispute refers to {DISPUTED} of those"


def produce(platform: Platform) -> None:
    with platform.directory() as db:
        _add(platform, db, days=31)


def describe(report: Report) -> dict[str, int]:
    return {"exports archived and deleted": report["deleted"]}


def _add(platform: Platform, db: sqlite3.Connection, days: int) -> str:
    export = ulid()
    insert(db, "exports", {"id": export, "status": "done", "finished_at": ago(timedelta(days))})
    insert(db, "export_parts", {"export_id": export, "content": platform.random.randbytes(32)})
    return export


part = Part(
    "old-exports",
    CONFIG,
    seed,
    describe,
    produce,
    suggestions=(
        ("archive verify old-exports", "check the archive against its manifest"),
        ("archive restore old-exports --all", "bring the deleted exports back"),
    ),
)
