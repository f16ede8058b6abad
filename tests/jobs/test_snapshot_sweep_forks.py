"""The half of snapshot-sweep that deletes expired forks and previews."""

import shutil
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import timedelta

import pytest

from tests.support import Raw, Reply, ulid, wait_until

pytestmark = pytest.mark.every_layout

JOB = "snapshot-sweep"


@pytest.fixture(autouse=True)
def job(platform):
    platform.configure(JOB, mode="on", delete_hook=platform.delete_hook)


def add_fork(platform, **columns):
    """An expired fork with one event in its storage."""
    defaults = {"forked_from": ulid(), "expires_at": platform.ago(days=1)}
    fork = platform.add_scope(**defaults | columns)
    fork.add_event()
    return fork


def has_storage(scope):
    if scope.store.layout.shared:
        return bool(scope.store.rows("outbox"))
    return scope.store.exists()


def is_intact(scope):
    return has_storage(scope) and scope.row["status"] == "active"


def is_gone(scope):
    return not has_storage(scope) and scope.row is None


@contextmanager
def refusing(database, verb, table):
    """Make every such statement fail, which stops a deletion at that step."""
    trigger = f"CREATE TRIGGER refuse BEFORE {verb} ON {{{table}}} FOR EACH ROW"
    if database.layout.dialect == "sqlite":
        database.execute(f"{trigger} BEGIN SELECT RAISE(ABORT, 'refused'); END")
        yield
        database.execute("DROP TRIGGER refuse")
    else:
        body = "$$ BEGIN RAISE 'refused'; END $$ LANGUAGE plpgsql"
        database.execute(f"CREATE FUNCTION refuse() RETURNS trigger AS {body}")
        database.execute(f"{trigger} EXECUTE FUNCTION refuse()")
        yield
        database.execute("DROP FUNCTION refuse CASCADE")


def test_only_expired_forks_and_previews_are_deleted(platform):
    doomed = [
        add_fork(platform),
        add_fork(platform, kind=None),
        add_fork(platform, kind="preview", forked_from=None),
    ]
    spared = [
        add_fork(platform, forked_from=None),
        add_fork(platform, forked_from=None, kind=None),
        add_fork(platform, expires_at=platform.ago(days=-1)),
        add_fork(platform, expires_at=None),
    ]

    run = platform.run(JOB)

    assert (run.code, run.outcome, run.more) == (0, "ok", False)
    assert (run.report["forks"]["eligible"], run.report["forks"]["deleted"]) == (3, 3)
    assert run.report["runs"] is None
    assert all(map(is_gone, doomed))
    assert all(map(is_intact, spared))
    assert platform.run(JOB).report["forks"]["eligible"] == 0


@pytest.mark.layouts("sqlite-files", "postgres-shared")
def test_a_primary_that_the_platform_reaped_keeps_its_row_and_storage(platform):
    primary = add_fork(platform, forked_from=None, status="reaped")

    assert platform.run(JOB).report["forks"]["eligible"] == 0
    assert primary.row is not None
    assert has_storage(primary)


@pytest.mark.layouts("sqlite-files", "postgres-shared")
@pytest.mark.parametrize(("mode", "flags"), [(None, []), ("plan", []), ("on", ["--dry-run"])])
def test_a_plan_counts_forks_and_touches_nothing(platform, app, mode, flags):
    fork = add_fork(platform)
    platform.configure(JOB, mode=mode, delete_hook={"url": app.url})

    run = platform.run(JOB, *flags)

    assert (run.code, run.outcome) == (0, "planned")
    assert (run.report["forks"]["eligible"], run.report["forks"]["deleted"]) == (1, 0)
    assert is_intact(fork)
    assert app.requests == []


@pytest.mark.layouts("sqlite-files")
def test_forks_false_leaves_forks_alone(platform):
    fork = add_fork(platform)
    platform.configure(JOB, forks=False, retain="7d")

    run = platform.run(JOB)

    assert (run.outcome, run.report["forks"]) == ("ok", None)
    assert is_intact(fork)


@pytest.mark.layouts("sqlite-files", "postgres-renamed")
def test_a_pass_can_be_narrowed_to_a_scope_or_a_tenant(platform):
    first, second, spared = (add_fork(platform, tenant_id=ulid()) for _ in range(3))

    platform.run(JOB, "--scope", first.id)
    assert is_gone(first)
    assert is_intact(second)

    platform.run(JOB, "--tenant", second.tenant_id)
    assert is_gone(second)
    assert is_intact(spared)


@pytest.mark.layouts("sqlite-files")
def test_a_file_goes_with_its_wal_and_shm(platform):
    fork, primary = add_fork(platform), platform.add_scope()
    for suffix in ("-wal", "-shm"):
        fork.store.path.with_name(fork.store.path.name + suffix).write_bytes(b"left open")

    platform.run(JOB)

    assert list((platform.root / "scopes").iterdir()) == [primary.store.path]


@pytest.mark.layouts("sqlite-files")
def test_an_id_cannot_lead_the_deletion_out_of_the_stores_folder(platform):
    outside = platform.root / "precious__x.sqlite"
    outside.write_bytes(b"not a store")
    fork = {"forked_from": ulid(), "expires_at": platform.ago(days=1)}
    platform.add_scope(storage=False, tenant_id="../precious", scope_id="x", **fork)

    platform.run(JOB)

    assert outside.read_bytes() == b"not a store"


@pytest.mark.layouts("sqlite-files")
def test_a_file_that_other_scopes_use_too_is_never_removed(platform):
    primary = platform.add_scope()
    primary.add_event()
    add_fork(platform)
    tenants_file = primary.store.path.with_name(f"{platform.tenant_id}.sqlite")
    shutil.copy(primary.store.path, tenants_file)
    platform.config["fleet"]["stores"] = "sqlite:///scopes/{tenant_id}.sqlite"

    result = platform.sweeper("run", JOB)

    assert result.code in (1, 2)
    assert tenants_file.exists()
    assert platform.directory.values("scopes", "status") == ["active", "active"]


@pytest.mark.layouts("sqlite-files")
def test_a_missing_stores_folder_is_not_taken_for_deleted_storage(platform):
    fork = add_fork(platform)
    (platform.root / "scopes").rename(platform.root / "unmounted")

    run = platform.run(JOB)

    assert (run.code, run.report["forks"]["deleted"]) == (1, 0)
    assert fork.row is not None


@pytest.mark.layouts(shared=True)
def test_a_shared_store_loses_the_forks_rows_in_every_listed_table_and_no_others(platform):
    fork, primary = add_fork(platform), platform.add_scope()
    for scope in (fork, primary):
        scope.add_event()
        scope.store.insert("schedule_state", schedule_op="digest")
        scope.store.insert("machine_snapshots", run_id=ulid(), status="live")

    platform.run(JOB)

    for table in platform.config["fleet"]["scope_tables"]:
        assert platform.directory.values(table, "scope_id") == [primary.id]


@pytest.mark.layouts(shared=True)
def test_with_no_way_to_remove_storage_nothing_is_claimed(platform):
    fork = add_fork(platform)
    del platform.config["fleet"]["scope_tables"]

    result = platform.sweeper("run", JOB, "--json")

    assert result.code in (1, 2)
    assert "scope_tables" in result.stdout + result.stderr
    assert "delete_hook" in result.stdout + result.stderr
    assert is_intact(fork)


@pytest.mark.layouts("postgres-schemas", "postgres-databases")
def test_a_schema_or_a_server_database_is_left_to_the_hook(platform):
    fork = add_fork(platform)
    platform.configure(JOB, delete_hook=None)
    platform.config["fleet"]["scope_tables"] = ["outbox"]

    for run in platform.run(JOB, "--dry-run"), platform.run(JOB):
        assert (run.code, ["delete_hook" in str(error) for error in run.errors]) == (1, [True])
    assert is_intact(fork)
    assert len(fork.store.rows("outbox")) == 1


@pytest.mark.layouts("sqlite-shared", "postgres-shared")
@pytest.mark.parametrize("table", ["ordres", "hook_log"])
def test_a_listed_table_that_is_missing_or_names_no_scope_stops_the_claim(platform, table):
    fork = add_fork(platform)
    platform.config["fleet"]["scope_tables"].append(table)

    result = platform.sweeper("run", JOB, "--json")

    assert result.code in (1, 2)
    assert table in result.stdout + result.stderr
    assert is_intact(fork)


def test_the_delete_hook_is_called_after_the_claim_and_before_the_row_goes(platform, app):
    fork, seen = add_fork(platform), []
    app.respond = lambda request: seen.append(fork.row["status"])
    platform.configure(JOB, delete_hook={"url": app.url})

    assert platform.run(JOB).report["forks"]["deleted"] == 1

    (request,) = app.requests
    assert (request.json["tenantId"], request.json["scopeId"]) == (fork.tenant_id, fork.id)
    assert seen == ["reaped"]
    assert fork.row is None
    assert has_storage(fork), "the storage is the hook's to remove"


@pytest.mark.layouts("sqlite-files", "postgres-shared")
@pytest.mark.parametrize("status", [400, 501])
def test_a_fork_whose_hook_refuses_keeps_its_row_and_stops_no_other(platform, app, status):
    stuck, other = add_fork(platform), add_fork(platform)
    app.respond = lambda request: Reply(status) if request.scope_id == stuck.id else None
    platform.configure(JOB, delete_hook={"url": app.url})

    run = platform.run(JOB)

    assert (run.code, run.outcome, run.report["forks"]["deleted"]) == (1, "partial", 1)
    assert [stuck.id in error["unit"] for error in run.errors] == [True]
    assert (stuck.row["status"], other.row) == ("reaped", None)

    app.respond = lambda request: None
    assert platform.run(JOB).outcome == "ok"
    assert stuck.row is None
    keys = [r.headers["idempotency-key"] for r in app.requests if r.scope_id == stuck.id]
    assert keys == [keys[0]] * 2


@pytest.mark.parametrize("rescue", ["renewed", "promoted"])
def test_a_fork_rescued_after_it_was_selected_survives(platform, app, rescue):
    forks = [add_fork(platform), add_fork(platform)]
    change = {"renewed": {"expires_at": platform.ago(days=-1)}, "promoted": {"forked_from": None}}

    def rescue_the_other(request):
        next(fork for fork in forks if fork.id != request.scope_id).update(**change[rescue])

    app.respond = rescue_the_other
    platform.configure(JOB, concurrency=1, delete_hook={"url": app.url})

    run = platform.run(JOB)

    assert (run.outcome, run.report["forks"]["deleted"], len(app.requests)) == ("ok", 1, 1)
    assert platform.directory.values("scopes", "status") == ["active"]


@pytest.mark.layouts(dialect="postgresql")
def test_a_renewal_that_commits_while_the_claim_waits_for_it_wins(platform):
    fork = add_fork(platform)
    waiting = "SELECT 1 FROM pg_stat_activity WHERE datname = current_database()"
    waiting += " AND wait_event_type = 'Lock'"

    with ThreadPoolExecutor() as pool, platform.directory.transaction() as execute:
        execute("UPDATE {scopes} SET {scopes.expires_at} = now() + interval '1 day'")
        sweep = pool.submit(platform.run, JOB)
        wait_until(lambda: platform.directory.execute(waiting))
        execute("COMMIT")

    assert (sweep.result().outcome, sweep.result().report["forks"]["deleted"]) == ("ok", 0)
    assert is_intact(fork)


def test_a_renewal_after_the_claim_does_not_save_the_fork(platform, app):
    fork = add_fork(platform)
    app.respond = lambda request: fork.update(expires_at=platform.ago(days=-1)) or Reply(400)
    platform.configure(JOB, delete_hook={"url": app.url})
    platform.run(JOB)
    platform.configure(JOB, delete_hook=platform.delete_hook)

    assert platform.run(JOB).report["forks"]["deleted"] == 1
    assert is_gone(fork)


def test_storage_stays_when_the_claim_fails(platform):
    fork = add_fork(platform)

    with refusing(platform.directory, "UPDATE", "scopes"):
        assert platform.run(JOB).code == 1

    assert is_intact(fork)


def test_the_next_pass_removes_a_row_that_outlived_its_storage(platform):
    fork = add_fork(platform)

    with refusing(platform.directory, "DELETE", "scopes"):
        run = platform.run(JOB)
    assert (run.code, run.report["forks"]["deleted"]) == (1, 0)
    assert (fork.row["status"], has_storage(fork)) == ("reaped", False)

    run = platform.run(JOB)
    assert (run.outcome, run.report["forks"]["deleted"]) == ("ok", 1)
    assert is_gone(fork)


@pytest.mark.layouts("sqlite-files", "postgres-shared")
def test_the_next_pass_finishes_after_a_kill_between_claim_and_removal(platform, app):
    fork = add_fork(platform)
    app.respond = app.hang
    platform.configure(JOB, delete_hook={"url": app.url})
    process = platform.spawn("run", JOB)
    wait_until(lambda: app.requests)
    process.stop(signal.SIGKILL)
    assert (fork.row["status"], has_storage(fork)) == ("reaped", True)

    platform.configure(JOB, delete_hook=None)
    platform.advance(timedelta(minutes=2))  # past the dead process's lease

    assert platform.run(JOB).report["forks"]["deleted"] == 1
    assert is_gone(fork)


@pytest.mark.layouts("sqlite-files")
def test_the_claim_writes_the_mapped_value_for_reaped(platform, app):
    fork, seen = add_fork(platform), []
    platform.config["fleet"]["tables"] = {"scopes": {"values": {"reaped": ["GONE"]}}}
    app.respond = lambda request: seen.append(fork.row["status"])
    platform.configure(JOB, delete_hook={"url": app.url})

    platform.run(JOB)

    assert (seen, fork.row) == (["GONE"], None)


@pytest.mark.layouts("sqlite-files", "postgres-shared")
def test_no_fork_is_deleted_if_the_directory_has_no_status_column(platform):
    fork = add_fork(platform)
    platform.directory.execute("ALTER TABLE scopes DROP COLUMN status")

    result = platform.sweeper("run", JOB, "--json")

    assert result.code in (1, 2)
    assert "status" in result.stdout + result.stderr
    assert has_storage(fork)


@pytest.mark.layouts("sqlite-files")
def test_an_unreadable_expiry_is_kept_and_counted(platform):
    forks = [add_fork(platform, expires_at=Raw(value)) for value in ("", "soon", 1_000_000_000)]

    report = platform.run(JOB).report["forks"]

    assert (report["eligible"], report["unreadable"]) == (0, 3)
    assert all(map(is_intact, forks))


@pytest.mark.layouts("sqlite-files", "postgres-shared")
def test_more_forks_than_a_batch_all_go(platform):
    forks = [add_fork(platform) for _ in range(5)]
    platform.configure(JOB, batch=2)

    runs = platform.passes(JOB, "--until-done")

    assert sum(run.report["forks"]["deleted"] for run in runs) == 5
    assert all(map(is_gone, forks))


def test_a_fork_waits_for_a_drain_to_ship_its_events(platform):
    fork = add_fork(platform)
    platform.configure("event-drain", sink="lake")

    assert (platform.run(JOB).report["forks"]["waiting"], is_intact(fork)) == (1, True)
    platform.run("event-drain")
    assert (platform.run(JOB).outcome, is_gone(fork), len(platform.lake())) == ("ok", True, 1)

    fork = add_fork(platform)
    for mode in ("plan", "off"):
        platform.configure("event-drain", mode=mode)
        assert f'the drain has mode = "{mode}"' in platform.run(JOB).warnings[0]
        assert is_intact(fork)


@pytest.mark.layouts("sqlite-files")
def test_a_fork_that_no_drain_can_read_waits_until_it_is_abandoned(platform):
    platform.add_scope()
    (fork := add_fork(platform)).store.corrupt()
    platform.configure("event-drain", sink="lake")

    (warning,) = platform.run(JOB).warnings

    assert fork.store.exists() and "cannot read it" in warning and "`abandon`" in warning
    platform.configure(JOB, abandon=[fork.id])
    assert "is abandoned" in platform.run(JOB).warnings[0] and is_gone(fork)


@pytest.mark.layouts("sqlite-files", "postgres-shared")
@pytest.mark.parametrize("action", ["CASCADE", "SET NULL"])
def test_a_fork_is_kept_while_its_row_would_cascade_into_another_scope(platform, action):
    key = f"source text REFERENCES scopes (scope_id) ON DELETE {action}"
    platform.directory.execute(f"ALTER TABLE scopes ADD COLUMN {key}")
    fork = add_fork(platform)
    child = add_fork(platform, source=fork.id, expires_at=None)

    for run in (platform.run(JOB, "--dry-run"), platform.run(JOB)):
        assert "cascade into a scope" in run.errors[0]["error"]
    assert is_intact(fork) and child.row["source"] == fork.id


@pytest.mark.layouts("sqlite-files")
def test_a_file_that_another_scope_reaches_through_a_link_is_kept(platform):
    primary, fork = platform.add_scope(), add_fork(platform)
    primary.store.path.unlink()
    primary.store.path.symlink_to(fork.store.path)

    assert "through a link" in platform.run(JOB).errors[0]["error"]
    assert is_intact(fork)


def test_a_request_gives_the_forks_cutoff_and_not_that_of_the_runs(platform):
    add_fork(platform)
    platform.configure(JOB, retain="90d", approval={"always": True})

    started = platform.run(JOB).started_at

    [approval] = platform.sweeper("approvals", "--json").lines
    assert approval["cutoff"] == started and f"expired before {started}" in approval["plan"]


@pytest.mark.layouts("sqlite-shared", "postgres-shared")
def test_a_fork_is_kept_while_its_rows_would_cascade_into_another_scopes(platform):
    primary, fork, db = platform.add_scope(), add_fork(platform), platform.directory
    key = "copied integer REFERENCES docs ON DELETE CASCADE"
    db.execute(f"CREATE TABLE docs (id integer PRIMARY KEY, scope_id text, {key})")
    rows = [(1, fork, None), (2, fork, 1), (3, primary, 1)]
    db.insert("docs", *({"id": n, "scope_id": s.id, "copied": c} for n, s, c in rows))
    platform.config["fleet"]["scope_tables"].append("docs")

    assert "cascade into a scope's rows in docs" in platform.run(JOB).errors[0]["error"]
    assert is_intact(fork)
    db.execute("UPDATE docs SET copied = NULL WHERE id = 3")
    assert (platform.run(JOB).outcome, db.execute("SELECT id FROM docs")) == ("ok", [(3,)])


@pytest.mark.layouts("postgres-shared")
def test_through_a_view_a_fork_is_kept_while_it_has_forks(platform):
    fork = add_fork(platform)
    add_fork(platform, forked_from=fork.id, expires_at=None)
    platform.directory.execute("CREATE VIEW seen AS SELECT * FROM scopes")
    platform.config["fleet"]["tables"] = {"scopes": {"name": "seen"}}

    assert "might cascade" in platform.run(JOB).errors[0]["error"] and is_intact(fork)


@pytest.mark.layouts("sqlite-files")
def test_rows_that_name_a_fork_by_another_key_are_its_own(platform):
    db = platform.directory
    db.execute("ALTER TABLE scopes ADD COLUMN n integer")
    db.execute("CREATE UNIQUE INDEX one_n ON scopes (n)")
    db.execute("CREATE TABLE hosts (scope_id integer REFERENCES scopes (n) ON DELETE CASCADE)")
    fork = add_fork(platform, n=7)
    db.execute("INSERT INTO hosts VALUES (7)")

    assert "cascades into hosts" in platform.run(JOB).notes[0] and is_gone(fork)


@pytest.mark.layouts("sqlite-files")
def test_a_fork_whose_app_is_unreachable_waits_however_long(platform, app):
    fork = add_fork(platform, expires_at=platform.ago(hours=1))
    app.respond = lambda request: Reply(503)
    platform.configure("event-drain", sink="lake", source={"url": app.url})

    assert platform.run(JOB).report["forks"]["waiting"] == 1
    platform.advance(timedelta(days=30))
    assert (platform.run(JOB).report["forks"]["waiting"], is_intact(fork)) == (1, True)
