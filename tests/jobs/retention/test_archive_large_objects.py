"""A large object is archived by its content, and comes back over nothing."""

import uuid

import pytest
import sqlalchemy as sa

from sweeper.db import large_objects
from sweeper_jobs.retention import archiving
from tests.jobs.retention.archiving import Site, configure, counts, restore, sweep, versions

pytestmark = pytest.mark.layouts("postgres-shared")

CONTENTS = "select id, encode(lo_get(body), 'escape') from exports order by id"
VACUUMLO = "select lo_unlink(oid) from pg_largeobject_metadata"


def site_with_bodies(platform, rows=2, **settings):
    site = Site(platform, rows=rows, **settings)
    site.sql("create extension lo; alter table exports add body lo")
    site.sql("update exports set body = lo_from_bytea(0, convert_to('body ' || id, 'utf8'))")
    return site


def new_role(site):
    role = f"role_{uuid.uuid4().hex}"
    site.sql(f"create role {role} login; grant all on exports, parts to {role}")
    return role


def connect_as(site, role):
    configure(site.platform, database=str(sa.make_url(site.db.url).set(username=role)))


def test_content_numbers_owner_and_grants_come_back(platform):
    site, everything = site_with_bodies(platform), "select oid, lo_get(oid), lomowner, lomacl"
    owner, reader = new_role(site), new_role(site)
    site.sql("create domain scan as lo; alter table parts add scan scan, add pages oid[]")
    site.sql("update parts set scan = lo_from_bytea(0, '\\x00ff'), pages = '[2:3]={7,NULL}'")
    site.sql("update parts set pages = array[lo_from_bytea(0, ''), scan, 7] where id = 1")
    ((number,),) = site.sql("select body from exports where id = 1")
    site.sql(f"alter large object {number} owner to {owner}")
    site.sql(f"grant select on large object {number} to {reader}")
    before = site.dump(), site.sql(f"{everything} from pg_largeobject_metadata order by 1")

    assert (sweep(platform), versions(platform)) == (2, [2])
    site.sql(VACUUMLO)

    assert counts(restore(platform)) == {"restored": 2}
    assert (
        site.dump(),
        site.sql(f"{everything} from pg_largeobject_metadata order by 1"),
    ) == before
    assert counts(restore(platform)) == {"present": 2}
    site.sql("select lo_put(scan, 0, 'x') from parts where id = 2")
    assert counts(restore(platform)) == {"present": 1, "differing": 1}


def test_an_oid_that_names_no_object_stays_a_number(platform):
    site = Site(platform, rows=1, columns=", body oid default 4000000000")
    before = site.dump()
    assert (sweep(platform), versions(platform)) == (1, [1])
    assert (counts(restore(platform)), site.dump()) == ({"restored": 1}, before)


def test_an_object_left_behind_is_used_again_and_another_is_left_alone(platform):
    site = site_with_bodies(platform)
    (first,), (second,) = site.sql("select cast(body as int8) from exports order by id")
    sweep(platform)
    site.sql(f"select lo_put({second}, 0, 'BODY')")

    assert counts(restore(platform)) == {"restored": 2}

    assert site.sql(CONTENTS) == [(1, "body 1"), (2, "body 2")]
    assert site.sql("select cast(body as int8) from exports where id = 1") == [(first,)]
    assert site.sql(f"select lo_get({second})") == [(b"BODY 2",)]
    assert counts(restore(platform)) == {"present": 2}


def test_lo_manage_may_unlink_what_was_archived_and_no_trigger_anything_else(platform):
    site = site_with_bodies(platform, batch=1)
    site.sql(
        "create trigger manage before update or delete on exports"
        " for each row execute function lo_manage(body)"
    )
    site.sql("select lo_from_bytea(99, 'of no row')")
    site.trigger("more", "after delete on exports", "perform lo_unlink(99) where old.id = 2;")

    assert "pg_largeobject_metadata" in platform.run("old").reason
    assert (site.ids(), site.sql("select count(*) from pg_largeobject_metadata")) == ([2], [(2,)])
    assert counts(restore(platform)) == {"restored": 1}
    assert site.sql(CONTENTS) == [(1, "body 1"), (2, "body 2")]


def test_a_row_whose_object_changes_stays(platform, meanwhile):
    site = site_with_bodies(platform)
    meanwhile(lambda _: site.sql("select lo_put(body, 0, 'B') from exports where id = 1"))
    assert (platform.run("old").report["kept"], site.ids()) == ({"changed": 1}, [1])


def test_into_other_databases(platform):
    site = site_with_bodies(platform)
    ((number,),) = site.sql("select body from exports where id = 1")
    sweep(platform)
    other, copy = platform.create_database("other"), f"sqlite:///{platform.root}/copy.db"
    other.execute(f"select lo_from_bytea({number}, 'body 1')")  # equal, but not ours

    for url in (other.url, copy):
        assert counts(restore(platform, "--all", "--into", url)) == {"restored": 2}
        assert counts(restore(platform, "--all", "--into", url)) == {"present": 2}

    other.execute(f"select lo_unlink({number})")
    assert other.execute(CONTENTS) == [(1, "body 1"), (2, "body 2")]
    with sa.create_engine(copy, poolclass=sa.NullPool).connect() as connection:
        assert connection.scalars(sa.text("select body from exports")).all() == [
            b"body 1",
            b"body 2",
        ]


def test_a_row_stays_if_its_object_is_unreadable_or_too_large(platform, monkeypatch):
    monkeypatch.setattr(large_objects, "MOST_BYTES", 10)
    site = site_with_bodies(platform, rows=3)
    site.sql("delete from parts; select lo_put(body, 10, 'x') from exports where id = 2")
    role = new_role(site)
    for (number,) in site.sql("select body from exports where id > 1"):
        site.sql(f"grant select on large object {number} to {role}")
    connect_as(site, role)

    assert "may not read the large object" in platform.sweeper("doctor").stdout
    run = platform.run("old")

    assert (run.code, run.report["kept"], site.ids()) == (1, {"unrestorable": 2}, [1, 2])
    assert "GRANT SELECT ON LARGE OBJECT" in run.errors[0]["error"]
    assert "have 11 bytes" in run.errors[1]["error"]
    site.sql(VACUUMLO)
    run = restore(platform)
    assert counts(run) == {"restored": 1, "altered": 1}
    assert "back to its owner" in run.warnings[0]


def test_large_objects_are_spread_over_the_archives_objects(platform, monkeypatch):
    monkeypatch.setattr(archiving, "_OBJECT_BYTES", 10)
    site = site_with_bodies(platform, rows=5)
    before = site.sql(CONTENTS)
    assert sweep(platform) == 5
    assert len(versions(platform)) >= 3
    site.sql(VACUUMLO)
    assert (counts(restore(platform)), site.sql(CONTENTS)) == ({"restored": 5}, before)


def test_an_oid_inside_a_composite_is_refused(platform):
    site = Site(platform)
    site.sql("create type file as (name text, body oid); alter table exports add file file")
    assert "a column of its own" in platform.run("old").reason
    assert site.ids() == [1, 2, 3, 4]


def site_with_numbers_in_text(platform):
    """As Hibernate writes a `@Lob String`, beside digits that name nothing."""
    site = Site(platform, rows=2, columns=", body text, ref text default '4000000000'")
    site.sql("update exports set body = lo_from_bytea(0, convert_to('body ' || id, 'utf8'))")
    site.sql("update exports set ref = 'written later than its object' where id = 2")
    return site


def test_an_object_whose_number_is_in_a_text_column_comes_back(platform):
    site = site_with_numbers_in_text(platform)
    before = site.dump()
    assert (sweep(platform), versions(platform)) == (2, [2])
    site.sql(VACUUMLO)

    assert (counts(restore(platform)), site.dump()) == ({"restored": 2}, before)
    assert site.sql(CONTENTS.replace("(body)", "(body::oid)")) == [(1, "body 1"), (2, "body 2")]
    assert counts(restore(platform)) == {"present": 2}


def test_a_restore_never_changes_the_digits_in_a_text_column(platform):
    site = site_with_numbers_in_text(platform)
    sweep(platform)
    site.sql("select lo_put(oid, 0, 'other') from pg_largeobject_metadata")

    result = platform.sweeper("archive", "restore", "old", "--all")

    assert (result.code, "the number is free" in result.stdout + result.stderr) == (1, True)
    assert site.sql("select id from exports") == []
