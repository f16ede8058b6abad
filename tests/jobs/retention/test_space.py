"""What a pass says of the space that its deletes free, and what it gives back."""

import sqlite3
from contextlib import closing

import pytest

from sweeper.db.dialects.sqlite.space import SQLiteStorage
from tests.jobs.retention.archiving import OLD, configure

on_sqlite = pytest.mark.layouts("sqlite-files")


def site(platform, *pragmas, rows=12_000):
    """Rows of 1 kB, of which three quarters are old."""
    db = platform.create_database("site")
    for pragma in pragmas:
        with closing(sqlite3.connect(db.path)) as connection:
            connection.executescript(f"PRAGMA {pragma}; VACUUM")
    db.execute("CREATE TABLE exports (id integer PRIMARY KEY, at text, v text)")
    db.execute(
        "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < :rows)"
        " INSERT INTO exports SELECT i, CASE WHEN i <= :last THEN :old ELSE :new END, :v"
        " FROM n",
        rows=rows,
        last=rows * 3 // 4,
        old=OLD,
        new="2999-01-01T00:00Z",
        v="v" * 950,
    )
    configure(platform, database=db.url, archive=None, batch_pause="0s", max_share=1)
    return db


def free_pages(db):
    return db.execute("SELECT * FROM pragma_freelist_count")[0][0]


def notes(run):
    return "\n".join(run.notes)


@on_sqlite
def test_a_file_s_free_pages_are_measured_and_left(platform):
    db = site(platform)
    size = db.path.stat().st_size

    run = platform.run("old")

    free, whole = (f"{n / 2**20:.1f}MiB" for n in (free_pages(db) * 4096, size))
    assert f"{free} of the {whole} in {db.path} is free" in notes(run)
    assert "VACUUM" in notes(run)
    assert (run.outcome, platform.run("old").notes) == ("ok", [])


@pytest.mark.layouts(dialect="postgresql")
def test_a_table_s_free_space_is_called_an_estimate(platform):
    site(platform, rows=4000)

    said = notes(platform.run("old"))

    _, _, free, _, _, size, *_ = said.replace("MiB", "").split()
    assert said.startswith("an estimated ")
    assert float(free) / float(size) == pytest.approx(0.75, abs=0.03)
    assert 'VACUUM FULL "public"."exports"' in said


def test_a_small_delete_says_nothing_of_space(platform):
    site(platform, rows=100)

    run = platform.run("old")

    assert (run.report["deleted"], run.notes) == (75, [])


@on_sqlite
@pytest.mark.parametrize("journal", ["DELETE", "WAL"])
def test_incremental_vacuum_shrinks_the_file(platform, journal):
    db = site(platform, "auto_vacuum = INCREMENTAL", f"journal_mode = {journal}")
    size = db.path.stat().st_size

    run = platform.run("old")

    assert (run.outcome, free_pages(db)) == ("ok", 0)
    assert db.path.stat().st_size < size * 0.3
    assert run.notes == ["incremental vacuum gave 8.8MiB back to the file system"]


@on_sqlite
def test_it_stops_for_a_plan_a_pause_and_the_budget_and_then_carries_on(platform, monkeypatch):
    db = site(platform, "auto_vacuum = INCREMENTAL")
    db.execute("DELETE FROM exports WHERE at = :old", old=OLD)
    free, release = free_pages(db), SQLiteStorage.release

    def release_and_pause(*arguments):
        platform.sweeper("pause", "--deletes")
        return release(*arguments)

    assert platform.run("old", "--dry-run").code == 0
    assert free_pages(db) == free
    with monkeypatch.context() as patch:
        patch.setattr(SQLiteStorage, "release", release_and_pause)
        platform.run("old")
    assert free_pages(db) == free - 1000

    platform.sweeper("resume", "--deletes")
    configure(platform, database=db.url, archive=None, batch_pause="1m", budget="300ms")
    assert (platform.run("old").more, free_pages(db)) == (True, free - 2000)
    configure(platform, database=db.url, archive=None, budget="1m")
    assert (platform.run("old").outcome, free_pages(db)) == ("ok", 0)
