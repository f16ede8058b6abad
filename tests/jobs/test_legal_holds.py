"""A legal hold binds every kind that destroys, and each goes on with all that it can tell apart."""

import os
import sys
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta

import pytest

from sweeper.config.jobs import DestructiveSettings
from sweeper.db.dialects.postgresql.partitions import _Partitioner
from sweeper.kind import installed_kinds
from sweeper_jobs.retention.partitions_journal import Journal
from tests.support.app import App
from tests.support.process import wait_until

ACME, GLOBEX = "01JD00000000000000000000AC", "01JD00000000000000000000GB"
OLD = "2020-01-01T00:00:00Z"
FREELY = {"mode": "on", "max_share": 1.0, "batch_pause": "0s"}
SHARED = pytest.mark.layouts("sqlite-shared", "postgres-shared")


def hold(platform, *whom):
    result = platform.sweeper("legal-hold", "add", *whom, "--reason", "a case", "--json")
    assert result.code == 0, result.stderr
    return result.json["id"]


def release(platform, placed):
    assert platform.sweeper("legal-hold", "release", placed).code == 0


def two_scopes(platform, **columns):
    """One of the tenant that the tests hold, and one of another."""
    for tenant in (ACME, GLOBEX):
        platform.directory.insert("tenants", tenant_id=tenant, status="active")
    return [platform.add_scope(tenant_id=tenant, **columns) for tenant in (ACME, GLOBEX)]


def has_events(scope):
    return scope.store.exists() and bool(scope.store.rows("outbox"))


@dataclass
class Scenario:
    """A job named `job` has work in two scopes. `has` says whether a scope's data is all there."""

    has: Callable
    can_tell: bool = True
    waits: bool = False  # the held work was asked for, so the pass is no success without it


def retention(platform, scopes, **keys):
    for scope in scopes:
        scope.add_events(3, occurred_at=OLD)
    keys |= {"table": "outbox", "age_column": "occurred_at", "retain": "1d"}
    platform.configure("job", kind="retention", **FREELY | keys)
    return Scenario(has_events)


def archiving(platform, scopes):
    return retention(platform, scopes, archive="lake")


def pruning(platform, scopes):
    for scope in scopes:
        scope.add_events(3, drained_at=OLD)
    platform.configure("job", kind="event-drain", sink="lake", prune_after="1d", **FREELY)
    return Scenario(has_events)


def deleting_shipped(platform, scopes):
    for scope in scopes:
        scope.add_events(3)
    platform.configure("job", kind="event-drain", sink="lake", after_ship="delete")
    return Scenario(has_events)


def reaping(platform, scopes):
    platform.add_scope()
    for scope in scopes:
        scope.add_events(1)
        scope.update(status="archived", archived_at=OLD)
    platform.configure("job", kind="reap", archived_after="1d", **FREELY)
    return Scenario(lambda scope: scope.row["status"] == "archived" and has_events(scope))


def reaping_tenants(platform, scopes):
    for scope in scopes:
        scope.add_events(1)
        doomed = {"status": "deleting", "deleting_at": OLD}
        platform.directory.update("tenants", doomed, tenant_id=scope.tenant_id)
    platform.configure("job", kind="reap", deleting_after="1d", **FREELY)

    def has(scope):
        status = platform.directory.values("tenants", "status", tenant_id=scope.tenant_id)
        return status == ["deleting"] and has_events(scope)

    return Scenario(has)


def forks(platform, scopes):
    source = platform.add_scope()
    for scope in scopes:
        scope.add_events(1)
        scope.update(kind="fork", forked_from=source.id, expires_at=OLD)
    platform.configure("job", kind="snapshot-sweep", **FREELY)
    return Scenario(lambda scope: scope.row is not None and has_events(scope))


def snapshots(platform, scopes):
    for scope in scopes:
        run = {"run_id": scope.id, "status": "done", "updated_at": OLD, "scope_id": scope.id}
        scope.store.insert("machine_snapshots", run)
    hook = {"url": platform.enter_context(App()).url}
    platform.configure("job", kind="snapshot-sweep", retain="1d", on_deleted=hook, **FREELY)
    return Scenario(lambda scope: bool(scope.store.rows("machine_snapshots")))


def files(platform, scopes):
    for scope in scopes:
        (folder := platform.root / "files" / scope.id).mkdir(parents=True)
        (folder / "a").write_text("a")
        os.utime(folder / "a", (1e9, 1e9))
    keys = {"folder": "files/{scope_id}", "retain": "1d", "archive": "lake"}
    platform.configure("job", kind="file-archive", **FREELY | keys)
    return Scenario(lambda scope: (platform.root / "files" / scope.id / "a").exists())


def expiring_files(platform, scopes):
    files(platform, scopes)
    assert platform.run("job").report["archived"] == 2
    platform.configure("job", keep_archive="1ms")
    return Scenario(lambda scope: bool(platform.state.rows("sweeper_archives", scope_id=scope.id)))


def erasing(platform, scopes):
    platform.configure("job", kind="erase", table="outbox", mode="plan")
    for scope in scopes:
        (id,) = scope.add_events(1)
        assert platform.sweeper("erase", "job", "--key", f"id={id}").code == 3
    platform.configure("job", mode="on")
    return Scenario(has_events, waits=True)


def backfilling(platform, scopes):
    for scope in scopes:
        scope.add_events(2)
    column = platform.directory.sql("{outbox.pii_class}")
    keys = {"set": {"pii_class": "'direct'"}, "where": f"{column} = 'none'"}
    platform.configure("job", kind="backfill", mode="on", table="outbox", **keys)
    return Scenario(lambda scope: scope.store.values("outbox", "pii_class") == ["none"] * 2)


def statements(platform, scopes):
    for scope in scopes:
        scope.add_events(1)
    platform.configure("job", kind="sql", mode="on", sql="DELETE FROM outbox")
    return Scenario(has_events, can_tell=not platform.layout.shared)


def request(platform, scopes):
    app = platform.enter_context(App())
    platform.configure("job", kind="http", mode="on", url=app.url)
    return Scenario(lambda scope: not app.requests, can_tell=False)


def command(platform, scopes):
    program = [sys.executable, "-S", "-c", "open('ran', 'w')"]
    platform.configure("job", kind="command", mode="on", command=program)
    return Scenario(lambda scope: not (platform.root / "ran").exists(), can_tell=False)


SCENARIOS = {
    "retention": [retention, archiving],
    "event-drain": [pruning, deleting_shipped],
    "reap": [reaping, reaping_tenants],
    "snapshot-sweep": [forks, snapshots],
    "file-archive": [files, expiring_files],
    "erase": [erasing],
    "backfill": [backfilling],
    "sql": [statements],
    "http": [request],
    "command": [command],
}


def test_every_destructive_kind_has_a_scenario():
    settings = {entry.name: entry.load().settings for entry in installed_kinds()}
    destructive = {
        name
        for name, each in settings.items()
        if each.destroys or issubclass(each, DestructiveSettings)
    }
    assert destructive == {*SCENARIOS, "erase"}  # which works on request, so has its own test


@pytest.mark.layouts("sqlite-files", "postgres-shared")
@pytest.mark.parametrize("arrange", [each for some in SCENARIOS.values() for each in some])
def test_a_hold_binds_the_kind_until_it_is_released(platform, arrange):
    held, free = scopes = two_scopes(platform)
    scenario = arrange(platform, scopes)
    by_tenant = platform.layout.shared
    placed = hold(platform, *(["--tenant", ACME] if by_tenant else ["--scope", held.id]))

    plan, run = platform.run("job", "--dry-run"), platform.run("job")

    assert scenario.has(held)
    if scenario.waits:
        assert (run.outcome, len(plan.warnings), scenario.has(free)) == ("held", 1, False)
    elif scenario.can_tell:
        assert (run.outcome, run.warnings, plan.warnings) == ("ok", [], [])
        assert any("legal hold" in note for note in run.notes)
        assert not scenario.has(free)
    else:
        assert (run.outcome, plan.outcome, scenario.has(free)) == ("held", "planned", True)
        assert "tenantless" in run.reason
        assert [placed in warning for warning in plan.warnings] == [True]
        assert platform.state.rows("sweeper_incidents") == []
        assert "would stop it" in platform.sweeper("doctor").stdout

    release(platform, placed)
    assert platform.run("job").outcome == "ok"
    assert not scenario.has(held)


@pytest.mark.layouts("sqlite-files", "postgres-shared")
def test_a_hold_binds_erasure_until_it_is_released(platform):
    held, free = scopes = two_scopes(platform)
    events = [scope.add_event() for scope in scopes]
    platform.configure("job", kind="erase", mode="on", table="outbox")
    placed = hold(platform, "--tenant", ACME)

    results = [platform.sweeper("erase", "job", "--key", f"id={id}", "--json") for id in events]

    assert [result.code for result in results] == [3, 0]
    assert (has_events(held), has_events(free)) == (True, False)
    release(platform, placed)
    assert platform.run("job").outcome == "ok"
    assert not has_events(held)


@SHARED
def test_a_held_event_ships_once_and_is_deleted_after_its_release(platform):
    held, _ = scopes = two_scopes(platform)
    deleting_shipped(platform, scopes)
    placed = hold(platform, "--tenant", ACME)
    other = hold(platform, "--tenant", "initech")

    assert [platform.run("job").report["shipped"] for _ in range(2)] == [6, 0]
    held.add_events(1)
    release(platform, other)
    run = platform.run("job")
    assert (run.report["shipped"], run.report["backlog"]) == (1, 0)
    assert (len(platform.lake()), len(held.store.rows("outbox"))) == (7, 4)

    release(platform, placed)
    assert platform.run("job").report["shipped"] == 4
    assert (held.store.rows("outbox"), platform.state.rows("sweeper_memos", topic="held")) == (
        [],
        [],
    )


@SHARED
@pytest.mark.parametrize("removal", [{"after_ship": "delete"}, {"prune_after": "1d"}])
def test_a_drain_that_cannot_tell_owners_ships_and_deletes_nothing(platform, removal):
    scope = platform.add_scope()
    scope.add_events(2)
    scope.add_events(2, drained_at=OLD)
    platform.configure("event-drain", sink="lake", database=platform.directory.url, **removal)
    hold(platform, "--tenant", ACME)

    first, second = platform.run("event-drain"), platform.run("event-drain")

    assert (first.outcome, second.outcome) == ("ok", "ok")
    assert "tenant_column" in second.warnings[0]
    assert (len(platform.lake()), len(scope.store.rows("outbox"))) == (2, 4)


@pytest.mark.layouts("sqlite-shared")
@pytest.mark.parametrize("keys", [{}, {"tenant_column": "tenant_id"}])
@pytest.mark.parametrize(("batch", "expired"), [(3, 3), (6, 0)])
def test_an_object_of_a_shared_store_expires_only_if_it_has_no_held_row(
    platform, keys, batch, expired
):
    retention(platform, two_scopes(platform), archive="lake", batch=batch, **keys)
    platform.run("job")
    platform.configure("job", keep_archive="1ms")
    hold(platform, "--tenant", ACME)

    run = platform.run("job")

    assert (run.outcome, run.report["expired"]) == ("ok", expired)
    assert any("stay past `keep_archive`" in note for note in run.notes)


@pytest.mark.layouts("postgres-shared")
def test_only_a_partition_without_held_rows_is_dropped(platform):
    db = platform.directory
    db.execute("CREATE TABLE log (at timestamptz PRIMARY KEY, org text) PARTITION BY RANGE (at)")
    for name, start, end in [("a", 2019, 2020), ("b", 2020, 2021), ("c", 2021, 2999)]:
        bounds = f"FROM ('{start}-01-01') TO ('{end}-01-01')"
        db.execute(f"CREATE TABLE {name} PARTITION OF log FOR VALUES {bounds}")
    db.execute("INSERT INTO log VALUES ('2019-2-1', 'x'), ('2020-2-1', 'x'), ('2020-3-1', 'acme')")
    keys = {"table": "log", "age_column": "at", "retain": "1d", "tenant_column": "org"}
    platform.configure("retention", database=db.url, partitions="drop", **FREELY | keys)
    hold(platform, "--tenant", "acme")

    run = platform.run("retention")

    assert (run.outcome, run.report["partitions"]["dropped"]) == ("ok", 1)
    assert db.values("log", "org") == ["acme"]


@pytest.mark.layouts("postgres-databases")
@pytest.mark.parametrize("tenant", [ACME, GLOBEX])
def test_a_partition_that_a_crash_left_detached_is_attached_again(platform, monkeypatch, tenant):
    db = platform.add_scope(tenant_id=ACME).store
    db.execute("CREATE TABLE log (at timestamptz PRIMARY KEY) PARTITION BY RANGE (at)")
    db.execute("CREATE TABLE a PARTITION OF log FOR VALUES FROM (MINVALUE) TO ('2021-01-01')")
    db.execute("INSERT INTO log VALUES ('2020-01-01')")
    keys = {"table": "log", "age_column": "at", "retain": "1d", "partitions": "drop"}
    platform.configure("retention", **FREELY | keys)
    with monkeypatch.context() as patch:
        patch.setattr(Journal, "undo", lambda *_: None)
        patch.setattr(_Partitioner, "drop", lambda *_: False)
        platform.run("retention")
    assert db.rows("log") == []
    hold(platform, "--tenant", tenant)

    run = platform.run("retention")

    assert (run.outcome, len(db.rows("log"))) == ("ok", tenant == ACME)
    assert any("attached again" in note for note in run.notes)


@pytest.mark.layouts("sqlite-files")
def test_a_held_owner_that_reopens_gets_its_files_back(platform):
    held, _ = scopes = two_scopes(platform)
    scenario = files(platform, scopes)
    platform.configure("job", closed_sql="SELECT scope_id FROM scopes WHERE kind = 'app'")
    assert platform.run("job").report["archived"] == 2
    hold(platform, "--tenant", ACME)
    held.update(kind="open")

    assert platform.run("job").outcome == "ok"
    assert scenario.has(held)


@pytest.mark.layouts("sqlite-files")
@pytest.mark.parametrize(
    "keys",
    [
        {"kind": "sql", "mode": "on", "sql": "DELETE FROM notes"},
        {"kind": "retention", "table": "notes", "age_column": "at", "retain": "1d"} | FREELY,
    ],
)
def test_a_store_for_each_tenant_says_whose_its_rows_are(platform, keys):
    platform.config["fleet"]["stores"] = "sqlite:///{tenant_id}.db"
    stores = [platform.create_database(tenant) for tenant in (ACME, GLOBEX)]
    for tenant, store in zip((ACME, GLOBEX), stores, strict=True):
        platform.add_scopes(2, tenant_id=tenant, storage=False)
        store.execute("CREATE TABLE notes (id integer PRIMARY KEY, at text)")
        store.insert("notes", id=1, at=OLD)
    platform.configure("job", **keys)
    hold(platform, "--tenant", ACME)

    assert platform.run("job").outcome == "ok"
    assert [len(store.rows("notes")) for store in stores] == [1, 0]


@pytest.mark.slow
@pytest.mark.layouts("sqlite-shared")
def test_a_worker_tries_a_held_job_once_in_each_slot_and_begins_no_incident(platform):
    retention(platform, two_scopes(platform))
    platform.configure("job", table="hook_log", age_column="at", every="1s")
    platform.directory.insert("hook_log", id=1, at=OLD)
    hold(platform, "--tenant", ACME)
    worker = platform.worker()
    wait_until(lambda: len(platform.state.rows("sweeper_runs", outcome="held")) >= 3)
    worker.stop()

    runs = platform.state.rows("sweeper_runs")
    assert {run["trigger"] for run in runs} == {"schedule"}
    assert len({run["slot"] for run in runs}) == len(runs)
    assert platform.state.rows("sweeper_incidents") == []
    assert platform.directory.rows("hook_log")


@pytest.mark.layouts("sqlite-shared")
def test_a_scope_that_was_claimed_before_the_hold_keeps_its_storage(platform):
    held, _ = scopes = two_scopes(platform)
    reaping(platform, scopes)
    platform.directory.execute(
        "CREATE TRIGGER keep BEFORE DELETE ON outbox BEGIN SELECT RAISE(ABORT, 'no'); END"
    )
    platform.run("job")
    platform.directory.execute("DROP TRIGGER keep")
    placed = hold(platform, "--tenant", ACME)
    platform.advance(timedelta(days=1))  # past the failed scopes' backoff

    assert platform.run("job").outcome == "ok"
    assert [(s.row["status"], has_events(s)) for s in scopes] == [
        ("reaped", True),
        ("reaped", False),
    ]

    release(platform, placed)
    assert platform.run("job").outcome == "ok"
    assert not has_events(held)


@pytest.mark.layouts("sqlite-shared")
@pytest.mark.parametrize("arrange", [reaping, forks])
def test_a_job_that_destroys_scopes_cannot_be_tenantless(platform, arrange):
    arrange(platform, [])
    platform.configure("job", tenantless=True)

    result = platform.sweeper("run", "job")

    assert result.code == 2
    assert "tenantless" in result.stderr


OWN_KINDS = """
import sqlalchemy as sa
import sweeper as s

def purging(sweep, settings, report):
    def every(store):
        return s.Rows.within(sweep, store, store.tables.named("outbox"))
    s.purge(sweep, sweep.fleet.stores(), every, report)

def clear(store):
    store.database.change(sa.delete(store.tables.named("outbox").sql))

def by_itself(sweep, settings, report):
    s.visit(sweep, sweep.fleet.stores(), clear)

def with_no_owner(sweep, settings, report):
    for store in sweep.fleet.stores():
        with s.unguarded(sweep, "a test"):
            clear(store)

def with_an_owner(sweep, settings, report):
    def work(store):
        with s.unguarded(sweep, "a test", store):
            clear(store)
    s.visit(sweep, sweep.fleet.stores(), work)

purges = s.Kind(s.DestructiveSettings, s.Purged, purging)
writes = s.Kind(s.DestructiveSettings, s.Report, by_itself)
unowned = s.Kind(s.JobSettings, s.Report, with_no_owner)
owned = s.Kind(s.JobSettings, s.Report, with_an_owner)
"""


@pytest.mark.layouts("sqlite-files")
@pytest.mark.parametrize(
    ("kind", "outcome"),
    [("purges", "ok"), ("owned", "ok"), ("writes", "held"), ("unowned", "held")],
)
def test_a_hold_binds_a_users_own_kind(platform, kind, outcome):
    scopes = two_scopes(platform)
    for scope in scopes:
        scope.add_events(1)
    (platform.root / "holdable.py").write_text(OWN_KINDS)
    keys = FREELY if kind == "purges" else {"mode": "on"}
    platform.configure("job", kind=f"holdable:{kind}", **keys)
    hold(platform, "--tenant", ACME)

    assert platform.run("job").outcome == outcome
    assert list(map(has_events, scopes)) == [True, outcome == "held"]


def racing_retention(platform, scopes):
    retention(platform, [], batch=4, batch_pause="10ms")


def racing_reap(platform, scopes):
    for scope in scopes:
        scope.update(status="archived", archived_at=OLD)
    reaping(platform, [])
    platform.configure("job", batch=2, batch_pause="10ms")


@SHARED
@pytest.mark.slow
@pytest.mark.parametrize("arrange", [racing_retention, racing_reap])
def test_nothing_of_theirs_goes_once_the_hold_is_placed_during_a_pass(platform, arrange):
    held, free = scopes = two_scopes(platform)
    platform.directory.insert(
        "outbox", *(scope.event(occurred_at=OLD) for _ in range(100) for scope in scopes)
    )
    arrange(platform, scopes)
    child = platform.fork("run", "job")
    wait_until(lambda: len(held.store.rows("outbox")) < 100)

    hold(platform, "--tenant", ACME)
    theirs = held.store.rows("outbox")

    assert child.wait() == 0, child.log
    assert theirs
    assert (held.store.rows("outbox"), free.store.rows("outbox")) == (theirs, [])
