"""The worker: APScheduler wakes each job, and the runner does the rest."""

import logging
import os
import secrets
import signal
import socket
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import partial

from apscheduler.executors.pool import ThreadPoolExecutor
from apscheduler.schedulers.background import BackgroundScheduler
from apscheduler.triggers.interval import IntervalTrigger

from sweeper.config.schedule import Schedule
from sweeper.engine.housekeeping import tidy
from sweeper.engine.job import Job
from sweeper.engine.runner import Runner
from sweeper.errors import describe
from sweeper.state import jobs, slots, workers
from sweeper.state.database import StateDown
from sweeper.state.shards import Shard
from sweeper.state.workers import Presence
from sweeper.telemetry.logs import log
from sweeper.telemetry.notifier import Notifier
from sweeper.worker import memory
from sweeper.worker.signals import on_signal
from sweeper.worker.trigger import SlotTrigger

# The timer ticks each second. This much silence means that its thread is dead, not merely late.
_SILENCE = 30
_TIDY_EVERY = 60


class Worker:
    """Serves jobs until shutdown, with a thread for each shard that is due."""

    def __init__(self, runner: Runner, served: Mapping[str, Job], notifier: Notifier) -> None:
        self.id = f"{socket.gethostname()}-{os.getpid()}-{secrets.token_hex(2)}"
        self.jobs = served
        self.state = runner.state
        self._runner = runner
        self._notifier = notifier
        self._shutdown = runner.shutdown
        self._ticked = time.monotonic()
        self._tidy_at = 0.0
        self._started_at: datetime | None = None
        self._skew = timedelta()  # the state's clock less this host's
        self._registered = False
        self._finishing = False  # it starts no pass, and stops when the last has ended
        self._connected = threading.Event()
        self._outage: str | None = None
        self._serving: dict[tuple[str, Shard], threading.Thread] = {}

    @property
    def alive(self) -> bool:
        """Whether the timer runs. Liveness that asked the database would restart every replica."""
        return self._shutdown.is_set() or time.monotonic() - self._ticked < _SILENCE

    @property
    def ready(self) -> bool:
        return self._connected.is_set() and not (self._shutdown.is_set() or self._finishing)

    def run(self) -> None:
        """Serve until shutdown, then let each pass reach its batch boundary."""
        tasks: list[tuple[Callable[[], None], Schedule | None]] = [
            (self._tick, None),
            (self._heartbeat, None),
            (self._tidy, None),
            *((partial(self._notify, channel), None) for channel in self._notifier.channels),
            *((partial(self._start_due, job), job.settings.schedule) for job in self.jobs.values()),
        ]
        self._heartbeat()
        scheduler = self._scheduler(tasks)
        with on_signal(signal.SIGUSR1, self._finish):
            scheduler.start()
            self._wait_for_shutdown()
        log.info("worker.stopping", worker=self.id)
        scheduler.shutdown(wait=True)
        for thread in self._serving.values():
            thread.join()
        self._leave()

    def _finish(self) -> None:
        self._finishing = True

    def _wait_for_shutdown(self) -> None:
        # Only this thread runs signal handlers, and a signal that lands on another won't wake it.
        while not self._shutdown.wait(0.2):
            if self._finishing and not any(t.is_alive() for t in list(self._serving.values())):
                self._shutdown.set()

    def _scheduler(
        self, tasks: list[tuple[Callable[[], None], Schedule | None]]
    ) -> BackgroundScheduler:
        # It warns whenever a task is still at work when it is next due, which is usual.
        logging.getLogger("apscheduler").setLevel(logging.ERROR)
        scheduler = BackgroundScheduler(
            timezone=UTC,
            executors={"default": ThreadPoolExecutor(len(tasks) + 1)},
            job_defaults={"coalesce": True, "misfire_grace_time": None, "max_instances": 1},
        )
        for task, schedule in tasks:
            scheduler.add_job(task, SlotTrigger(schedule, lambda: self._skew))
        scheduler.add_job(memory.release, IntervalTrigger(minutes=1, timezone=UTC))
        return scheduler

    def _tick(self) -> None:
        self._ticked = time.monotonic()

    def _start_due(self, job: Job) -> None:
        """Give each shard that is due a thread, for as long as it has work."""
        try:
            due = self._runner.due(job, self.id) if self.ready else []
        except StateDown as error:
            self._mark_state_down(error)
            return
        for shard in due:
            thread = self._serving.get((job.name, shard))
            if thread is None or not thread.is_alive():
                thread = threading.Thread(target=self._serve, args=[job, shard])
                self._serving[job.name, shard] = thread
                thread.start()

    def _serve(self, job: Job, shard: Shard) -> None:
        try:
            while self.ready and self._runner.run_due(job, shard, self.id):
                pass
        except StateDown as error:
            self._mark_state_down(error)
        except Exception:
            log.exception("worker.crashed", sweep=job.name)

    def _heartbeat(self) -> None:
        try:
            if not self._connected.is_set():
                self._register()
            self._announce()
            self._runner.mark_lost_runs()
            self._runner.expire_approvals(self.jobs)
            self._connected.set()
            if self._outage:
                log.info("state.up", state=str(self.state))
                self._outage = None
        except StateDown as error:
            self._mark_state_down(error)

    def _tidy(self) -> None:
        if self.ready and time.monotonic() > self._tidy_at:
            with suppress(StateDown):  # the heartbeat reports that
                finished = tidy(self.state)
                self._tidy_at = time.monotonic() + (_TIDY_EVERY if finished else 0)

    def _notify(self, channel: str) -> None:
        if self.ready:
            self._notifier.serve(channel)

    def _register(self) -> None:
        self.state.prepare(create=True)
        self._announce()
        with self.state.write() as tx:
            for name in sorted(self.jobs):  # in one order, or two workers could deadlock
                known = jobs.get(tx, name)
                if self._registered and known and known.served:
                    continue  # back from an outage, it must not undo a newer worker's settings
                record = self.jobs[name].record(served=True)
                jobs.register(tx, record)
                slots.inherit(tx, record)
        self._registered = True

    def _announce(self) -> None:
        with self.state.write() as tx:
            self._skew = tx.now - datetime.now(UTC)
            self._started_at = self._started_at or tx.now
            expires_at = tx.now + max(self.state.settings.lease, timedelta(seconds=5))
            digests = {name: job.digest[:16] for name, job in self.jobs.items()}
            presence = Presence(self.id, list(self.jobs), self._started_at, expires_at, digests)
            workers.announce(tx, presence)

    def _mark_state_down(self, error: StateDown) -> None:
        self._connected.clear()
        if not self._outage:
            self._outage = describe(error)
            log.error("state.down", error=self._outage)

    def _leave(self) -> None:
        try:
            with self.state.write() as tx:
                workers.leave(tx, self.id)
        except StateDown as error:
            self._mark_state_down(error)
