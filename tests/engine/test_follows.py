"""`follows` and `after`: what leads to another job's pass, and what does not."""

import pytest

from tests.engine import toy
from tests.support import Reply, wait_until

pytestmark = toy.ONE_STATE


@pytest.fixture(autouse=True)
def toy_follows_first(platform, app):
    toy.add(platform, app, units="t", follows="first")
    toy.add(platform, app, "first", units="ab")


def queued(platform):
    return toy.history(platform, "--job", "toy", "--outcome", "queued")


def fail(app, units):
    app.respond = lambda request: Reply(400) if request.scope_id in units else None


@toy.BOTH_STATES
def test_each_ok_pass_is_followed_once_in_its_own_tree(platform):
    causes = [platform.run("first") for _ in range(2)]
    assert "waits for a worker or for `sweeper run toy`" in causes[0].notes[0]
    status = toy.status(platform)
    assert status["schedule"] == "follows first"
    assert status["next_due_at"] < status["success_due_at"]

    runs = [toy.look(platform) for _ in causes]

    assert [(run.trigger, run.outcome, run.caused_by) for run in runs] == [
        ("follows", "ok", cause.id) for cause in causes
    ]
    assert toy.look(platform) is None
    assert toy.status(platform)["success_due_at"] is None
    tree = platform.sweeper("lineage", runs[0].id, "--json").json["nodes"]
    assert [(node["job"], node["depth"]) for node in tree] == [("first", 0), ("toy", 1)]


def test_no_other_pass_is_followed(platform, app):
    platform.run("first", "--dry-run")
    assert platform.run("first", "--scope", platform.add_scope().id).outcome == "ok"
    fail(app, "a")
    assert platform.run("first").outcome == "partial"

    assert toy.look(platform) is None


@toy.BOTH_STATES
def test_shards_are_followed_once_when_the_last_pass_of_each_is_ok(platform, app):
    platform.run("first", "--shard", "0/2")
    assert queued(platform) == []
    platform.run("first", "--shard", "1/2")
    platform.run("first", "--shard", "0/2")
    assert len(queued(platform)) == 1

    fail(app, "abcdefgh")
    platform.configure("first", units="abcdefgh")
    assert platform.run("first", "--shard", "0/2").outcome != "ok"
    platform.configure("first", units="")
    assert platform.run("first", "--shard", "1/2").outcome == "ok"
    assert len(queued(platform)) == 1


def test_a_paused_follower_keeps_one_run_and_one_that_is_off_gets_none(platform):
    platform.run("first")
    platform.sweeper("pause", "toy")
    assert "queued already" in platform.run("first").notes[0]
    assert (toy.look(platform), len(queued(platform))) == (None, 1)
    platform.sweeper("resume", "toy")
    assert toy.look(platform).outcome == "ok"

    platform.configure("toy", mode="off")
    toy.look(platform)
    assert (platform.run("first").notes, queued(platform)) == ([], [])


def test_the_queue_of_a_follower_that_nobody_serves_is_bounded(platform, monkeypatch):
    monkeypatch.setattr("sweeper.engine.following._MOST_WAITING", 2)
    for _ in range(3):
        platform.run("first")

    assert len(queued(platform)) == 2


def test_a_follower_run_by_hand_takes_over_its_queued_run(platform):
    cause = platform.run("first")
    (waiting,) = queued(platform)
    platform.run("toy", "--dry-run")

    run = platform.run("toy")

    assert (run.id, run.caused_by, run.outcome) == (waiting["id"], cause.id, "ok")
    assert toy.look(platform) is None


def test_run_all_runs_a_follower_once_and_only_after_an_ok_pass(platform, app):
    first, second = platform.passes("--all")
    assert (first.job, second.outcome, second.caused_by) == ("first", "ok", first.id)
    assert toy.look(platform) is None

    fail(app, "a")
    assert platform.run("--all").reason == "follows: first ended partial"
    assert platform.run("--all", "--dry-run").outcome == "planned"
    platform.configure("first", mode="off")
    assert "no job to run" in platform.sweeper("run", "--all").stderr
    assert app.scope_ids.count("t") == 1


def test_run_all_by_shards_runs_a_follower_once_and_whole(platform):
    runs = [run for shard in ("0/2", "1/2") for run in platform.passes("--all", "--shard", shard)]

    assert [(run.job, run.shards) for run in runs] == [("first", 2), ("first", 2), ("toy", 1)]
    assert queued(platform) == []


@pytest.mark.slow
@pytest.mark.layouts("postgres-shared")
def test_replicas_leave_a_follower_to_run_all_until_it_is_killed(platform, app):
    toy.add(platform, app, "slow", units="s", dawdles=True)
    platform.config["state"]["lease"] = "2s"
    for _ in range(2):
        platform.worker(env=toy.ENV)
    group = platform.spawn("run", "first", "slow", "toy", env=toy.ENV)
    wait_until(lambda: toy.history(platform, "--job", "slow"))
    assert toy.look(platform) is None

    group.kill()

    wait_until(lambda: toy.history(platform, "--job", "toy", "--outcome", "ok"))
    assert app.scope_ids.count("t") == 1


@pytest.mark.parametrize(
    ("first", "words"),
    [
        ({"follows": "toy"}, "a cycle, so none could start: toy follows first follows toy"),
        ({"after": "toy"}, "toy follows first after toy"),
        ({"follows": "first"}, "first follows first"),
        ({"follows": "tyo"}, "jobs.first.follows: there is no job 'tyo'; did you mean 'toy'"),
        ({"follows": "toy", "every": "1h"}, "jobs.first.follows: takes the place of a schedule"),
    ],
)
def test_mistakes_are_named(platform, first, words):
    platform.configure("first", **first)

    result = platform.sweeper("run", "toy")

    assert result.code == 2
    assert words in result.stderr


def test_after_opens_only_on_a_pass_that_did_its_work(platform, app):
    platform.configure("toy", follows=None, after="first")
    fail(app, "ab")
    for _ in range(3):  # the units fail, and then wait
        platform.run("first")
        assert platform.run("toy").outcome == "held"
    platform.sweeper("retry", "first")

    fail(app, "")
    for cut_short in ({"batch": 1}, {"batch": None, "budget": "1ms", "dawdles": True}):
        platform.configure("first", **cut_short)
        assert platform.run("first").more
        assert platform.run("toy").outcome == "held"

    fail(app, "a")
    platform.configure("first", budget=None, dawdles=None)
    assert platform.run("first").outcome == "partial"
    assert platform.run("toy").outcome == "ok"


def never(platform):
    found = platform.sweeper("doctor", "--json").lines
    return {f["subject"]: (f["level"], f["text"]) for f in found if "never run" in f["text"]}


@pytest.mark.parametrize(
    ("first", "level", "why"),
    [
        ({"mode": "off"}, "problem", "is off"),
        ({"mode": "plan", "every": "1h"}, "warning", "only plans"),
        ({}, "warning", "runs only when asked"),
    ],
)
def test_doctor_names_the_jobs_that_can_never_run(platform, app, first, level, why):
    platform.configure("first", **first)
    toy.add(platform, app, "last", every="1h", after="toy")

    start, end = "it can never run on its own: it", f"follows first, which {why}"
    assert never(platform) == {
        "jobs.toy": (level, f"{start} {end}"),
        "jobs.last": (level, f"{start} comes after toy, which {end}"),
    }


def test_doctor_knows_that_after_stays_open(platform):
    platform.configure("toy", follows=None, after="first", every="1h")
    assert list(never(platform)) == ["jobs.toy"]
    platform.run("first")
    platform.configure("first", mode="off")

    assert never(platform) == {}
