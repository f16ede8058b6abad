"""The commands for erasure: `erase`, and `erasures list`, `show` and `cancel`."""

from datetime import timedelta
from typing import Annotated

import typer

from sweeper import service
from sweeper.cli import output, running, views
from sweeper.cli.options import (
    DEFAULT_CONFIG,
    Command,
    Config,
    DryRun,
    JobFilter,
    JobName,
    Json,
    ScopeId,
    connect,
    open_session,
)

app = typer.Typer(
    no_args_is_help=True,
    help="Requests for erasure, and their receipts.\n\nExample: sweeper erasures list",
)

RequestId = Annotated[
    str, typer.Argument(metavar="ID", help="A request's id, or either end of it.")
]


def erase(
    job: JobName,
    key: Annotated[
        list[str],
        typer.Option(metavar="COLUMN=VALUE", help="The subject. Repeat it for more columns."),
    ],
    scope: ScopeId = None,
    rows: Annotated[
        int, typer.Option(metavar="N", min=1, help="The most rows that the key may match.")
    ] = 1,
    reference: Annotated[
        str | None, typer.Option(metavar="TEXT", help="Kept on the receipt, such as a ticket.")
    ] = None,
    dry_run: DryRun = False,
    wait: Annotated[bool, typer.Option("--wait", help="Return once the pass has ended.")] = False,
    as_json: Json = False,
    config: Config = DEFAULT_CONFIG,
) -> None:
    """Erase one subject from the database and the archives.

    Example: sweeper erase erase-user --key email=ada@example.com --wait
    """
    subject = service.erasures.Subject(service.erasures.parse_key(key), scope, rows)
    tasks, display = service.tasks, running.display(as_json)
    with open_session(config) as session:
        eraser = tasks.job_for(session, job, service.erasures.COMMAND)
        if dry_run:
            previewing = tasks.previewing(eraser, subject.arguments())
            plan = tasks.run_here(session, previewing, display, wait)
            raise typer.Exit(views.exit_code(plan.outcome))
        submitted = service.erasures.submit(session, job, subject, reference)
        if (run := submitted.run) is None:
            run = tasks.run_here(session, eraser, display, wait)
        else:
            run = service.runs.wait(session, run.id, timedelta.max) if wait else run
            display.finished(run)
        request = tasks.find(session, submitted.request.id)
    output.aside(f"{_standing(request)}; see `sweeper erasures show {request.id}`")
    if run.plan or eraser.settings.mode != "on":
        output.aside(f'nothing is erased until {job} has mode = "on"')
        raise typer.Exit(views.exit_code("held"))
    is_done = request.status == "done" and request.finished_at
    if not is_done and (run.finished or wait):  # the run's outcome may be another request's
        raise typer.Exit(1 if request.finished_at else views.exit_code(run.outcome) or 1)


@app.command("list", cls=Command)
def list_requests(
    job: JobFilter = None,
    limit: Annotated[int, typer.Option(metavar="N", min=1, max=10**9, help="At most N.")] = 50,
    as_json: Json = False,
    config: Config = DEFAULT_CONFIG,
) -> None:
    """List the pending requests, and then the others, newest first.

    Example: sweeper erasures list --job erase-user
    """
    with connect(config) as session:
        output.show(service.tasks.history(session, job, limit), as_json, _show_requests)


@app.command(cls=Command)
def show(request_id: RequestId, as_json: Json = False, config: Config = DEFAULT_CONFIG) -> None:
    """Show a request with its receipt.

    Example: sweeper erasures show 01KE6RZ3V9T8Q2M4X7B5C1D0FA
    """
    with connect(config) as session:
        output.show(service.tasks.find(session, request_id), as_json, _show_request)


@app.command(cls=Command)
def cancel(request_id: RequestId, as_json: Json = False, config: Config = DEFAULT_CONFIG) -> None:
    """End a pending request. What it has erased stays erased.

    Example: sweeper erasures cancel 01KE6RZ3V9T8Q2M4X7B5C1D0FA
    """
    with connect(config) as session:
        output.show(service.tasks.cancel(session, request_id), as_json, _show_request)


def _standing(request: "service.tasks.Task") -> str:
    reason = f" ({request.reason})" if request.reason else ""
    return f"request {request.id}: {request.status}{reason}"


def _show_requests(requests: "list[service.tasks.Task]") -> None:
    output.table(
        ["id", "job", "status", "requested", "by", "reference", "reason"],
        (
            [r.id, r.job, r.status, f"{r.requested_at:%F %T}Z", r.actor, r.reference, r.reason]
            for r in requests
        ),
    )


def _show_request(request: "service.tasks.Task") -> None:
    output.say(_standing(request))
    facts = [
        ("job", request.job),
        ("reference", request.reference),
        ("requested", f"{request.requested_at:%F %T}Z by {request.actor}"),
        ("finished", request.finished_at and f"{request.finished_at:%F %T}Z"),
        ("run", request.run_id),
    ]
    for part, entries in request.receipt.items():
        if isinstance(entries, dict):
            for name, counts in entries.items():
                facts.append((f"{part}.{name}", ", ".join(f"{n} {k}" for k, n in counts.items())))
        else:
            facts += [(part, entry) for entry in entries]
    width = max(len(name) for name, _ in facts)
    for name, value in facts:
        if value:
            output.say(f"  {name:{width}}  {value}")
