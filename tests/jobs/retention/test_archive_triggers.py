"""With an archive, a delete that takes or changes anything beside the archived rows is undone."""

import pytest

from tests.jobs.retention.archiving import Site, counts, restore, sweep

sqlite_only = pytest.mark.layouts("sqlite-files")
postgres_only = pytest.mark.layouts("postgres-shared")
ON_DELETE = "after delete on exports"


def site_with_notes(platform, **settings):
    site = Site(platform, **settings)
    site.sql("create table notes(id integer primary key, v text)")
    site.sql("create table log(id integer)")
    site.sql("insert into notes values(3, 'the only copy')")
    return site


def assert_refused(site, table="notes"):
    before = site.dump(), site.sql(f"select * from {table}")
    run = site.platform.run("old")
    assert run.outcome == "failed"
    assert f"removes or changes rows of {table}," in run.reason
    assert (site.dump(), site.sql(f"select * from {table}")) == before


@pytest.mark.parametrize("change", ["delete from notes", "update notes set v = null"])
def test_a_trigger_that_reaches_other_rows(platform, change):
    site = site_with_notes(platform)
    site.trigger("tidy", ON_DELETE, f"{change} where id = old.id;")
    assert "removes or changes rows of notes" in platform.sweeper("doctor").stdout
    assert "removes or changes rows of notes" in " ".join(platform.run("old", "--dry-run").notes)
    assert_refused(site)


def test_one_that_does_so_through_a_child_and_another_trigger(platform):
    site = site_with_notes(platform)
    site.trigger("audit", "after delete on parts", "insert into log values(old.id);")
    site.trigger("deeper", "after insert on log", "delete from notes where id = new.id;")
    assert_refused(site)


def test_one_that_deletes_a_recent_row_of_the_same_table(platform):
    site = Site(platform)
    site.sql("insert into exports values(9, '2999-01-01T00:00:00Z', 'recent')")
    site.trigger("tidy", ON_DELETE, "delete from exports where id = 9;")
    assert_refused(site, "exports")


def test_batches_go_until_a_trigger_does_harm(platform):
    site = site_with_notes(platform, batch=1)
    before = site.dump()
    site.trigger("tidy", ON_DELETE, "delete from notes where id = old.id;")
    assert (platform.run("old").code, site.ids()) == (1, [3, 4])
    assert (counts(restore(platform)), site.dump()) == ({"restored": 2}, before)


def test_an_audit_trigger_and_one_that_only_repeats_children_are_harmless(platform):
    site = site_with_notes(platform, batch=2)
    site.trigger(
        "t", ON_DELETE, "insert into log values(old.id); delete from parts where e = old.id;"
    )
    assert "a pass fails" not in platform.sweeper("doctor").stdout
    assert (sweep(platform), len(site.sql("select * from log"))) == (4, 4)
    assert counts(restore(platform)) == {"restored": 4}


def test_without_an_archive_triggers_do_as_they_like(platform):
    site = site_with_notes(platform, archive=None)
    site.trigger("tidy", ON_DELETE, "delete from notes where id = old.id;")
    assert (sweep(platform), site.sql("select * from notes")) == (4, [])


@sqlite_only
@pytest.mark.parametrize(
    "statement",
    [
        "insert or replace into notes values(old.id, 'gone');",
        "insert into notes values(old.id, 'gone') on conflict do update set v = 'gone';",
    ],
)
def test_an_insert_that_overwrites(platform, statement):
    site = site_with_notes(platform)
    site.trigger("mark", ON_DELETE, statement)
    assert_refused(site)
    site.sql("delete from notes")
    assert sweep(platform) == 4


@sqlite_only
def test_a_full_text_index_must_be_one_that_an_insert_rebuilds(platform):
    site = Site(platform, batch=3)
    site.sql("create virtual table words using fts5(v, content=exports, content_rowid=id)")
    site.sql("insert into words(words) values('rebuild')")
    site.trigger(
        "d", ON_DELETE, "insert into words(words, rowid, v) values('delete', old.id, old.v);"
    )
    assert_refused(site, "words")

    site.trigger(
        "i", "after insert on exports", "insert into words(rowid, v) values(new.id, new.v);"
    )

    assert (sweep(platform), site.sql("select rowid from words('v2')")) == (4, [])
    assert counts(restore(platform)) == {"restored": 4}
    assert site.sql("select rowid from words('v2')") == [(2,)]


@postgres_only
@pytest.mark.parametrize("body", ["execute 'delete from no' || 'tes';", "truncate notes;"])
def test_dynamic_sql_and_truncate(platform, body):
    site = site_with_notes(platform)
    site.trigger("tidy", ON_DELETE, body)
    assert_refused(site)


@postgres_only
def test_a_rule_and_a_deferred_trigger(platform):
    site = site_with_notes(platform)
    site.sql("create rule tidy as on delete to exports do also delete from notes where id = old.id")
    assert "removes or changes rows of notes" in platform.sweeper("doctor").stdout
    assert_refused(site)

    site.sql("drop rule tidy on exports")
    site.trigger("tidy", ON_DELETE, "delete from notes;")
    site.sql(
        f"drop trigger tidy on exports; create constraint trigger tidy {ON_DELETE}"
        " initially deferred for each row execute function tidy()"
    )
    assert_refused(site)
