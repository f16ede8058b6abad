"""What every benchmark shares: fresh copies of a database, timing and the table's rows.

A benchmark is a function that takes a `Bench` and yields a `Comparison` for each case.
"""

import shutil
import sqlite3
import statistics
import subprocess
import sys
import time
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import psycopg

from tests.support.postgres import SETTINGS, Postgres, find_binaries

HEADER = "| work | sweeper | baseline | ratio | target |\n| --- | --- | --- | --- | --- |"

# PostgreSQL's own defaults. The tests' server does not sync, which would hide the cost of commits.
DURABLE = {
    "fsync": "on",
    "synchronous_commit": "on",
    "full_page_writes": "on",
    "shared_buffers": "128MB",
}


@contextmanager
def durable_postgres():
    """A server that syncs its commits, or None where PostgreSQL is not installed."""
    binaries = find_binaries()
    if binaries is None:
        print("PostgreSQL is not installed: measuring SQLite alone", file=sys.stderr)
        yield None
        return
    with mock.patch.dict(SETTINGS, DURABLE), Postgres.started(binaries) as server:
        yield server


class SqliteOriginal:
    """A database that is filled once and copied for each trial."""

    dialect = "sqlite"

    def __init__(self, folder):
        self._original, self._copy = folder / "original.db", folder / "copy.db"

    @contextmanager
    def filling(self):
        self._original.unlink(missing_ok=True)
        with closing(sqlite3.connect(self._original)) as connection, connection:
            connection.execute("PRAGMA journal_mode = WAL")
            yield connection

    def insert(self, connection, table, columns, rows):
        marks = ", ".join("?" * len(columns))
        connection.executemany(f"INSERT INTO {table} ({', '.join(columns)}) VALUES ({marks})", rows)

    def fresh_copy(self):
        shutil.copy(self._original, self._copy)
        return f"sqlite:///{self._copy}"

    def ask_copy(self, query):
        with closing(sqlite3.connect(self._copy)) as connection:
            return connection.execute(query).fetchone()[0]


class PostgresOriginal:
    dialect = "postgresql"

    def __init__(self, server):
        self._server = server

    @contextmanager
    def filling(self):
        self._create("original", "template0")
        with psycopg.connect(self._server.url("original"), autocommit=True) as connection:
            yield connection
            connection.execute("VACUUM ANALYZE")

    def insert(self, connection, table, columns, rows):
        with connection.cursor().copy(f"COPY {table} ({', '.join(columns)}) FROM STDIN") as copy:
            for row in rows:
                copy.write_row(row)

    def fresh_copy(self):
        self._create("trial", "original")
        return self._server.url("trial")

    def ask_copy(self, query):
        with psycopg.connect(self._server.url("trial")) as connection:
            return connection.execute(query).fetchone()[0]

    def _create(self, name, template):
        self._server.execute(f"DROP DATABASE IF EXISTS {name} WITH (FORCE)")
        # FILE_COPY ends with a checkpoint, so that no trial pays for writing the copy.
        self._server.execute(f"CREATE DATABASE {name} TEMPLATE {template} STRATEGY FILE_COPY")


@dataclass(frozen=True)
class Comparison:
    work: str
    sweeper: float
    baseline: float
    at_most: float

    def __str__(self):
        ratio = self.sweeper / self.baseline
        verdict = "met" if ratio <= self.at_most else "missed"
        return (
            f"| {self.work} | {self.sweeper:.2f} s | {self.baseline:.2f} s | {ratio:.2f} "
            f"| at most {self.at_most}: {verdict} |"
        )


@dataclass(frozen=True)
class Bench:
    folder: Path
    postgres: Postgres | None
    scale: float
    repeats: int

    def scaled(self, count):
        return max(1, round(count * self.scale))

    def databases(self):
        yield SqliteOriginal(self.folder)
        if self.postgres:
            yield PostgresOriginal(self.postgres)

    def medians(self, *trials):
        """The median seconds of each trial. They take turns, so that noise falls on all alike."""
        rounds = [[trial() for trial in trials] for _ in range(self.repeats)]
        return [statistics.median(seconds) for seconds in zip(*rounds, strict=True)]


def time_python(*argv):
    """The wall time of a new Python process, start-up included."""
    started = time.perf_counter()
    process = subprocess.run([sys.executable, *map(str, argv)], capture_output=True, text=True)
    seconds = time.perf_counter() - started
    assert process.returncode == 0, process.stdout + process.stderr
    return seconds
