"""Events that an HTTP receiver rejects, beside receivers that reject everything."""

import json
from datetime import timedelta

import pytest

from sweeper.sinks.endpoint import HttpEventSink
from tests.jobs.event_drain.drain import pending
from tests.support import Reply

BAD = {"text": "poison"}
one_layout = pytest.mark.layouts("sqlite-files")


class Receiver:
    """Rejects a batch with poison in it, and every batch whose number is in `down`."""

    def __init__(self, app):
        self.taken, self.posts, self.status, self.down, self.picky = [], 0, 422, (), True
        app.respond = self._respond

    def _respond(self, request):
        self.posts += 1
        if self.posts in self.down or (self.picky and b"poison" in request.body):
            return Reply(self.status, b"echo: " + request.body)
        self.taken += [json.loads(line)["id"] for line in request.body.splitlines()]
        return None


@pytest.fixture
def receiver(platform, app):
    platform.config["sinks"]["lake"] = {"url": app.url}
    return Receiver(app)


@pytest.fixture
def scope(platform, receiver):
    return platform.add_scope()


def test_a_rejected_event_is_quarantined_in_its_scope_and_the_rest_ship_once_in_order(
    platform, drain, scope, receiver
):
    other = platform.add_scope()
    before, bad, after = other.add_events(5), other.add_event(payload=BAD), other.add_events(5)
    more = scope.add_events(2)

    run = drain.run()

    assert (run.outcome, run.report["shipped"], run.report["refused"]) == ("ok", 12, 1)
    assert [id for id in receiver.taken if id not in more] == before + after
    assert (pending(other), run.report["quarantined"], run.report["backlog"]) == ([bad], 1, 0)
    entry = drain.quarantined()[bad]
    assert (entry["scope_id"], entry["rule"]) == (other.id, "was rejected by the sink with 422")
    assert "poison" not in str(run) + run.stderr + str(entry)


@one_layout
@pytest.mark.parametrize("status", [400, 413, 422])
def test_the_last_event_may_be_the_bad_one(drain, scope, receiver, status):
    receiver.status = status
    scope.add_events(2)
    bad = scope.add_event(payload=BAD)

    assert (drain.run().outcome, pending(scope)) == ("ok", [bad])
    assert drain.quarantined()[bad]["rule"].endswith(str(status))


@one_layout
def test_a_rejection_may_echo_more_than_an_answer_may_hold(drain, scope, receiver):
    drain.configure(max_event_bytes=2 << 20)
    bad = scope.add_event(payload={"text": "poison" * 200_000})
    scope.add_event()

    assert (drain.run().outcome, list(drain.quarantined())) == ("ok", [bad])


@one_layout
@pytest.mark.parametrize("status", [401, 403, 404, 500])
def test_a_status_that_does_not_blame_the_events_starts_no_search(drain, scope, receiver, status):
    receiver.status = status
    ids = [scope.add_event(), scope.add_event(payload=BAD)]

    assert (drain.run().outcome, pending(scope), drain.quarantined()) == ("failed", ids, {})
    assert receiver.posts == 1


@one_layout
@pytest.mark.parametrize("status", [400, 413])
def test_rejecting_everything_is_an_outage_and_costs_few_requests(
    drain, scope, receiver, monkeypatch, status
):
    monkeypatch.setattr(HttpEventSink, "batch_bytes", 1)
    receiver.status, receiver.down = status, range(1000)
    ids = scope.add_events(600)

    run = drain.run()

    assert (run.outcome, pending(scope), drain.quarantined()) == ("failed", ids, {})
    assert f"{ids[0]} with {status}" in run.reason
    assert receiver.posts < 40


@one_layout
def test_an_event_that_is_rejected_alone_waits_for_another(drain, scope, receiver):
    bad = scope.add_event(payload=BAD)
    assert (drain.run().outcome, drain.quarantined(), receiver.posts) == ("failed", {}, 1)

    good = scope.add_event()
    assert (drain.run().outcome, list(drain.quarantined())) == ("ok", [bad])
    assert receiver.taken == [good]


@one_layout
def test_good_events_ship_from_behind_several_batches_of_bad_ones(
    drain, scope, receiver, monkeypatch
):
    monkeypatch.setattr(HttpEventSink, "batch_bytes", 1)
    drain.configure(batch=10)
    bad, good = scope.add_events(45, payload=BAD), scope.add_events(3)

    assert (drain.run().outcome, pending(scope), list(drain.quarantined())) == ("ok", bad, bad)
    assert receiver.taken[-3:] == good


@one_layout
@pytest.mark.parametrize("down", [range(n, 1000) for n in (3, 6, 9)] + [range(7), range(20)])
def test_an_outage_that_begins_or_ends_in_mid_search_quarantines_no_good_event(
    drain, scope, receiver, down
):
    before, bad, after = scope.add_events(5), scope.add_event(payload=BAD), scope.add_events(20)
    receiver.down = down
    drain.run()
    assert set(drain.quarantined()) <= {bad}

    receiver.down = ()
    assert (drain.run().outcome, pending(scope), list(drain.quarantined())) == ("ok", [bad], [bad])
    assert set(receiver.taken) == {*before, *after}


@pytest.fixture
def rejected(drain, scope, receiver):
    bad = scope.add_event(payload=BAD)
    scope.add_event()
    drain.run()
    receiver.posts = 0
    return bad


@one_layout
def test_a_rejected_event_is_sent_again_only_on_a_retry(platform, drain, scope, receiver, rejected):
    since = drain.quarantined()[rejected]["since"]
    for _ in range(2):
        platform.advance(timedelta(hours=2))
        assert (drain.run().outcome, receiver.posts) == ("ok", 0)

    drain.quarantine("retry")
    assert (drain.run().outcome, drain.run().outcome, receiver.posts) == ("ok", "ok", 1)
    assert drain.quarantined()[rejected]["since"] == since

    receiver.picky = False
    drain.quarantine("retry")
    assert (drain.run().report["quarantined"], pending(scope), drain.quarantined()) == (0, [], {})


@one_layout
def test_a_rejected_event_stays_discarded_until_it_is_repaired(
    platform, drain, scope, receiver, rejected
):
    assert drain.quarantine("discard", rejected).code == 0
    platform.advance(timedelta(hours=2))
    assert (drain.run().outcome, receiver.posts, drain.quarantined()) == ("ok", 0, {})

    scope.store.execute("UPDATE outbox SET payload = '{}'")
    platform.advance(timedelta(hours=2))
    assert (drain.run().outcome, pending(scope)) == ("ok", [])
