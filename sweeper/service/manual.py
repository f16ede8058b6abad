"""Running passes by hand, in this process."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from functools import partial

import msgspec

from sweeper.config.api import load_callers
from sweeper.config.channels import load_channels
from sweeper.config.console import load_console
from sweeper.config.worker import load_worker
from sweeper.db import servers
from sweeper.engine.context import Pass
from sweeper.engine.job import Job
from sweeper.engine.report import Report, items
from sweeper.engine.requests import Request
from sweeper.engine.run_groups import run_together
from sweeper.engine.runner import Runner
from sweeper.errors import Mistake
from sweeper.loader import choose, load_jobs
from sweeper.service.incidents import send_notifications
from sweeper.service.requests import PassOptions
from sweeper.service.session import Session
from sweeper.state import runs
from sweeper.state.runs import Outcome, Run
from sweeper.telemetry.events import Finished
from sweeper.telemetry.logs import RunLog
from sweeper.worker.signals import shutdown_on_signal


@dataclass(frozen=True)
class Progress:
    """How far a running pass has got."""

    job: str
    done: int
    total: int
    counts: dict[str, float]


@dataclass(frozen=True)
class Display:
    """How an interface shows the passes. Without `progress`, they are logged."""

    finished: Callable[[Run], None]
    # Entered for the length of each pass, with a function that reads its progress.
    progress: Callable[[Callable[[], Progress]], AbstractContextManager[object]] | None


@dataclass(frozen=True)
class Summary:
    """How the jobs fared, going by the last pass of each."""

    outcome: Outcome  # the worst
    incomplete: list[Run]  # under `until_done`, those whose report says that work is left


def run(
    session: Session,
    names: Sequence[str] | None,
    options: PassOptions,
    display: Display,
    *,
    shard: tuple[int, int],
    wait: bool,
    until_done: bool,
) -> Summary:
    """Run the named jobs, or else all that are not off."""
    jobs = choose(load_jobs(session.file), names, options.scope, options.tenant)
    request = options.request("manual", session.actor)
    request = msgspec.structs.replace(request, shard=shard[0], shards=shard[1])
    return run_jobs(session, jobs, request, display, wait=wait, until_done=until_done)


def run_jobs(
    session: Session,
    jobs: Sequence[Job],
    request: Request,
    display: Display,
    *,
    wait: bool,
    until_done: bool = False,
) -> Summary:
    """Run the jobs in turn and send their notifications. SIGTERM or SIGINT stops them cleanly."""
    session.require("operator")
    last: dict[str, Finished] = {}
    # This conceals their secrets, which a job may print.
    for load in (load_callers, load_channels, load_console):
        with suppress(Mistake):
            load(session.file)
    limit = load_worker(session.file).max_connections
    with shutdown_on_signal() as shutdown, servers.limited_to(limit):
        if progress := display.progress:
            runner = Runner(
                session.state,
                shutdown,
                watcher=lambda sweep, report: progress(partial(_progress, sweep, report)),
            )
        else:
            runner = Runner(session.state, shutdown, [RunLog()])
        for finished in run_together(runner, jobs, request, wait, until_done):
            display.finished(finished.run)
            last[finished.run.job] = finished
        if not request.plan:
            send_notifications(session, shutdown)
    incomplete = [finished.run for finished in last.values() if finished.incomplete]
    outcome = runs.worst([finished.run for finished in last.values()])
    return Summary(outcome, incomplete if until_done else [])


def _progress(sweep: Pass, report: Report) -> Progress:
    so_far = sweep.progress.read()
    return Progress(sweep.job.name, so_far.done or 0, so_far.total or 0, items(report))
