"""Every reason for which a pass stops early, and what follows it."""

import signal
from datetime import timedelta

import pytest

from tests.engine import toy
from tests.support import wait_until

pytestmark = toy.BOTH_STATES


@pytest.fixture(autouse=True)
def always_look_afresh(monkeypatch):
    monkeypatch.setattr("sweeper.engine.stopping._FRESH_FOR", -1)


def during(app, unit, action):
    def respond(request):
        if request.scope_id == unit:
            action()

    app.respond = respond


def cancel(platform):
    run_id = toy.history(platform, "--outcome", "running")[0]["id"]
    return platform.sweeper("cancel", run_id).stdout


def test_cancel_says_that_the_run_was_asked_to_stop(platform, app):
    toy.add(platform, app, units="a")
    said = []
    during(app, "a", lambda: said.append(cancel(platform)))

    run = platform.run("toy")

    assert said[0].startswith(f"run {run.id} has been asked to stop")


def test_passes_that_run_out_of_budget_take_the_units_in_turn(platform, app):
    toy.add(platform, app, budget="1ms")

    runs = [platform.run("toy") for _ in range(4)]

    assert {(run.code, run.outcome, run.more) for run in runs} == {(0, "ok", True)}
    assert app.scope_ids == list("abca")


def test_a_unit_under_way_finishes_after_the_budget_has_stopped_the_others(platform, app):
    toy.add(platform, app, budget="1ms", concurrency=3, dawdles=True)

    run = platform.run("toy")

    assert (run.outcome, run.more, app.scope_ids) == ("ok", True, ["a"])


def test_a_worker_follows_up_on_a_pass_that_ran_out_of_budget(platform, app):
    toy.add(platform, app, every="1000d", budget="1ms", once=True)

    runs = [toy.look(platform) for _ in range(4)]

    assert [run and run.trigger for run in runs] == ["schedule", "follow-up", "follow-up", None]
    assert app.scope_ids == list("abc")


def test_a_pass_that_filled_its_batch_waits_for_the_next_slot(platform, app):
    toy.add(platform, app, every="1000d", batch=2, once=True)

    assert toy.look(platform).more
    assert toy.look(platform) is None


@pytest.mark.parametrize("budget", ["5m", "1ms"])
def test_a_cancelled_pass_stops_and_is_not_followed_up(platform, app, budget):
    toy.add(platform, app, every="1000d", budget=budget)
    during(app, "a", lambda: cancel(platform))

    run = toy.look(platform)

    assert (run.outcome, app.scope_ids) == ("interrupted", ["a"])
    assert run.reason.startswith("cancelled by ")
    assert toy.look(platform) is None


def test_a_pause_stops_a_pass_which_is_followed_up_on_resume(platform, app):
    toy.add(platform, app, every="1000d", once=True)
    during(app, "a", lambda: platform.sweeper("pause", "toy", "--reason", "incident"))

    run = toy.look(platform)

    assert (run.outcome, app.scope_ids) == ("held", ["a"])
    assert "incident" in run.reason
    assert toy.look(platform) is None
    platform.sweeper("resume", "toy")
    assert (toy.look(platform).outcome, app.scope_ids) == ("ok", list("abc"))


def test_a_scope_paused_during_a_pass_is_skipped(platform, app):
    toy.add(platform, app)
    platform.add_scope(scope_id="b")
    during(app, "a", lambda: platform.sweeper("pause", "toy", "--scope", "b"))

    run = platform.run("toy")

    assert (run.outcome, run.more, app.scope_ids) == ("ok", False, ["a", "c"])


def test_a_pass_that_loses_its_lease_stops_and_records_no_success(platform, app):
    toy.add(platform, app)
    during(app, "a", lambda: platform.advance(timedelta(minutes=1)))

    run = platform.run("toy")

    assert (run.code, run.outcome, app.scope_ids) == (5, "lost", ["a"])
    assert toy.status(platform)["last_success_at"] is None
    app.respond = lambda request: None
    platform.run("toy")
    assert [run["outcome"] for run in toy.history(platform)] == ["ok", "lost"]


def test_a_signal_interrupts_a_run_by_hand_and_frees_its_lease(platform, app):
    toy.add(platform, app)
    platform.run("toy")
    platform.configure("toy", dawdles=True)
    process = platform.spawn("run", "toy", "--json", env=toy.ENV)
    wait_until(lambda: toy.status(platform)["running"])

    result = process.stop(signal.SIGINT)

    assert (result.code, result.json["outcome"]) == (5, "interrupted")
    assert toy.status(platform)["running"] == []


@pytest.mark.slow
def test_a_unit_that_kills_the_process_is_found_and_backed_off_from(platform, app):
    toy.add(platform, app, kills="a")
    platform.config["state"]["lease"] = "1h"

    for _ in range(3):
        assert platform.spawn("run", "toy", env=toy.ENV).result().code == -signal.SIGKILL
        platform.state.execute("UPDATE sweeper_leases SET expires_at = '2001-01-01 00:00:00'")
    result = platform.spawn("run", "toy", env=toy.ENV).result()

    assert (result.code, app.scope_ids) == (1, list("bcbc"))
    assert [run["outcome"] for run in toy.history(platform)] == ["partial", *["lost"] * 3]
    assert "the process died" in toy.failing(platform)["a"]["error"]


def test_a_worker_follows_up_on_a_lost_pass(platform, app):
    toy.add(platform, app, every="1000d")
    during(app, "a", lambda: platform.advance(timedelta(minutes=1)))
    assert toy.look(platform).outcome == "lost"
    app.respond = lambda request: None

    run = toy.look(platform)

    assert (run.trigger, run.outcome) == ("follow-up", "ok")


def test_a_shorter_pause_does_not_cut_a_longer_one_short(platform, app):
    toy.add(platform, app)
    platform.run("toy")
    platform.sweeper("pause", "toy", "--for", "1h")
    platform.sweeper("pause", "toy", "--reason", "an incident")

    assert "an incident" in platform.sweeper("pause", "toy", "--for", "1m").stdout

    platform.advance(timedelta(days=1))
    assert platform.run("toy").outcome == "held"
