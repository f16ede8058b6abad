"""The commands that steer: `trigger`, `pause`, `resume`, `cancel` and `retry`."""

from typing import Annotated

import typer

from sweeper.cli.options import (
    DEFAULT_CONFIG,
    AnyJob,
    Config,
    JobName,
    Json,
    OwnLineage,
    RunId,
    ScopeId,
    TenantId,
    actor,
    existing_state,
    lineage,
)
from sweeper.config.duration import period
from sweeper.errors import Mistake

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
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Plan, and change nothing.")] = False,
    scope: ScopeId = None,
    tenant: TenantId = None,
    own: OwnLineage = None,
    as_json: Json = False,
    config: Config = DEFAULT_CONFIG,
) -> None:
    """Ask the workers for a pass.

    Example: sweeper trigger event-drain --idempotency-key deploy-42 --wait
    """
    from sweeper.cli import output, views
    from sweeper.engine import requests

    patience = period("--timeout", timeout)
    request = requests.Request(
        trigger="trigger",
        actor=actor(),
        plan=dry_run,
        scope=scope,
        tenant=tenant,
        idempotency_key=key,
    ).within(lineage(own))
    with existing_state(config, job) as state:
        with state.write() as tx:
            receipt = requests.submit(tx, job, request)
        if receipt.repeat:
            output.aside(f"this key already has run {receipt.run.id}")
        if not (receipt.served or receipt.run.finished):
            output.aside(f"warning: no live worker serves {job}; the request waits for one")
        run = requests.wait_for(state, receipt.run.id, patience) if wait else receipt.run
    if as_json:
        output.emit(run)
    elif run.finished:
        views.show_run(run)
    if not run.finished:
        tell = output.aside if as_json else output.say
        tell(requests.standing(run, f"`sweeper show {run.id}`"))
    raise typer.Exit(views.exit_code([run]) if wait or run.finished else 0)


def pause(
    job: AnyJob = None,
    scope: ScopeId = None,
    deletes: Deletes = False,
    everything: Everything = False,
    reason: Annotated[str | None, typer.Option(metavar="TEXT", help="Shown in status.")] = None,
    span: Annotated[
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
    from sweeper.cli import output
    from sweeper.engine import steering

    what = steering.subject(job, scope, deletes, everything)
    length, patience = None if span is None else period("--for", span), period("--timeout", timeout)
    with existing_state(config, job) as state:
        with state.write() as tx:
            made = steering.pause(tx, what, actor(), reason, length)
        with state.read() as tx:
            running = steering.passes_under(tx, what)
        if wait:
            running = steering.wait_for(state, running, patience)
    if as_json:
        output.emit(steering.Paused(made, sorted(running)))
    else:
        output.say(
            str(made) + (f"; still running: {', '.join(sorted(running))}" if running else "")
        )
    raise typer.Exit(STILL_RUNNING if wait and running else 0)


def resume(
    job: AnyJob = None,
    scope: ScopeId = None,
    deletes: Deletes = False,
    everything: Everything = False,
    as_json: Json = False,
    config: Config = DEFAULT_CONFIG,
) -> None:
    """Lift the pause that was set in the same words.

    Example: sweeper resume --deletes
    """
    from sweeper.cli import output
    from sweeper.engine import steering

    what = steering.subject(job, scope, deletes, everything)
    with existing_state(config, job) as state, state.write() as tx:
        result = steering.resume(tx, what)
    if as_json:
        return output.emit(result)
    output.say(f"resumed {what.name}" if result.resumed else f"there was no pause of {what.name}")
    for other in result.pauses:
        output.say(f"still in force: {other}")
    return None


def cancel(
    run_id: RunId,
    wait: Wait = False,
    timeout: Timeout = "10m",
    as_json: Json = False,
    config: Config = DEFAULT_CONFIG,
) -> None:
    """Stop one run at its next batch. The job runs again at its next slot.

    Example: sweeper cancel 01KE6RZ3 --wait
    """
    from sweeper.cli import output
    from sweeper.engine import steering
    from sweeper.state import runs

    patience = period("--timeout", timeout)
    with existing_state(config) as state:
        with state.write() as tx:
            run = steering.cancel(tx, run_id, actor())
        running = wait and steering.wait_for(state, {run.id}, patience)
        with state.read() as tx:
            run = runs.find(tx, run.id)
    if as_json:
        output.emit(run)
    elif run.finished:
        output.say(f"run {run.id} has ended: {run.outcome}")
    else:
        output.say(f"run {run.id} will stop at its next batch")
    raise typer.Exit(STILL_RUNNING if running else 0)


def retry(
    job: JobName, scope: ScopeId = None, as_json: Json = False, config: Config = DEFAULT_CONFIG
) -> None:
    """Clear the backoff, so that the next pass tries the failing units.

    Example: sweeper retry provision-reconcile
    """
    from sweeper.cli import output
    from sweeper.state import unit_failures

    with existing_state(config, job) as state, state.write() as tx:
        count = unit_failures.retry_now(tx, job, scope)
    if scope and not count:
        raise Mistake(f"{scope!r} is not failing in {job}; `sweeper failing` lists what is")
    if as_json:
        output.emit({"job": job, "cleared": count})
    else:
        output.say(f"units that the next pass of {job} may try again: {count}")
