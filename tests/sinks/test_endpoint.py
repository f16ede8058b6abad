"""A drain into an HTTP sink."""

import json
from datetime import timedelta

import pytest

from tests.jobs.event_drain.drain import pending
from tests.support import Reply


@pytest.fixture
def scope(platform, app):
    headers = {"authorization": "Bearer sink-token"}
    platform.config["sinks"]["lake"] = {"url": app.url, "headers": headers}
    return platform.add_scope()


def ids_in(request):
    return [json.loads(line)["id"] for line in request.body.splitlines()]


def test_only_a_real_success_stamps_and_the_idempotency_key_depends_on_the_events(
    drain, scope, app
):
    ids = scope.add_events(3)
    for reply in [
        Reply(200, b"<html>Sign in</html>"),
        Reply(307, headers={"location": f"{app.url}/elsewhere"}),
        Reply(401, b"bad sink-token"),
        Reply(503),
    ]:
        app.respond = lambda request, reply=reply: reply
        run = drain.run()
        assert (run.outcome, pending(scope), drain.quarantined()) == ("failed", ids, {})
        assert "sink-token" not in str(run) + run.stderr

    app.respond = lambda request: Reply(200)
    assert (drain.run().outcome, pending(scope), ids_in(app.requests[-1])) == ("ok", [], ids)
    scope.add_event()
    drain.run()

    *same, other = [request.headers["idempotency-key"] for request in app.requests]
    assert set(same) == {same[0]} != {other}
    assert {(r.path, r.headers["authorization"]) for r in app.requests} == {
        ("/", "Bearer sink-token")
    }


def test_a_long_retry_after_is_obeyed_by_later_passes(platform, drain, scope, app):
    scope.add_event()
    app.respond = lambda request: Reply(429, headers={"retry-after": "120"})
    assert drain.run().outcome == "failed"

    app.respond = lambda request: None
    assert "asked for no events until" in drain.run().reason
    assert len(app.requests) == 1

    platform.advance(timedelta(seconds=121))
    assert (drain.run().outcome, pending(scope)) == ("ok", [])


def test_a_batch_is_halved_and_an_event_that_is_too_large_holds_up_no_other(drain, scope, app):
    before, large = scope.add_events(5), scope.add_event(payload={"text": "x" * 3000})
    after = scope.add_events(5)
    app.respond = lambda request: Reply(413) if len(request.body) > 2000 else None

    run = drain.run()

    taken = [id for r in app.requests if len(r.body) <= 2000 for id in ids_in(r)]
    assert (run.code, run.report["shipped"], taken) == (0, 10, before + after)
    assert pending(scope) == list(drain.quarantined()) == [large]


def test_the_half_that_was_taken_before_an_outage_is_stamped(drain, scope, app):
    ids = scope.add_events(4)
    replies = iter([Reply(413), Reply(204), Reply(500)])
    app.respond = lambda request: next(replies)

    assert (drain.run().outcome, pending(scope)) == ("failed", ids[2:])
