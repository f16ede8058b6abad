"""`hours`: the window's arithmetic, and which passes keep to it."""

from datetime import UTC, datetime, timedelta

import pytest

from sweeper.config.hours import Hours
from sweeper.state.jobs import JobRecord
from tests.engine import toy

NIGHT = "01:00-05:00"


def at(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC)


def go_to(platform, text):
    platform.advance(at(f"2040-01-{text}") - platform.now())


def times(platform):
    status = toy.status(platform)
    return status["next_due_at"][8:16], status["success_due_at"][8:16]


@pytest.mark.parametrize(
    ("text", "meant"),
    [
        (" 1:00 \N{EN DASH} 5:00 ", NIGHT),
        ("01.00\N{NO-BREAK SPACE}\N{EM DASH}05:00:00", NIGHT),
        ("1am to 5 AM", NIGHT),
        ("10:30pm-12am", "22:30-00:00"),
        ("22:00-24:00", "22:00-24:00"),
        ("24:00-05:00", "00:00-05:00"),
    ],
)
def test_hours_are_read_as_people_type_them(text, meant):
    assert str(Hours.parse(text, "UTC")) == f"{meant} UTC"


def test_the_whole_day_is_no_window_and_what_is_unclear_is_refused():
    assert Hours.parse("00:00-24:00", "UTC") is None
    unclear = ["", "9-5", "1-5am", "01:00", "1:60-5:00", "1:00-24:01", "13pm-1am", "1:00-1:00"]
    for text in [*unclear, "24:00-00:00", "1:00-2:00, 3:00-4:00", "1:00-5:00 CET"]:
        with pytest.raises(ValueError, match="`hours`"):
            Hours.parse(text, "UTC")


# Berlin's clocks go from 02:00 to 03:00 on 29 March, and from 03:00 to 02:00 on 25 October.
@pytest.mark.parametrize(
    ("text", "moment", "opens", "closes"),
    [
        ("22:07-03:00", "01-05 12:00", "01-05 21:07", "01-06 02:00"),
        ("22:00-03:00", "01-06 01:59:59", "01-05 21:00", "01-06 02:00"),
        ("22:00-03:00", "01-06 02:00", "01-06 21:00", "01-07 02:00"),
        ("01:00-05:00", "03-28 12:00", "03-29 00:00", "03-29 03:00"),
        ("02:30-05:00", "03-28 12:00", "03-29 01:00", "03-29 03:00"),
        ("01:00-02:30", "03-28 12:00", "03-29 00:00", "03-29 01:00"),
        ("02:00-03:00", "03-28 12:00", "03-30 00:00", "03-30 01:00"),
        ("01:00-05:00", "10-25 03:00", "10-24 23:00", "10-25 04:00"),
        ("02:00-03:00", "10-24 12:00", "10-25 00:00", "10-25 02:00"),
    ],
)
def test_the_window_keeps_to_the_wall_clock(text, moment, opens, closes):
    hours = Hours.parse(text, "Europe/Berlin")

    start = hours.opens(at(f"2026-{moment}"))

    assert (start, hours.closes(start)) == (at(f"2026-{opens}"), at(f"2026-{closes}"))


def test_a_due_job_is_free_only_since_its_window_opened():
    job = JobRecord(
        name="j", kind="k", mode="on", schedule=None, shards=1, budget=1, destroys=False
    )
    due, day, night = at("2040-01-01 04:00"), at("2040-01-01 12:00"), at("2040-01-02 02:00")
    assert job.free_from(due, day) == due

    job.hours = Hours.parse(NIGHT, "UTC")

    assert job.free_from(due, due + timedelta(minutes=30)) == due
    assert job.free_from(due, day) == job.free_from(due, night) == at("2040-01-02 01:00")


@toy.BOTH_STATES
def test_a_slot_waits_for_the_window_and_a_manual_pass_does_not(platform, app):
    toy.add(platform, app, every="1m", hours="10:00-14:00", timezone="Asia/Tokyo")
    go_to(platform, "01 12:00")

    assert toy.look(platform) is None
    reason = "hours: outside 10:00-14:00 Asia/Tokyo until 2040-01-02T01:00:00.000Z"
    assert toy.status(platform)["holds"] == [{"name": "hours", "reason": reason}]
    assert times(platform) == ("02T01:00", "02T01:05")
    by_hand = platform.run("toy")
    platform.sweeper("trigger", "toy")
    assert (by_hand.outcome, by_hand.warnings, toy.look(platform).outcome) == ("ok", [], "ok")

    go_to(platform, "02 04:57")
    assert toy.look(platform).outcome == "ok"
    assert times(platform) == ("02T04:58", "03T01:05")  # that pass may not end before 05:00


@toy.ONE_STATE
def test_a_pass_stops_when_the_window_closes_and_goes_on_when_it_opens(platform, app, monkeypatch):
    monkeypatch.setattr("sweeper.engine.stopping._FRESH_FOR", -1)
    platform.config["state"]["lease"] = "10m"
    toy.add(platform, app, every="1000d", hours=NIGHT, once=True)
    go_to(platform, "01 04:59")

    def respond(request):
        if request.scope_id == app.scope_ids[0]:
            platform.advance(timedelta(minutes=1))

    app.respond = respond
    stopped = toy.look(platform)
    assert (stopped.outcome, stopped.report["done"]) == ("held", 1)
    assert stopped.reason.startswith("hours: outside 01:00-05:00 UTC")
    assert toy.look(platform) is None

    go_to(platform, "02 01:00")
    rest = toy.look(platform)
    assert (rest.trigger, rest.outcome, rest.report["done"]) == ("follow-up", "ok", 2)


@toy.ONE_STATE
def test_a_follower_waits_for_the_window_and_keeps_no_request_waiting(platform, app):
    toy.add(platform, app, follows="first", hours=NIGHT)
    toy.add(platform, app, "first")
    go_to(platform, "01 12:00")
    platform.run("first")
    assert times(platform) == ("02T01:00", "02T01:05")
    platform.sweeper("trigger", "toy")

    assert (toy.look(platform).trigger, toy.look(platform)) == ("trigger", None)
    go_to(platform, "02 01:00")
    assert toy.look(platform).trigger == "follows"


@toy.ONE_STATE
@pytest.mark.parametrize("by_hand", [False, True])
def test_an_approved_deletion_waits_for_the_window_unless_run_by_hand(platform, by_hand):
    shop = platform.create_database("shop")
    shop.execute("CREATE TABLE t (id integer PRIMARY KEY, at integer)")
    shop.execute("INSERT INTO t VALUES (1, 1700000000)")
    old = {
        "table": "t",
        "age_column": "at",
        "time_format": "epoch_s",
        "retain": "1d",
        "approval": {"always": True},
    }
    platform.configure("toy", kind="retention", database=shop.url, mode="on", hours=NIGHT, **old)
    go_to(platform, "01 12:00")
    assert platform.run("toy").outcome == "blocked"
    answered = platform.sweeper("approve", toy.status(platform)["approvals"][0]["id"], "--json")
    assert answered.json["held_until"].startswith("2040-01-02T01:00:00")
    assert toy.look(platform) is None

    if not by_hand:
        go_to(platform, "02 01:00")
    run = platform.run("toy") if by_hand else toy.look(platform)

    assert (run.trigger, run.outcome, shop.execute("SELECT * FROM t")) == ("approval", "ok", [])


@toy.ONE_STATE
@pytest.mark.parametrize(("cron", "warned"), [("0 5-23 * * *", True), ("0 4,12 1 1 *", False)])
def test_doctor_names_a_cron_that_misses_the_hours(platform, app, cron, warned):
    toy.add(platform, app, cron=cron, hours=NIGHT)

    assert ("never runs on time" in platform.sweeper("doctor").stdout) == warned
