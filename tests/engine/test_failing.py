"""With a channel and no other setting, a job in trouble is heard of once."""

from contextlib import closing, contextmanager
from datetime import UTC, datetime, timedelta

import pytest

from sweeper import JobSettings, Kind, PassFailed
from sweeper.config.file import ConfigFile
from sweeper.engine import failing
from sweeper.state import leases, runs, workers
from sweeper.state.database import State
from sweeper.state.shards import Shard
from tests.engine import toy
from tests.engine.test_incidents import heard, listed, pager  # noqa: F401
from tests.support import Reply

pytestmark = toy.ONE_STATE
ONCE = [("failing", "began"), ("failing", "ended")]


class Settings(JobSettings, frozen=True, kw_only=True):
    error: str = ""


def run(sweep, settings, report):
    if settings.error:
        raise PassFailed(settings.error)


KIND = Kind(Settings, toy.Tally, run)


@pytest.fixture
def channel(platform, pager):  # noqa: F811
    platform.freeze(datetime(2030, 1, 1, 12, tzinfo=UTC))
    platform.configure("toy", kind=f"{__name__}:KIND", error="no such table")
    return pager


def still_open(platform):
    return [(it["topic"], it["message"]) for it in listed(platform) if not it["ended_at"]]


@contextmanager
def writing(platform):
    with closing(State(ConfigFile(platform.write_config()).state())) as state, state.write() as tx:
        yield tx


def watch(platform, **later):
    platform.advance(timedelta(**later))
    with closing(State(ConfigFile(platform.write_config()).state())) as state:
        failing.watch(state)
    return still_open(platform)


@pytest.mark.parametrize("mode", ["on", "plan"])
def test_a_nightly_job_is_heard_of_at_its_first_failure_with_no_worker(platform, channel, mode):
    platform.configure("toy", cron="0 3 * * *", mode=mode)
    platform.run("toy", "--dry-run")
    assert listed(platform) == []

    platform.run("toy")
    assert "no such table" in channel.requests[0].json["message"]
    assert [platform.run("toy").outcome for _ in range(3)] == ["failed"] * 3
    platform.configure("toy", error=None)
    platform.run("toy")

    assert heard(channel) == ONCE


@pytest.mark.parametrize(("hours", "told"), [(0.1, [0, 0, 1]), (24, [0, 1, 1])])
def test_with_no_schedule_the_gap_between_runs_decides(platform, channel, hours, told):
    for expected in told:
        platform.advance(timedelta(hours=hours))
        platform.run("toy")
        assert heard(channel).count(("failing", "began")) == expected


def test_a_frequent_job_is_not_heard_of_for_a_blip(platform, channel):
    platform.configure("toy", every="5s")
    found = []
    for _ in range(5):
        assert toy.look(platform).outcome == "failed"
        found.append(len(still_open(platform)))
        platform.advance(timedelta(seconds=6))

    assert found == [0, 0, 0, 0, 1]
    platform.sweeper("pause", "toy")
    assert watch(platform, seconds=1) == []


def test_a_nightly_job_s_failing_unit_makes_one_incident_at_once(platform, app, channel):
    del platform.config["jobs"]["toy"]
    toy.add(platform, app, cron="0 3 * * *")
    app.respond = lambda request: Reply(400, b"no room") if request.scope_id == "a" else None

    assert platform.run("toy").outcome == "partial"
    assert "no room" in channel.requests[0].json["message"]
    platform.run("toy", "--scope", "b")
    platform.run("toy")
    app.respond = lambda request: None
    platform.advance(timedelta(days=1))
    platform.run("toy")

    assert heard(channel) == [("units", "began"), ("units", "ended")]


@pytest.mark.slow
def test_a_lost_run_is_heard_of_until_the_next_succeeds(platform, app, pager):  # noqa: F811
    toy.add(platform, app, kills="a")
    platform.spawn("run", "toy", env=toy.ENV).result()
    platform.configure("toy", kills=None)
    platform.advance(timedelta(minutes=1))

    assert platform.run("toy").outcome == "ok"

    assert heard(pager) == ONCE and "lost" in pager.requests[0].json["message"]


def test_a_job_is_overdue_until_it_runs_and_then_fails_under_the_same_incident(platform, channel):
    platform.configure("toy", every="1m", error=None)
    toy.look(platform)
    assert watch(platform, minutes=10) == []

    [(topic, message)] = watch(platform, minutes=10)
    assert topic == "failing" and "overdue" in message and "no worker serves it" in message
    platform.configure("toy", error="no such table")
    toy.look(platform)
    assert "no such table" in still_open(platform)[0][1]
    platform.configure("toy", error=None)
    platform.run("toy")

    assert heard(channel) == ONCE


@pytest.mark.parametrize("settings", [{"mode": "off"}, {"hours": "01:00-05:00"}])
def test_a_job_that_is_off_or_outside_its_hours_is_not_overdue(platform, channel, settings):
    platform.configure("toy", every="1m", error=None, **settings)
    toy.look(platform)

    assert watch(platform, hours=12, minutes=59) == watch(platform, minutes=2) == []


@pytest.mark.parametrize(
    "settings",
    [{"every": "1d"}, {"cron": "0 1 * * *", "budget": "1h"}],
    ids=["a slot before the window", "a window shorter than two budgets"],
)
def test_a_job_that_misses_its_hours_has_one_incident_until_it_runs(platform, channel, settings):
    platform.configure("toy", hours="01:00-03:00", error=None, **settings)
    toy.look(platform)
    assert watch(platform, hours=12, minutes=59) == watch(platform, minutes=5) == []

    [(_, message)] = watch(platform, hours=1)
    assert "overdue: the pass for 2030-01-02T01:00" in message
    assert watch(platform, hours=2) and watch(platform, hours=21)

    assert toy.look(platform).outcome == "ok"
    assert still_open(platform) == [] and len(listed(platform)) == 1


def test_a_job_whose_last_pass_was_pruned_is_not_overdue_before_its_slot(platform, channel):
    platform.configure("toy", cron="0 0 2 * *", error="no such table")
    toy.look(platform)
    platform.advance(timedelta(days=1))
    toy.look(platform)
    platform.run("toy", "--dry-run")
    platform.advance(timedelta(days=20))
    with writing(platform) as tx:
        assert runs.prune(tx, "toy", tx.now) == 1
        month = timedelta(days=30)
        workers.announce(tx, workers.Presence("worker", ["toy"], tx.now - month, tx.now + month))

    watch(platform, minutes=1)

    assert [list(incident["causes"]) for incident in listed(platform)] == [["0/1"]]


def test_an_overdue_job_names_those_that_fill_its_worker(platform, channel):
    platform.configure("toy", every="1m", error=None)
    toy.look(platform)
    day = timedelta(days=1)
    with writing(platform) as tx:
        workers.announce(tx, workers.Presence("worker", ["toy", "dump"], tx.now, tx.now + day))
        leases.take(tx, "dump", Shard(), "run", day)

    [(_, message)] = watch(platform, minutes=20)

    assert message.endswith("`max_passes` may be used up; running: dump")


def test_status_gives_the_error_of_a_failing_job_once(platform, channel):
    platform.configure("toy", cron="0 3 * * *")
    platform.run("toy")

    assert still_open(platform)
    assert platform.sweeper("status").stdout.count("no such table") == 1


def test_a_job_is_not_overdue_for_the_time_that_it_was_paused(platform, channel):
    platform.configure("toy", every="1m", error=None)
    toy.look(platform)
    platform.sweeper("pause", "toy")
    assert watch(platform, days=3) == []

    platform.sweeper("resume", "toy")

    assert watch(platform, minutes=1) == [] and watch(platform, hours=1) != []


def test_a_pass_that_hangs_far_past_its_budget_is_overdue(platform, app, channel):
    del platform.config["jobs"]["toy"]
    toy.add(platform, app, units="a", budget="1s")
    platform.config["state"]["lease"] = "1h"
    found = []
    app.respond = lambda request: found.extend(watch(platform, minutes=2))

    platform.run("toy")

    assert "has been going since" in found[0][1] and heard(channel) == ONCE
