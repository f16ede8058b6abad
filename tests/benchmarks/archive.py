"""Retention with an archive, and its restore, on PostgreSQL: their speed and their memory."""

import tempfile
from functools import partial
from itertools import pairwise
from pathlib import Path

from tests.benchmarks.frame import BARE, Comparison, Figure, run_sweeper, time_python
from tests.benchmarks.retention import BATCH, CUTOFF, settings, young

ROWS = 500_000
MEGABYTES = 250
LEVELS = ("audit", "child", "grandchild", "great_grandchild")
FAMILY = 2 ** len(LEVELS) - 1  # each row has two children
NARROW = "'request ' || md5(n::text) || ' took ' || n % 997 || ' ms'"
# 1 MiB, of which a sixteenth is unique.
WIDE = "(SELECT repeat(string_agg(md5(n || ' ' || m), ''), 16) FROM generate_series(1, 2048) m)"


def beside_copy(bench):
    old, dump = bench.scaled(ROWS), bench.folder / "audit.gz"
    for database in servers(bench):
        fill(database, old)

        def bare_archive(url):
            return time_python(BARE, "archive_in_batches", url, CUTOFF, BATCH, dump)

        jobs = []

        def archive(url, jobs=jobs):
            jobs.append(Job(bench, url))
            return jobs[-1].archive().seconds

        def restore(jobs=jobs):
            return jobs[-1].restore().seconds

        def bare_restore(jobs=jobs):
            return time_python(BARE, "copy_from", jobs[-1].url, dump)

        ours, ours_back, bare, bare_back = bench.medians(
            partial(emptying, database, old, archive),
            partial(refilling, database, old, restore),
            partial(emptying, database, old, bare_archive),
            partial(refilling, database, old, bare_restore),
        )
        work = f"archive and delete {old:,} rows, beside `COPY (DELETE ...)` into gzip"
        yield Comparison(work, ours, bare, at_most=1)
        yield Comparison(f"restore {old:,} rows, beside `COPY FROM`", ours_back, bare_back, 5)


def with_children(bench):
    roots = bench.scaled(ROWS // FAMILY)
    for nested, flat in zip(servers(bench), servers(bench, "flat"), strict=True):
        fill(flat, roots * FAMILY)
        fill(nested, roots, children=[2 * (roots + young(roots)) << n for n in range(3)])

        def archive(url):
            return Job(bench, url).archive().seconds

        seconds = bench.medians(
            partial(emptying, nested, roots, archive),
            partial(emptying, flat, roots * FAMILY, archive),
        )
        work = f"archive and delete {roots * FAMILY:,} rows with three levels of children"
        yield Comparison(f"{work}, beside one table", *seconds, at_most=2)


def ten_times_the_rows(bench):
    old = bench.scaled(10 * ROWS)
    for database in servers(bench):
        fill(database, old)
        yield from memory(bench, database, old, f"{old:,} rows")


def one_large_family(bench):
    count = bench.scaled(1_000_000)
    for database in servers(bench):
        fill(database, old=1, children=[count], per_parent=count)
        yield from memory(bench, database, 1, f"a row with {count:,} children")
        assert database.ask_copy("SELECT count(*) FROM child") == count


def wide_rows(bench):
    narrow, wide = 2 * BATCH, bench.scaled(600)
    for database in servers(bench):
        note = f"CASE WHEN n >= {narrow} AND n < {narrow + wide} THEN {WIDE} ELSE {NARROW} END"
        fill(database, narrow + wide, note=note)
        yield from memory(bench, database, narrow + wide, f"{wide} rows of 1 MiB after narrow ones")


def memory(bench, database, old, what):
    job = Job(bench, database.fresh_copy())
    yield Figure(f"archive {what}: memory", job.archive().megabytes, "MB", under=MEGABYTES)
    assert count(database) == young(old)
    usage = refilling(database, old, job.restore)
    yield Figure(f"restore {what}: memory", usage.megabytes, "MB", under=MEGABYTES)


class Job:
    """A retention job with a state and an archive of its own."""

    def __init__(self, bench, url):
        self.url, self._folder = url, Path(tempfile.mkdtemp(dir=bench.folder))
        keys = {"table": "audit", "cascade": True, "archive": "cold", "max_share": 1}
        job = settings(url, batch_pause="0s", budget="1h", **keys)
        self._settings = job | {"sinks": {"cold": {"url": "cold"}}}

    def archive(self):
        return self._run("run", "retention")

    def restore(self):
        return self._run("archive", "restore", "retention", "--all")

    def _run(self, *argv):
        return run_sweeper(self._folder, self._settings, *argv)


def emptying(database, old, way):
    result = way(database.fresh_copy())
    assert count(database) == young(old)
    return result


def refilling(database, old, way):
    result = way()
    assert count(database) == old + young(old)
    return result


def count(database):
    return database.ask_copy("SELECT count(*) FROM audit")


def servers(bench, name="original"):
    return [each for each in bench.databases(name) if each.dialect == "postgresql"]


def fill(database, old, children=(), per_parent=2, note=NARROW):
    """Ten rows a second, of which a fifth are young. `children` counts each further level."""
    columns = "id bigint PRIMARY KEY, at timestamptz NOT NULL, owner bigint, action text, note text"
    with database.filling() as connection:
        for table, size in zip(LEVELS, [old + young(old), *children], strict=False):
            days = f"CASE WHEN n < {old} THEN 40 ELSE 0 END"
            connection.execute(f"CREATE TABLE {table} ({columns})")
            connection.execute(f"""
                INSERT INTO {table} SELECT n,
                    now() - make_interval(days => {days}, secs => ({size} - n) / 10.0),
                    n / {per_parent}, (ARRAY['create', 'read', 'update'])[n % 3 + 1], {note}
                FROM generate_series(0, {size - 1}) n
            """)
        connection.execute("CREATE INDEX ON audit (at)")
        for parent, child in pairwise(LEVELS[: len(children) + 1]):
            connection.execute(f"CREATE INDEX ON {child} (owner)")
            connection.execute(
                f"ALTER TABLE {child} ADD FOREIGN KEY (owner) REFERENCES {parent} ON DELETE CASCADE"
            )
