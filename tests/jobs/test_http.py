"""The `http` kind."""

import pytest

from tests.support.app import Reply
from tests.support.process import wait_until

pytestmark = pytest.mark.layouts("sqlite-shared")


@pytest.fixture(autouse=True)
def job(platform, app):
    platform.configure("http", mode="on", url=f"{app.url}/ping")


@pytest.mark.parametrize(
    "reply",
    [
        Reply(204),
        Reply(200, b"\xff<html>" * 300_000),
        Reply(201, b"not gzip", {"content-encoding": "gzip"}),
        Reply(202, b"cut short", {"content-length": "1000000000000"}),
    ],
    ids=["empty", "huge", "undecodable", "unfinished"],
)
def test_any_2xx_is_a_success(platform, app, reply):
    app.respond = lambda request: reply

    run = platform.run("http")

    assert (run.outcome, run.report) == ("ok", {"status": reply.status})
    assert [request.method for request in app.requests] == ["POST"]


@pytest.mark.parametrize("status", [302, 404, 503])
def test_any_other_status_fails_with_no_second_request(platform, app, status):
    app.respond = lambda request: Reply(status, headers={"location": "/login"})

    run = platform.run("http", "--until-done")

    assert (run.outcome, run.report["status"], len(app.requests)) == ("failed", status, 1)


@pytest.mark.parametrize(("body", "sent"), [("é=%", "é=%".encode()), ({"a": [1]}, b'{"a":[1]}')])
def test_the_request_is_as_configured(platform, app, body, sent):
    platform.configure("http", method="put", headers={"Accept": "text/csv"}, body=body)

    platform.run("http")

    (request,) = app.requests
    assert (request.method, request.headers["accept"], request.body) == ("PUT", "text/csv", sent)


def test_no_secret_is_shown_in_a_plan_or_a_failure(platform, app):
    url = app.url.replace("//", "//me:pw-5ecret@") + "/ping/1f-5ecret?s=q-5ecret"
    platform.configure("http", url=url, headers={"signed": "h-5ecret"}, body="b-5ecret", mode=None)
    app.respond = lambda request: Reply(500, request.path.encode())

    plan = platform.run("http")
    assert (plan.notes[0], app.requests) == (f"would send POST {app.url}/ping/***?***", [])
    platform.configure("http", mode="on")
    failed = platform.run("http")

    assert failed.outcome == "failed"
    assert "5ecret" not in f"{plan}{plan.stderr}{failed}{failed.stderr}"


def test_a_request_times_out(platform, app):
    app.respond = app.hang
    platform.configure("http", timeout="200ms")

    run = platform.run("http")

    assert (run.outcome, run.report["status"], "timed out" in run.reason) == ("failed", None, True)


def test_only_one_shard_makes_the_request(platform, app):
    for shard in ("0/2", "1/2"):
        platform.run("http", "--shard", shard)

    assert len(app.requests) == 1


@pytest.mark.parametrize("bad", [{"method": "FETCH"}, {"url": "example.com"}, {"shards": 2}])
def test_a_bad_setting_is_named(platform, bad):
    platform.configure("http", **bad)

    result = platform.sweeper("run", "http")

    assert (result.code, f"jobs.http.{min(bad)}" in result.stderr) == (2, True)


@pytest.mark.slow
def test_a_cancel_ends_the_wait(platform, app):
    app.respond = app.hang
    platform.configure("http", timeout="10min")
    process = platform.spawn("run", "http", "--json")
    wait_until(lambda: app.requests)

    platform.sweeper("cancel", platform.sweeper("runs", "--json").lines[0]["id"])

    assert process.result().json["outcome"] == "interrupted"
