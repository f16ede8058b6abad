"""Finds the holds on a run, before its pass and between its batches."""

import math
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from dataclasses import dataclass, field, replace
from datetime import timedelta
from functools import partial
from pathlib import Path

from sweeper import background
from sweeper.config.section import SinkName
from sweeper.config.size import Size
from sweeper.db.database import Database, Rank
from sweeper.disk import free_space
from sweeper.engine import incidents
from sweeper.engine.holds import probes
from sweeper.engine.job import Job
from sweeper.errors import SweeperError, describe
from sweeper.retry import Retry
from sweeper.state import holds
from sweeper.state.database import State, Tx
from sweeper.state.holds import Hold
from sweeper.state.jobs import JobRecord
from sweeper.state.pauses import Pause
from sweeper.state.runs import Run

# Seconds for which readings are used again, and for which a probe is waited for.
_FRESH_FOR = 1.0
_PROBE_TIMEOUT = 3.0
_STATEMENT_TIMEOUT = 2

Probe = Callable[[], str | None]  # it gives the reason to hold, if there is one


@dataclass(frozen=True)
class Readings:
    """What a job's probes found."""

    holds: list[Hold] = field(default_factory=list)
    missing: dict[str, str] = field(default_factory=dict)  # why each load could not be read


def find(tx: Tx, job: JobRecord, run: Run, paused: list[Pause], readings: Readings) -> list[Hold]:
    """Every hold on the run's job, whether or not it stops this run."""
    found = holds.from_state(tx, job, paused, run.scope, run.actor, run.tenant) + readings.holds
    applies = {"start_delay": run.scheduled, "hours": run.automatic}
    return [hold for hold in found if applies.get(hold.name, True)]


def first_stopping(run: Run, found: list[Hold]) -> Hold | None:
    """The first hold that stops the run. A manual plan ignores pauses, but still adds load."""
    if run.restores:
        return None
    return next((h for h in found if run.obeys_pauses or h.name in ("off", *holds.LOADS)), None)


class HoldMonitor:
    """One job's probes, shared by its passes in this process. Never read them in a transaction."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._throttling = probes.Throttling()
        self._probes = dict(self._configured()) if job.settings.mode != "off" else {}
        self._asked: dict[str, Future[str | None]] = {}
        self._lock = threading.Lock()
        self._readings, self._read_at = Readings(), -math.inf
        self._published: list[str] = []
        self._published_at = -math.inf
        self._low_disk = True  # until it is measured, since an earlier worker may have left it so

    def read(self) -> Readings:
        with self._lock:
            if time.monotonic() - self._read_at > _FRESH_FOR:
                self._readings, self._read_at = self._measure(), time.monotonic()
            return self._readings

    def publish(self, state: State, observer: str, readings: Readings) -> None:
        """Store the holds for status and metrics, when they change or are about to expire."""
        names = [hold.name for hold in readings.holds]
        ageing = time.monotonic() - self._published_at > holds.SHELF_LIFE.total_seconds() / 3
        if names != self._published or ((names or self._low_disk) and ageing):
            with state.write() as tx:
                holds.record(tx, self._job.name, observer, readings.holds)
                self._low_disk = incidents.watch_disk(tx, self._job.name)
            self._published, self._published_at = names, time.monotonic()

    def _measure(self) -> Readings:
        for name, probe in self._probes.items():
            # One that hangs, as on a dead mount, is not asked again until it has answered.
            if name not in self._asked or self._asked[name].done():
                self._asked[name] = background.start(probe)
        wait(self._asked.values(), _PROBE_TIMEOUT)
        readings = Readings()
        for name, answer in self._asked.items():
            silence = SweeperError(f"no answer within {_PROBE_TIMEOUT:g}s")
            error = answer.exception() if answer.done() else silence
            # An unreadable `sql` holds the job: it may mean a freeze, when slow is not safe.
            if error and name in holds.LOADS and name != "sql":
                readings.missing[name] = describe(error)
            elif reason := describe(error) if error else answer.result():
                readings.holds.append(Hold(name, f"{name}: {reason}"))
        return readings

    def _configured(self) -> Iterator[tuple[str, Probe]]:
        job = self._job
        sinks = [job.sinks[name] for name in job.settings.find(SinkName)]
        folders = [sink.folder for sink in sinks if sink.folder]
        if folders and job.settings.mode == "on":
            yield "disk", partial(self._disk, folders)
        limits = job.settings.holds
        if limits.cpu_throttled is not None:
            yield "cpu_throttled", partial(self._cpu, limits.cpu_throttled)
        if limits.loop_lag:
            stall = probes.loop_lag
            yield "loop_lag", partial(_late, "this process stalled", stall, limits.loop_lag)
        if limits.replica_lag:
            database = self._database()
            lag = partial(database.dialect.replica_lag, database)
            yield "replica_lag", partial(_late, "a replica is behind", lag, limits.replica_lag)
        if limits.sql:
            ask = partial(probes.says_hold, self._database(), limits.sql)
            yield "sql", lambda: "the job's query says to wait" if ask() else None

    def _disk(self, folders: list[Path]) -> str | None:
        headroom = self._job.settings.headroom
        for folder in folders:
            if (free := free_space(folder)) is None:
                return f"the free space at {folder} cannot be read"
            if free < headroom:
                return f"{Size(free)} free at {folder} is under the headroom of {headroom}"
        return None

    def _cpu(self, limit: float) -> str | None:
        share = self._throttling.share()
        return f"throttled in {share:.0%} of periods, over {limit:.0%}" if share > limit else None

    def _database(self) -> Database:
        job = self._job
        url = job.settings.only_database or (job.fleet and job.fleet.directory)
        assert url
        access = replace(job.access(Retry(), read_only=True), statement_timeout=_STATEMENT_TIMEOUT)
        # Behind the passes, a probe would time out and hold its job.
        return Database(url, access, pooled=False).at_rank(Rank.NESTED)


def _late(what: str, read: Callable[[], float], limit: timedelta) -> str | None:
    seconds = read()
    return f"{what} by {seconds:.1f}s, over {limit}" if seconds > limit.total_seconds() else None
