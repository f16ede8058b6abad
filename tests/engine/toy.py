"""A tiny kind that calls a hook once for each of its units, and ways to drive it."""

import os
import signal
import sys
import threading
from contextlib import closing
from pathlib import Path

import pytest

from sweeper.config.file import ConfigFile
from sweeper.config.hooks import HookSettings
from sweeper.config.jobs import JobSettings
from sweeper.engine.report import Backlog, Done, Report
from sweeper.engine.runner import Runner
from sweeper.fleet.units import Unit
from sweeper.kind import Kind
from sweeper.loader import load_jobs
from sweeper.state import jobs
from sweeper.state.database import State
from sweeper.state.shards import Shard
from sweeper.toolkit.visit import visit

BOTH_STATES = pytest.mark.layouts("sqlite-shared", "postgres-shared")
ONE_STATE = pytest.mark.layouts("sqlite-shared")
# Lets a real process import this module.
ENV = {"PYTHONPATH": str(Path(__file__).parents[2])}


class Settings(JobSettings, frozen=True, kw_only=True):
    hook: HookSettings
    units: str = "abc"  # one a letter
    once: bool = False  # a unit that has succeeded needs no more work
    kills: str = ""  # the unit that kills the process
    exits: str = ""  # the unit that calls sys.exit
    dawdles: bool = False  # each unit waits until the pass has been told to stop


class Tally(Report):
    done: Done = 0
    left: Backlog = None


def run(sweep, settings, report):
    def work(unit):
        if unit.id == settings.kills:
            os.kill(os.getpid(), signal.SIGKILL)
        if unit.id == settings.exits:
            sys.exit(0)
        while settings.dawdles and not sweep.must_stop():
            sweep.retry.shutdown.wait(0.01)
        if not sweep.plan:
            sweep.call(settings.hook, unit, {})
            report.add("done")

    memo = sweep.memo("finished")
    finished = memo.all()
    units = [Unit(id=name, scope_id=name) for name in settings.units if name not in finished]
    visited = visit(sweep, units, work, limit=settings.batch)
    report.left = visited.total - report.done
    if settings.once:
        memo.put({unit.id: True for unit in visited.done})


KIND = Kind(Settings, Tally, run)


def add(platform, app, name="toy", **settings):
    """Configure a toy job, which takes one unit at a time unless told otherwise."""
    defaults = {"kind": f"{__name__}:KIND", "hook": {"url": f"{app.url}/{name}"}, "concurrency": 1}
    platform.configure(name, **defaults | settings)


def look(platform):
    """Do what a newly started worker does at its first look. The run, if one was due."""
    file = ConfigFile(platform.write_config())
    job = load_jobs(file)["toy"]
    with closing(State(file.state())) as state:
        state.prepare(create=True)
        with state.write() as tx:
            jobs.register(tx, job.record(served=True))
        runner = Runner(state, threading.Event())
        runner.mark_lost_runs()
        finished = runner.run_due(job, Shard(), "worker")
    return finished and finished.run


def history(platform, *flags):
    return platform.sweeper("runs", "--json", *flags).lines


def status(platform, name="toy"):
    listed = platform.sweeper("status", "--json").json["jobs"]
    return next(job for job in listed if job["job"] == name)


def failing(platform):
    return {unit["unit"]: unit for unit in platform.sweeper("failing", "--json").json["units"]}
