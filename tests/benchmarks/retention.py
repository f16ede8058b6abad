"""Retention without an archive: how fast it can go, and how little it holds up a writer."""

import sqlite3
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, datetime, timedelta
from functools import partial

from tests.benchmarks.frame import BARE, Comparison, run_sweeper, time_python

BATCH = 5000
LOG = {
    "sqlite": "CREATE TABLE log (id INTEGER PRIMARY KEY, at TEXT NOT NULL, note TEXT)",
    "postgresql": "CREATE TABLE log (id bigint PRIMARY KEY, at timestamptz NOT NULL, note text)",
}
NOW = datetime.now(UTC)
CUTOFF = f"{NOW - timedelta(days=30):%Y-%m-%dT%H:%M:%SZ}"


def unpaced(bench):
    old = bench.scaled(1_000_000)
    make_state(bench)
    for database in bench.databases():
        fill(database, old)
        seconds = bench.medians(
            partial(trial, database, old, partial(sweeper, bench, batch_pause="0s")),
            partial(trial, database, old, in_batches),
        )
        work = f"retention of {old:,} rows, unpaced, {database.dialect}, beside a batched loop"
        yield Comparison(work, *seconds, at_most=1.3)


def paced(bench):
    old, database = bench.scaled(1_000_000), next(bench.databases())
    make_state(bench)
    fill(database, old)
    stalls = bench.medians(
        partial(trial, database, old, partial(worst_stall, partial(sweeper, bench))),
        partial(trial, database, old, partial(worst_stall, at_once)),
    )
    work = f"retention of {old:,} rows, paced: a SQLite writer's worst stall, beside one DELETE"
    yield Comparison(work, *stalls, at_most=0.1)


def trial(database, old, way):
    seconds = way(database.fresh_copy())
    assert database.ask_copy(f"SELECT count(*) FROM log WHERE at < '{CUTOFF}'") == 0
    assert database.ask_copy("SELECT count(*) FROM log WHERE note <> 'live'") == young(old)
    return seconds


def settings(url, **more):
    job = {"database": url, "table": "log", "age_column": "at", "retain": "30d", "mode": "on"}
    return {"jobs": {"retention": job | {"batch": BATCH, "max_share": 0.9} | more}}


def sweeper(bench, url, **more):
    return run_sweeper(bench.folder, settings(url, **more), "run", "retention").seconds


def in_batches(url):
    return time_python(BARE, "delete_in_batches", url, CUTOFF, BATCH)


def at_once(url):
    return time_python(BARE, "delete_at_once", url, CUTOFF)


def worst_stall(way, url):
    """The longest that an application, which inserts a row every 5 ms, waits for one to commit."""
    over = threading.Event()

    def write():
        worst, path = 0, url.removeprefix("sqlite:///")
        with closing(sqlite3.connect(path, timeout=60, isolation_level=None)) as connection:
            while not over.wait(0.005):
                started = time.perf_counter()
                connection.execute("INSERT INTO log (at, note) VALUES (datetime('now'), 'live')")
                worst = max(worst, time.perf_counter() - started)
        return worst

    with ThreadPoolExecutor() as pool:
        writer = pool.submit(write)
        try:
            way(url)
        finally:
            over.set()
    return writer.result()


def make_state(bench):
    database = next(bench.databases())
    fill(database, old=1)
    sweeper(bench, database.fresh_copy())


def young(old):
    return old // 4 + 1


def fill(database, old):
    """A row a second: the old ones up to 40 days ago, and a quarter as many up to now."""
    spans = [(NOW - timedelta(days=40), old), (NOW, young(old))]
    moments = (end - timedelta(seconds=n) for end, count in spans for n in range(count, 0, -1))
    rows = (
        (number, moment.isoformat(timespec="milliseconds")[:-6] + "Z", f"{number:0100}")
        for number, moment in enumerate(moments)
    )
    with database.filling() as connection:
        connection.execute(LOG[database.dialect])
        database.insert(connection, "log", ("id", "at", "note"), rows)
        connection.execute("CREATE INDEX log_by_time ON log (at)")
