"""A worker whose clock is set while it runs."""

from datetime import timedelta

import pytest

from tests.engine import toy
from tests.support import wait_until
from tests.worker.replicas import start
from tests.worker.test_replicas import skewed


@pytest.mark.slow
@toy.BOTH_STATES  # SQLite's clock is the host's, and moves with it
def test_passes_go_on_when_the_hosts_clock_steps_back_or_forward(platform, app):
    offset, draft = platform.root / "offset", platform.root / "draft"
    offset.write_text("+0")
    env = skewed(0) | {"FAKETIME_TIMESTAMP_FILE": str(offset), "FAKETIME_NO_CACHE": "1"}
    del env["FAKETIME"]
    toy.add(platform, app, every="200ms", units="a")
    (worker,) = start(platform, envs=[env])

    for step in ("-1h", "+20y"):
        draft.write_text(step)
        draft.replace(offset)
        calls = len(app.requests)
        wait_until(lambda calls=calls: len(app.requests) >= calls + 4)

    assert worker.stop().code == 0


@toy.ONE_STATE
@pytest.mark.parametrize("schedule", [{"every": "1m"}, {"cron": "* * * * *"}])
def test_a_job_does_not_wait_for_a_clock_that_was_set_back(platform, app, schedule):
    platform.freeze("2026-01-05 10:00:30")
    toy.add(platform, app, **schedule)
    toy.look(platform)
    platform.advance(timedelta(minutes=1))
    assert f"{toy.look(platform).slot:%H:%M}" == "10:01"

    platform.advance(timedelta(seconds=-40))
    assert toy.look(platform) is None  # a small step repeats no slot
    platform.advance(timedelta(hours=-1))

    assert f"{toy.look(platform).slot:%H:%M}" == "09:00"
    assert toy.look(platform) is None
