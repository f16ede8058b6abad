"""Ratios from one run, through the real command line, as the table in docs/performance.md."""

import argparse
import os
import platform
import re
import sqlite3
import sys
import tempfile
import time
import traceback
from dataclasses import replace
from pathlib import Path

import psycopg

from tests.benchmarks import (
    archive,
    brokers,
    console,
    drain,
    reconcile,
    retention,
    start_up,
    stores,
    tenants,
)
from tests.benchmarks.frame import HEADER, Bench, durable_postgres, row

BENCHMARKS = [
    drain.beside_the_floor,
    drain.beside_the_alternatives,
    drain.ten_times_the_events,
    drain.large_payloads,
    drain.idle,
    drain.behind_a_quarantine,
    brokers.to_kafka,
    brokers.to_nats,
    stores.as_sqlite_files,
    reconcile.few_behind,
    reconcile.slow_hook,
    reconcile.mostly_failing,
    retention.unpaced,
    retention.paced,
    tenants.ten_periods,
    archive.beside_copy,
    archive.with_children,
    archive.ten_times_the_rows,
    archive.one_large_family,
    archive.wide_rows,
    console.many_runs,
    start_up.beside_sqlalchemy,
]


def main():
    named = {f"{each.__module__.rpartition('.')[2]}.{each.__name__}": each for each in BENCHMARKS}
    parser = argparse.ArgumentParser(prog="python -m tests.benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", help=f"any part of: {', '.join(named)}")
    parser.add_argument("--scale", type=float, default=1, help="0.1 is a tenth of the rows")
    parser.add_argument("--repeats", type=int, default=3, help="trials behind each median")
    parser.add_argument("--profile", action="store_true", help="say where each run's time goes")
    options = parser.parse_args()
    for part in options.names:
        if not any(part in name for name in named):
            parser.error(f"no benchmark has {part!r} in its name")
    chosen = [name for name in named if any(part in name for part in options.names or [""])]

    with tempfile.TemporaryDirectory() as folder, durable_postgres() as postgres:
        # An installed program starts from cached bytecode. The first trial writes it.
        os.environ.update(PYTHONDONTWRITEBYTECODE="", PYTHONPYCACHEPREFIX=f"{folder}/bytecode")
        os.environ["BENCH_SAMPLES"] = f"{folder}/samples" if options.profile else ""
        bench = Bench(Path(folder), postgres, options.scale, options.repeats)
        print(describe(bench), HEADER, sep="\n\n", flush=True)
        finished = [measure(name, named[name], bench, options.profile) for name in chosen]
    return 0 if all(finished) else 1


def measure(name, benchmark, bench, profiling):
    """Print a benchmark's rows, and say whether it ran to its end. Its files go with it."""
    started = time.monotonic()
    try:
        with tempfile.TemporaryDirectory(dir=bench.folder) as folder:
            for result in benchmark(replace(bench, folder=Path(folder))):
                # Under a profiler, the figures are not the sweeper's own.
                print(f"for {result.work}" if profiling else result, flush=True)
    except Exception:
        traceback.print_exc()
        print(row(name, "", "", "", "", "**crashed**"), flush=True)
        return False
    print(f"{name} took {time.monotonic() - started:.0f} s", file=sys.stderr)
    return True


def describe(bench):
    models = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 2**30
    software = [f"Python {platform.python_version()}", f"SQLite {sqlite3.sqlite_version}"]
    if bench.postgres:
        with psycopg.connect(bench.postgres.url("postgres")) as connection:
            software.append(f"PostgreSQL {connection.info.server_version // 10_000}")
    return (
        f"{len(os.sched_getaffinity(0))} cores ({models[0] if models else platform.machine()}), "
        f"{memory:.0f} GiB, load average {os.getloadavg()[0]:.1f} at the start. "
        f"{', '.join(software)}. Scale {bench.scale:g}, medians of {bench.repeats}."
    )


if __name__ == "__main__":
    sys.exit(main())
