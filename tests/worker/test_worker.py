"""The worker as a real process."""

import json

import pytest

from tests.engine import toy
from tests.support import wait_until

pytestmark = toy.BOTH_STATES


def start(platform):
    worker = platform.worker(env=toy.ENV)
    wait_until(lambda: worker.get("/readyz").is_success)
    return worker


@pytest.mark.slow
def test_a_slow_job_stops_no_other_and_is_followed_up_after_sigterm(platform, app):
    toy.add(platform, app, "toy", every="1000d", dawdles=True)
    toy.add(platform, app, "quick", every="200ms", units="q")
    worker = start(platform)
    wait_until(lambda: toy.status(platform)["running"])
    calls = len(app.requests)
    wait_until(lambda: len(app.requests) >= calls + 2)

    assert worker.stop().code == 0

    assert [run["outcome"] for run in toy.history(platform, "--job", "toy")] == ["interrupted"]
    assert toy.status(platform)["running"] == []
    assert platform.sweeper("status", "--json").json["workers"] == []
    platform.configure("toy", dawdles=False)
    assert toy.look(platform).trigger == "follow-up"


@toy.ONE_STATE
def test_logs_are_json_with_the_run_id_and_skip_repeated_idle_passes(platform, app):
    toy.add(platform, app, every="200ms", once=True)
    worker = start(platform)
    wait_until(lambda: len(toy.history(platform, "--outcome", "ok")) >= 4)

    lines = [json.loads(line) for line in worker.stop().stderr.splitlines()]

    passes = [line for line in lines if line.get("outcome") == "ok"]
    oldest = toy.history(platform, "--limit", "1000")[::-1]
    assert [line["run_id"] for line in passes] == [run["id"] for run in oldest[:2]]
    assert [line["report"]["done"] for line in passes] == [3, 0]
    assert (lines[0]["event"], lines[-1]["event"]) == ("worker.started", "worker.stopped")
