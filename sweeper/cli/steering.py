"""The commands that steer: `trigger`, `pause`, `resume`, `cancel` and `retry`."""

from typing import Annotated

import typer

from sweeper import service
from sweeper.cli import output, views
from sweeper.cli.options import (
    DEFAULT_CONFIG,
    AnyJob,
    Config,
    DryRun,
    JobName,
    Json,
    Lineage,
    RunId,
    ScopeId,
    TenantId,
    connect,
    pass_options,
)
from sweeper.config.duration import period

Deletes = Annotated[bool, typer.Option("--deletes", help="All destruction; drains go on.")]
Everything = Annotated[bool, typer.Option("--all", help="Every job.")]
Wait = Annotated[bool, typer.Option("--wait", help="Return once the work has stopped.")]
Timeout = Annotated[str, typer.Option(metavar="TIME", help="How long --wait waits.")]

STILL_RUNNING = 6


def trigger(
    job: JobName,
    key: Annotated[
        str | None,
        typer.Option("--idempotency-key", metavar="K", help="A repeat of K gets the first run."),
    ] = None,
    wait: Annotated[bool, typer.Option("--wait", help="Return once the pass has ended.")] = False,
    timeout: Timeout = "10m",
    dry_run: DryRun = False,
    scope: ScopeId = None,
    tenant: TenantId = None,
    lineage: Lineage = None,
    as_json: Json = False,
    config: Config = DEFAULT_CONFIG,
) -> None:
    """Ask the workers for a pass.

    Example: sweeper trigger event-drain --idempotency-key deploy-42 --wait
    """
    limit = period("--timeout", timeout)
    options = pass_options(dry_run, scope, tenant, lineage)
    with connect(config) as session:
        receipt = service.requests.submit(session, job, options, key)
        if receipt.repeat:
            output.aside(f"this key already has run {receipt.run.id}")
        if not (receipt.served or receipt.run.finished):
            output.aside(f"warning: no live worker serves {job}; the request waits for one")
        run = service.runs.wait(session, receipt.run.id, limit) if wait else receipt.run
    if as_json or run.finished:
        output.show(run, as_json, views.show_run)
    if not run.finished:
        tell = output.aside if as_json else output.say
        tell(service.requests.describe(run, f"`sweeper show {run.id}`"))
    raise typer.Exit(views.exit_code(run.outcome) if wait or run.finished else 0)


def pause(
    job: AnyJob = None,
    scope: ScopeId = None,
    tenant: TenantId = None,
    deletes: Deletes = False,
    everything: Everything = False,
    reason: Annotated[str | None, typer.Option(metavar="TEXT", help="Shown in status.")] = None,
    length: Annotated[
        str | None, typer.Option("--for", metavar="TIME", help="Resume after this long.")
    ] = None,
    wait: Wait = False,
    timeout: Timeout = "10m",
    as_json: Json = False,
    config: Config = DEFAULT_CONFIG,
) -> None:
    """Stop work at its next batch, and keep it from starting.

    Example: sweeper pause --deletes --reason "a restore" --for 2h --wait
    """
    what = service.steering.subject(job, scope, tenant, deletes, everything)
    duration = None if length is None else period("--for", length)
    limit = period("--timeout", timeout)
    with connect(config) as session:
        paused = service.steering.pause(session, what, reason, duration)
        if wait:
            paused.running = service.steering.wait_until_stopped(session, paused.running, limit)
    running = f"; still running: {', '.join(paused.running)}" if paused.running else ""
    output.show(paused, as_json, f"{paused.pause}{running}")
    raise typer.Exit(STILL_RUNNING if wait and paused.running else 0)


def resume(
    job: AnyJob = None,
    scope: ScopeId = None,
    tenant: TenantId = None,
    deletes: Deletes = False,
    everything: Everything = False,
    as_json: Json = False,
    config: Config = DEFAULT_CONFIG,
) -> None:
    """Lift the pause that was set with the same target.

    Example: sweeper resume --deletes
    """
    what = service.steering.subject(job, scope, tenant, deletes, everything)
    with connect(config) as session:
        result = service.steering.resume(session, what)
    text = f"resumed {what.name}" if result.resumed else f"there was no pause of {what.name}"
    output.show(result, as_json, text)
    if not as_json:
        for other in result.pauses:
            output.say(f"still in force: {other}")


def cancel(
    run_id: RunId,
    wait: Wait = False,
    timeout: Timeout = "10m",
    as_json: Json = False,
    config: Config = DEFAULT_CONFIG,
) -> None:
    """Stop one run. The job runs again at its next slot.

    Example: sweeper cancel 01KE6RZ3 --wait
    """
    limit = period("--timeout", timeout)
    with connect(config) as session:
        run = service.steering.cancel(session, run_id)
        running = wait and service.steering.wait_until_stopped(session, [run.id], limit)
        run = service.runs.find(session, run.id)
    status = f"has ended: {run.outcome}" if run.finished else "has been asked to stop"
    output.show(run, as_json, f"run {run.id} {status}")
    raise typer.Exit(STILL_RUNNING if running else 0)


def retry(
    job: JobName,
    scope: ScopeId = None,
    tenant: TenantId = None,
    as_json: Json = False,
    config: Config = DEFAULT_CONFIG,
) -> None:
    """Clear the backoff, so that the next pass tries the failing units.

    Example: sweeper retry provision-reconcile
    """
    with connect(config) as session:
        count = service.steering.retry(session, job, scope, tenant)
    text = f"units that the next pass of {job} may try again: {count}"
    output.show({"job": job, "cleared": count}, as_json, text)
