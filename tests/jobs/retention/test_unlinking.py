"""Unlinking changes nothing that a restore could not put back."""

import pytest

from tests.jobs.retention.archiving import Site as Exports
from tests.jobs.retention.archiving import counts, restore
from tests.jobs.retention.test_dependents import add_chain, dump
from tests.jobs.retention.test_retention import Site


@pytest.fixture
def site(platform):
    return Site(platform)


@pytest.mark.parametrize("victim", ["likes", "totals"])
def test_a_trigger_that_removes_rows_on_unlinking_undoes_the_batch(platform, victim):
    site = Exports(platform, unlink=["likes"])
    site.sql("create table likes (id int primary key, e int references exports)")
    site.sql("create table totals (n int)")
    site.sql("insert into likes values (1, 1)")
    site.sql("insert into totals values (1)")
    site.trigger("tidy", "after update on likes", f"delete from {victim};")

    run = platform.run("old")

    assert run.outcome == "failed" and f"changes rows of {victim}" in run.reason
    assert site.sql("select e, n from likes, totals") == [(1, 1)]


def test_a_column_that_another_key_refers_to_is_not_unlinked(site):
    site.fill(1)
    site.make(
        "create table profiles (id int primary key, t int unique references t)",
        "create table themes (t int references profiles (t) on update cascade)",
        "insert into profiles values (1, 1)",
        "insert into themes values (1)",
    )

    assert "themes(t) refers to it" in site.run(unlink=["profiles"]).reason
    assert site.left("themes") == [1]


def test_a_row_with_null_in_its_key_keeps_what_it_refers_to(site):
    site.fill(2)
    site.make(
        "create table notes (code int unique, t int references t)",
        "insert into notes values (null, 1), (5, 2)",
    )

    run = site.run(unlink=["notes"], archive="lake")

    assert (run.report["kept"], site.left()) == ({"unrestorable": 1}, [1])


def test_a_later_restore_relinks_a_row_that_came_back_after_its_target(site):
    add_chain(site, old=2, new=1)
    before = dump(site, "t")
    site.run(unlink=["t"], archive="lake", batch=1)
    restore(site.platform, "--key", "id=1")

    assert counts(restore(site.platform)) == {"restored": 1, "present": 1}
    assert dump(site, "t") == before
