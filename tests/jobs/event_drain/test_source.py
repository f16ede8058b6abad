"""Draining through each scope's app."""

import json
from collections import defaultdict
from urllib.parse import parse_qsl, urlsplit

import pytest

from tests.jobs.event_drain.drain import NEEDS_TOTAL
from tests.support.app import Reply
from tests.support.ids import ulid


class Outboxes:
    """An app's side of the protocol. `pending` holds each scope's events as bytes, by id."""

    def __init__(self):
        self.pending = defaultdict(dict)
        self.skipped = {}
        self.limits = []
        self.marks = []

    def add(self, scope, raw=b'{"total":1}', **fields):
        event = {
            "id": ulid(),
            "type": "order.placed",
            "schemaVersion": 1,
            "occurredAt": "2026-01-05T11:00:00+01:00",
            "tenantId": scope.tenant_id,
            "scopeId": scope.id,
            "actor": {"system": "checkout"},
            "entity": {"entityType": "order", "entityId": "order-1"},
            "piiClass": "none",
            "payload": "@",
        } | fields
        self.pending[scope.id][event["id"]] = json.dumps(event).encode().replace(b'"@"', raw)
        return event["id"]

    def __call__(self, request):
        if request.method == "POST":
            self.marks.append(request.json)
            for event_id in request.json["eventIds"]:
                del self.pending[request.scope_id][event_id]
            return Reply(200, {"drained": len(request.json["eventIds"])})
        query = dict(parse_qsl(urlsplit(request.path).query))
        scope, limit = query["scopeId"], int(query["limit"])
        self.limits.append(limit)
        events = b"[%s]" % b",".join(list(self.pending[scope].values())[:limit])
        if scope not in self.skipped:
            return Reply(200, events)
        skipped = json.dumps(self.skipped[scope]).encode()
        return Reply(200, b'{"events": %s, "skipped": %s}' % (events, skipped))


@pytest.fixture
def served(app, drain):
    drain.configure(source={"url": app.url + "/{vertical}/", "headers": {"x-key": "opensesame"}})
    app.respond = Outboxes()
    return app.respond


@pytest.fixture
def scope(platform):
    return platform.add_scope(storage=False)


def test_events_ship_in_rounds_and_a_plan_only_reads(platform, drain, app, served, scope):
    other = platform.add_scope(storage=False)
    ids = [served.add(scope) for _ in range(5)]
    served.add(other)
    drain.configure(batch=2)

    plan = drain.run("--dry-run")
    assert (plan.outcome, plan.report["eligible"], served.marks) == ("planned", 6, [])

    run = drain.run("--scope", scope.id)
    assert (run.outcome, run.report["shipped"], run.report["backlog"]) == ("ok", 5, 0)
    assert drain.shipped() == ids
    assert [mark["eventIds"] for mark in served.marks] == [ids[:2], ids[2:4], ids[4:]]
    assert set(served.marks[0]) == {"scopeId", "eventIds", "drainedAt"}
    assert {(urlsplit(r.path).path, r.headers["x-key"]) for r in app.requests} == {
        ("/shop/internal/undrained-events", "opensesame"),
        ("/shop/internal/mark-drained", "opensesame"),
    }


def test_a_bad_event_is_quarantined_and_the_rest_ship(platform, drain, served, scope):
    drain.add_schema("order.placed", NEEDS_TOTAL)
    drain.configure(batch=3)
    bad = {
        served.add(scope, b"[" * 100_000 + b"]" * 100_000): "payload",
        served.add(scope, b'{"total": NaN}'): "payload",
        served.add(scope, b'{"total": 1, "a": "\xff"}'): "payload",
        served.add(scope, b"{}"): "payload.total",
        served.add(scope, schemaVersion="1"): "schemaVersion",
        served.add(scope, occurredAt="2026-01-05T10:00:00"): "occurredAt",
        served.add(scope, scopeId=ulid()): "scopeId",
        served.add(scope, actor=None): "actor",
        served.add(scope, entity=[]): "entity",
        served.add(scope, operation="\ud800"): "operation",
        served.add(scope, piiClass="direct"): "subjectId",
    }
    served.pending[scope.id]["nameless"] = b"7"
    exact = rb'{"total": 1.10, "n": 123456789012345678901234567890, "s": "\u00e9],\""}'
    good = [served.add(scope, exact), served.add(scope, b"null")]

    run = drain.run()

    assert (run.outcome, run.report["refused"], drain.shipped()) == ("ok", 12, good)
    fields = {event: entry["field"] for event, entry in drain.quarantined().items()}
    assert {event: fields.pop(event) for event in bad} == bad
    assert list(fields.values()) == ["event"]
    line = platform.lake(parse=lambda line: line)[0]
    assert exact in (line.encode() if isinstance(line, str) else line)
    assert platform.lake()[0]["occurredAt"] == "2026-01-05T10:00:00.000Z"

    del served.pending[scope.id]["nameless"]
    report = drain.run().report
    assert (report["refused"], report["quarantined"]) == (0, 11)


def test_a_scope_stalled_by_refused_events_is_reported(drain, served, scope):
    bad = [served.add(scope, type="Bad") for _ in range(1000)]
    good = served.add(scope)

    run = drain.run()
    assert (run.outcome, run.report["backlog"], max(served.limits)) == ("partial", None, 1000)
    assert "stalled" in str(run.errors)

    del served.pending[scope.id][bad[0]]
    drain.run("--scope", scope.id)
    assert drain.shipped() == [good]


def test_events_that_the_app_skips_are_reported_with_the_quarantined(drain, served, scope):
    both, ours, theirs = served.add(scope, type="Bad"), served.add(scope, type="Bad"), ulid()
    served.skipped[scope.id] = {"count": 5, "eventIds": [both, theirs]}

    [skipped] = drain.run().report["skipped"]

    assert (skipped["count"], skipped["event_ids"]) == (6, sorted([both, ours, theirs]))


def test_reap_waits_for_the_events_that_the_app_skips(platform, app, served, scope):
    served.skipped[scope.id] = {"count": 3, "eventIds": []}
    scope.update(status="archived", archived_at=platform.ago(days=9))
    platform.configure("reap", mode="on", archived_after="1d", delete_hook={"url": app.url})

    warning = platform.run("reap").warnings[-1]

    assert "its app skips 3 of its events" in warning and scope.row["status"] == "archived"


def test_a_forks_copies_are_ignored(platform, drain, served, scope):
    fork = platform.add_scope(storage=False, forked_from=scope.id)
    for _ in range(3):
        served.add(fork, scopeId=scope.id)
    own = served.add(fork)
    drain.configure(batch=1)

    assert (drain.run().report["refused"], drain.shipped()) == (0, [own])


def test_an_event_served_again_after_its_mark_fails_the_scope(platform, drain, app, served, scope):
    event = served.add(scope)
    app.respond = lambda request: served(request) if request.method == "GET" else Reply(204)

    runs = platform.passes("event-drain")

    assert {run.outcome for run in runs} == {"partial"}
    assert "serves it again" in str(runs[0].errors)
    assert drain.shipped() in ([event], [event, event])


def test_a_failing_app_backs_off_and_a_spent_budget_leaves_more(
    platform, drain, app, served, scope
):
    events = [served.add(scope) for _ in range(2)]
    app.respond = lambda request: Reply(500)
    assert [drain.run().outcome for _ in range(3)] == ["failed"] * 3
    assert len(app.requests) == 2

    app.respond = served
    platform.sweeper("retry", "event-drain")
    drain.configure(batch=1, budget="1ms")

    assert (drain.run().more, drain.shipped()) == (True, events[:1])


def test_an_app_that_takes_no_marks_fails_its_scope(drain, app, served, scope):
    served.add(scope)
    app.respond = lambda request: served(request) if request.method == "GET" else Reply(501)

    run = drain.run()

    assert (run.report["shipped"], run.report["backlog"], len(drain.shipped())) == (0, None, 1)
    assert run.outcome == "failed" and "takes no marks" in str(run.errors)


def test_shards_share_the_scopes(platform, drain, served):
    ids = [served.add(scope) for scope in platform.add_scopes(6, storage=False)]
    drain.configure(shards=3)

    assert sum(run.report["shipped"] for run in platform.passes("event-drain")) == 6
    assert sorted(drain.shipped()) == ids


def test_nothing_is_marked_while_the_sink_is_down(drain, served, scope):
    served.add(scope)
    drain.break_sink()

    assert (drain.run().outcome, served.marks) == ("failed", [])


def test_a_bad_answer_fails_only_its_scope(platform, drain, app, served, scope):
    replies = [
        Reply(501),
        Reply(500),
        Reply(200, b"<html>"),
        Reply(200, {}),
        Reply(200, b'[{"id": "a"}, [1]'),
        Reply(200, b"[" + b" " * (32 << 20) + b"]"),
    ]
    others = platform.add_scopes(len(replies), storage=False)
    event = served.add(scope)
    app.respond = lambda request: (
        next((r for s, r in zip(others, replies, strict=True) if s.id in request.path), None)
        or served(request)
    )

    run = platform.passes("event-drain")[0]

    assert (run.outcome, len(run.errors), drain.shipped()) == ("partial", 5, [event])
    assert (run.report["unsupported"], run.report["backlog"]) == (1, None)


def test_table_settings_are_refused_with_source(drain, served):
    drain.configure(after_ship="delete")

    assert "after_ship: cannot be set with `source`" in drain.refusal()
