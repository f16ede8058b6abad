"""Kills, stops, freezes and restarts at random, while producers go on writing."""

import itertools
import random
import signal
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import timedelta

import pytest
import sqlalchemy as sa

from tests.chaos import stories
from tests.support import wait_until
from tests.support.crash import Blow

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]

WORKER = ["worker", "--listen", "127.0.0.1:0"]
each_dialect = pytest.mark.layouts("sqlite-files", "postgres-shared")
on_postgres = pytest.mark.layouts("postgres-shared")


class Scene:
    """A drain, an archiving retention job and a migration, all due several times a second."""

    def __init__(self, platform, chaos):
        self.platform, self.seed = platform, chaos.seed
        self.rekeying = stories.Rekeying(platform)
        self.drain, self.retention = stories.Drain(platform), stories.Retention(platform)
        self.stories = [self.drain, self.retention, self.rekeying]
        for story in self.stories:
            story.configure(every="200ms")
        self.drain.configure(batch=5)
        self.retention.configure(batch=5, batch_pause="0s")
        self._numbers = itertools.count(3)

    @contextmanager
    def producing(self):
        over = threading.Event()
        with ThreadPoolExecutor() as pool:
            producers = [pool.submit(self._produce, f"{self.seed} {n}", over) for n in range(2)]
            try:
                yield
            finally:
                over.set()
        for producer in producers:
            producer.result()

    def _produce(self, seed, over):
        """Each write waits for a random while between getting its id and its commit."""
        dice, waiting = random.Random(seed), []
        while not over.wait(0.04):
            if dice.random() < 0.3:
                waiting.append(self.retention.prepare(next(self._numbers)))
            else:
                scope = dice.choice(self.drain.scopes)
                waiting.append(self.drain.prepare(scope, valid=dice.random() < 0.9))
            if len(waiting) > 10:
                self._insist(waiting.pop(dice.randrange(len(waiting))))

    def _insist(self, commit):
        def committed():
            try:
                commit()
            except sa.exc.OperationalError:
                return False
            return True

        wait_until(committed)

    def runs(self, where):
        return self.platform.state.execute(f"SELECT id, actor FROM sweeper_runs WHERE {where}")

    def start_workers(self):
        self.platform.config["state"]["lease"] = "2s"
        for story in (self.drain, self.retention):
            story.configure(batch=50)  # so that a slow machine still outruns the producers
        workers = [self.platform.fork(*WORKER) for _ in range(3)]
        wait_until(lambda: all("worker.started" in worker.log for worker in workers))
        wait_until(lambda: list(self.platform.root.glob("lake/event-drain/dt=*/*")))
        return workers

    def catch_up(self, workers):
        """The same workers must finish the work by themselves, and then stop when asked."""
        for story in self.stories:
            self.platform.sweeper("retry", story.job)  # rather than wait out a unit's backoff
        wait_until(lambda: self.drain.pending() == self.drain.invalid)
        wait_until(lambda: not self.retention.site.ids())
        for worker in workers:
            worker.send_signal(signal.SIGTERM)
        for worker in workers:
            assert worker.wait() == 0, worker.log
            assert "Traceback" not in worker.log, worker.log[worker.log.find("Traceback") :][:5000]

    def finish(self, summary):
        for story in self.stories:
            story.finish()
        events, rows = len(self.drain.valid), len(self.retention.ids)
        lost = len(self.runs("outcome = 'lost'"))
        print(f"{summary}: {lost} passes lost, {events} events shipped, {rows} rows restored")


@pytest.fixture
def scene(platform, chaos):
    return Scene(platform, chaos)


@each_dialect
def test_kills_at_random_lose_nothing(platform, scene, chaos):
    dice, kills = chaos.random("kills"), 100 if chaos.long else 6
    with scene.producing():
        for _ in range(kills):
            worker = platform.fork(*WORKER, blow=Blow(dice.randint(1, 45), dice.uniform(0, 0.02)))
            assert worker.wait() == -signal.SIGKILL, worker.log
            scene.drain.check()
            scene.retention.check()
            if scene.rekeying.check() == "new":
                scene.rekeying.start_over()
            platform.advance(timedelta(hours=2))  # past its leases, and any backoff

    scene.finish(f"{kills} kills")
    assert scene.runs("outcome = 'lost'"), "no kill fell within a pass"


@each_dialect
def test_sigterm_at_random_ends_each_pass_in_good_order(platform, scene, chaos):
    dice, stops = chaos.random("stops"), 25 if chaos.long else 3
    with scene.producing():
        for _ in range(stops):
            point = dice.choice([1, dice.randint(1, 45)])  # the first comes as it starts
            worker = platform.fork(*WORKER, blow=Blow(point, dice.uniform(0, 0.02), signal.SIGTERM))
            assert worker.wait() == 0, worker.log
            assert "Traceback" not in worker.log, worker.log

    assert not scene.runs("finished_at IS NULL OR outcome IN ('lost', 'failed')")
    scene.finish(f"{stops} stops")


@pytest.mark.layouts("sqlite-files")
def test_sigterm_at_any_moment_of_start_up_ends_a_worker(platform, scene, chaos):
    dice, began = chaos.random("start-up"), time.monotonic()
    first = platform.worker(cold=True)
    start_up = time.monotonic() - began
    assert first.stop().code == 0

    for _ in range(20 if chaos.long else 2):
        worker = platform.worker(env={"PYTHONFAULTHANDLER": "1"}, wait=False, cold=True)
        time.sleep(dice.uniform(0, 1.2 * start_up))
        try:
            result = worker.stop()
        except subprocess.TimeoutExpired:
            pytest.fail(f"it did not stop:\n{worker.stop(signal.SIGABRT).stderr}")
        assert result.code in (0, -signal.SIGTERM) and "Traceback" not in result.stderr, result

    assert not scene.runs("finished_at IS NULL OR outcome IN ('lost', 'failed')")


@on_postgres
def test_three_workers_outlive_restarts_of_postgresql(platform, postgres, scene, chaos):
    dice, restarts = chaos.random("restarts"), 12 if chaos.long else 2
    databases = [platform.state, platform.directory, scene.retention.site.db]
    for database in databases:  # or a crash would take back commits
        name = database.engine.url.database
        postgres.execute(f"ALTER DATABASE {name} SET synchronous_commit = on")
        database.engine.dispose()
    postgres.execute("CHECKPOINT")
    workers = scene.start_workers()

    with scene.producing():
        for signum in itertools.islice(itertools.cycle([signal.SIGQUIT, signal.SIGINT]), restarts):
            time.sleep(dice.uniform(1, 3))
            postgres.restart(signum)

    for database in databases:
        database.engine.dispose()
    scene.catch_up(workers)
    scene.finish(f"{restarts} restarts")


@on_postgres
def test_a_worker_frozen_past_its_lease_does_no_harm_when_it_wakes(scene, chaos):
    dice, freezes = chaos.random("freezes"), 6 if chaos.long else 1
    workers = scene.start_workers()

    def freeze_within_a_pass(job):
        running = f"job = '{job}' AND finished_at IS NULL"
        for run, actor in scene.runs(running):
            worker = next(worker for worker in workers if f"-{worker.pid}-" in actor)
            time.sleep(dice.uniform(0, 0.02))
            worker.send_signal(signal.SIGSTOP)
            time.sleep(0.1)  # for a commit that was on its way
            if (run, actor) in scene.runs(running):
                return worker, run
            worker.send_signal(signal.SIGCONT)
        return None

    with scene.producing():
        for story in itertools.islice(itertools.cycle([scene.retention, scene.drain]), freezes):
            worker, run = wait_until(lambda job=story.job: freeze_within_a_pass(job))
            heir = f"job = '{story.job}' AND id > '{run}' AND outcome = 'ok'"
            wait_until(lambda heir=heir: scene.runs(heir), timeout=90)
            lost = f"id = '{run}' AND outcome = 'lost'"
            assert scene.runs(lost)
            worker.send_signal(signal.SIGCONT)

    scene.catch_up(workers)
    scene.finish(f"{freezes} freezes")
    assert len(scene.runs("outcome = 'lost'")) >= freezes
