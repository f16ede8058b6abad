"""The commands that do the work: `worker` and `run`."""

import re
import sys
from functools import partial
from typing import Annotated

import typer

from sweeper import service
from sweeper.cli import output, views
from sweeper.cli.options import (
    DEFAULT_CONFIG,
    Config,
    DryRun,
    Json,
    Lineage,
    ScopeId,
    TenantId,
    job_names,
    open_session,
    pass_options,
)
from sweeper.errors import Mistake


def worker(
    listen: Annotated[
        str, typer.Option(metavar="HOST:PORT", help="Where to serve HTTP.")
    ] = "127.0.0.1:9464",
    config: Config = DEFAULT_CONFIG,
) -> None:
    """Run the schedules, and serve /metrics, /healthz, /readyz, the API and the console.

    Example: sweeper worker --listen 0.0.0.0:9464
    """
    from sweeper.console.app import Console
    from sweeper.server.app import application
    from sweeper.server.listener import serving

    with (
        open_session(config) as session,
        service.worker.process(session) as process,
        serving(Console(process, application(process)), listen) as address,
    ):
        process.run(address)


def run(
    names: Annotated[
        list[str] | None,
        typer.Argument(metavar="JOB...", show_default=False, autocompletion=job_names),
    ] = None,
    everything: Annotated[
        bool, typer.Option("--all", help="Every job that is not off, migrations first.")
    ] = False,
    dry_run: DryRun = False,
    scope: ScopeId = None,
    tenant: TenantId = None,
    until_done: Annotated[
        bool, typer.Option("--until-done", help="Repeat while work is left and progress is made.")
    ] = False,
    wait: Annotated[bool, typer.Option("--wait", help="Wait for a busy lease.")] = False,
    shard: Annotated[
        str, typer.Option(metavar="I/N", show_default=False, help="Part I of N, counted from 0.")
    ] = "0/1",
    lineage: Lineage = None,
    as_json: Json = False,
    config: Config = DEFAULT_CONFIG,
) -> None:
    """Run one pass now, in this process.

    Example: sweeper run snapshot-sweep --dry-run
    """
    if bool(names) == everything:
        raise Mistake("name the jobs to run, or give --all")
    with open_session(config) as session:
        summary = service.manual.run(
            session,
            names,
            pass_options(dry_run, scope, tenant, lineage),
            display(as_json),
            shard=_parse_shard(shard),
            wait=wait,
            until_done=until_done,
        )
    for last in summary.incomplete:
        output.aside(f"{last.job} is not complete{': it only planned' if last.plan else ''}")
    raise typer.Exit(views.exit_code(summary.outcome) or (1 if summary.incomplete else 0))


def display(as_json: bool) -> "service.manual.Display":
    """Print each run as it ends. A terminal gets a progress bar; anything else gets logs."""
    show_run = partial(output.show, as_json=as_json, as_text=views.show_run)
    if not sys.stderr.isatty():
        return service.manual.Display(show_run, progress=None)
    from sweeper.cli.progress import progress_bar

    return service.manual.Display(show_run, progress_bar)


def _parse_shard(text: str) -> tuple[int, int]:
    found = re.fullmatch(r"([0-9]{1,4})/([0-9]{1,4})", text.strip())
    if not found or int(found[1]) >= int(found[2]):
        raise Mistake(f"--shard takes I/N, with I from 0 to N-1 and N under 10000, not {text!r}")
    return int(found[1]), int(found[2])
