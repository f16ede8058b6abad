"""Reaping archived scopes and deleted tenants."""

from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

from sweeper.toolkit.scopes import reaper
from tests.support import Reply, ulid, wait_until

JOB = "reap"


@pytest.fixture(autouse=True)
def job(platform):
    ages = {"archived_after": "30d", "deleting_after": "7d"}
    platform.configure(JOB, mode="on", delete_hook=platform.delete_hook, **ages)


def add_scope(platform, **columns):
    scope = platform.add_scope(**columns)
    scope.add_event(drained_at=platform.now())
    return scope


def add_archived(platform, **columns):
    return add_scope(
        platform, **{"status": "archived", "archived_at": platform.ago(days=31)} | columns
    )


def add_tenant(platform, **columns):
    row = {"tenant_id": ulid(), "status": "deleting", "deleting_at": platform.ago(days=8)} | columns
    platform.directory.insert("tenants", row)
    return row["tenant_id"]


def status_of(platform, tenant):
    return platform.directory.values("tenants", "status", tenant_id=tenant)[0]


def has_storage(scope):
    return bool(scope.store.rows("outbox")) if scope.store.layout.shared else scope.store.exists()


def is_reaped(scope):
    return scope.row["status"] == "reaped" and not has_storage(scope)


def is_intact(scope):
    return scope.row["status"] != "reaped" and has_storage(scope)


def around_claim(monkeypatch, before=lambda: None, after=lambda: None):
    """Do something at the first claim only."""
    claim = reaper.claim

    def once(*arguments):
        monkeypatch.setattr(reaper, "claim", claim)
        before()
        claimed = claim(*arguments)
        after()
        return claimed

    monkeypatch.setattr(reaper, "claim", once)


def crash():
    raise RuntimeError("crash")


@pytest.mark.every_layout
def test_it_plans_by_default_and_then_reaps_only_what_is_known_to_be_old(platform):
    leaver, empty = add_tenant(platform), add_tenant(platform)
    staying = [
        add_tenant(platform, deleting_at=platform.ago(days=6)),
        add_tenant(platform, deleting_at=None),
        add_tenant(platform, status="active"),
    ]
    doomed = [add_archived(platform)]
    doomed += [add_scope(platform, tenant_id=leaver, status=s) for s in ("active", None)]
    spared = [
        add_archived(platform, archived_at=platform.ago(days=29)),
        add_archived(platform, archived_at=None),
        add_archived(platform, status="active"),
        *(add_scope(platform, tenant_id=tenant) for tenant in staying),
    ]
    platform.configure(JOB, mode=None)
    plan = platform.run(JOB)
    assert (plan.outcome, plan.report["scopes"]["eligible"]) == ("planned", 3)
    assert all(map(is_intact, doomed)) and status_of(platform, empty) == "deleting"

    platform.configure(JOB, mode="on")
    run = platform.run(JOB)

    assert run.outcome == "ok", run
    assert [(part["reaped"], part["unknown_age"]) for part in run.report.values()] == [
        (3, 1),
        (2, 1),
    ]
    assert all(map(is_reaped, doomed)) and all(map(is_intact, spared))
    statuses = [status_of(platform, tenant) for tenant in (leaver, empty, *staying)]
    assert statuses == ["reaped", "reaped", "deleting", "deleting", "active"]
    assert [part["eligible"] for part in platform.run(JOB).report.values()] == [0, 0]


@pytest.mark.every_layout
def test_a_scope_waits_for_its_own_events_unless_they_are_discarded(platform):
    platform.configure("ship", kind="event-drain", sink="lake")
    tenant = add_tenant(platform)
    busy, refused = add_scope(platform, tenant_id=tenant), add_archived(platform)
    fork = add_archived(platform, forked_from=busy.id)
    if not platform.layout.shared:
        fork.add_event(scope_id=busy.id)
    invalid = refused.add_event(pii_class="nonsense")
    assert platform.run("ship").report["refused"] == 1
    assert platform.sweeper("quarantine", "discard", "ship", invalid).code == 0
    event = busy.add_event()

    assert platform.run(JOB, "--dry-run").report["scopes"]["waiting"] == 1
    run = platform.run(JOB)

    assert (run.outcome, run.report["scopes"]["waiting"]) == ("ok", 1)
    assert is_reaped(refused) and is_reaped(fork) and is_intact(busy)
    assert status_of(platform, tenant) == "deleting"
    platform.run("ship")
    platform.run(JOB)
    assert [e["id"] for e in platform.lake()] == [event]
    assert is_reaped(busy) and status_of(platform, tenant) == "reaped"


@pytest.mark.parametrize("after", [lambda: None, crash], ids=["at once", "after a crash"])
def test_an_event_written_just_before_the_claim_undoes_the_claim(platform, monkeypatch, after):
    platform.configure("event-drain", sink="lake")
    scope = add_archived(platform)
    around_claim(monkeypatch, before=scope.add_event, after=after)

    run = platform.run(JOB, "--until-done")

    assert (scope.row["status"], run.report["scopes"]["waiting"]) == ("archived", 1)
    assert platform.run("event-drain").report["shipped"] == 1
    assert platform.run(JOB).report["scopes"]["reaped"] == 1


def test_a_scope_waits_if_its_outbox_cannot_be_read(platform, app):
    platform.configure("event-drain", sink="lake", source={"url": app.url + "/{vertical}"})
    scope = add_archived(platform)

    for answer, warns in [(Reply(403), True), (Reply(200, [{"id": "1"}]), False)]:
        app.respond = lambda request, answer=answer: answer
        run = platform.run(JOB)
        assert run.report["scopes"]["waiting"] == 1 and is_intact(scope)
        assert any("cannot read" in warning for warning in run.warnings) == warns

    app.respond = lambda request: Reply(200, [])
    platform.run(JOB)
    assert is_reaped(scope)


@pytest.mark.layouts("sqlite-files")
def test_a_store_that_is_gone_for_good_is_reaped_once_it_is_abandoned(platform):
    platform.configure("event-drain", sink="lake")
    lost, busy = add_archived(platform), add_archived(platform)
    lost.store.path.unlink()
    busy.add_event()
    assert platform.run(JOB).report["scopes"]["waiting"] == 2

    platform.configure(JOB, abandon=[lost.id])

    assert platform.run(JOB).outcome == "ok" and is_reaped(lost) and is_intact(busy)


def test_a_restored_tenant_loses_only_the_scope_that_was_claimed(platform, monkeypatch):
    platform.configure(JOB, concurrency=1)
    tenant = add_tenant(platform)
    first, *others = [add_scope(platform, tenant_id=tenant) for _ in range(3)]

    def restore_and_crash():
        platform.directory.update("tenants", {"status": "active"}, tenant_id=tenant)
        crash()

    around_claim(monkeypatch, after=restore_and_crash)
    assert platform.run(JOB).outcome == "partial" and has_storage(first)
    assert platform.run(JOB).outcome == "ok"
    assert is_reaped(first) and all(map(is_intact, others))
    assert status_of(platform, tenant) == "active"


@pytest.mark.layouts(dialect="postgresql")
def test_a_claim_waits_for_a_restore_that_has_yet_to_commit(platform):
    tenant = add_tenant(platform)
    scope = add_scope(platform, tenant_id=tenant)

    with ThreadPoolExecutor(1) as pool, platform.directory.transaction() as execute:
        execute("UPDATE {tenants} SET {tenants.status} = 'active'")
        run = pool.submit(platform.run, JOB)
        wait_until(lambda: platform.directory.execute("SELECT 1 FROM pg_locks WHERE NOT granted"))

    assert run.result().outcome == "ok" and is_intact(scope)


def test_a_tenant_is_marked_only_after_every_shard_has_removed_its_storage(platform, monkeypatch):
    tenant = add_tenant(platform)
    scopes = [add_scope(platform, tenant_id=tenant) for _ in range(4)]
    platform.configure(JOB, concurrency=1)
    around_claim(monkeypatch, after=crash)

    for shard in ("0/2", "1/2"):
        platform.run(JOB, "--shard", shard)
    assert {scope.row["status"] for scope in scopes} == {"reaped"}
    assert status_of(platform, tenant) == "deleting"

    platform.advance(timedelta(hours=1))
    marked = [platform.run(JOB, "--shard", s).report["tenants"]["reaped"] for s in ("0/2", "1/2")]
    assert sum(marked) == 1 and all(map(is_reaped, scopes))


@pytest.mark.layouts(shared=True)
def test_reaping_most_of_the_scopes_or_tenants_needs_approval(platform):
    tenants = [add_tenant(platform) for _ in range(10)]
    scopes = platform.add_scopes(10, status="archived", archived_at=platform.ago(days=31))
    late = add_archived(platform, archived_at=platform.ago(days=30, hours=-1))

    run = platform.run(JOB)

    assert run.outcome == "blocked" and not any(map(is_reaped, scopes))
    assert "10 of 11 scopes" in run.reason and "10 of 11 tenants" in run.reason
    asked = platform.sweeper("approvals", run.reason.split()[1]).stdout
    assert "would reap 10 scopes and 10 tenants," in asked
    assert platform.sweeper("approve", run.reason.split()[1]).code == 0
    platform.advance(timedelta(hours=2))
    assert platform.run(JOB).outcome == "ok"
    assert all(map(is_reaped, scopes)) and is_intact(late)
    assert {status_of(platform, tenant) for tenant in tenants} == {"reaped"}


def test_a_scope_waits_until_its_quarantined_events_are_discarded(platform):
    _, scope = add_scope(platform), add_archived(platform)
    event = scope.add_event(type="not a type")
    platform.configure("event-drain", sink="lake")
    platform.run("event-drain")

    for run in (platform.run(JOB, "--dry-run"), platform.run(JOB)):
        assert (run.report["scopes"]["waiting"], is_intact(scope)) == (1, True)
    command = run.warnings[0].split("`")[1].split()
    assert command == ["sweeper", "quarantine", "discard", "event-drain", event]

    assert platform.sweeper(*command[1:]).code == 0
    assert (platform.run(JOB).warnings, is_reaped(scope)) == ([], True)


@pytest.mark.layouts("sqlite-files", "postgres-shared")
def test_a_scope_that_was_never_finished_waits_only_if_it_has_events(platform):
    tenant = add_tenant(platform)
    unbuilt = platform.add_scope(tenant_id=tenant, status="provisioning", storage=False)
    begun = add_scope(platform, tenant_id=tenant, status="provisioning")
    begun.add_event()
    platform.configure("event-drain", sink="lake")

    warning = platform.run(JOB).warnings[-1]

    assert "does not visit a scope with its status" in warning
    assert is_intact(begun) and unbuilt.row["status"] == "reaped"


@pytest.mark.every_layout
@pytest.mark.layouts("sqlite-shared", "sqlite-files", "postgres-shared", "postgres-schemas")
def test_a_scope_waits_for_a_drain_that_names_its_store_as_its_own_database(platform):
    scope, other = add_archived(platform), add_archived(platform)
    event = scope.add_event()
    url, schema = scope.store.url, scope.store.schema
    if url.startswith("postgres"):
        url += ("&" if "?" in url else "?") + "application_name=another"
    table = f'"{schema}".outbox' if schema else None
    platform.configure("own", kind="event-drain", sink="lake", database=url, table=table)

    assert platform.run(JOB).report["scopes"]["waiting"] == 1
    assert is_intact(scope) and is_reaped(other)

    platform.run("own")
    platform.run(JOB)
    assert [e["id"] for e in platform.lake()] == [event] and is_reaped(scope)


def test_a_scope_waits_for_a_quarantined_event_that_has_been_repaired(platform):
    _, scope = add_scope(platform), add_archived(platform)
    event = scope.add_event(type="not a type")
    platform.configure("event-drain", sink="lake")
    platform.run("event-drain")
    scope.store.update("outbox", {"type": "order.placed"}, id=event)

    assert (platform.run(JOB).report["scopes"]["waiting"], is_intact(scope)) == (1, True)


@pytest.mark.layouts("sqlite-shared", "postgres-shared")
def test_a_scopes_rows_go_even_where_their_key_is_null(platform):
    staying, scope = add_scope(platform), add_archived(platform)
    platform.directory.execute("CREATE TABLE users (scope_id text, email text UNIQUE)")
    rows = [(scope, "a@example.com"), (scope, None), (scope, None), (staying, None)]
    platform.directory.insert("users", *({"scope_id": s.id, "email": e} for s, e in rows))
    platform.config["fleet"]["scope_tables"].append("users")
    platform.configure(JOB, batch=1)

    assert platform.run(JOB).outcome == "ok"
    assert platform.directory.execute("SELECT scope_id FROM users") == [(staying.id,)]


@pytest.mark.layouts("sqlite-files", "postgres-shared")
def test_a_directory_whose_scopes_share_an_id_is_refused(platform):
    scope = add_archived(platform)
    directory = platform.directory
    directory.execute("CREATE TABLE installs AS SELECT * FROM scopes")
    platform.config["fleet"]["tables"] = {"scopes": {"name": "installs"}}
    assert platform.run(JOB, "--dry-run").outcome == "planned"
    directory.insert("installs", scope_id=scope.id, tenant_id=ulid(), status="active")

    run = platform.run(JOB)

    assert (run.outcome, has_storage(scope)) == ("failed", True)
    assert f"{scope.id!r} more than once" in run.reason
    assert platform.sweeper("doctor").code == 1

    platform.config["fleet"]["where"] = "status <> 'active'"
    assert (platform.run(JOB).outcome, has_storage(scope)) == ("ok", False)
    assert sorted(directory.values("installs", "status")) == ["active", "reaped"]
