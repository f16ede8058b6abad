"""Rows that an insert would refuse today."""

import pytest

from tests.jobs.retention.archiving import Site, counts, restore, sweep


@pytest.mark.layouts("postgres-shared")
def test_a_row_that_breaks_a_constraint_added_as_not_valid_stays(platform):
    site = Site(platform, columns=", owner int")
    site.sql(
        "create table owners(id int primary key); update exports set owner = 5 where id = 1;"
        "alter table exports add foreign key (owner) references owners not valid;"
        "update parts set v = '100%' where id = 2;"
        "alter table parts add constraint plain check (v not like '1%') not valid"
    )
    before = site.dump()
    assert "NOT VALID" in platform.sweeper("doctor").stdout

    run = platform.run("old")

    assert (run.code, run.report["kept"], site.ids()) == (1, {"unrestorable": 2}, [1, 2])
    assert "plain of parts" in run.errors[1]["error"]
    assert (counts(restore(platform)), site.dump()) == ({"restored": 2}, before)


@pytest.mark.layouts("postgres-shared")
def test_a_table_whose_inserts_a_rule_diverts_is_refused(platform):
    site = Site(platform)
    site.sql("create rule closed as on insert to parts do instead nothing")
    assert "the rule closed" in platform.run("old").reason
    assert site.ids() == [1, 2, 3, 4]


@pytest.mark.layouts("sqlite-files")
def test_an_orphan_comes_back_as_one_but_no_other_row_is_made_one(platform):
    site = Site(platform, rows=3, columns=", owner integer references owners")
    site.sql("create table owners(id integer primary key)")
    site.sql("insert into owners values(2), (3)")
    site.sql("update exports set owner = id")
    sweep(platform)
    site.sql("delete from owners where id = 3")

    assert (counts(restore(platform)), site.ids()) == ({"restored": 2, "failed": 1}, [1, 2])


@pytest.mark.layouts("sqlite-files")
def test_a_table_whose_inserts_need_the_applications_functions_is_refused(platform):
    site = Site(platform)
    site.trigger("slug", "after insert on parts", "select slugify(new.v);")
    assert "could not insert into parts (no such function: slugify)" in platform.run("old").reason
    assert site.ids() == [1, 2, 3, 4]
