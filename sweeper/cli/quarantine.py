"""The commands for refused events."""

from typing import TYPE_CHECKING, Annotated

import typer

from sweeper.cli.options import (
    DEFAULT_CONFIG,
    AnyJob,
    Command,
    Config,
    JobName,
    Json,
    Limit,
    ScopeId,
    actor,
    existing_state,
)
from sweeper.errors import Mistake

if TYPE_CHECKING:
    from sweeper.state.database import Tx
    from sweeper.state.quarantine import Refusal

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
    from sweeper.cli import output
    from sweeper.state import quarantine

    with existing_state(config, job) as state, state.read() as tx:
        count, _ = quarantine.count(tx, job, scope, discarded=discarded)
        events = quarantine.entries(tx, job, scope, discarded=discarded, limit=limit)
    if as_json:
        return output.emit({"count": count, "events": [_public(event) for event in events]})
    if events:
        rows = [(e.job, e.scope_id or None, e.event_id, e.field, e.rule) for e in events]
        output.table(["job", "scope", "event", "field", "rule"], rows)
    return output.say(f"{count} {'discarded' if discarded else 'quarantined'}")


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
    from sweeper.cli import output
    from sweeper.plain import plain

    with existing_state(config, job) as state, state.read() as tx:
        facts = plain(_public(_one(tx, job, scope, event_id)))
    if as_json:
        return output.emit(facts)
    for name, value in facts.items():
        output.say(f"{name:12}  {value or '-'}")
    return None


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
    from sweeper.cli import output
    from sweeper.state import quarantine

    with existing_state(config, job) as state, state.write() as tx:
        if event_id is not None:
            scope = _one(tx, job, scope, event_id).scope_id
        count = quarantine.retry(tx, job, scope, event_id)
    if scope and not count:
        raise Mistake(f"{job} has no quarantined event of the scope {scope!r}")
    if as_json:
        output.emit({"job": job, "retried": count})
    else:
        output.say(f"events that the next pass of {job} will check again: {count}")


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
    from sweeper.cli import output
    from sweeper.state import quarantine

    with existing_state(config, job) as state, state.write() as tx:
        count = quarantine.discard(
            tx, job, _one(tx, job, scope, event_id).scope_id, event_id, actor()
        )
    if as_json:
        output.emit({"job": job, "discarded": count})
    else:
        output.say(f"discarded {event_id}; its row is untouched")


def _one(tx: "Tx", job: str, scope: str | None, event_id: str) -> "Refusal":
    from sweeper.state import quarantine

    found = quarantine.entries(tx, job, scope, event_id, discarded=None, limit=2)
    if len(found) > 1:
        raise Mistake(f"more than one scope has an event {event_id!r}; choose with --scope")
    if not found:
        raise Mistake(f"{job} has no quarantined event {event_id!r}")
    return found[0]


def _public(event: "Refusal") -> dict[str, object]:
    names = "job tenant_id scope_id event_id field rule since recheck_at discarded_by"
    return {name: getattr(event, name) for name in names.split()}
