"""The commands for refused events: `quarantine list`, `show`, `retry` and `discard`."""

from functools import partial
from typing import Annotated

import typer

from sweeper import service
from sweeper.cli import output
from sweeper.cli.options import (
    DEFAULT_CONFIG,
    AnyJob,
    Command,
    Config,
    JobName,
    Json,
    Limit,
    ScopeId,
    connect,
)
from sweeper.plain import plain

app = typer.Typer(
    no_args_is_help=True,
    help="Look at refused events, and decide on them.\n\nExample: sweeper quarantine list",
)

EventId = Annotated[str, typer.Argument(metavar="EVENT_ID")]


@app.command("list", cls=Command)
def list_(
    job: AnyJob = None,
    scope: ScopeId = None,
    discarded: Annotated[
        bool, typer.Option("--discarded", help="Those discarded instead.")
    ] = False,
    limit: Limit = 50,
    as_json: Json = False,
    config: Config = DEFAULT_CONFIG,
) -> None:
    """List refused events, each with the field and the rule that it failed.

    Example: sweeper quarantine list event-drain
    """
    with connect(config) as session:
        found = service.quarantine.events(session, job, scope, discarded, limit)
    output.show(found, as_json, partial(_show_events, discarded=discarded))


@app.command(cls=Command)
def show(
    job: JobName,
    event_id: EventId,
    scope: ScopeId = None,
    as_json: Json = False,
    config: Config = DEFAULT_CONFIG,
) -> None:
    """Show why one event was refused. Its values stay in your outbox.

    Example: sweeper quarantine show event-drain 01KE6RZ3V9T8Q2M4X7B5C1D0FA
    """
    with connect(config) as session:
        output.show(service.quarantine.find(session, job, scope, event_id), as_json, _show_event)


@app.command(cls=Command)
def retry(
    job: JobName,
    event_id: Annotated[
        str | None, typer.Argument(metavar="[EVENT_ID]", show_default=False)
    ] = None,
    scope: ScopeId = None,
    as_json: Json = False,
    config: Config = DEFAULT_CONFIG,
) -> None:
    """Have the next pass check refused events again. Name a discarded one to bring it back.

    Example: sweeper quarantine retry event-drain
    """
    with connect(config) as session:
        count = service.quarantine.retry(session, job, scope, event_id)
    text = f"events that the next pass of {job} will check again: {count}"
    output.show({"job": job, "retried": count}, as_json, text)


@app.command(cls=Command)
def discard(
    job: JobName,
    event_id: EventId,
    scope: ScopeId = None,
    as_json: Json = False,
    config: Config = DEFAULT_CONFIG,
) -> None:
    """Stop reporting an event. Its row is left as it is, and is not shipped.

    Example: sweeper quarantine discard event-drain 01KE6RZ3V9T8Q2M4X7B5C1D0FA
    """
    with connect(config) as session:
        count = service.quarantine.discard(session, job, scope, event_id)
    text = f"discarded {event_id}; its row is untouched"
    output.show({"job": job, "discarded": count}, as_json, text)


def _show_events(found: "service.quarantine.RefusedEvents", discarded: bool) -> None:
    if found.events:
        rows = [(e.job, e.scope_id or None, e.event_id, e.field, e.rule) for e in found.events]
        output.table(["job", "scope", "event", "field", "rule"], rows)
    output.say(f"{found.count} {'discarded' if discarded else 'quarantined'}")


def _show_event(event: "service.quarantine.RefusedEvent") -> None:
    for name, value in plain(event).items():
        output.say(f"{name:12}  {value or '-'}")
