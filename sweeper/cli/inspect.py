"""The commands that inspect: `status`, `runs`, `show`, `failing`, `deliveries` and `incidents`."""

from datetime import datetime
from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer

from sweeper import service
from sweeper.cli import output, views
from sweeper.cli.options import (
    DEFAULT_CONFIG,
    AnyJob,
    Config,
    JobFilter,
    Json,
    Limit,
    RunId,
    connect,
    parse_time,
)
from sweeper.config.spans import relative
from sweeper.errors import Mistake, suggest
from sweeper.plain import instant

if TYPE_CHECKING:
    from sweeper.service.actions import Action
    from sweeper.service.types import Account, Delivery


def status(as_json: Json = False, config: Config = DEFAULT_CONFIG) -> None:
    """Show each job's health, schedule and holds.

    Example: sweeper status --json
    """
    with connect(config) as session:
        output.show(service.status.overview(session), as_json, views.show_status)


def runs(
    job: JobFilter = None,
    outcome: Annotated[
        str | None, typer.Option(metavar="O", help="With this outcome only.")
    ] = None,
    since: Annotated[
        str | None,
        typer.Option(metavar="T", help="A time such as 2026-01-05, or an age such as 2h."),
    ] = None,
    before: Annotated[
        str | None, typer.Option(metavar="RUN", help="Older than this run: the next page.")
    ] = None,
    limit: Limit = 50,
    as_json: Json = False,
    config: Config = DEFAULT_CONFIG,
) -> None:
    """List runs, newest first.

    Example: sweeper runs --job event-drain --outcome failed --since 2h
    """
    outcomes = service.runs.OUTCOMES
    if outcome is not None and outcome not in outcomes:
        raise Mistake(f"--outcome: there is no outcome {outcome!r}{suggest(outcome, outcomes)}")
    with connect(config) as session:
        page = service.runs.history(
            session,
            job=job,
            outcome=outcome,
            since=parse_time("--since", since, session.now()),
            before=before,
            limit=limit,
            summary=not as_json,
        )
    output.show(page.runs, as_json, views.show_runs)
    if page.before:
        output.aside(f"older runs follow with --before {page.before}")


def show(run_id: RunId, as_json: Json = False, config: Config = DEFAULT_CONFIG) -> None:
    """Show one run, with its report and errors.

    Example: sweeper show 01KE6RZ3
    """
    with connect(config) as session:
        run = service.runs.find(session, run_id)
    output.show(run, as_json, partial(views.show_run, detailed=True))


def failing(
    job: AnyJob = None, limit: Limit = 50, as_json: Json = False, config: Config = DEFAULT_CONFIG
) -> None:
    """List the units whose last try did not succeed, and why.

    Example: sweeper failing provision-reconcile
    """
    with connect(config) as session:
        found = service.status.failing_units(session, job, limit)
        output.show(found, as_json, partial(_show_failing, now=session.now()))


def actions(
    job: JobFilter = None, limit: Limit = 50, as_json: Json = False, config: Config = DEFAULT_CONFIG
) -> None:
    """List who paused, resumed, retried, answered or asked for what, newest first.

    Example: sweeper actions --job old-exports
    """
    with connect(config) as session:
        found = service.actions.history(session, job, None, limit).actions
    output.show(found, as_json, _show_actions)


def deliveries(
    webhook: Annotated[str | None, typer.Argument(metavar="[WEBHOOK]", show_default=False)] = None,
    limit: Limit = 50,
    as_json: Json = False,
    config: Config = DEFAULT_CONFIG,
) -> None:
    """List what was sent to the webhooks, newest first.

    Example: sweeper deliveries deploy
    """
    with connect(config) as session:
        found = service.requests.list_deliveries(session, webhook, limit)
    output.show(found, as_json, _show_deliveries)


def incidents(
    job: AnyJob = None,
    end: Annotated[
        str | None, typer.Option(metavar="ID", help="End this one, whose cause you accept.")
    ] = None,
    limit: Limit = 50,
    as_json: Json = False,
    config: Config = DEFAULT_CONFIG,
) -> None:
    """List incidents, the open ones first, and what became of their notifications.

    Example: sweeper incidents old-exports
    """
    with connect(config) as session:
        if end is not None:
            session.require_job(job)
            output.aside(f"ended: {service.incidents.end(session, end).message}")
        found = service.incidents.history(session, job, limit)
        output.show(found, as_json, partial(_show_incidents, now=session.now()))


def _show_failing(found: "service.status.FailingUnits", now: datetime) -> None:
    rows = [
        (
            unit.job,
            unit.unit,
            unit.tries,
            relative(unit.since, now),
            relative(unit.retry_at, now) if unit.retry_at > now else "next pass",
            f"unsupported: {unit.error}" if unit.unsupported else unit.error,
        )
        for unit in found.units
    ]
    if rows:
        output.table(["job", "unit", "tries", "since", "retry", "why"], rows)
    output.say(f"{found.count} failing, {found.unsupported} unsupported")


def _show_actions(found: list["Action"]) -> None:
    rows = [(instant(it.at), it.actor, it.interface, it.what) for it in found]
    output.table(["at", "who", "by", "what"], rows)


def _show_deliveries(found: list["Delivery"]) -> None:
    rows = [
        (d.id, instant(d.received_at), d.webhook, d.delivery_id, d.verdict, d.run_id, d.reason)
        for d in found
    ]
    output.table(["id", "received", "webhook", "delivery", "verdict", "run", "reason"], rows)


def _show_incidents(found: list["Account"], now: datetime) -> None:
    for it in found:
        began = relative(it.began_at, now)
        ended = f"ended {relative(it.ended_at, now)}" if it.ended_at else "open"
        output.say(f"{it.id}  {it.job}  {it.topic}  began {began}, {ended}")
        for line in filter(None, (it.message, it.ending)):
            output.say(f"  {line}")
        for sent in it.deliveries:
            why = f" (try {sent.tries}: {sent.error})" if sent.error else ""
            output.say(f"  {sent.event} to {sent.channel}: {sent.status}{why}")
    output.say(f"{sum(not it.ended_at for it in found)} open, of {len(found)} shown")
