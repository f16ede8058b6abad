"""Incidents, their notifications, and `pause_after`."""

import hmac
import os
from datetime import timedelta

import httpx
import pytest

from sweeper.telemetry import notifier
from sweeper_jobs.file_archive import limits
from tests.engine import toy
from tests.jobs.retention import archiving
from tests.support import Reply, free_port, wait_until
from tests.support.app import App

pytestmark = toy.BOTH_STATES
SECRET = "a-secret-of-some-length"


@pytest.fixture
def pager(platform):
    with App() as app:
        platform.config["channels"] = {"pager": {"url": app.url, "secret": SECRET}}
        yield app


def heard(pager):
    return [(r.json["incident"]["topic"], r.json["event"]) for r in pager.requests]


def listed(platform):
    return platform.sweeper("incidents", "--json").lines


def statuses(platform):
    return [d["status"] for incident in listed(platform) for d in incident["deliveries"]]


def starve(platform, low=True):
    """Run a job under the `disk` hold, or without it."""
    (platform.root / "files").mkdir(exist_ok=True)
    settings = {"folder": "files", "retain": "1d", "archive": "lake", "mode": "on"}
    platform.configure("file-archive", **settings, headroom=2**60 if low else 0)
    assert platform.run("file-archive").outcome == ("held" if low else "ok")


def test_failing_units_make_one_signed_message_a_reminder_and_an_end(platform, app, pager):
    toy.add(platform, app)
    app.respond = lambda request: Reply(400)
    for expected in (0, 0, 1, 1):
        platform.run("toy")
        platform.advance(timedelta(hours=1))
        assert len(pager.requests) == expected
    (first,) = pager.requests
    digest = hmac.digest(SECRET.encode(), first.body, "sha256").hex()
    assert first.headers["x-hub-signature-256"] == f"sha256={digest}"
    assert "running: 3." in first.json["message"]
    assert "incident (units)" in platform.sweeper("status").stdout

    platform.advance(timedelta(hours=4))
    platform.run("toy")
    platform.advance(timedelta(hours=1))
    app.respond = lambda request: None
    platform.run("toy")
    assert heard(pager) == [("units", event) for event in ("began", "reminder", "ended")]
    assert statuses(platform) == ["confirmed"] * 3

    platform.advance(timedelta(days=15))
    platform.run("toy")
    assert listed(platform) == []


def test_slack_gets_escaped_text_and_its_url_stays_secret(platform, app, pager):
    path = "/services/T0/B0/hush-hush"
    platform.config["channels"] = {"team": {"url": pager.url + path, "format": "slack"}}
    toy.add(platform, app, units="a")
    app.respond = lambda request: Reply(400, b"<!channel> & co")
    pager.respond = lambda request: Reply(404, path.encode())
    for _ in range(3):
        platform.advance(timedelta(hours=1))
        run = platform.run("toy")
    shown = platform.sweeper("incidents").stdout
    assert "began to team: failed" in shown and "hush" not in shown + run.stderr

    pager.respond = lambda request: Reply(200, b"ok")
    platform.advance(timedelta(minutes=1))
    platform.run("toy")
    assert "&lt;!channel&gt; &amp; co" in pager.requests[-1].json["text"]
    assert statuses(platform) == ["confirmed"]


def test_a_dead_channel_is_retried_in_order_and_then_given_up(platform, pager):
    platform.config["channels"]["dead"] = {
        "url": f"http://127.0.0.1:{free_port()}",
        "secret": SECRET,
    }
    pager.respond = lambda request: Reply(500)
    starve(platform)
    starve(platform, low=False)
    assert {event for _, event in heard(pager)} == {"began"}
    assert statuses(platform) == ["failed", "failed", "pending", "pending"]

    pager.respond = lambda request: None
    for _ in range(14):
        platform.advance(timedelta(hours=1))
        starve(platform, low=False)
    assert heard(pager)[-2:] == [("disk", "began"), ("disk", "ended")]
    dead = [d for d in listed(platform)[0]["deliveries"] if d["channel"] == "dead"]
    assert [(d["status"], d["tries"]) for d in dead] == [("failed", 6)] * 2


def test_a_timeout_or_a_kill_is_ambiguous_and_is_not_repeated(platform, pager, monkeypatch):
    monkeypatch.setattr(notifier, "TIMEOUT", 0.5)
    pager.respond = pager.hang
    starve(platform)
    assert statuses(platform) == ["ambiguous"]

    platform.configure("file-archive", headroom=0)
    process = platform.spawn("run", "file-archive")
    wait_until(lambda: len(pager.requests) == 2)
    process.kill()
    process.wait()
    platform.advance(timedelta(hours=1))
    starve(platform, low=False)
    assert statuses(platform) == ["ambiguous"] * 2
    assert heard(pager) == [("disk", "began"), ("disk", "ended")]


@pytest.mark.slow
def test_replicas_send_each_once_and_a_restart_repeats_none(platform, pager):
    token = "t" * 20
    platform.config["api"] = {"tokens": {"look": {"token": token, "role": "read-only"}}}
    jobs = [f"job{n}" for n in range(6)]
    for job in jobs:
        (platform.root / job).mkdir()
        settings = {"folder": job, "retain": "1d", "archive": "lake", "headroom": 2**60}
        platform.configure(job, kind="file-archive", mode="on", **settings)
    workers = [platform.worker(wait=False) for _ in range(2)]
    wait_until(lambda: all(worker.is_healthy() for worker in workers) and pager.requests)
    wait_until(lambda: statuses(platform) == ["confirmed"] * 6)
    assert 'open_incidents{sweep="job0",topic="disk"} 1.0' in workers[0].get("/metrics").text
    headers = {"authorization": f"Bearer {token}"}
    answer = httpx.get(workers[1].url + "/api/incidents", headers=headers, trust_env=False)
    assert [it["id"] for it in answer.json()["incidents"]] == [it["id"] for it in listed(platform)]
    for worker in workers:
        worker.stop()

    del platform.config["jobs"]["job0"]
    platform.worker()
    wait_until(lambda: statuses(platform) == ["confirmed"] * 7)
    assert heard(pager) == [("disk", "began")] * 6 + [("disk", "ended")]
    assert pager.requests[-1].json["message"] == "the job has left the config"


def test_pause_after_counts_failures_in_a_row_and_again_after_resume(platform, pager):
    site = archiving.Site(platform, pause_after=2)

    def outcomes(*tables):
        for table in tables:
            platform.configure("old", table=table)
            run = platform.run("old")
            yield run.outcome

    expected = ["failed", "ok", "failed", "failed", "held"]
    assert list(outcomes("nope", "exports", "nope", "nope", "exports")) == expected
    (pause,) = platform.sweeper("status", "--json").json["pauses"]
    assert pause["run_id"] == toy.history(platform)[1]["id"] and "nope" in pause["reason"]
    platform.advance(timedelta(days=30))
    for _ in range(2):
        platform.run("old")
    assert pause["run_id"] in [run["id"] for run in toy.history(platform)]

    platform.sweeper("resume", "old")
    assert list(outcomes("nope", "exports")) == ["failed", "ok"]
    assert heard(pager) == [("paused", event) for event in ("began", "reminder", "ended")]
    assert site.ids() == []


def test_a_lost_run_counts_towards_pause_after(platform, app):
    toy.add(platform, app, kills="a", pause_after=1)
    platform.spawn("run", "toy", env=toy.ENV).result()
    platform.configure("toy", kills=None)
    platform.advance(timedelta(minutes=1))
    run = platform.run("toy")
    assert run.outcome == "held" and "stopped renewing" in run.reason


def test_incidents_for_damage_and_a_failed_restore_last_until_fixed(platform, pager):
    archiving.Site(platform)
    archiving.sweep(platform)
    (path,) = archiving.objects(platform)
    whole = path.read_bytes()
    path.write_bytes(whole[:-9])
    assert archiving.restore(platform, "--all", "--dry-run").code == 1
    assert listed(platform) == []
    assert platform.sweeper("archive", "verify", "old").code == 1
    assert archiving.restore(platform).code == 1
    platform.advance(timedelta(days=40))
    platform.run("old")  # its month cannot be sealed either
    assert len(listed(platform)) == 2

    path.write_bytes(whole)
    assert platform.sweeper("archive", "verify", "old").code == 0
    assert archiving.restore(platform, "--key", "id=1").code == 0
    assert not any(incident["ended_at"] for incident in listed(platform))
    archiving.sweep(platform)
    archiving.restore(platform)
    assert heard(pager)[-2:] == [("verification", "ended"), ("restore", "ended")]


def test_incidents_for_disk_and_live_cap_last_until_the_file_moves(platform, pager, monkeypatch):
    starve(platform, low=False)
    (file := platform.root / "files/big").write_bytes(b"x" * 5000)
    os.utime(file, (0, 0))
    platform.configure("file-archive", live_cap=100)
    for free, told in [(10, 2), (4999, 2), (10**6, 4)]:
        monkeypatch.setattr(limits, "free_space", lambda folder, free=free: free)
        platform.advance(timedelta(minutes=1))
        platform.run("file-archive")
        assert len(pager.requests) == told
    assert set(heard(pager)[2:]) == {("disk", "ended"), ("live_cap", "ended")}


def test_an_incident_can_be_ended_by_hand(platform, monkeypatch):
    monkeypatch.setenv("SWEEPER_ACTOR", "on-call")
    starve(platform)
    codes = [platform.sweeper("incidents", "--end", listed(platform)[0]["id"]).code for _ in "12"]
    assert (codes, listed(platform)[0]["ending"]) == ([0, 2], "ended by on-call")
