import signal
import socket
import threading
from collections import Counter
from datetime import timedelta
from unittest.mock import ANY

import pytest

from tests.support import Reply, ulid, wait_until

pytestmark = pytest.mark.every_layout

JOB = "provision-reconcile"
PAST_ANY_BACKOFF = timedelta(hours=2)

# For behaviour that no table or dialect has a part in.
one_layout = pytest.mark.layouts("sqlite-shared")
each_dialect = pytest.mark.layouts("sqlite-shared", "postgres-shared")


@pytest.fixture(autouse=True)
def configured(platform, app):
    platform.configure(JOB, hook={"url": f"{app.url}/reconcile"})


def add_behind(platform, count=1, **columns):
    """Scopes that run v2 and were provisioned at v1. The job never opens a store."""
    return platform.add_scopes(count, storage=False, **{"vertical_version_id": "v2"} | columns)


def reconcile(platform, *flags):
    """One pass, which must account for every scope that is behind."""
    run = platform.run(JOB, *flags)
    report = run.report
    handled = report["reconciled"] + report["failed"] + report["unsupported"]["count"]
    assert report["behind"] == handled + report["deferred"]
    assert report["backing_off"] <= report["deferred"]
    return run


def report(behind=0, reconciled=0, failed=0, unsupported=(), deferred=0, backing_off=0):
    return {
        "behind": behind,
        "reconciled": reconciled,
        "failed": failed,
        "unsupported": {"count": len(unsupported), "scope_ids": ids(unsupported)},
        "deferred": deferred,
        "backing_off": backing_off,
        "backlog": behind - reconciled,
    }


def ids(scopes):
    return [scope.id for scope in scopes]


def receipt(scope):
    return scope.row["provisioned_version_id"]


def answer(app, status, scopes):
    """Give these scopes that status, and succeed for the others."""
    chosen = set(ids(scopes))
    app.respond = lambda request: Reply(status if request.scope_id in chosen else 204)


def called_by_next_pass(platform, app):
    app.requests.clear()
    reconcile(platform)
    return sorted(set(app.scope_ids))


# Which scopes are behind


def test_a_scope_that_is_behind_is_provisioned_once_and_only_its_receipt_changes(platform, app):
    [scope], current = add_behind(platform), platform.add_scope()
    before = scope.row, current.row

    first, second = reconcile(platform), reconcile(platform)

    assert (first.code, first.outcome, first.more) == (0, "ok", False)
    assert (first.report, second.report) == (report(behind=1, reconciled=1), report())
    assert (scope.row, current.row) == (before[0] | {"provisioned_version_id": "v2"}, before[1])
    [request] = app.requests
    assert (request.method, request.path) == ("POST", "/reconcile")
    assert request.json == {
        "tenantId": scope.tenant_id,
        "scopeId": scope.id,
        "expectedVersion": "v2",
        "lineage": ANY,
    }


def test_only_active_primaries_with_a_version_and_no_failed_migration_are_candidates(platform, app):
    candidates = [
        *add_behind(platform, provisioned_version_id=None),
        *add_behind(platform, kind=None),
        *add_behind(platform, provisioned_version_id="v3"),  # rolled back
    ]
    for status in ("provisioning", "suspended", "archived", "reaped", None):
        add_behind(platform, status=status)
    add_behind(platform, forked_from=candidates[0].id)
    add_behind(platform, kind="preview")
    add_behind(platform, migration_failed_version="v2")
    add_behind(platform, vertical_version_id=None)
    add_behind(platform, vertical_version_id=None, provisioned_version_id=None)

    assert reconcile(platform).report == report(behind=3, reconciled=3)
    assert sorted(app.scope_ids) == ids(candidates)


def test_the_verticals_version_runs_only_where_the_scope_is_served_by_its_ref(platform, app):
    platform.directory.insert(
        "verticals",
        {"slug": "shop", "serving_ref": "blue", "serving_version_id": "v9"},
        {"slug": "no-version", "serving_ref": "blue"},
        {"slug": "no-ref", "serving_version_id": "v9"},
    )
    cases = [
        ("v9", {"serving_ref": "blue"}),
        ("v9", {"serving_ref": "blue", "vertical_version_id": None}),
        ("v9", {"serving_ref": "blue", "provisioned_version_id": "v2"}),
        ("v2", {"serving_ref": "green"}),
        ("v2", {"serving_ref": None}),
        ("v2", {"serving_ref": "blue", "vertical": "no-version"}),
        ("v2", {"serving_ref": None, "vertical": "no-ref"}),
        ("v2", {"serving_ref": "blue", "vertical": "unlisted"}),
        ("v2", {"serving_ref": "blue", "vertical": None}),
    ]
    expected = {add_behind(platform, **columns)[0].id: version for version, columns in cases}
    add_behind(platform, serving_ref="blue", provisioned_version_id="v9")

    reconcile(platform)

    assert {r.scope_id: r.json["expectedVersion"] for r in app.requests} == expected
    assert platform.directory.values("scopes", "provisioned_version_id") == [
        *expected.values(),
        "v9",
    ]


def test_a_platform_without_verticals_goes_by_the_scopes_own_version(platform):
    platform.drop_table("verticals")
    [scope] = add_behind(platform, serving_ref="blue")

    assert reconcile(platform).report == report(behind=1, reconciled=1)
    assert receipt(scope) == "v2"


@each_dialect
def test_optional_columns_that_are_absent_read_as_null(platform):
    [scope] = add_behind(platform)
    for column in ("status", "kind", "forked_from", "serving_ref", "migration_failed_version"):
        platform.directory.execute(f"ALTER TABLE scopes DROP COLUMN {column}")

    assert reconcile(platform).report == report(behind=1, reconciled=1)
    assert receipt(scope) == "v2"


@each_dialect
def test_no_hook_is_called_when_there_is_no_column_for_the_receipt(platform, app):
    add_behind(platform)
    platform.directory.execute("ALTER TABLE scopes DROP COLUMN provisioned_version_id")

    result = platform.sweeper("run", JOB, "--json")

    assert result.code in (1, 2)
    assert "provisioned_version_id" in result.stdout + result.stderr
    assert app.requests == []


def test_a_pass_can_be_narrowed_to_a_scope_or_a_tenant(platform, app):
    first, _ = add_behind(platform, 2)
    others = add_behind(platform, 2, tenant_id=ulid())

    assert reconcile(platform, "--scope", first.id).report == report(behind=1, reconciled=1)
    assert reconcile(platform, "--tenant", others[0].tenant_id).report["reconciled"] == 2
    assert sorted(app.scope_ids) == ids([first, *others])


# The window


@pytest.mark.parametrize("window", ["fair", "random"])
@each_dialect
def test_120_healthy_scopes_take_passes_of_50_50_and_20(platform, app, window):
    platform.configure(JOB, window=window)
    scopes = add_behind(platform, 120)

    passes = platform.passes(JOB, "--until-done")

    assert [(run.report, run.more) for run in passes] == [
        (report(behind=120, reconciled=50, deferred=70), True),
        (report(behind=70, reconciled=50, deferred=20), True),
        (report(behind=20, reconciled=20), False),
    ]
    assert sorted(app.scope_ids) == ids(scopes)


@one_layout
@pytest.mark.parametrize("window", ["fair", "random"])
def test_a_batch_of_zero_only_counts(platform, app, window):
    platform.configure(JOB, batch=0, window=window)
    add_behind(platform, 3)

    [run] = platform.passes(JOB, "--until-done")

    assert (run.outcome, run.report) == ("ok", report(behind=3, deferred=3))
    assert app.requests == []


@each_dialect
def test_the_fair_window_takes_the_never_tried_and_then_the_least_recently_tried(platform, app):
    platform.configure(JOB, batch=2)
    scopes = add_behind(platform, 6)
    answer(app, 400, scopes)

    windows = []
    for _ in range(6):
        windows.append(called_by_next_pass(platform, app))
        platform.advance(PAST_ANY_BACKOFF)

    assert windows == [ids(scopes[:2]), ids(scopes[2:4]), ids(scopes[4:])] * 2


@one_layout
def test_failing_scopes_cannot_crowd_out_healthy_ones(platform, app):
    platform.configure(JOB, batch=3)
    broken, healthy = add_behind(platform, 3), add_behind(platform, 3)
    answer(app, 400, broken)

    reconcile(platform)

    assert called_by_next_pass(platform, app) == ids(healthy)


@one_layout
def test_new_scopes_go_ahead_of_failing_ones_in_every_second_pass(platform, app):
    platform.configure(JOB, batch=2)
    broken = add_behind(platform, 6)
    answer(app, 400, broken)
    for _ in range(3):
        called_by_next_pass(platform, app)
    new = add_behind(platform, 6)

    windows = [called_by_next_pass(platform, app) for _ in range(6)]

    assert windows[0::2] == [ids(new[:2]), ids(new[2:4]), ids(new[4:])]
    assert windows[1::2] == [ids(broken[:2]), ids(broken[2:4]), ids(broken[4:])]


@one_layout
def test_the_random_window_is_a_run_of_consecutive_ids_that_wraps(platform, app):
    platform.configure(JOB, batch=4, window="random")
    ring = ids(add_behind(platform, 5))
    runs = {tuple(sorted((ring * 2)[start : start + 4])) for start in range(5)}

    seen = set()

    def three_windows_were_seen():  # only two of the five do not wrap
        seen.add(tuple(called_by_next_pass(platform, app)))
        platform.directory.update("scopes", {"provisioned_version_id": "v1"})
        return len(seen) >= 3

    wait_until(three_windows_were_seen)
    assert seen <= runs


@one_layout
def test_scopes_that_a_stopped_pass_did_not_reach_are_deferred(platform, app):
    platform.configure(JOB, concurrency=1, budget="1s")
    add_behind(platform, 50)
    app.respond = lambda request: threading.Event().wait(0.1) or None  # a slow app

    run = reconcile(platform)

    assert run.more
    assert run.report["deferred"] == 50 - len(set(app.scope_ids)) > 0


# The hook and the receipt


def test_the_receipt_is_the_version_read_before_the_call(platform, app):
    [scope] = add_behind(platform)
    app.respond = lambda request: scope.update(vertical_version_id="v3")

    reconcile(platform)
    assert receipt(scope) == "v2"

    reconcile(platform)
    assert receipt(scope) == "v3"


@each_dialect
def test_a_scope_that_leaves_the_directory_during_the_call_is_not_reconciled(platform, app):
    add_behind(platform)
    app.respond = lambda request: platform.directory.delete("scopes")

    assert reconcile(platform).report == report(behind=1, failed=1)


@one_layout
@pytest.mark.parametrize("reply", [Reply(204), Reply(200, {}), Reply(201, {"version": "v2"})])
def test_204_or_a_json_answer_is_success(platform, app, reply):
    [scope] = add_behind(platform)
    app.respond = lambda request: reply

    assert reconcile(platform).outcome == "ok"
    assert receipt(scope) == "v2"


@one_layout
@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (Reply(200, {"version": "v1"}), "v1"),
        (Reply(200, b"<html>Sign in</html>"), "JSON"),
        (Reply(200), "JSON"),
        (Reply(307, headers={"location": "/elsewhere"}), "307"),
        (Reply(409), "409"),
        (Reply(500), "500"),
    ],
)
def test_any_other_answer_fails_that_scope_alone(platform, app, reply, cause):
    broken, healthy = add_behind(platform, 2)
    app.respond = lambda request: reply if request.scope_id == broken.id else None

    run = reconcile(platform)

    assert (run.code, run.outcome, run.more) == (1, "partial", True)
    assert run.report == report(behind=2, reconciled=1, failed=1)
    assert [(e["unit"], cause in e["error"]) for e in run.errors] == [(broken.id, True)]
    assert (receipt(broken), receipt(healthy)) == ("v1", "v2")
    assert {request.path for request in app.requests} == {"/reconcile"}


@each_dialect
def test_versions_may_be_integers(platform, app):
    for column in ("vertical_version_id", "provisioned_version_id"):
        platform.directory.execute(f"ALTER TABLE scopes DROP COLUMN {column}")
        platform.directory.execute(f"ALTER TABLE scopes ADD COLUMN {column} integer")
    platform.drop_table("verticals")
    [scope] = add_behind(platform, vertical_version_id=2, provisioned_version_id=1)
    app.respond = lambda request: Reply(200, {"version": 2})

    assert reconcile(platform).report == report(behind=1, reconciled=1)
    assert receipt(scope) == 2


@one_layout
def test_a_transient_error_is_retried_within_the_pass_under_one_key(platform, app):
    add_behind(platform)
    app.respond = lambda request: Reply(503 if len(app.requests) == 1 else 204)

    assert reconcile(platform).report == report(behind=1, reconciled=1)
    first, second = (request.headers["idempotency-key"] for request in app.requests)
    assert first == second


@one_layout
def test_the_idempotency_key_follows_the_scope_and_the_target_version(platform, app):
    scopes = add_behind(platform, 2)
    answer(app, 400, scopes)

    reconcile(platform)
    reconcile(platform)
    platform.directory.update("scopes", {"vertical_version_id": "v3"})
    reconcile(platform)

    uses = Counter(request.headers["idempotency-key"] for request in app.requests)
    assert sorted(uses.values()) == [1, 1, 2, 2]


@one_layout
def test_directory_values_stay_text_in_the_url_and_the_token_stays_secret(platform, app):
    (platform.root / "token").write_text("s3cret-token\n")
    headers = {"authorization": "Bearer ${file:token}"}
    platform.configure(JOB, hook={"url": app.url + "/{vertical}/reconcile", "headers": headers})
    add_behind(platform, vertical="a/b?c#d")
    app.respond = lambda request: Reply(401, request.headers)

    result = platform.sweeper("run", JOB, "--json")

    [request] = app.requests
    assert request.path == "/a%2Fb%3Fc%23d/reconcile"
    assert request.headers["authorization"] == "Bearer s3cret-token"
    assert "s3cret-token" not in result.stdout + result.stderr
    assert b"s3cret-token" not in b"".join(p.read_bytes() for p in platform.root.glob("state.db*"))


@one_layout
def test_a_hook_that_hangs_fails_only_its_own_scope(platform, app):
    platform.configure(JOB, hook={"url": app.url, "timeout": "500ms"}, concurrency=1)
    stuck, *_ = add_behind(platform, 3)
    app.respond = lambda request: app.hang() if request.scope_id == stuck.id else None

    assert reconcile(platform).report == report(behind=3, reconciled=2, failed=1)
    assert receipt(stuck) == "v1"


@one_layout
def test_an_app_that_is_down_fails_its_scopes(platform):
    [scope] = add_behind(platform)
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        platform.configure(JOB, hook={"url": f"http://127.0.0.1:{not_listening.getsockname()[1]}"})

        run = reconcile(platform)

    assert (run.outcome, run.report["failed"], receipt(scope)) == ("failed", 1, "v1")


@one_layout
def test_a_python_callable_can_be_the_hook(platform):
    healthy, old, broken = add_behind(platform, 3)
    (platform.root / "reconcile_hook.py").write_text(
        "import sweeper\n"
        "def provision(body):\n"
        f"    if body['scopeId'] == {old.id!r}: raise sweeper.Unsupported\n"
        f"    if body['scopeId'] == {broken.id!r}: raise ValueError('no such plan')\n"
        "    return {'version': body['expectedVersion']}\n"
    )
    platform.configure(JOB, hook={"call": "reconcile_hook:provision"})

    run = reconcile(platform)

    assert run.report == report(behind=3, reconciled=1, failed=1, unsupported=[old])
    assert "no such plan" in run.errors[0]["error"]
    assert [receipt(scope) for scope in (healthy, old, broken)] == ["v2", "v1", "v1"]


@one_layout
def test_a_scope_whose_call_keeps_killing_the_process_is_tried_last(platform, app):
    platform.configure(JOB, batch=1)
    fatal, healthy = add_behind(platform, 2)
    platform.config["state"]["lease"] = "3s"

    # The first death makes the next pass record its attempts, and the second names the scope.
    for _ in range(2):
        app.requests.clear()
        app.respond = app.hang
        process = platform.spawn("run", JOB, "--wait")
        wait_until(lambda: app.requests)
        process.stop(signal.SIGKILL)
    answer(app, 400, [fatal])
    platform.advance(PAST_ANY_BACKOFF)

    assert called_by_next_pass(platform, app) == [healthy.id]
    assert receipt(fatal) == "v1"


# Backoff


@each_dialect
def test_a_failing_scope_is_tried_again_at_once_and_then_backs_off(platform, app):
    [scope] = add_behind(platform)
    answer(app, 400, [scope])

    first, second, third = (reconcile(platform) for _ in range(3))

    assert [run.more for run in (first, second, third)] == [True, False, False]
    assert first.report == second.report == report(behind=1, failed=1)
    assert (third.outcome, third.report) == ("failed", report(1, deferred=1, backing_off=1))
    assert len(app.requests) == 2

    answer(app, 400, [])
    platform.advance(timedelta(minutes=2))
    assert (reconcile(platform).outcome, receipt(scope)) == ("ok", "v2")


@each_dialect
def test_501_is_unsupported_and_asked_again_under_backoff(platform, app):
    [scope] = add_behind(platform)
    answer(app, 501, [scope])

    first, _, third = (reconcile(platform) for _ in range(3))

    assert (first.code, first.outcome, first.more, first.errors) == (0, "ok", False, [])
    assert first.report == report(behind=1, unsupported=[scope])
    assert (third.outcome, third.more) == ("ok", False)
    assert third.report == report(behind=1, deferred=1, backing_off=1)
    assert receipt(scope) == "v1"

    answer(app, 501, [])
    platform.advance(PAST_ANY_BACKOFF)
    assert reconcile(platform).report == report(behind=1, reconciled=1)


@one_layout
def test_lists_stop_at_50_while_their_counts_are_exact(platform, app):
    platform.configure(JOB, batch=110)
    old = set(ids(add_behind(platform, 110)[:55]))
    app.respond = lambda request: Reply(501 if request.scope_id in old else 400)

    run = reconcile(platform)

    unsupported = run.report["unsupported"]
    assert (unsupported["count"], len(unsupported["scope_ids"])) == (55, 50)
    assert (run.error_count, len(run.errors)) == (55, 50)


@pytest.fixture
def backing_off(platform, app):
    """A scope that has failed twice, and an app that goes on refusing it."""
    [scope] = add_behind(platform)
    answer(app, 400, [scope])
    reconcile(platform)
    reconcile(platform)
    return scope


@one_layout
@pytest.mark.parametrize("window", ["fair", "random"])
def test_a_scope_in_backoff_takes_no_place_in_the_window(platform, backing_off, window):
    platform.configure(JOB, batch=2, window=window)
    add_behind(platform, 2)

    assert reconcile(platform).report == report(3, reconciled=2, deferred=1, backing_off=1)


@one_layout
def test_naming_a_scope_overrides_its_backoff(platform, backing_off):
    assert reconcile(platform, "--scope", backing_off.id).report == report(behind=1, failed=1)


@each_dialect
def test_a_new_target_version_resets_the_backoff(platform, backing_off):
    backing_off.update(vertical_version_id="v3")

    assert [reconcile(platform).report["failed"] for _ in range(3)] == [1, 1, 0]


@one_layout
def test_success_resets_the_backoff(platform, app, backing_off):
    answer(app, 400, [])
    reconcile(platform, "--scope", backing_off.id)
    backing_off.update(provisioned_version_id="v1")
    answer(app, 400, [backing_off])

    assert [reconcile(platform).report["failed"] for _ in range(3)] == [1, 1, 0]


@one_layout
def test_a_scope_that_is_no_longer_behind_is_no_longer_failing(platform, backing_off):
    assert backing_off.id in platform.sweeper("failing", "--json").stdout
    backing_off.update(status="archived")

    assert reconcile(platform).outcome == "ok"
    assert backing_off.id not in platform.sweeper("failing", "--json").stdout


# Plans and mistakes


@pytest.mark.parametrize(("mode", "flags"), [("on", ["--dry-run"]), ("plan", [])])
@each_dialect
def test_a_plan_calls_no_hook_and_records_no_attempt(platform, app, mode, flags):
    platform.configure(JOB, mode=mode, batch=1)
    scopes = add_behind(platform, 2)

    run = reconcile(platform, *flags)

    assert (run.code, run.outcome, run.report) == (0, "planned", report(behind=2, deferred=2))
    assert (app.requests, [receipt(scope) for scope in scopes]) == ([], ["v1", "v1"])
    platform.configure(JOB, mode="on")
    assert called_by_next_pass(platform, app) == [scopes[0].id]


@pytest.mark.layouts("postgres-shared")
def test_a_plan_needs_only_read_access(platform):
    add_behind(platform)
    platform.config["fleet"]["directory"] = platform.directory.read_only_url()

    run = reconcile(platform, "--dry-run")

    assert (run.outcome, run.report["behind"]) == ("planned", 1)


@pytest.mark.layouts("sqlite-files")
def test_a_missing_directory_fails_the_pass_and_is_not_created(platform):
    platform.directory.path.unlink()

    run = platform.run(JOB)

    assert (run.code, run.outcome) == (1, "failed")
    assert not platform.directory.path.exists()


@one_layout
@pytest.mark.parametrize(
    ("key", "value"), [("hook", None), ("window", "newest"), ("batch", -1), ("batch", 1.5)]
)
def test_a_config_mistake_names_its_key(platform, key, value):
    platform.configure(JOB, **{key: value})

    result = platform.sweeper("run", JOB)

    assert (result.code, key in result.stderr) == (2, True)


def test_one_failing_scope_among_those_up_to_date_makes_the_pass_partial(platform, app):
    add_behind(platform)
    reconcile(platform)
    add_behind(platform)
    app.respond = lambda request: Reply(500)

    assert [reconcile(platform).outcome for _ in range(3)] == ["partial"] * 3
