"""An idle pass of the drain over a fleet that has a SQLite file for each scope."""

import os
import shutil
import sqlite3
from contextlib import closing

from tests.benchmarks.drain_data import OUTBOX, TYPES
from tests.benchmarks.frame import BARE, Comparison, Figure, run_sweeper, time_python
from tests.benchmarks.reconcile import fill, scope_id


def as_sqlite_files(bench):
    count, directory = bench.scaled(10_000), next(bench.databases())
    fill(directory, count, behind=0)
    url, folder = directory.fresh_copy(), bench.folder / "stores"
    make_stores(folder, count)
    settings = {
        "fleet": {"directory": url, "stores": f"sqlite:///{folder}/{{scope_id}}.db"},
        "sinks": {"lake": {"url": "lake"}},
        "jobs": {"event-drain": {"sink": "lake"}},
    }
    files = []

    def sweeper(*flags):
        usage = run_sweeper(bench.folder, settings, "run", "event-drain", *flags)
        files.append(usage.files)
        return usage.seconds

    sweeper("--scope", scope_id(0))
    seconds = bench.medians(sweeper, lambda: time_python(BARE, "poll_stores", url, folder))
    work = f"idle drain of {count:,} SQLite files"
    yield Comparison(f"{work}, beside an open-and-query loop", *seconds, at_most=1.2)
    yield Figure(f"{work}: open at once", max(files), "files", under=256)


def make_stores(folder, count):
    folder.mkdir()
    model = folder.with_name("model.db")
    with closing(sqlite3.connect(model)) as store:
        store.execute("PRAGMA journal_mode = WAL")
        store.execute(OUTBOX.format(**TYPES["sqlite"]))
        store.execute("CREATE INDEX pending ON outbox (id) WHERE drained_at IS NULL")
    for number in range(count):
        shutil.copy(model, folder / f"{scope_id(number)}.db")
    os.sync()
