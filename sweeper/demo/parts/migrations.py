"""A release whose SQL file has yet to reach the stores."""

from sweeper.demo.part import Part, Report
from sweeper.demo.platform import Platform

CONFIG = """
# Applies the numbered SQL files to every store: one canary, then waves, stopping at a failure.
[jobs.scope-migration]
every = "30s"
folder = "migrations"
wave = 100
batch = 500
mode = "on"
"""

NOTES = "CREATE TABLE notes (id TEXT PRIMARY KEY, body TEXT NOT NULL);\n"


def seed(platform: Platform) -> str:
    folder = platform.folder / "migrations"
    folder.mkdir()
    (folder / "0001_add_notes.sql").write_text(NOTES)
    return "a release adds a table, which no store has yet"


def describe(report: Report) -> dict[str, int]:
    return {"stores migrated": report["migrated"], "failed": report["failed"]}


part = Part("scope-migration", CONFIG, seed, describe)
