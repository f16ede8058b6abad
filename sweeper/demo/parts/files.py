"""Exports that scopes wrote long ago."""

import os
import time
from datetime import timedelta

from sweeper.demo.part import Part, Report
from sweeper.demo.platform import Platform, Scope
from sweeper.ids import ulid

CONFIG = """
# Moves each scope's old files to the lake, compressed.
[jobs.file-archive]
every = "30s"
mode = "on"
folder = "files/{scope_id}"
retain = "90d"
archive = "lake"
"""

SCOPES = 12
OLD, RECENT = timedelta(days=200), timedelta(days=3)


def seed(platform: Platform) -> str:
    for scope in platform.some(SCOPES):
        for age in (OLD, RECENT):
            _export(platform, scope, age)
    return f"{SCOPES} of {2 * SCOPES} exported files are old"


def produce(platform: Platform) -> None:
    _export(platform, platform.some(1)[0], OLD)


def describe(report: Report) -> dict[str, int]:
    return {"files archived": report["archived"]}


def _export(platform: Platform, scope: Scope, age: timedelta) -> None:
    path = platform.folder / "files" / scope.id / f"orders-{ulid()}.csv"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("order,total\n" + "".join(f"{n},{n % 90}.50\n" for n in range(500)))
    written = time.time() - age.total_seconds()
    os.utime(path, (written, written))


part = Part(
    "file-archive",
    CONFIG,
    seed,
    describe,
    produce,
    suggestions=(("archive verify file-archive", "read the archived files again"),),
)
