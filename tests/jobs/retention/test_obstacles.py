"""Deletes that cannot work are foreseen by `doctor` and a plan, and a pass archives nothing."""

import sqlite3
from contextlib import closing

import pytest

from tests.cli.test_doctor import doctor, said
from tests.jobs.retention.archiving import Site, configure, objects, sweep

on_sqlite = pytest.mark.layouts("sqlite-files")
LINKS = "CREATE TABLE links (id integer PRIMARY KEY, e integer REFERENCES exports {});"
MODULE = """
CREATE TABLE search (v);
CREATE TRIGGER t AFTER DELETE ON exports BEGIN DELETE FROM search; END;
PRAGMA writable_schema = ON;
UPDATE sqlite_master SET rootpage = 0, sql = 'CREATE VIRTUAL TABLE search USING own(v)'
WHERE name = 'search'"""
OBSTACLES = {
    "collation": ("CREATE INDEX i ON exports (v COLLATE own)", "of exports"),
    "function": ("CREATE INDEX i ON exports (own(v))", "of exports"),
    "child": ("CREATE INDEX i ON parts (v) WHERE own(v)", "of parts"),
    "generated": ("ALTER TABLE parts ADD g AS (own(v)); CREATE INDEX i ON parts (g)", "of parts"),
    "trigger": ("CREATE TRIGGER t AFTER DELETE ON parts BEGIN SELECT own(1); END", "of parts"),
    "module": (MODULE, "of exports"),
    "unlinked": (LINKS.format("CHECK (own(e))"), "e of links cannot be updated"),
}


def as_the_app(path, script):
    with closing(sqlite3.connect(path)) as connection:
        connection.create_collation("own", lambda a, b: (a > b) - (a < b))
        connection.create_function("own", 1, lambda value: 1, deterministic=True)
        connection.executescript(script)


def assert_foreseen(platform, job, *words):
    plan, run = platform.run(job, "--dry-run"), platform.run(job)
    assert (plan.code, run.code) == (1, 1)
    for text in (said(doctor(platform), "problem"), str(plan), str(run)):
        assert all(word in text for word in words), text


@on_sqlite
@pytest.mark.parametrize("name", OBSTACLES)
def test_what_only_the_app_defines_is_foreseen(platform, name):
    script, place = OBSTACLES[name]
    site = Site(platform, archive=None, unlink=["links"] if name == "unlinked" else None)
    as_the_app(site.db.path, script)

    assert_foreseen(platform, "old", place, "own")


@on_sqlite
def test_what_a_delete_does_not_need_is_no_obstacle(platform):
    site = Site(platform, archive=None)
    as_the_app(site.db.path, "ALTER TABLE exports ADD w text COLLATE own CHECK (own(w))")

    assert (said(doctor(platform), "problem"), sweep(platform)) == ("", 4)


@on_sqlite
def test_a_drain_that_would_delete_foresees_it_too(platform):
    scope = platform.add_scope()
    scope.add_events(1)
    platform.configure("event-drain", sink="lake", after_ship="delete")
    trigger = "CREATE TRIGGER t AFTER DELETE ON {outbox} BEGIN SELECT own(1); END"
    as_the_app(scope.store.path, scope.store.sql(trigger))

    assert_foreseen(platform, "event-drain", "can be deleted", "own")
    assert said(doctor(platform), "problem").count("can be deleted") == 1


@pytest.mark.layouts(dialect="postgresql")
def test_a_published_table_needs_a_replica_identity(platform):
    site = Site(platform)
    site.sql("CREATE TABLE tags (e integer REFERENCES exports)")
    site.sql("CREATE PUBLICATION feed FOR ALL TABLES")
    configure(platform, database=site.db.url, children=["parts", "tags"])

    assert_foreseen(platform, "old", "tags can be deleted", "feed", "REPLICA IDENTITY FULL")
    assert objects(platform) == []
    site.sql("ALTER TABLE tags REPLICA IDENTITY FULL")
    assert sweep(platform) == 4
