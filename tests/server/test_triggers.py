"""Requests for a pass, by command, API and webhook."""

import hmac
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import httpx
import pytest
from jsonschema import validate as conforms
from openapi_spec_validator import validate

from sweeper.service import requests
from sweeper.state.deliveries import MOST_UNSIGNED
from tests.engine import toy
from tests.support import Reply, wait_until

pytestmark = toy.BOTH_STATES

OPERATOR, READER, SECRET = "operator-0123456789", "reader-0123456789", "webhook-0123456789"
RUNS = "/api/jobs/toy/runs"


def start(platform, tokens=True):
    """A real worker, and a client of it."""
    named = {
        "ci": {"token": "${PLAIN}", "role": "operator"},
        "wall": {"token": READER, "role": "read-only"},
    }
    platform.config["api"] = {"tokens": named if tokens else {}}
    platform.config["webhooks"] = {"deploy": {"secret": SECRET, "job": "toy"}}
    worker = platform.worker(env=toy.ENV | {"PLAIN": OPERATOR})
    wait_until(lambda: worker.get("/readyz").is_success)
    client = httpx.Client(
        base_url=worker.url, headers=bearer(OPERATOR), trust_env=False, timeout=30
    )
    return worker, platform.enter_context(client)


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


def deliver(client, body, id="", secret=SECRET, event="push"):
    signature = "sha256=" + hmac.digest(secret.encode(), body, "sha256").hex()
    headers = {"X-Hub-Signature-256": signature, "X-GitHub-Delivery": id, "X-GitHub-Event": event}
    return client.post("/hooks/deploy", content=body, headers=headers)


def at_once(work, items):
    with ThreadPoolExecutor(len(items)) as pool:
        return list(pool.map(work, items))


def trigger(platform, *flags):
    return platform.sweeper("trigger", "toy", "--json", *flags)


def test_a_request_waits_for_a_worker_and_its_key_lasts_until_pruned(platform, app, monkeypatch):
    toy.add(platform, app)
    toy.look(platform)
    app.respond = lambda request: Reply(400)
    monkeypatch.setattr(requests, "LONGEST_QUEUE", 2)

    first = trigger(platform, "--idempotency-key", "k")
    assert (first.code, "no live worker serves" in first.stderr) == (0, True)
    waited = trigger(platform, "--wait", "--timeout", "10ms")
    assert (waited.code, f"sweeper show {waited.json['id']}" in waited.stderr) == (6, True)
    assert "2 requests waiting" in trigger(platform).stderr
    assert platform.sweeper("cancel", waited.json["id"], "--json").json["outcome"] == "interrupted"

    worker, _ = start(platform)
    again = trigger(platform, "--idempotency-key", "k", "--wait")
    assert (again.code, again.json["id"], again.json["trigger"]) == (1, first.json["id"], "trigger")
    platform.sweeper("pause", "toy")
    assert trigger(platform, "--wait").code == 3
    assert len(app.requests) == 3

    worker.stop()
    platform.advance(timedelta(days=15))
    platform.run("toy")
    assert trigger(platform, "--idempotency-key", "k").json["id"] != first.json["id"]


def test_a_request_covers_every_shard_and_is_held_by_a_job_that_is_off(platform, app):
    toy.add(platform, app, shards=3, units="abcdef")
    toy.look(platform)
    trigger(platform)

    assert (toy.look(platform).outcome, sorted(app.scope_ids)) == ("ok", list("abcdef"))

    platform.configure("toy", mode="off")
    trigger(platform)
    assert (toy.look(platform).outcome, len(app.requests)) == ("held", 6)


def test_the_apis_responses_match_its_openapi_document(platform, app):
    toy.add(platform, app)
    _, api = start(platform)
    document = api.get("/api/openapi.json").json()
    validate(document)

    def call(method, route, url=None, **options):
        answer = api.request(method, url or route, **options)
        described = document["paths"][route][method]["responses"][str(answer.status_code)]
        conforms(answer.json(), document | described["content"]["application/json"]["schema"])
        return answer.json()

    def run(**options):
        return call("post", "/api/jobs/{name}/runs", RUNS + "?wait=20s", **options)

    racers = at_once(lambda _: run(headers={"Idempotency-Key": "k"}), range(6))
    assert sorted(racer["repeat"] for racer in racers) == [False] + [True] * 5
    first = call("get", "/api/runs/{run_id}", racers[0]["url"], headers=bearer(READER))
    assert all(racer["run"] == first for racer in racers)
    assert (first["outcome"], first["trigger"], first["actor"]) == ("ok", "api", "ci")

    paused = call("post", "/api/pause", json={"job": "toy", "for": "1h", "reason": OPERATOR})
    assert (paused["pause"]["actor"], paused["pause"]["reason"]) == ("ci", "***")
    assert call("get", "/api/status")["jobs"][0]["holds"][0]["name"] == "paused"
    assert run()["run"]["outcome"] == "held"
    assert call("post", "/api/resume", json={"job": "toy"}) == {"resumed": True, "pauses": []}
    assert run(json={"dry_run": True})["run"]["outcome"] == "planned"
    page = call("get", "/api/runs", params={"limit": 2})
    rest = call("get", "/api/runs", params={"before": page["before"]})
    assert rest == {"runs": [first], "before": None}

    for status, method, url, options in [
        (401, "GET", "/api/status", {"headers": bearer("wrong")}),
        (403, "POST", RUNS, {"headers": bearer(READER)}),
        (404, "GET", "/nowhere", {}),
        (404, "GET", "/api/runs/%00", {}),
        (404, "GET", "/api/runs/nothing", {}),
        (404, "POST", "/api/jobs/tyo/runs", {}),
        (404, "POST", "/api/pause", {"json": {"job": "tyo"}}),
        (404, "GET", "/api/runs?job=tyo", {}),
        (404, "GET", "/api/incidents?job=tyo", {}),
        (404, "GET", "/api/approvals?job=tyo", {}),
        (405, "GET", RUNS, {}),
        (413, "POST", RUNS, {"content": b" " * 70_000}),
        (400, "POST", RUNS, {"json": {"dryrun": True}}),
        (400, "POST", RUNS, {"json": {"scope": " "}}),
        (400, "POST", RUNS, {"content": b'{"scope": "\xff"}'}),
        (400, "POST", RUNS + "?dry_run=true", {}),
        (400, "POST", RUNS + "?wait=1h", {}),
        (400, "POST", "/api/pause", {}),
        (400, "GET", "/api/runs?job=%00", {}),
    ]:
        answer = api.request(method, url, **options)
        assert (answer.status_code, list(answer.json())) == (status, ["error"]), (url, options)
    assert len(toy.history(platform)) == 3


@pytest.mark.slow
def test_requests_queue_behind_a_pass_and_waiters_end_on_sigterm(platform, app):
    toy.add(platform, app, dawdles=True)
    worker, api = start(platform)
    running = api.post(RUNS).json()
    wait_until(lambda: toy.status(platform)["running"])
    waited = api.get(running["url"] + "?wait=50ms")
    assert waited.json()["outcome"] == "running"
    second = api.post(RUNS + "?wait=300ms")
    assert (second.status_code, second.json()["run"]["outcome"]) == (202, "queued")
    assert api.post(running["url"] + "/cancel?wait=20s").json()["outcome"] == "interrupted"

    with ThreadPoolExecutor(45) as pool:  # more than the server has threads
        waiters = [pool.submit(api.post, RUNS + "?wait=5m") for _ in range(45)]
        wait_until(lambda: len(api.get("/api/runs").json()["runs"]) == 47)
        assert worker.get("/metrics").is_success
        assert worker.stop().code == 0
    assert {waiter.result().status_code for waiter in waiters} == {202}
    assert len(toy.history(platform, "--outcome", "queued")) >= 45


@pytest.mark.slow
def test_a_delivery_runs_once_across_replicas_and_is_logged(platform, app):
    toy.add(platform, app)
    (_, one), (_, other) = start(platform, tokens=False), start(platform, tokens=False)
    assert "API is off" in one.get("/api/status").json()["error"]

    assert deliver(one, b"1", "a", secret="wrong").status_code == 401
    assert deliver(one, b"1" * 1_050_000, "a").status_code == 413
    assert deliver(one, b"1", "a", event="ping").json()["verdict"] == "ignored"
    racers = at_once(lambda client: deliver(client, b"1", "a"), [one, other] * 3)
    repeats = [deliver(one, b"1", "b"), deliver(one, b"2", "a")]
    assert sorted(answer.status_code for answer in racers + repeats) == [200] * 7 + [202]
    [run] = wait_until(lambda: toy.history(platform, "--outcome", "ok"))
    assert {answer.json()["run_id"] for answer in racers + repeats} == {run["id"]}
    assert (run["trigger"], run["actor"]) == ("webhook", "deploy")
    assert [deliver(one, body).status_code for body in (b"3", b"4")] == [202, 202]

    for _ in range(MOST_UNSIGNED):
        one.post("/hooks/deploy")
    assert (
        len(platform.sweeper("deliveries", "--json", "--limit", "500").lines) == MOST_UNSIGNED + 11
    )
    assert "is missing" in platform.sweeper("deliveries", "deploy").stdout
    platform.advance(timedelta(days=15))
    platform.run("toy")
    assert platform.sweeper("deliveries", "--json").lines == []


@toy.ONE_STATE
@pytest.mark.slow
def test_a_delivery_refused_by_a_full_queue_can_be_sent_again(platform, app):
    toy.add(platform, app, dawdles=True)
    _, api = start(platform)
    api.post(RUNS)
    wait_until(lambda: toy.status(platform)["running"])
    queued = [api.post(RUNS).json() for _ in range(requests.LONGEST_QUEUE)]

    assert [api.post(RUNS).status_code, deliver(api, b"1", "a").status_code] == [429, 429]
    api.post(queued[0]["url"] + "/cancel")
    assert deliver(api, b"1", "a").status_code == 202


@pytest.mark.layouts("postgres-shared")
def test_the_api_returns_503_while_the_state_is_down(platform, app, postgres):
    toy.add(platform, app)
    _, api = start(platform)
    name = platform.state.url.rpartition("/")[2]
    postgres.execute(f"ALTER DATABASE {name} ALLOW_CONNECTIONS false")
    postgres.execute(
        f"SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = '{name}'"
    )

    for answer in (api.get("/api/status"), api.post(RUNS), deliver(api, b"1")):
        assert (answer.status_code, "unavailable" in answer.json()["error"]) == (503, True)
    postgres.execute(f"ALTER DATABASE {name} ALLOW_CONNECTIONS true")


@toy.ONE_STATE
def test_a_worker_refuses_weak_duplicate_or_malformed_credentials(platform, app):
    toy.add(platform, app)
    good = {"token": OPERATOR, "role": "operator"}
    for tokens, webhooks, expected in [
        ({"a": good | {"token": ""}}, {}, "api.tokens.a.token: must have at least 16"),
        ({"a": good | {"role": "admin"}}, {}, "api.tokens.a.role"),
        ({"a": good, "b": good}, {}, "same token as a"),
        ({"a": OPERATOR}, {}, "expected a table"),
        ({}, {"w": {"secret": "short", "job": "toy"}}, "webhooks.w.secret"),
        ({}, {"w": {"secret": SECRET, "job": "toys"}}, "did you mean 'toy'"),
    ]:
        platform.config |= {"api": {"tokens": tokens}, "webhooks": webhooks}
        result = platform.sweeper("worker", "--listen", "127.0.0.1:0")
        assert (result.code, expected in result.stderr) == (2, True), result.stderr
        assert OPERATOR not in result.stderr
