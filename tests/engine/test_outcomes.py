"""Outcomes, exit codes, backoff and health."""

import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

from sweeper.engine.runner import Runner
from tests.engine import toy
from tests.support import Reply, free_port, wait_until

pytestmark = toy.BOTH_STATES


def refuse(app, units, status=400):
    app.respond = lambda request: Reply(status) if request.scope_id in units else None


def test_a_run_is_recorded_before_its_work_starts(platform, app):
    toy.add(platform, app, units="a")
    seen = []
    app.respond = lambda request: seen.extend(toy.history(platform))

    run = platform.run("toy")

    assert [(each["id"], each["outcome"]) for each in seen] == [(run.id, "running")]
    assert toy.history(platform) == [run]


def test_a_failing_unit_backs_off_from_its_second_failure_until_it_succeeds(platform, app):
    toy.add(platform, app, units="ab")
    refuse(app, "a")

    runs = [platform.run("toy") for _ in range(3)]

    assert [(run.code, run.outcome, run.error_count, run.more) for run in runs] == [
        (1, "partial", 1, True),
        (1, "partial", 1, False),
        (1, "partial", 0, False),
    ]
    assert app.scope_ids == list("ababb")
    assert runs[2].reason == "units waiting after an earlier failure: 1 [a]"
    refuse(app, "")
    platform.advance(timedelta(seconds=61))
    assert (platform.run("toy").outcome, toy.failing(platform)) == ("ok", {})


def test_scope_and_retry_each_override_the_backoff(platform, app):
    toy.add(platform, app, units="a")
    platform.add_scope(scope_id="a")
    refuse(app, "a")
    for _ in range(3):
        platform.run("toy")
    assert len(app.requests) == 2

    platform.run("toy", "--scope", "a")
    assert [platform.sweeper("retry", "toy", "--scope", id).code for id in "ab"] == [0, 2]
    platform.run("toy")

    assert toy.failing(platform)["a"]["tries"] == len(app.requests) == 4


def test_a_unit_that_needs_no_more_work_is_no_longer_failing(platform, app):
    toy.add(platform, app)
    refuse(app, "a")
    platform.run("toy")
    platform.configure("toy", units="bc")

    assert (platform.run("toy").outcome, toy.failing(platform)) == ("ok", {})


def test_an_unsupported_unit_is_no_error_and_no_work_left(platform, app):
    toy.add(platform, app)
    refuse(app, "a", 501)

    run = platform.run("toy")

    assert (run.code, run.error_count, run.more) == (0, 0, False)
    assert toy.status(platform)["failing_units"] == 0


@pytest.mark.parametrize("concurrency", [1, 3])
def test_a_unit_that_calls_exit_fails_alone(platform, app, concurrency):
    toy.add(platform, app, exits="a", concurrency=concurrency)

    run = platform.run("toy")

    assert (run.code, run.outcome, sorted(app.scope_ids)) == (1, "partial", ["b", "c"])
    assert run.errors == [{"unit": "a", "error": "SystemExit: 0"}]


def test_plans_and_narrowed_passes_leave_health_alone(platform, app):
    toy.add(platform, app)
    platform.add_scope(scope_id="a")

    outcomes = [platform.run("toy", "--dry-run"), platform.run("toy", "--scope", "a")]
    platform.configure("toy", mode="plan")
    outcomes.append(platform.run("toy"))

    assert [run.outcome for run in outcomes] == ["planned", "ok", "planned"]
    assert app.scope_ids == ["a"]
    status = toy.status(platform)
    assert status["last_success_at"] is status["last_completed_at"] is status["backlog"] is None


def test_a_partial_pass_is_completed_but_no_success(platform, app):
    toy.add(platform, app)
    success = platform.run("toy")
    refuse(app, "a")
    partial = platform.run("toy")

    status = toy.status(platform)

    assert status["last_success_at"] == success.finished_at
    assert (status["last_completed_at"], status["backlog"]) == (partial.finished_at, 1)


def test_until_done_repeats_while_it_makes_progress_and_plans_once(platform, app):
    toy.add(platform, app, units="abcde", batch=2, once=True)

    plans = platform.passes("toy", "--until-done", "--dry-run")
    passes = platform.passes("toy", "--until-done")

    assert len(plans) == 1
    assert [(run.report["done"], run.more) for run in passes] == [(2, True), (2, True), (1, False)]


def test_until_done_ends_on_a_unit_that_keeps_failing(platform, app):
    toy.add(platform, app, once=True)
    refuse(app, "b")

    passes = platform.passes("toy", "--until-done")

    assert ([run.outcome for run in passes], passes[-1].code) == (["partial", "failed"], 1)


def test_under_until_done_the_last_pass_gives_the_exit_code(platform, app):
    toy.add(platform, app, once=True)
    app.respond = lambda request: Reply(400) if len(app.requests) == 1 else None

    passes = platform.passes("toy", "--until-done")

    assert ([run.outcome for run in passes], passes[-1].code) == (["partial", "ok"], 0)


def test_over_several_jobs_a_failure_outranks_a_hold_and_stops_no_other_job(platform, app):
    toy.add(platform, app, "off", mode="off")
    toy.add(platform, app, "bad", units="x")
    toy.add(platform, app, "good")
    refuse(app, "x")

    result = platform.sweeper("run", "off", "bad", "good", "--json")

    assert [run["outcome"] for run in result.lines] == ["held", "failed", "ok"]
    assert result.code == 1
    assert platform.sweeper("run", "good", "off").code == 3
    everything = platform.sweeper("run", "--all", "--json").lines
    assert [run["job"] for run in everything] == ["bad", "good"]


def test_a_plan_by_hand_runs_under_a_pause_and_says_so(platform, app):
    toy.add(platform, app)
    platform.run("toy")
    platform.sweeper("pause", "--all", "--for", "1h")

    real, plan = platform.run("toy"), platform.run("toy", "--dry-run")

    assert (real.code, plan.code, plan.warnings) == (3, 0, [real.reason])
    platform.advance(timedelta(hours=2))
    assert platform.run("toy").outcome == "ok"


def test_a_second_pass_is_busy_unless_it_waits(platform, app, monkeypatch):
    toy.add(platform, app, units="a", every="1000d")
    app.respond = app.hang
    refused, refusal = threading.Event(), Runner._refusal

    def release_once_refused(*arguments):
        if (answer := refusal(*arguments)) and refused.is_set():
            app.release()
        return answer

    monkeypatch.setattr(Runner, "_refusal", release_once_refused)
    with ThreadPoolExecutor() as pool:
        first = pool.submit(toy.look, platform)
        wait_until(lambda: app.requests)
        busy = platform.run("toy")
        refused.set()
        waited = platform.run("toy", "--wait")

    assert (busy.code, busy.outcome, waited.outcome) == (3, "busy", "ok")
    assert first.result().id in busy.reason


@toy.ONE_STATE
def test_a_state_that_is_down_fails_the_run_without_its_password(platform, app):
    toy.add(platform, app)
    platform.config["state"]["url"] = f"postgresql://me:hunter22@127.0.0.1:{free_port()}/state"

    run = platform.run("toy")

    assert (run.code, run.outcome, app.requests) == (1, "failed", [])
    assert "hunter22" not in run.reason + run.stderr


def test_status_gives_the_age_of_a_backlog_that_a_failed_pass_could_not_count(platform):
    platform.add_scope()
    platform.configure("event-drain", sink="lake")
    platform.run("event-drain")
    platform.advance(timedelta(hours=20))
    assert "0 (" not in platform.sweeper("status").stdout

    platform.directory.execute("ALTER TABLE scopes RENAME TO gone")

    assert platform.run("event-drain").outcome == "failed"
    assert "0 (20h ago)" in platform.sweeper("status").stdout


@pytest.mark.slow
def test_units_stop_failing_when_their_job_leaves_the_workers_config(platform, app):
    toy.add(platform, app, every="1h")
    refuse(app, "a")
    first = platform.worker(env=toy.ENV)
    wait_until(lambda: first.get("/readyz").is_success and toy.failing(platform))
    first.stop()
    platform.config["jobs"].clear()
    toy.add(platform, app, "other")

    platform.worker(env=toy.ENV, wait=False)

    wait_until(lambda: not toy.failing(platform))


def test_a_plan_or_a_narrowed_pass_does_not_hide_that_the_last_pass_failed(platform):
    scope = platform.add_scope()
    (platform.root / "lake").touch()
    scope.add_event()
    platform.configure("event-drain", sink="lake")
    assert platform.run("event-drain").outcome == "failed"
    (platform.root / "lake").unlink()

    def failed(*flags):
        assert platform.run("event-drain", *flags).code == 0
        return platform.sweeper("status", "--json").json["jobs"][0]["last_pass_failed"]

    assert [failed("--dry-run"), failed("--scope", scope.id), failed()] == [True, True, False]


def test_a_pass_in_which_every_unit_fails_or_waits_is_failed_but_pauses_nothing(platform, app):
    toy.add(platform, app, pause_after=1)
    refuse(app, "abc")

    runs = [*platform.passes("toy", "--until-done"), platform.run("toy")]

    assert [(run.outcome, run.error_count) for run in runs] == [("failed", n) for n in (3, 3, 0)]
    assert toy.status(platform)["last_completed_at"] is None


@pytest.mark.layouts("sqlite-files")
@pytest.mark.parametrize(("idle", "outcome"), [(0, "failed"), (1, "partial")])
def test_a_store_whose_rows_all_fail_is_all_the_work_unless_another_is_idle(
    platform, idle, outcome
):
    stuck, *_ = scopes = platform.add_scopes(1 + idle)
    for scope in scopes:
        scope.store.execute("CREATE TABLE t (id integer PRIMARY KEY, at text)")
    stuck.store.insert("t", id=1, at="2001-01-01T00:00:00Z")
    stuck.store.execute("CREATE TRIGGER no BEFORE DELETE ON t BEGIN SELECT raise(ABORT, 'no'); END")
    platform.configure("old", kind="retention", mode="on", table="t", age_column="at", retain="1d")

    run = platform.run("old")

    assert (run.outcome, run.error_count, run.report["eligible"]) == (outcome, 1, 1)
