"""What every benchmark shares: fresh copies of a database, timing and the table's rows.

A benchmark is a function that takes a `Bench` and yields a `Comparison` or `Figure` for each case.
"""

import os
import re
import shutil
import sqlite3
import statistics
import subprocess
import sys
import threading
import time
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from subprocess import PIPE
from unittest import mock

import psycopg
import tomli_w

from tests.benchmarks import profile
from tests.support.postgres import SETTINGS, Postgres, find_binaries

BARE = Path(__file__).with_name("bare.py")
HEADER = "| work | sweeper | baseline | ratio | target | result |\n" + "| --- " * 6 + "|"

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

    def __init__(self, folder, name="original"):
        self._original, self._copy = folder / f"{name}.db", folder / "copy.db"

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
        os.sync()  # or the trial's first sync would pay for writing the copy
        return f"sqlite:///{self._copy}"

    def ask_copy(self, query):
        with closing(sqlite3.connect(self._copy)) as connection:
            return connection.execute(query).fetchone()[0]


class PostgresOriginal:
    dialect = "postgresql"

    def __init__(self, server, name):
        self._server, self._name = server, name

    @contextmanager
    def filling(self):
        self._create(self._name, "template0")
        with psycopg.connect(self._server.url(self._name), autocommit=True) as connection:
            yield connection
            connection.execute("VACUUM ANALYZE")

    def insert(self, connection, table, columns, rows):
        with connection.cursor().copy(f"COPY {table} ({', '.join(columns)}) FROM STDIN") as copy:
            for row in rows:
                copy.write_row(row)

    def fresh_copy(self):
        self._create("trial", self._name)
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
    """Two times. The sweeper's is `at_most` so many times as long, or `at_least` as fast.

    With neither, it only reports how many times as fast the sweeper is.
    """

    work: str
    sweeper: float
    baseline: float
    at_most: float | None = None
    at_least: float | None = None

    def __str__(self):
        times = [f"{seconds:.3g} s" for seconds in (self.sweeper, self.baseline)]
        if self.at_most is None and self.at_least is None:
            speed = f"{self.baseline / self.sweeper:.2f} times as fast"
            return row(self.work, *times, speed, "none", "")
        if self.at_least is None:
            ratio = self.sweeper / self.baseline
            target, met = f"at most {self.at_most:g} times as long", ratio <= self.at_most
        else:
            ratio = self.baseline / self.sweeper
            target, met = f"at least {self.at_least:g} times as fast", ratio >= self.at_least
        return row(self.work, *times, f"{ratio:.2f}", target, verdict(met))


@dataclass(frozen=True)
class Figure:
    """A measure with no baseline, which must stay `under` a limit or be `at_most` one."""

    work: str
    value: float
    unit: str
    under: float | None = None
    at_most: float | None = None

    def __str__(self):
        if self.under is None:
            target, met = f"at most {self.at_most:g}", self.value <= self.at_most
        else:
            target, met = f"under {self.under:g}", self.value < self.under
        unit = self.unit.replace("passes", "pass") if self.value == 1 else self.unit
        return row(self.work, f"{self.value:.0f} {unit}", "", "", target, verdict(met))


def row(*cells):
    return f"| {' | '.join(cells)} |"


def verdict(met):
    return "met" if met else "**missed**"


@dataclass(frozen=True)
class Bench:
    folder: Path
    postgres: Postgres | None
    scale: float
    repeats: int

    def scaled(self, count):
        return max(1, round(count * self.scale))

    def databases(self, name="original"):
        yield SqliteOriginal(self.folder, name)
        if self.postgres:
            yield PostgresOriginal(self.postgres, name)

    def medians(self, *trials):
        """The median seconds of each trial. They take turns, so that noise falls on all alike."""
        rounds = [[trial() for trial in trials] for _ in range(self.repeats)]
        return [statistics.median(seconds) for seconds in zip(*rounds, strict=True)]


@dataclass
class Usage:
    seconds: float = 0
    megabytes: float = 0  # resident, at the peak
    files: int = 0  # the most seen open at once
    stdout: str = ""


def run_python(*argv, codes=(0,)):
    """What a new Python process uses, start-up included. It must exit with one of `codes`."""
    usage, ended, started = Usage(), threading.Event(), time.perf_counter()
    command = [sys.executable, *map(str, argv)]
    if (samples := os.environ.get("BENCH_SAMPLES")) and "sweeper" in command:
        command = profile.sampled(command, samples)
    with subprocess.Popen(command, stdout=PIPE, stderr=PIPE, text=True) as process:
        watcher = threading.Thread(target=_watch, args=(process.pid, usage, ended))
        watcher.start()
        try:
            usage.stdout, stderr = process.communicate()
            usage.seconds = time.perf_counter() - started
        finally:
            ended.set()
            watcher.join()
    assert process.returncode in codes, (usage.stdout + stderr)[-4000:]
    if samples and "sweeper" in command:
        usage.stdout = re.sub(r"(?m)^py-spy>.*\n+", "", usage.stdout).strip()
        print(f"{usage.seconds:.2f} s: {profile.summary(Path(samples))}", file=sys.stderr)
    return usage


def time_python(*argv):
    return run_python(*argv).seconds


def run_sweeper(folder, settings, *argv, codes=(0,)):
    """Run a command with these settings. Its state is in `folder`, and is kept for the next."""
    config = folder / f"{threading.get_ident()}.toml"
    config.write_text(tomli_w.dumps(settings))
    return run_python("-m", "sweeper", "-c", config, *argv, codes=codes)


def _watch(pid, usage, ended):
    """Reads /proc, since the peak that `wait4` gives is never less than the parent's own."""
    while not ended.wait(0.02):
        with suppress(OSError):  # it has just ended
            for kilobytes in re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text()):
                usage.megabytes = int(kilobytes) * 1024 / 1e6
            usage.files = max(usage.files, len(list(Path(f"/proc/{pid}/fd").iterdir())))
