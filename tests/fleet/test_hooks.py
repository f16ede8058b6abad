"""Hooks over HTTP and as callables, through a job that calls one."""

import sys
import threading
from unittest.mock import ANY

import pytest

from sweeper.errors import Stopped, Transient
from sweeper.retry import Retry
from tests.support import Reply, free_port, ulid, wait_until

pytestmark = pytest.mark.layouts("sqlite-files")

JOB = "provision-reconcile"


@pytest.fixture
def scope(platform, app):
    platform.configure(JOB, hook={"url": app.url})
    return platform.add_scope(provisioned_version_id=None)


@pytest.fixture
def define(platform, scope):
    """Make the hook a function with this body, in a module beside the config."""

    def define(body, **settings):
        module = f"hook_{ulid()}"
        head = "import sweeper, threading\ncalls, gate = [], threading.Event()\n"
        source = f"{head}def hook(body):\n    calls.append(body)\n    {body}\n"
        (platform.root / f"{module}.py").write_text(source)
        platform.configure(JOB, hook={"call": f"{module}:hook", **settings})
        return module

    return define


def verdict(run):
    """What became of the only scope."""
    if run.errors:
        return run.errors[0]["error"]
    return {(1, 0): "done", (0, 1): "unsupported"}[
        run.report["reconciled"], run.report["unsupported"]["count"]
    ]


def test_a_hook_is_a_post_of_the_scope_to_the_filled_url(platform, scope, app):
    scope.update(vertical="a b/c")
    platform.configure(JOB, hook={"url": app.url + "/{vertical}", "headers": {"Accept": "a/b"}})

    platform.run(JOB)

    [request] = app.requests
    assert (request.method, request.path, request.headers["accept"]) == (
        "POST",
        "/a%20b%2Fc",
        "a/b",
    )
    assert request.json == {
        "tenantId": scope.tenant_id,
        "scopeId": scope.id,
        "expectedVersion": "v1",
        "lineage": ANY,
    }


@pytest.mark.parametrize(
    ("reply", "expected", "calls"),
    [
        (Reply(204), "done", 1),
        (Reply(201, {"version": "v1"}), "done", 1),
        (Reply(200), "not JSON", 1),
        (Reply(200, b"<html>"), "not JSON", 1),
        (Reply(200, b" " * (2 << 20)), "more than", 1),
        (Reply(501), "unsupported", 1),
        (Reply(307, headers={"location": "/elsewhere"}), "answered 307", 1),
        (Reply(500, b"broken"), "answered 500: broken", 1),
        (Reply(503), "answered 503", 3),
        (Reply(429, headers={"retry-after": "3600"}), "answered 429", 1),
        (Reply(503, headers={"retry-after": "Fri, 01 Jan 2100 00:00:00 GMT"}), "answered 503", 1),
    ],
)
def test_each_answer_has_its_meaning(platform, scope, app, reply, expected, calls):
    app.respond = lambda request: reply

    assert expected in verdict(platform.run(JOB))
    assert len(app.requests) == calls
    assert (scope.row["provisioned_version_id"] == "v1") == (expected == "done")


def test_an_app_that_is_down_fails_the_unit(platform, scope):
    platform.configure(JOB, hook={"url": f"http://127.0.0.1:{free_port()}"})

    assert "unreachable" in verdict(platform.run(JOB))


def test_the_key_changes_only_with_the_unit_or_the_target(platform, scope, app):
    replies = [Reply(503), Reply(500)]
    app.respond = lambda request: replies.pop(0) if replies else None
    platform.run(JOB)
    platform.run(JOB)
    scope.update(vertical_version_id="v2")
    platform.add_scope(provisioned_version_id=None)
    platform.run(JOB)

    keys = [request.headers["idempotency-key"] for request in app.requests]
    assert [keys.count(key) for key in keys] == [3, 3, 3, 1, 1]


def test_a_hook_that_hangs_costs_only_its_own_unit(platform, scope, app):
    platform.add_scopes(2, provisioned_version_id=None)
    platform.configure(JOB, hook={"url": app.url, "timeout": "2s"}, concurrency=1)
    app.respond = lambda request: app.hang() if request.scope_id == scope.id else None

    run = platform.run(JOB)

    assert "timed out" in verdict(run)
    assert (run.report["reconciled"], app.scope_ids.count(scope.id)) == (2, 1)


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("return None", "done"),
        ("return {'version': body['expectedVersion']}", "done"),
        ("return False", "not a dict or None"),
        ("raise sweeper.Unsupported", "unsupported"),
        ("raise KeyError('k')", "KeyError: 'k'"),
        ("raise SystemExit(0)", "SystemExit"),
    ],
)
def test_each_result_of_a_callable_has_its_meaning(platform, define, body, expected):
    define(body)

    assert expected in verdict(platform.run(JOB))


def test_an_async_callable_is_refused_before_anything_runs(platform, scope):
    platform.configure(JOB, hook={"call": "asyncio:sleep"})

    result = platform.sweeper("run", JOB)

    assert (result.code, "is async" in result.stderr) == (2, True)


def test_a_callable_that_overran_is_not_entered_again_while_it_runs(platform, scope, define):
    name = define("gate.wait()", timeout="200ms")

    assert "timed out" in verdict(platform.run(JOB))
    assert "still running" in verdict(platform.run(JOB))
    assert len(sys.modules[name].calls) == 1
    sys.modules[name].gate.set()
    wait_until(lambda: verdict(platform.run(JOB, "--scope", scope.id)) == "done")


def busy():
    raise Transient("busy", retry_after=7)


def test_a_retry_waits_as_long_as_it_was_asked_to():
    waits = []

    class Recording(threading.Event):
        wait = waits.append

    with pytest.raises(Transient):
        Retry(shutdown=Recording())(busy)

    assert waits == [7, 7]


def test_a_retry_ends_at_shutdown_and_never_waits_past_its_deadline():
    shutdown = threading.Event()
    shutdown.set()

    with pytest.raises(Stopped):
        Retry(shutdown=shutdown)(busy)
    with pytest.raises(Transient):
        Retry(deadline=0, shutdown=shutdown)(busy)
