"""Rows come back to the table that they were in, or are not deleted."""

import gzip
import json

import pytest

from tests.jobs.retention.archiving import (
    OLD,
    Site,
    configure,
    counts,
    lose_state,
    objects,
    restore,
    sweep,
)

pytestmark = pytest.mark.layouts("postgres-shared")

ROUTE = """
create function route() returns trigger language plpgsql as
    $$ begin insert into "EU" values (new.*); return null; end $$;
create trigger route before insert on exports for each row execute function route()"""


def site_with_heirs(platform, **settings):
    site = Site(platform, rows=0, **settings)
    site.sql("alter table parts drop constraint parts_e_fkey")
    site.sql('create table "EU" () inherits (exports)')
    site.sql("create schema far; create table far.parts () inherits (parts)")
    site.sql("""insert into "EU" values(1, :at, 'a'), (2, :at, 'b')""", at=OLD)
    site.sql("insert into far.parts values(1, 1, 'far'); insert into parts values(2, 1, 'near')")
    children = [{"table": "parts", "on": {"e": "id"}}]
    configure(platform, database=site.db.url, children=children, **settings)
    return site


def places(site):
    return [
        site.sql(f"select cast(cast(tableoid as regclass) as text), * from {table} order by id")
        for table in ("exports", "parts")
    ]


def as_version_1(platform):
    """Rewrite the archive as it was stored when it did not name the tables."""
    lose_state(platform)
    for path in objects(platform):
        header, *rows = map(json.loads, gzip.decompress(path.read_bytes()).splitlines())
        rows = [{key: row[key] for key in ("row", "children") if key in row} for row in rows]
        lines = [header | {"sweeper_archive": 1}, *rows]
        path.write_bytes(gzip.compress("\n".join(map(json.dumps, lines)).encode()))
        path.with_name(path.name + ".receipt.json").unlink()


def test_parents_and_children_go_back_to_their_own_tables(platform):
    site = site_with_heirs(platform)
    site.sql("insert into exports values(3, :at, 'own')", at=OLD)
    site.trigger("harmless", 'after delete on "EU"', "")
    before, copy = places(site), platform.create_database("copy")

    assert sweep(platform) == 3

    assert (counts(restore(platform)), places(site)) == ({"restored": 3}, before)
    assert counts(restore(platform)) == {"present": 3}
    assert counts(restore(platform, "--all", "--into", copy.url)) == {"restored": 3}
    assert site.dump(copy) == site.dump()


def test_a_routing_trigger_is_no_obstacle_unless_the_parent_has_rows(platform):
    site = site_with_heirs(platform)
    site.sql("insert into exports values(3, :at, 'own')", at=OLD)
    site.sql(ROUTE)
    assert "the trigger route sends inserts elsewhere" in platform.run("old", "--dry-run").reason
    assert platform.sweeper("doctor").code == 1
    site.sql("delete from only exports")
    before = places(site)

    assert sweep(platform) == 2
    assert (counts(restore(platform)), places(site)) == ({"restored": 2}, before)


def test_an_heir_with_more_columns_needs_a_job_of_its_own_once_it_has_rows(platform):
    site = site_with_heirs(platform)
    site.sql("create table wide (more text, primary key (id)) inherits (exports)")
    assert sweep(platform) == 2
    site.sql("insert into wide values(7, :at, 'v', 'more')", at=OLD)
    assert "one for each table that inherits" in platform.run("old").reason

    configure(platform, table="wide", children=[])

    assert sweep(platform) == 1
    assert counts(restore(platform, "--key", "id=7")) == {"restored": 1}
    assert site.sql("select id, more from wide") == [(7, "more")]


def test_a_key_that_two_tables_have_stays(platform):
    site = site_with_heirs(platform)
    site.sql("insert into exports values(2, '2999-01-01T00:00:00Z', 'recent')")
    run = platform.run("old")
    assert (run.code, site.ids()) == (1, [2, 2])
    assert "have its key" in run.errors[0]["error"]


def test_a_table_that_is_gone_is_named(platform):
    site = site_with_heirs(platform)
    sweep(platform)
    site.sql('drop table "EU"')
    run = restore(platform)
    assert (counts(run), site.ids()) == ({"failed": 2}, [])
    assert '"EU", which no longer inherits' in run.errors[0]["error"]


@pytest.mark.parametrize(("routed", "altered"), [(True, 1), (False, 2)])
def test_an_archive_that_names_no_tables_says_what_it_could_not_place(platform, routed, altered):
    site = site_with_heirs(platform)
    sweep(platform)
    as_version_1(platform)
    if routed:
        site.sql(ROUTE)

    run = restore(platform)

    assert counts(run) == {"restored": 2, "altered": altered}  # nothing routes the children
    assert "itself: the archive does not say" in run.warnings[0]
    assert len(site.sql('select * from "EU"')) == (2 if routed else 0)
