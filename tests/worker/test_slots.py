"""When a worker finds a job due. Each `look` is that of a newly started worker."""

from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest

from sweeper.config.schedule import Cron, Every
from sweeper.worker.timer import SlotTrigger
from tests.engine import toy

NEW_YORK = "America/New_York"


def at(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC)


def slot_at(platform, text):
    platform.advance(at(text) - platform.now())
    run = toy.look(platform)
    return run and run.slot


@toy.BOTH_STATES
def test_an_interval_runs_once_a_slot_and_once_after_downtime(platform, app):
    toy.add(platform, app, units="", every="1h")

    assert slot_at(platform, "2040-01-01 10:20") == at("2040-01-01 10:00")
    assert slot_at(platform, "2040-01-01 10:50") is None
    assert slot_at(platform, "2040-01-03 07:10") == at("2040-01-03 07:00")
    assert slot_at(platform, "2040-01-03 07:11") is None


@toy.BOTH_STATES
def test_a_cron_job_waits_for_its_time_and_runs_once_after_downtime(platform, app):
    toy.add(platform, app, units="", cron="@daily", timezone="Asia/Tokyo")

    assert slot_at(platform, "2040-01-01 10:00") is None
    assert slot_at(platform, "2040-01-01 15:01") == at("2040-01-01 15:00")
    assert slot_at(platform, "2040-01-09 03:00") == at("2040-01-08 15:00")
    assert slot_at(platform, "2040-01-09 03:01") is None


@toy.BOTH_STATES
def test_a_slot_met_while_paused_stays_due(platform, app):
    toy.add(platform, app, units="", every="1h")
    slot_at(platform, "2040-01-01 10:20")
    platform.sweeper("pause", "toy")

    assert slot_at(platform, "2040-01-01 11:20") is None
    platform.sweeper("resume", "toy")
    assert slot_at(platform, "2040-01-01 11:40") == at("2040-01-01 11:00")


@toy.BOTH_STATES
def test_only_one_of_many_simultaneous_workers_runs_the_slot(platform, app):
    toy.add(platform, app, units="a", every="1000d")

    with ThreadPoolExecutor(6) as pool:
        runs = list(pool.map(toy.look, [platform] * 6))

    assert ([run.outcome for run in runs if run], app.scope_ids) == (["ok"], ["a"])


@toy.ONE_STATE
@pytest.mark.parametrize("settings", [{}, {"every": "1s", "mode": "off"}])
def test_a_job_that_is_manual_or_off_is_never_due(platform, app, settings):
    toy.add(platform, app, **settings)

    assert toy.look(platform) is None
    assert toy.status(platform)["next_due_at"] is None


def test_intervals_are_aligned_to_the_epoch():
    slot = Every(timedelta(minutes=7)).latest(at("2026-01-05 10:00"))

    assert slot.timestamp() % 420 == 0
    assert timedelta() <= at("2026-01-05 10:00") - slot < timedelta(minutes=7)


@pytest.mark.parametrize(
    ("expression", "zone", "slots"),
    [
        ("0 0 * * 0", "UTC", ["01-04 00:00", "01-11 00:00"]),
        ("0 0 * * 7", "UTC", ["01-04 00:00", "01-11 00:00"]),
        ("0 0 13 * 5", "UTC", ["01-09 00:00", "01-13 00:00", "01-16 00:00"]),
        ("@daily", NEW_YORK, ["03-08 05:00", "03-09 04:00", "03-10 04:00"]),
        ("30 2 * * *", NEW_YORK, ["03-07 07:30", "03-08 07:00", "03-09 06:30"]),
        ("30 1 * * *", NEW_YORK, ["10-31 05:30", "11-01 05:30", "11-02 06:30"]),
        ("30 * * * *", NEW_YORK, ["11-01 04:30", "11-01 05:30", "11-01 06:30", "11-01 07:30"]),
    ],
)
def test_cron_means_what_it_means_in_cron(expression, zone, slots):
    cron, times = Cron(expression, zone), [at(f"2026-{slot}") for slot in slots]

    moment = times[0]
    while moment < times[-1]:
        assert cron.after(moment) == min(time for time in times if time > moment)
        assert cron.latest(moment) == max(time for time in times if time <= moment)
        moment += timedelta(minutes=15)


def test_the_timer_fires_at_the_slot_and_at_least_once_a_second():
    trigger = SlotTrigger(Every(timedelta(hours=1)).after)
    early, late = at("2026-01-05 10:30"), at("2026-01-05 10:59:59.750")

    assert trigger.get_next_fire_time(None, early) == early
    assert trigger.get_next_fire_time(early, early) == early + timedelta(seconds=1)
    assert trigger.get_next_fire_time(early, late) == at("2026-01-05 11:00")
