"""The half of snapshot-sweep that deletes runs which ended long ago."""

import signal
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from unittest.mock import ANY

import pytest

from tests.support import Reply, wait_until

pytestmark = pytest.mark.every_layout

JOB = "snapshot-sweep"


@pytest.fixture(autouse=True)
def job(platform):
    platform.configure(JOB, mode="on", retain="7d")


@pytest.fixture
def scope(platform):
    return platform.add_scope()


@pytest.fixture
def add_runs(platform):
    """Adds runs that ended a month ago, unless `columns` say otherwise."""

    def add(scope, *ids, **columns):
        row = {"status": "done", "updated_at": platform.ago(days=30)} | columns
        scope.store.insert("machine_snapshots", *({"run_id": run} | row for run in ids))

    return add


def runs_of(scope):
    return scope.store.values("machine_snapshots", "run_id")


def announced(requests):
    return sorted(run for request in requests for run in request.json["runIds"])


def counts(run, *names):
    return tuple(run.report["runs"][name] for name in names)


def test_old_runs_go_unless_they_are_live_or_pinned(platform, scope, add_runs):
    add_runs(scope, "done", "pinned")
    add_runs(scope, "odd", status="exploded")
    add_runs(scope, "live", "pinned-live", status="live")
    add_runs(scope, "recent", updated_at=platform.ago(days=6))
    scope.store.insert("standing", {"run": "pinned"}, {"run": "pinned-live"})

    run = platform.run(JOB)

    assert (run.code, run.outcome, run.more) == (0, "ok", False)
    assert counts(run, "eligible", "deleted", "pinned") == (2, 2, 1)
    assert set(runs_of(scope)) == {"live", "pinned", "pinned-live", "recent"}
    assert counts(platform.run(JOB), "eligible", "deleted", "pinned") == (0, 0, 1)


@pytest.mark.layouts("sqlite-files", "postgres-shared")
def test_a_run_with_no_status_is_not_known_to_have_ended(platform, scope, add_runs):
    add_runs(scope, "unknown", status=None)

    assert counts(platform.run(JOB), "deleted") == (0,)
    assert runs_of(scope) == ["unknown"]


@pytest.mark.layouts("sqlite-files", "postgres-shared")
def test_runs_with_a_status_mapped_to_live_are_kept(platform, scope, add_runs):
    values = {"values": {"live": ["RUNNING", "WAITING"]}}
    platform.config["fleet"]["tables"] = {"machine_snapshots": values}
    for status in ("RUNNING", "WAITING", "DONE"):
        add_runs(scope, status, status=status)

    platform.run(JOB)

    assert runs_of(scope) == ["RUNNING", "WAITING"]


def test_the_optional_tables_may_be_absent_and_pinned_is_then_unknown(platform, scope, add_runs):
    add_runs(scope, "old", machine_key="m")
    for table in ("standing", "run_machines", "hook_log"):
        platform.drop_table(table)

    run = platform.run(JOB)

    assert (run.outcome, *counts(run, "deleted", "pinned")) == ("ok", 1, None)


@pytest.mark.layouts(renamed=True)
def test_a_standing_table_that_the_config_names_must_exist(platform, scope, add_runs):
    add_runs(scope, "maybe-pinned")
    scope.store.execute("DROP TABLE {standing}")

    assert platform.sweeper("run", JOB).code in (1, 2)
    assert runs_of(scope) == ["maybe-pinned"]


@pytest.mark.layouts("sqlite-files", "postgres-shared")
def test_a_null_among_the_pins_does_not_pin_everything(platform, scope, add_runs):
    add_runs(scope, "old")
    scope.store.execute("DROP TABLE standing")
    scope.store.execute("CREATE TABLE standing (run text)")
    scope.store.insert("standing", run=None)

    assert counts(platform.run(JOB), "deleted", "pinned") == (1, 0)


def test_a_machine_goes_with_the_last_run_that_used_it(platform, scope, add_runs):
    machines = ["never-used", "of-live", "of-old", "of-pinned"]
    scope.store.insert("run_machines", *({"key": key} for key in machines))
    add_runs(scope, "a", "b", "c", machine_key="of-old")
    add_runs(scope, "d", machine_key="of-live")
    add_runs(scope, "e", machine_key="of-live", status="live")
    add_runs(scope, "f", "pinned", machine_key="of-pinned")
    add_runs(scope, "no-machine", status="live")
    scope.store.insert("standing", run="pinned")
    platform.configure(JOB, batch=2)

    platform.passes(JOB, "--until-done")

    assert scope.store.values("run_machines", "key") == ["never-used", "of-live", "of-pinned"]


@pytest.mark.layouts(shared=True)
def test_a_machine_that_another_scope_uses_survives(platform, scope, add_runs):
    scope.store.insert("run_machines", key="m")
    add_runs(scope, "mine", machine_key="m")
    add_runs(platform.add_scope(), "theirs", machine_key="m")

    platform.run(JOB, "--scope", scope.id)

    assert platform.directory.values("machine_snapshots", "run_id") == ["theirs"]
    assert platform.directory.values("run_machines", "key") == ["m"]


@pytest.mark.layouts("sqlite-shared", "postgres-shared")
def test_scopes_of_a_shared_store_may_use_the_same_run_id(platform, scope, add_runs):
    other = platform.add_scope()
    scope.store.execute("DROP TABLE machine_snapshots")
    scope.store.execute(
        "CREATE TABLE machine_snapshots (run_id text, status text, updated_at timestamptz,"
        " scope_id text, PRIMARY KEY (scope_id, run_id))"
    )
    add_runs(scope, "1", "2")
    add_runs(other, "1", status="live")
    add_runs(other, "2")

    assert counts(platform.run(JOB, "--scope", scope.id), "deleted") == (2,)
    assert (runs_of(scope), runs_of(other)) == ([], ["1", "2"])


@pytest.mark.layouts("sqlite-files", "postgres-shared")
def test_runs_stay_and_go_unannounced_when_their_machines_cannot_be_deleted(
    platform, scope, add_runs, app
):
    add_runs(scope, "old", machine_key="m")
    scope.store.insert("run_machines", key="m")
    scope.store.execute("CREATE TABLE notes (machine text REFERENCES run_machines)")
    scope.store.insert("notes", machine="m")
    platform.configure(JOB, on_deleted={"url": app.url})

    assert platform.run(JOB).code == 1
    assert runs_of(scope) == ["old"]

    scope.store.update("machine_snapshots", {"status": "live"})
    assert platform.run(JOB).outcome == "ok"
    assert app.requests == []


def test_hook_log_lines_go_by_the_same_cutoff(platform, scope):
    times = [platform.ago(days=8), platform.ago(days=6), None, platform.ago(days=9)]
    scope.store.insert("hook_log", *({"id": n, "at": at} for n, at in enumerate(times)))
    platform.configure(JOB, batch=1)

    platform.passes(JOB, "--until-done")

    assert scope.store.values("hook_log", "id") == [1, 2]


@pytest.mark.layouts("sqlite-shared", "postgres-renamed")
def test_a_narrowed_pass_spares_log_lines_that_may_be_another_scopes(platform, scope):
    scope.store.insert("hook_log", id=1, at=platform.ago(days=8))

    assert platform.run(JOB, "--scope", scope.id).outcome == "ok"
    assert scope.store.values("hook_log", "id") == [1]


def test_a_plan_counts_by_status_and_touches_nothing(platform, scope, add_runs, app):
    add_runs(scope, "a", "b", machine_key="m")
    add_runs(scope, "c", status="failed")
    add_runs(scope, "d", status="live")
    scope.store.insert("run_machines", key="m")
    scope.store.insert("hook_log", id=1, at=platform.ago(days=8))
    tables = ("machine_snapshots", "run_machines", "hook_log")
    before = [scope.store.rows(table) for table in tables]
    platform.configure(JOB, batch=1, on_deleted={"url": app.url})

    run = platform.run(JOB, "--dry-run")

    assert (run.code, run.outcome) == (0, "planned")
    assert counts(run, "eligible", "deleted", "by_status") == (3, 0, {"done": 2, "failed": 1})
    assert [scope.store.rows(table) for table in tables] == before
    assert app.requests == []


@pytest.mark.layouts("postgres-shared")
def test_a_plan_needs_no_right_to_write(platform, scope, add_runs):
    add_runs(scope, "old")
    platform.add_scope(kind="preview", expires_at=platform.ago(days=1))
    name = platform.directory.engine.url.database
    platform.directory.execute(f'ALTER DATABASE "{name}" SET default_transaction_read_only = on')

    run = platform.run(JOB, "--dry-run")

    assert run.outcome == "planned"
    assert (run.report["forks"]["eligible"], run.report["runs"]["eligible"]) == (1, 1)


def test_on_deleted_is_called_for_each_scope_after_the_delete(platform, scope, add_runs, app):
    other, left = platform.add_scope(), []
    add_runs(scope, "a", "b", "it's; --")
    add_runs(other, "c")
    add_runs(other, "live", status="live")
    app.respond = lambda request: left.extend(
        set(request.json["runIds"]) & {*runs_of(scope), *runs_of(other)}
    )
    platform.configure(JOB, batch=2, on_deleted={"url": app.url})

    platform.passes(JOB, "--until-done")
    platform.run(JOB)

    assert announced(r for r in app.requests if r.scope_id == scope.id) == ["a", "b", "it's; --"]
    assert [r.json for r in app.requests if r.scope_id == other.id] == [
        {"tenantId": other.tenant_id, "scopeId": other.id, "runIds": ["c"], "lineage": ANY}
    ]
    assert len({r.headers["idempotency-key"] for r in app.requests}) == len(app.requests)
    assert left == []


@pytest.mark.parametrize("status", [400, 501])
def test_ids_that_on_deleted_refused_are_sent_again(platform, scope, add_runs, app, status):
    add_runs(scope, "a", "b")
    app.respond = lambda request: Reply(status)
    platform.configure(JOB, on_deleted={"url": app.url})

    run = platform.run(JOB)
    assert (run.code, *counts(run, "deleted")) == (1, 2)

    app.respond = lambda request: None
    platform.run(JOB, "--dry-run")
    assert platform.run(JOB).outcome == "ok"
    platform.run(JOB)

    refused, accepted = app.requests
    assert announced([accepted]) == ["a", "b"]
    assert accepted.headers["idempotency-key"] == refused.headers["idempotency-key"]


@pytest.mark.layouts("sqlite-files", "postgres-shared")
def test_ids_reach_on_deleted_even_if_their_scope_has_gone_since(platform, add_runs, app):
    preview = platform.add_scope(kind="preview")
    add_runs(preview, "a")
    app.respond = lambda request: Reply(400)
    platform.configure(JOB, on_deleted={"url": app.url + "/{vertical}"})
    platform.run(JOB)

    preview.update(expires_at=platform.ago(days=1))
    app.respond = lambda request: None

    assert platform.run(JOB).outcome == "ok"
    assert preview.row is None
    first, second = ((r.path, r.json | {"lineage": None}) for r in app.requests)
    assert (first[0], second) == ("/shop", first)


@pytest.mark.layouts("sqlite-files", "postgres-shared")
def test_ids_reach_on_deleted_after_a_kill_that_follows_the_delete(platform, scope, add_runs, app):
    add_runs(scope, "a", "b")
    app.respond = app.hang
    platform.configure(JOB, on_deleted={"url": app.url})
    process = platform.spawn("run", JOB)
    wait_until(lambda: app.requests)
    process.stop(signal.SIGKILL)
    assert runs_of(scope) == []

    app.respond = lambda request: None
    platform.advance(timedelta(minutes=2))  # past the dead process's lease

    assert platform.run(JOB).outcome == "ok"
    assert announced(app.requests[1:]) == ["a", "b"]


@pytest.mark.layouts("sqlite-files", "postgres-shared")
def test_a_delete_that_fails_at_commit_is_never_announced(platform, scope, add_runs, app):
    add_runs(scope, "a")
    scope.store.execute(
        "CREATE TABLE notes (run text REFERENCES machine_snapshots DEFERRABLE INITIALLY DEFERRED)"
    )
    scope.store.insert("notes", run="a")
    platform.configure(JOB, on_deleted={"url": app.url})
    run = platform.run(JOB)
    assert (run.code, runs_of(scope)) == (1, ["a"])

    scope.store.insert("standing", run="a")
    scope.update(status="provisioning")  # for one pass its store is not listed
    platform.run(JOB)
    scope.update(status="active")

    assert platform.run(JOB).outcome == "ok"
    assert app.requests == []


@pytest.mark.layouts(dialect="postgresql")
def test_a_run_revived_while_the_delete_waits_is_kept_and_not_announced(
    platform, scope, add_runs, app
):
    add_runs(scope, "old", "revived")
    platform.configure(JOB, on_deleted={"url": app.url})
    waiting = "SELECT 1 FROM pg_stat_activity WHERE datname = current_database()"
    waiting += " AND wait_event_type = 'Lock'"

    with ThreadPoolExecutor() as pool, scope.store.transaction() as execute:
        execute(
            "UPDATE {machine_snapshots} SET {machine_snapshots.status} = 'live'"
            " WHERE {machine_snapshots.run_id} = 'revived'"
        )
        sweep = pool.submit(platform.run, JOB)
        wait_until(lambda: sweep.done() or scope.store.execute(waiting))
        execute("COMMIT")

    assert counts(sweep.result(), "deleted") == (1,)
    assert (runs_of(scope), announced(app.requests)) == (["revived"], ["old"])


def test_a_run_pinned_between_batches_is_kept(platform, scope, add_runs, app):
    add_runs(scope, "a", "b")
    app.respond = lambda request: scope.store.insert("standing", run=runs_of(scope)[0])
    platform.configure(JOB, batch=1, on_deleted={"url": app.url})

    run = platform.run(JOB)

    assert (run.outcome, *counts(run, "deleted")) == ("ok", 1)
    assert runs_of(scope) == scope.store.values("standing", "run")


@pytest.mark.layouts("sqlite-files", "postgres-shared")
def test_a_pause_stops_the_deletion_between_batches(platform, scope, add_runs, app):
    add_runs(scope, *map(str, range(400)))
    app.respond = app.hang
    platform.configure(JOB, batch=1, on_deleted={"url": app.url})
    process = platform.spawn("run", JOB, "--json")
    wait_until(lambda: app.requests)

    assert platform.sweeper("pause", JOB).code == 0
    app.release()

    run = process.result().json
    assert run["outcome"] in ("held", "interrupted")
    assert 0 < run["report"]["runs"]["deleted"] == 400 - len(runs_of(scope)) < 400


@pytest.mark.layouts(shared=False)
def test_a_missing_or_corrupt_store_fails_alone_and_is_not_created(platform, scope, add_runs):
    missing, corrupt = platform.add_scope(storage=False), platform.add_scope()
    corrupt.store.corrupt()
    platform.add_scope(storage=False, status="provisioning")
    add_runs(scope, "old")

    run = platform.run(JOB)

    assert (run.code, run.outcome, run.error_count) == (1, "partial", 2)
    assert runs_of(scope) == []
    assert not missing.store.exists()


@pytest.mark.layouts("sqlite-files")
def test_a_job_whose_only_store_is_down_has_failed(platform):
    platform.add_scope()
    platform.config["fleet"]["stores"] = "sqlite:///nowhere.sqlite"
    platform.configure(JOB, forks=False)

    run = platform.run(JOB)

    assert (run.code, run.outcome) == (1, "failed")


@pytest.mark.layouts("sqlite-files")
def test_without_retain_no_run_is_deleted(platform, scope, add_runs):
    add_runs(scope, "old")
    platform.configure(JOB, retain=None)

    assert platform.run(JOB).report["runs"] is None
    assert runs_of(scope) == ["old"]


@pytest.mark.layouts("sqlite-files")
@pytest.mark.parametrize(
    ("key", "value"),
    [("retain", v) for v in ("0s", "0d", 0, "7", 7, "-1d")] + [("batch", 0), ("retian", "7d")],
)
def test_a_dangerous_setting_is_refused(platform, scope, add_runs, key, value):
    add_runs(scope, "old")
    platform.configure(JOB, **{key: value})

    result = platform.sweeper("run", JOB)

    assert result.code == 2
    assert key in result.stderr
    assert runs_of(scope) == ["old"]


@pytest.mark.layouts("sqlite-files", "postgres-shared")
def test_a_delete_that_would_cascade_is_refused(platform, scope, add_runs):
    add_runs(scope, "done")
    scope.store.execute("CREATE UNIQUE INDEX one_run ON machine_snapshots (run_id)")
    key = "REFERENCES machine_snapshots (run_id) ON DELETE CASCADE"
    scope.store.execute(f"CREATE TABLE invoices (run text {key})")

    for run in (platform.run(JOB, "--dry-run"), platform.run(JOB)):
        assert run.code == 1 and "would cascade into" in str(run)
    assert (runs_of(scope), platform.sweeper("doctor").code) == (["done"], 1)


@pytest.mark.layouts("sqlite-files")
def test_a_trigger_that_keeps_runs_causes_an_error(platform, scope, add_runs):
    add_runs(scope, "done")
    keep = "BEFORE DELETE ON machine_snapshots BEGIN SELECT RAISE(IGNORE); END"
    scope.store.execute(f"CREATE TRIGGER keep {keep}")

    assert "a trigger or policy" in platform.run(JOB).errors[0]["error"]
