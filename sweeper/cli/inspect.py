"""The commands that look: `status`, `runs`, `show`, `failing` and `deliveries`."""

from datetime import UTC, datetime
from typing import Annotated, get_args

import typer

from sweeper.cli.options import DEFAULT_CONFIG, AnyJob, Config, Json, Limit, RunId, existing_state
from sweeper.config.duration import Duration
from sweeper.errors import Mistake, suggest


def status(as_json: Json = False, config: Config = DEFAULT_CONFIG) -> None:
    """Show each job's health, schedule and holds.

    Example: sweeper status --json
    """
    from sweeper.cli import output, views
    from sweeper.state.overview import overview

    with existing_state(config) as state:
        view = overview(state)
    (output.emit if as_json else views.show_status)(view)


def runs(
    job: Annotated[
        str | None, typer.Option("--job", metavar="JOB", help="This job's only.")
    ] = None,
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
    from sweeper.cli import output, views
    from sweeper.state import runs

    outcomes = get_args(runs.Outcome)
    if outcome is not None and outcome not in outcomes:
        raise Mistake(f"--outcome: there is no outcome {outcome!r}{suggest(outcome, outcomes)}")
    with existing_state(config, job) as state, state.read() as tx:
        page = runs.history(
            tx,
            job=job,
            outcome=outcome,
            since=moment("--since", since, tx.now),
            before=before and runs.find(tx, before).id,
            limit=limit + 1,
            summary=not as_json,
        )
    if as_json:
        output.emit(*page[:limit])
    else:
        views.show_runs(page[:limit])
    if len(page) > limit:
        output.aside(f"older runs follow with --before {page[limit - 1].id}")


def show(run_id: RunId, as_json: Json = False, config: Config = DEFAULT_CONFIG) -> None:
    """Show one run, with its report and errors.

    Example: sweeper show 01KE6RZ3
    """
    from sweeper.cli import output, views
    from sweeper.state import runs

    with existing_state(config) as state, state.read() as tx:
        run = runs.find(tx, run_id)
    if as_json:
        output.emit(run)
    else:
        views.show_run(run, detailed=True)


def failing(
    job: AnyJob = None, limit: Limit = 50, as_json: Json = False, config: Config = DEFAULT_CONFIG
) -> None:
    """List the units whose last try did not succeed, and why.

    Example: sweeper failing provision-reconcile
    """
    from sweeper.cli import output
    from sweeper.state import unit_failures

    with existing_state(config, job) as state, state.read() as tx:
        now, units = tx.now, unit_failures.of(tx, job, limit)
        failed, unsupported = (
            unit_failures.count(tx, job, unsupported=flag)[0] for flag in (False, True)
        )
    if as_json:
        return output.emit({"count": failed, "unsupported": unsupported, "units": units})
    rows = [
        (
            unit.job,
            unit.unit,
            unit.tries,
            output.relative(unit.since, now),
            output.relative(unit.retry_at, now) if unit.retry_at > now else "next pass",
            f"unsupported: {unit.error}" if unit.unsupported else unit.error,
        )
        for unit in units
    ]
    if rows:
        output.table(["job", "unit", "tries", "since", "retry", "why"], rows)
    return output.say(f"{failed} failing, {unsupported} unsupported")


def deliveries(
    webhook: Annotated[str | None, typer.Argument(metavar="[WEBHOOK]", show_default=False)] = None,
    limit: Limit = 50,
    as_json: Json = False,
    config: Config = DEFAULT_CONFIG,
) -> None:
    """List what was sent to the webhooks, newest first.

    Example: sweeper deliveries deploy
    """
    from sweeper.cli import output
    from sweeper.config.file import ConfigFile
    from sweeper.plain import instant
    from sweeper.state.deliveries import history

    with existing_state(config) as state, state.read() as tx:
        log = history(tx, webhook, limit)
    known = ConfigFile(config).names("webhooks")
    if webhook is not None and not log and webhook not in known:
        raise Mistake(f"there is no webhook {webhook!r}{suggest(webhook, known)}")
    if as_json:
        return output.emit(*log)
    return output.table(
        ["id", "received", "webhook", "delivery", "verdict", "run", "reason"],
        [
            (d.id, instant(d.received_at), d.webhook, d.delivery_id, d.verdict, d.run_id, d.reason)
            for d in log
        ],
    )


def moment(option: str, text: str | None, now: datetime) -> datetime | None:
    """A time as given, in UTC unless it names a zone; or an age, counted back from `now`."""
    if text is None:
        return None
    try:
        given = datetime.fromisoformat(text)
    except ValueError:
        try:
            return Duration.parse(text).before(now)
        except ValueError:
            problem = "is neither a time such as 2026-01-05T10:00Z nor an age such as 2h"
            raise Mistake(f"{option}: {text!r} {problem}") from None
    return given if given.tzinfo else given.replace(tzinfo=UTC)
