"""The kinds, on databases whose zone is not UTC. The test server's own is east of it."""

import re
import time

import pytest
import sqlalchemy as sa

from tests.jobs.retention.archiving import restore, sweep
from tests.support.docs import DOCS
from tests.support.ids import ulid

pytestmark = pytest.mark.layouts("postgres-shared")

WEST, EAST = "America/Los_Angeles", "Asia/Kathmandu"
WAY_OUT = f'`time_zone` to "{EAST}" or to "UTC"'


def move(database, zone):
    name = sa.make_url(database.url).database
    database.execute(f"""ALTER DATABASE "{name}" SET TimeZone = '{zone}'""")
    database.engine.dispose()


def add_sessions(database, declared="timestamp", clock="now()"):
    """One that expired an hour ago, and one that has an hour left."""
    database.execute(f"CREATE TABLE sessions (id int PRIMARY KEY, ends {declared})")
    for n, hours in ((1, -1), (2, 1)):
        database.execute(f"INSERT INTO sessions VALUES ({n}, {clock} + interval '{hours} hour')")


def configure(platform, **settings):
    usual = {"kind": "retention", "mode": "on", "table": "sessions", "expires_column": "ends"}
    platform.configure("old", **usual | settings)


def assert_refused(platform, job):
    for run in (platform.run(job, "--dry-run"), platform.run(job)):
        assert (run.code != 0, WAY_OUT in f"{run.reason} {run.errors}") == (True, True), run
    doctor = platform.sweeper("doctor")
    assert (doctor.code, WAY_OUT in " ".join(doctor.stdout.split())) == (1, True), doctor.stdout


@pytest.mark.layouts("postgres-databases")
def test_each_store_is_read_in_its_own_zone(platform):
    stores = [scope.store for scope in platform.add_scopes(3)]
    for store, zone in zip(stores, (WEST, "UTC", EAST), strict=True):
        move(store, zone)
        add_sessions(store, "timestamp DEFAULT now()")
    configure(platform)

    assert sweep(platform) == 3
    assert [store.values("sessions", "id") for store in stores] == [[2]] * 3


@pytest.mark.parametrize("age", [{}, {"expires_column": None, "age_sql": "ends", "retain": "1s"}])
def test_retention_asks_for_a_zone_that_it_cannot_tell(platform, age):
    site = platform.directory
    add_sessions(site, clock="timezone('UTC', now())")
    configure(platform, database=site.url, **age)

    assert_refused(platform, "old")
    assert site.values("sessions", "id") == [1, 2]

    configure(platform, time_zone="UTC", **age)
    assert (sweep(platform), site.values("sessions", "id")) == (1, [2])


@pytest.mark.parametrize(
    ("job", "settings", "table", "column"),
    [
        ("snapshot-sweep", {"retain": "1d"}, "machine_snapshots", "updated_at"),
        ("snapshot-sweep", {}, "scopes", "expires_at"),
        ("reap", {"archived_after": "1d"}, "scopes", "archived_at"),
        ("event-drain", {"sink": "lake", "prune_after": "1d"}, "outbox", "drained_at"),
    ],
)
def test_no_kind_deletes_by_a_guess(platform, job, settings, table, column):
    old = platform.ago(days=100)
    scope = platform.add_scope()
    scope.add_event(drained_at=old)
    scope.store.insert("machine_snapshots", run_id="r", status="done", updated_at=old)
    platform.add_scope(forked_from=ulid(), expires_at=old)
    platform.add_scope(status="archived", archived_at=old)
    platform.directory.execute(f"ALTER TABLE {{{table}}} ALTER {{{table}.{column}}} TYPE timestamp")
    before = platform.directory.rows(table)
    platform.configure(job, mode="on", **settings)

    assert_refused(platform, job)
    assert platform.directory.rows(table) == before

    mappings = platform.config["fleet"].setdefault("tables", {})
    mappings.setdefault(table, {})["time_zone"] = EAST
    assert platform.run(job).outcome == "ok"
    assert platform.directory.rows(table) != before


def test_a_users_own_kind_is_refused_until_its_job_gives_the_zone(platform):
    page = (DOCS / "how-to/own-kind.md").read_text()
    (platform.root / "zoned.py").write_text(re.search(r"```python.*?\n(.*?)```", page, re.S)[1])
    site = platform.directory
    add_sessions(site)
    site.execute("ALTER TABLE sessions RENAME ends TO expires_at")
    platform.configure("own", kind="zoned:kind", mode="on", database=site.url, grace="1s")

    assert WAY_OUT in platform.run("own").reason
    platform.configure("own", time_zone=EAST)
    assert (platform.run("own").outcome, site.values("sessions", "id")) == ("ok", [2])


def test_schedules_delete_nothing_and_so_take_the_zone_of_the_database(platform):
    site, scope = platform.directory, platform.add_scope()
    scope.add_event(occurred_at=platform.ago(hours=2))
    site.execute("ALTER TABLE outbox ALTER occurred_at TYPE timestamp")
    platform.configure("schedule-state-migration", mode="on")
    platform.run("schedule-state-migration")
    platform.configure(
        "scope-schedules", freshness=[{"event_type": "order.placed", "within": "1h"}]
    )

    assert platform.run("scope-schedules").report["freshness"]["stale"] == 1


def test_rows_keyed_by_an_instant_are_paged_archived_restored_and_protected(platform):
    site = platform.directory
    site.execute("CREATE TABLE sessions (ends timestamptz PRIMARY KEY)")
    site.execute("INSERT INTO sessions VALUES ('1900-01-01Z'), ('2020-01-01Z'), ('2021-01-01Z')")
    before = site.rows("sessions")
    configure(platform, database=site.url, archive="lake", batch=2)

    assert sweep(platform) == 3
    assert restore(platform).report["restored"] == 3
    site.execute("INSERT INTO sessions VALUES ('2022-01-01Z')")
    assert (sweep(platform), site.rows("sessions")) == (1, before)


def test_a_migration_to_timestamptz_keeps_each_instant(platform):
    store = platform.add_scope().store
    add_sessions(store)
    (folder := platform.root / "migrations").mkdir()
    (folder / "1_zone.sql").write_text("ALTER TABLE sessions ALTER ends TYPE timestamptz")
    platform.configure("scope-migration", folder="migrations", mode="on")

    assert platform.run("scope-migration").outcome == "ok"
    assert store.execute("SELECT id FROM sessions WHERE ends < now()") == [(1,)]


def test_a_hold_and_a_fan_out_query_run_in_the_zone_of_the_database(platform, app):
    add_sessions(platform.directory)
    query = "SELECT timestamptz '2026-01-01 05:45' AS at FROM sessions WHERE ends < now()"
    holds = {"sql": "SELECT count(*) <> 1 FROM sessions WHERE ends < now()"}
    platform.configure("fan-out", hook={"url": app.url}, query=query, holds=holds)

    assert platform.run("fan-out").outcome == "ok"
    (request,) = app.requests
    assert b"2026-01-01 00:00:00+00" in request.body


def test_a_request_for_approval_outlives_the_zone_utc_being_spelt_out(platform):
    """Released digests leave it out, as the default that it was."""
    site = platform.add_scope().store
    add_sessions(site, "timestamptz")
    mapping = platform.config["fleet"].setdefault("tables", {}).setdefault("outbox", {})
    configure(platform, approval={"always": True})
    platform.run("old")
    (request,) = platform.state.values("sweeper_approvals", "id")

    mapping["time_zone"] = "UTC"

    assert platform.sweeper("approve", request).code == 0


@pytest.mark.layouts("sqlite-files")
@pytest.mark.parametrize(
    ("host", "default", "settings", "left"),
    [
        (WEST, "", {}, [1]),
        (WEST, "", {"time_zone": WEST}, []),
        (WEST, "DEFAULT CURRENT_TIMESTAMP", {}, []),
        (EAST, "", {}, []),
    ],
)
def test_sqlite_on_a_host_west_of_utc_needs_evidence(
    platform, monkeypatch, host, default, settings, left
):
    site = platform.directory
    site.execute(f"CREATE TABLE sessions (id int PRIMARY KEY, ends text {default})")
    site.execute("INSERT INTO sessions VALUES (1, '2020-01-01 12:00:00')")
    configure(platform, database=site.url, **settings)

    with monkeypatch.context() as patch:
        patch.setenv("TZ", host)
        time.tzset()
        result = platform.sweeper("run", "old")
    time.tzset()

    assert site.values("sessions", "id") == left
    assert (result.code != 0, "`time_zone`" in result.stdout) == (bool(left), bool(left))
