"""`max_passes`, and what a worker with many jobs costs."""

import threading
from contextlib import closing

import pytest

from sweeper.config.file import ConfigFile
from sweeper.loader import load_jobs
from sweeper.state.database import State
from sweeper.state.shards import Shard
from sweeper.telemetry.notifier import Notifier
from sweeper.worker import places
from sweeper.worker.agenda import Agenda
from sweeper.worker.places import Places
from sweeper.worker.worker import Worker
from tests.engine import toy
from tests.support import Reply, wait_until
from tests.worker.replicas import metric, runs, start

pytestmark = toy.ONE_STATE


@pytest.fixture
def serve(platform, monkeypatch):
    """Starts a worker on a thread. To it, a pass is long after 0.3 s."""
    monkeypatch.setattr(places, "LONG", 0.3)

    def serve(max_passes):
        file, shutdown = ConfigFile(platform.write_config()), threading.Event()
        state = platform.enter_context(closing(State(file.state())))
        worker = Worker(state, shutdown, [])
        worker.configure(load_jobs(file), Notifier(state, {}, shutdown), max_passes)
        thread = threading.Thread(target=worker.run, args=[lambda: None])
        thread.start()
        platform.callback(thread.join)
        platform.callback(shutdown.set)
        wait_until(lambda: worker.ready)
        return worker

    return serve


def most_at_once(platform):
    events = [(run.started_at, 1) for run in runs(platform)]
    events += [(run.finished_at, -1) for run in runs(platform) if run.finished_at]
    steps = [step for _, step in sorted(events)]
    return max(sum(steps[: n + 1]) for n in range(len(steps)))


def test_jobs_take_turns_however_many_shards_they_have():
    order = []
    line = Places(0, lambda job, shard: order.append((job, shard.number)))
    line.offer("wide", Shard.every(3))
    line.offer("taken elsewhere", [Shard()])
    line.offer("narrow", [Shard()])
    line.offer("wide", Shard.every(3))
    line.offer("taken elsewhere", [])

    line.resize(1)
    wait_until(lambda: not line.running())

    assert order == [("wide", 0), ("narrow", 0), ("wide", 1), ("wide", 2)]


def test_passes_that_cannot_give_way_leave_the_last_place():
    over, ran = threading.Event(), []

    def serve(job, shard):
        ran.append(job)
        if job != "short":
            over.wait()

    line = Places(2, serve)
    line.can_give_way = {"dump": False, "backup": False, "short": True}
    for job in line.can_give_way:
        line.offer(job, [Shard()])

    wait_until(lambda: len(ran) == 2)
    assert sorted(ran) == ["dump", "short"]
    over.set()
    wait_until(lambda: "backup" in ran)


@pytest.mark.parametrize("max_passes", [1, 2])
def test_a_short_job_runs_among_passes_of_an_hour(platform, app, serve, max_passes):
    for name in ("long-1", "long-2"):
        toy.add(platform, app, name, every="1000d", budget="1h", dawdles=True, units="a")
    toy.add(platform, app, "short", every="100ms", units="s")
    serve(max_passes)

    wait_until(lambda: len(runs(platform, "job = 'short' AND outcome = 'ok'")) >= 2)
    wait_until(lambda: runs(platform, "trigger = 'follow-up'") or max_passes == 2)

    ended = runs(platform, "job != 'short' AND outcome = 'ok'")
    assert ended
    assert all("gave way" in run.notes and run.more for run in ended)
    assert most_at_once(platform) == max_passes


def test_long_passes_leave_a_place_for_short_ones(platform, app, serve, monkeypatch):
    monkeypatch.setattr(places, "_MANY_TIMES", 1000)
    # On a busy machine one of its passes could take 0.3 s, and it would then wait as a long one.
    age = places._Place.age.fget
    monkeypatch.setattr(places._Place, "age", property(lambda p: 0 if p.job == "short" else age(p)))
    for name in ("long-1", "long-2"):
        toy.add(platform, app, name, every="1000d", budget="1h", dawdles=True, units="a")
    toy.add(platform, app, "short", every="100ms", units="s")
    worker = serve(2)

    wait_until(lambda: len(runs(platform, "job = 'short'")) >= 10)

    assert sorted(run.outcome for run in runs(platform, "job != 'short'")) == ["ok", "running"]
    assert worker.places.waited("long-1") + worker.places.waited("long-2") > 0


def test_a_job_that_is_a_little_long_does_not_wait_for_an_hour(platform, app, serve, monkeypatch):
    monkeypatch.setattr(places, "_MANY_TIMES", 2)
    toy.add(platform, app, "middling", every="100ms", budget="400ms", dawdles=True, units="m")
    toy.add(platform, app, "long", every="1000d", budget="1h", dawdles=True, units="a")
    serve(1)

    wait_until(lambda: len(runs(platform)) >= 3)

    assert [run.job for run in runs(platform)][:3] == ["middling", "long", "middling"]


@pytest.mark.parametrize("why", ["it is a plan", "its kind cannot"])
def test_a_pass_that_cannot_be_continued_keeps_its_place(platform, app, serve, monkeypatch, why):
    monkeypatch.setattr(toy.Settings, "once_per_slot", why == "its kind cannot")
    mode = "plan" if why == "it is a plan" else "on"
    toy.add(platform, app, "long", every="1000d", dawdles=True, mode=mode)
    toy.add(platform, app, "short", every="1000d")
    worker = serve(1)

    wait_until(lambda: worker.places.waited("short") > 2 * places.LONG)

    assert [(run.job, run.outcome) for run in runs(platform)] == [("long", "running")]


@pytest.mark.slow
def test_a_job_that_waits_is_seen_and_is_left_to_another_replica(platform, app):
    released = threading.Event()
    platform.callback(released.set)
    app.respond = lambda request: Reply(200, {"": request.scope_id == "a" and released.wait(30)})
    platform.config["worker"] = {"max_passes": 1}
    toy.add(platform, app, "stuck", every="1000d", units="a")
    toy.add(platform, app, "waits", every="1000d", units="b")
    (full,) = start(platform)
    wait_until(lambda: metric(full, "waiting_seconds", sweep="waits") > 0)
    assert [run.job for run in runs(platform)] == ["stuck"]

    start(platform)

    wait_until(lambda: runs(platform, "job = 'waits' AND outcome = 'ok'"))
    wait_until(lambda: metric(full, "waiting_seconds", sweep="waits") == 0)


def test_of_300_idle_jobs_only_those_with_work_are_looked_at(platform, app, monkeypatch):
    for number in range(300):
        toy.add(platform, app, f"idle-{number}", every="1000d")
    toy.add(platform, app, "hourly", every="1h")
    platform.run("idle-7")
    file = ConfigFile(platform.write_config())
    agenda = Agenda(load_jobs(file))
    monkeypatch.setattr("sweeper.worker.agenda._SHORTEST_GAP", 0)

    def take():
        with closing(State(file.state())) as state, state.read() as tx:
            return [job.name for job in agenda.take(tx, waiting=[])]

    assert len(take()) == 301
    platform.advance(agenda.jobs["hourly"].settings.every)
    assert take() == ["hourly"]
    platform.state.execute("UPDATE sweeper_runs SET outcome = 'queued'")
    assert "idle-7" in take()
