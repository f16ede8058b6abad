"""The worker: APScheduler wakes each job, and the runner does the rest."""

import os
import secrets
import signal
import socket
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from functools import partial

from sweeper.config.jobs import HoldSettings
from sweeper.config.section import SinkName
from sweeper.engine.housekeeping import tidy
from sweeper.engine.job import Job
from sweeper.engine.runner import Runner
from sweeper.errors import describe
from sweeper.state import jobs, slots, workers
from sweeper.state.database import State, StateDown
from sweeper.state.shards import Shard
from sweeper.state.workers import Presence
from sweeper.telemetry.events import Listener
from sweeper.telemetry.logs import log
from sweeper.telemetry.notifier import Notifier
from sweeper.worker import memory
from sweeper.worker.agenda import Agenda
from sweeper.worker.places import Places
from sweeper.worker.signals import on_signal
from sweeper.worker.timer import Timer

# The timer ticks each second. This much silence means that its thread is dead, not merely late.
_SILENCE = 30
_TIDY_EVERY = 60
# A process keeps the pages of its largest pile of garbage, so a busy worker clears it sooner.
_RELEASE_AFTER_PASSES = 100
_PROBING_THREADS = 8


class Worker:
    """Serves the jobs that `configure` last gave it, until shutdown."""

    def __init__(
        self, state: State, shutdown: threading.Event, listeners: Sequence[Listener]
    ) -> None:
        self.id = f"{socket.gethostname()}-{os.getpid()}-{secrets.token_hex(2)}"
        self.state = state
        self.places = Places(0, self._serve)
        self._runner = Runner(state, shutdown, listeners, self.places.watch)
        self._shutdown = shutdown
        self._timer = Timer()
        self._agenda = Agenda({})
        self._registered: Agenda | None = None  # the last whose jobs the state was told of
        self._announced: set[str] = set()
        self._channels: set[str] = set()
        self._probing = ThreadPoolExecutor(_PROBING_THREADS)
        self._looks: dict[str, Future[None]] = {}
        self._ticked = self._released = time.monotonic()
        self._passes = 0  # since memory was last released
        self._tidy_at = 0.0
        self._started_at: datetime | None = None
        self._skew = timedelta()  # the state's clock less this host's
        self._finishing = False  # it starts no pass, and stops when the last has ended
        self._connected = threading.Event()
        self._outage: str | None = None

    @property
    def jobs(self) -> Mapping[str, Job]:
        return self._agenda.jobs

    @property
    def alive(self) -> bool:
        """Whether the timer runs. Liveness that asked the database would restart every replica."""
        return self._shutdown.is_set() or time.monotonic() - self._ticked < _SILENCE

    @property
    def ready(self) -> bool:
        return self._connected.is_set() and not (self._shutdown.is_set() or self._finishing)

    def configure(self, served: Mapping[str, Job], notifier: Notifier, max_passes: int) -> None:
        """Start later passes on these settings. Call it on the thread that calls `run`."""
        removed, self._agenda = self.jobs.keys() - served.keys(), Agenda(served)
        for name in removed:
            self.places.offer(name, [])
        self.places.can_give_way = {
            name: not job.settings.once_per_slot
            for name, job in self.jobs.items()
            if job.settings.mode != "off"
        }
        self.places.resize(max_passes)
        for channel in self._channels.difference(notifier.channels):
            self._timer.remove(f"notify {channel}")
        self._channels = set(notifier.channels)
        for channel in self._channels:
            self._timer.set(f"notify {channel}", partial(self._notify, notifier, channel))
        self._timer.set("heartbeat", self._heartbeat)

    def run(self, meanwhile: Callable[[], None]) -> None:
        """Serve until shutdown, then let each pass reach its batch boundary.

        It calls `meanwhile` several times a second.
        """
        self._heartbeat()
        self._timer.set("tick", self._tick)
        self._timer.set("tidy", self._tidy)
        self._timer.set("look", self._look, self._next_slot)
        with on_signal(signal.SIGUSR1, self._finish):
            self._timer.start()
            # Only this thread runs signal handlers, and one that lands on another won't wake it.
            while not self._shutdown.wait(0.2):
                self._timer.follow_clock()
                meanwhile()
                if self._finishing and not self.places.running():
                    self._shutdown.set()
        log.info("worker.stopping", worker=self.id)
        self._timer.stop()
        self._probing.shutdown(cancel_futures=True)
        self.places.close()
        self._leave()

    def _finish(self) -> None:
        self._finishing = True

    def _tick(self) -> None:
        self._ticked = time.monotonic()
        if self._ticked - self._released > _TIDY_EVERY or self._passes >= _RELEASE_AFTER_PASSES:
            self._released, self._passes = self._ticked, 0
            memory.release()

    def _next_slot(self, now: datetime) -> datetime | None:
        """The next slot, which falls by the state's clock, as a time on this host's."""
        skew = self._skew
        slot = self._agenda.next_slot(now + skew)
        return slot and slot - skew

    def _servable(self) -> Agenda | None:
        """The jobs whose passes may start now."""
        agenda = self._agenda
        return agenda if self.ready and agenda is self._registered else None

    def _look(self) -> None:
        if not (agenda := self._servable()):
            return
        try:
            with self.state.read() as tx:
                chosen = agenda.take(tx, self.places.waiting())
        except StateDown as error:
            self._mark_state_down(error)
            return
        for job in chosen:
            if not _has_probes(job):
                self._offer(job.name)
            elif job.name not in self._looks or self._looks[job.name].done():
                # A probe that hangs must not hold up the other jobs.
                self._looks[job.name] = self._probing.submit(self._offer, job.name)

    def _offer(self, name: str) -> None:
        with self._surviving(name):
            self.places.offer(name, self._due(name))

    def _job(self, name: str) -> Job | None:
        agenda = self._servable()
        return agenda.jobs.get(name) if agenda else None

    def _due(self, name: str) -> list[Shard]:
        job = self._job(name)
        return self._runner.due(job, self.id) if job else []

    def _serve(self, name: str, shard: Shard) -> list[Shard] | None:
        with self._surviving(name):
            if (job := self._job(name)) and self._runner.run_due(job, shard, self.id):
                self._passes += 1
                return self._due(name)
        return None

    @contextmanager
    def _surviving(self, name: str) -> Iterator[None]:
        try:
            yield
        except StateDown as error:
            self._mark_state_down(error)
        except Exception:
            log.exception("worker.crashed", sweep=name)

    def _heartbeat(self) -> None:
        agenda = self._agenda
        try:
            if not self._connected.is_set():
                self.state.prepare(create=True)
            self._announce(agenda.jobs)
            if not self._connected.is_set() or agenda is not self._registered:
                self._register(agenda)
            self._runner.mark_lost_runs()
            self._runner.expire_approvals(agenda.jobs)
            self._connected.set()
            if self._outage:
                log.info("state.up", state=str(self.state))
                self._outage = None
        except StateDown as error:
            self._mark_state_down(error)

    def _tidy(self) -> None:
        if self.ready and time.monotonic() > self._tidy_at:
            self._tidy_at = time.monotonic() + _TIDY_EVERY
            with suppress(StateDown):  # the heartbeat reports that
                if not tidy(self.state):
                    self._tidy_at = 0

    def _notify(self, notifier: Notifier, channel: str) -> None:
        if self.ready:
            notifier.serve(channel)

    def _register(self, agenda: Agenda) -> None:
        with self.state.write() as tx:
            for name in sorted(agenda.jobs):  # in one order, or two workers could deadlock
                known = jobs.get(tx, name)
                if agenda is self._registered and known and known.served:
                    continue  # back from an outage, it must not undo a newer worker's settings
                record = agenda.jobs[name].record(served=True)
                jobs.register(tx, record)
                slots.inherit(tx, record)
        self._registered = agenda

    def _announce(self, served: Mapping[str, Job]) -> None:
        # A job that has left the config is not retired until its last pass has ended.
        names = [*served, *self.places.running().difference(served)]
        with self.state.renewal() as tx:
            self._skew = tx.now - datetime.now(UTC)
            self._started_at = min(self._started_at or tx.now, tx.now)
            expires_at = tx.now + max(self.state.settings.lease, timedelta(seconds=5))
            digests = {name: job.digest[:16] for name, job in served.items()}
            workers.announce(tx, Presence(self.id, names, self._started_at, expires_at, digests))
        if self._announced.difference(names):
            self._tidy_at = 0
        self._announced = set(names)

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


def _has_probes(job: Job) -> bool:
    """Whether looking at the job may measure a load, or the disk of a sink."""
    return job.settings.holds != HoldSettings() or any(job.settings.find(SinkName))
