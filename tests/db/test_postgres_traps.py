"""Where PostgreSQL shows a job other rows than its author would expect."""

import uuid

import pytest
import sqlalchemy as sa

from tests.jobs.retention.archiving import Site, sweep

shared = pytest.mark.layouts("postgres-shared")


@shared
def test_a_policy_that_may_hide_rows_fails_the_pass_unless_it_is_trusted(platform):
    site, role = Site(platform), f"app_{uuid.uuid4().hex}"
    site.sql(f"CREATE ROLE {role} LOGIN; GRANT ALL ON exports, parts TO {role}")
    site.sql("ALTER TABLE exports ENABLE ROW LEVEL SECURITY")
    site.sql("CREATE POLICY some_rows ON exports USING (id > 1)")
    platform.configure("old", database=str(sa.make_url(site.db.url).set(username=role)))

    run, doctor = platform.run("old"), platform.sweeper("doctor")

    assert (run.outcome, "BYPASSRLS" in run.reason, len(site.ids())) == ("failed", True, 4)
    assert (doctor.code, "policies may hide rows of exports" in doctor.stdout) == (1, True)
    platform.configure("old", row_security=True)
    assert (sweep(platform), platform.sweeper("doctor").code) == (3, 0)


@pytest.mark.layouts("postgres-schemas")
def test_the_users_own_sql_finds_a_scopes_tables_before_the_shared_ones(platform):
    store = platform.add_scope().store
    for database in (platform.directory, store):
        database.execute("CREATE TABLE legal_holds (run text)")
    store.execute("INSERT INTO legal_holds VALUES ('held')")
    for run in ("held", "free"):
        store.insert("machine_snapshots", run_id=run, status="done", updated_at="2001-01-01")
    table = {"table": "machine_snapshots", "age_column": "updated_at", "retain": "1d"}
    where = "run_id NOT IN (SELECT run FROM legal_holds)"
    platform.configure("retention", mode="on", where=where, **table)

    assert platform.run("retention").outcome == "ok"
    assert store.values("machine_snapshots", "run_id") == ["held"]


@shared
def test_rows_are_not_archived_without_the_columns_of_a_table_that_inherits(platform):
    site = Site(platform)
    site.sql("CREATE TABLE plain () INHERITS (exports)")
    assert platform.run("old", "--dry-run").outcome == "planned"
    site.sql("CREATE TABLE paid (amount numeric) INHERITS (exports)")
    site.sql("INSERT INTO paid VALUES (9, '2020-01-01T00:00:00Z', 'v', 1)")

    assert "paid inherits from exports" in platform.run("old").reason
    assert (len(site.ids()), platform.sweeper("doctor").code) == (5, 1)


@shared
def test_events_that_share_an_id_through_inheritance_are_not_stamped(platform):
    scope = platform.add_scope()
    scope.add_event()
    scope.store.execute("CREATE TABLE more () INHERITS (outbox)")
    scope.store.execute("INSERT INTO more SELECT * FROM outbox")
    platform.configure("event-drain", sink="lake")

    assert "cannot be told apart" in platform.run("event-drain").reason
    assert len(scope.store.rows("outbox", drained_at=None)) == 2
