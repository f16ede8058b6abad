"""Deleting by ranges and reading ahead take exactly the rows that the slower ways would."""

import pytest

from sweeper import Rows
from sweeper_jobs.retention.archiving import ArchivingRemoval
from sweeper_jobs.retention.seen import SeenKeys
from tests.jobs.retention.archiving import OLD, configure, counts, restore


@pytest.fixture
def site(platform):
    """Ten old rows with even ids and one time, in batches of three."""
    db = platform.create_database("site")
    db.execute("create table exports(id integer primary key, at text, v text)")
    db.execute("create index by_time on exports(at)")
    for n in range(0, 20, 2):
        db.execute("insert into exports values(:n, :at, 'old')", n=n, at=OLD)
    return db


def run(platform, db, **settings):
    configure(platform, database=db.url, batch=3, batch_pause="0s", max_share=1, **settings)
    if not settings.get("archive"):
        del platform.config["jobs"]["old"]["archive"]
    return platform.run("old")


def ids(db):
    return [n for (n,) in db.execute("select id from exports order by id")]


def test_ranges_spare_the_rows_between_those_that_go(platform, site):
    site.execute("update exports set v = 'keep' where id in (2, 10)")

    done = run(platform, site, where="v <> 'keep'")

    assert (done.code, done.report["deleted"], ids(site)) == (0, 8, [2, 10])


@pytest.mark.parametrize(
    ("change", "deleted", "left"),
    [
        (f"insert into exports values (1, '{OLD}', 'late')", 10, [4]),
        ("update exports set at = '2999-01-01T00:00:00Z' where id = 2", 9, [2]),
    ],
)
def test_a_range_that_changes_gives_up_no_more_than_its_batch(
    platform, site, monkeypatch, change, deleted, left
):
    between, changes = Rows.between, [change]

    def change_first(*arguments):
        if changes:
            site.execute(changes.pop())
        return between(*arguments)

    monkeypatch.setattr(Rows, "between", change_first)
    done = run(platform, site)

    assert (done.report["deleted"], ids(site)) == (deleted, left)


@pytest.mark.layouts(dialect="postgresql")
def test_a_row_that_changes_after_it_was_read_ahead_is_not_lost(platform, site, monkeypatch):
    read = ArchivingRemoval.read_if_narrow

    def read_and_change(removal, groups):
        copy = read(removal, groups)
        if [(8,)] in groups:
            site.execute("update exports set v = 'new' where id = 8")
        return copy

    monkeypatch.setattr(ArchivingRemoval, "read_if_narrow", read_and_change)
    done = run(platform, site, archive="lake")

    assert (done.report["deleted"], done.report["kept"], ids(site)) == (9, {"changed": 1}, [8])
    assert counts(restore(platform)) == {"restored": 9}


def test_a_key_is_new_once_for_each_table():
    seen = SeenKeys()
    keys = [(1,), ("1",), ("a\0b",), ("a\0c",), ({"hex": "00"},), (2**63 - 1,), (2**63 - 2,)]

    assert list(seen.add("store", "t", keys[::2])) == [0, 1, 2, 3]
    assert list(seen.add("store", "t", [*keys, keys[1]])) == [1, 3, 5]
    assert list(seen.add("store", "other", keys)) == list(range(7))
    seen.close()
