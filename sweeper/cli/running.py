"""The commands that do the work: `worker` and `run`."""

import re
import sys
from contextlib import closing
from typing import TYPE_CHECKING, Annotated, Any

import typer

from sweeper.cli.incidents import notify
from sweeper.cli.options import (
    DEFAULT_CONFIG,
    Config,
    Json,
    OwnLineage,
    ScopeId,
    TenantId,
    actor,
    job_names,
    lineage,
)
from sweeper.errors import Mistake

if TYPE_CHECKING:
    from threading import Event

    from sweeper.config.file import ConfigFile
    from sweeper.engine.job import Job
    from sweeper.engine.requests import Request
    from sweeper.engine.runner import Runner
    from sweeper.state.database import State
    from sweeper.state.runs import Run


def worker(
    listen: Annotated[
        str, typer.Option(metavar="HOST:PORT", help="Where to serve HTTP.")
    ] = "127.0.0.1:9464",
    config: Config = DEFAULT_CONFIG,
) -> None:
    """Run the schedules, and serve /metrics, /healthz, /readyz and the API.

    Example: sweeper worker --listen 0.0.0.0:9464
    """
    from sweeper.config.api import load_callers
    from sweeper.config.channels import load_channels
    from sweeper.config.file import ConfigFile
    from sweeper.engine.report import item_names
    from sweeper.engine.runner import Runner
    from sweeper.loader import load_jobs
    from sweeper.server.app import application
    from sweeper.server.listener import serving
    from sweeper.server.routing import Service
    from sweeper.state.database import State
    from sweeper.telemetry.logs import RunLog, capture_libraries, log
    from sweeper.telemetry.metrics import Metrics
    from sweeper.telemetry.notifier import Notifier
    from sweeper.worker import memory
    from sweeper.worker.signals import shutdown_on_signal
    from sweeper.worker.worker import Worker

    memory.use_one_heap()
    file = ConfigFile(config)
    jobs, callers = load_jobs(file), load_callers(file)
    channels = load_channels(file)
    capture_libraries()
    with closing(State(file.state())) as state, shutdown_on_signal() as shutdown:
        metrics = Metrics(state, {name: item_names(job.report) for name, job in jobs.items()})
        process = Worker(
            Runner(state, shutdown, [RunLog(), metrics]), jobs, Notifier(state, channels, shutdown)
        )
        service = Service(state, callers, shutdown)
        with serving(application(process, metrics, service), listen) as address:
            log.info(
                "worker.started",
                worker=process.id,
                listen=address,
                state=str(state),
                jobs=list(jobs),
            )
            process.run()
        log.info("worker.stopped", worker=process.id)


def run(
    names: Annotated[
        list[str] | None,
        typer.Argument(metavar="JOB...", show_default=False, autocompletion=job_names),
    ] = None,
    everything: Annotated[
        bool, typer.Option("--all", help="Every job that is not off, migrations first.")
    ] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Plan, and change nothing.")] = False,
    scope: ScopeId = None,
    tenant: TenantId = None,
    until_done: Annotated[
        bool, typer.Option("--until-done", help="Repeat while work is left and progress is made.")
    ] = False,
    wait: Annotated[bool, typer.Option("--wait", help="Wait for a busy lease.")] = False,
    shard: Annotated[
        str, typer.Option(metavar="I/N", show_default=False, help="Part I of N, counted from 0.")
    ] = "0/1",
    own: OwnLineage = None,
    as_json: Json = False,
    config: Config = DEFAULT_CONFIG,
) -> None:
    """Run one pass now, in this process.

    Example: sweeper run snapshot-sweep --dry-run
    """
    from sweeper.config.file import ConfigFile
    from sweeper.engine.requests import Request
    from sweeper.loader import choose, load_jobs

    if bool(names) == everything:
        raise Mistake("name the jobs to run, or give --all")
    file = ConfigFile(config)
    jobs = choose(load_jobs(file), names, narrowed=scope is not None or tenant is not None)
    request = Request(
        trigger="manual", actor=actor(), plan=dry_run, scope=scope, tenant=tenant, **_shard(shard)
    ).within(lineage(own))
    run_by_hand(file, jobs, request, as_json, wait=wait, until_done=until_done)


def run_by_hand(
    file: "ConfigFile",
    jobs: list["Job"],
    request: "Request",
    as_json: bool,
    *,
    wait: bool,
    until_done: bool = False,
) -> None:
    from sweeper.cli import output, views
    from sweeper.engine.run_groups import run_together
    from sweeper.state.database import State
    from sweeper.worker.signals import shutdown_on_signal

    last: dict[str, Run] = {}
    with closing(State(file.state())) as state, shutdown_on_signal() as shutdown:
        runner = _runner(state, shutdown)
        for result in run_together(runner, jobs, request, wait, until_done):
            (output.emit if as_json else views.show_run)(result)
            last[result.job] = result
        if not request.plan:
            notify(file, state, shutdown)
    code = views.exit_code(last.values())
    # A kind whose report has `complete` is done only when that says so.
    for job, result in last.items():
        if until_done and (result.report or {}).get("complete") is False:
            output.aside(f"{job} is not complete{': it only planned' if result.plan else ''}")
            code = code or 1
    raise typer.Exit(code)


def _shard(text: str) -> dict[str, Any]:
    found = re.fullmatch(r"([0-9]{1,4})/([0-9]{1,4})", text.strip())
    if not found or int(found[1]) >= int(found[2]):
        raise Mistake(f"--shard takes I/N, with I from 0 to N-1 and N under 10000, not {text!r}")
    return {"shard": int(found[1]), "shards": int(found[2])}


def _runner(state: "State", shutdown: "Event") -> "Runner":
    """Someone at a terminal gets a progress bar. Anything else that reads the output gets logs."""
    from sweeper.engine.runner import Runner
    from sweeper.telemetry.logs import RunLog

    if not sys.stderr.isatty():
        return Runner(state, shutdown, [RunLog()])
    from sweeper.cli.progress import progress_bar

    return Runner(state, shutdown, watcher=progress_bar)
