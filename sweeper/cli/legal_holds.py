"""The commands for legal holds: `legal-hold add`, `list` and `release`."""

import time
from typing import TYPE_CHECKING, Annotated

import typer

from sweeper import service
from sweeper.cli import output
from sweeper.cli.options import (
    DEFAULT_CONFIG,
    Command,
    Config,
    Json,
    ScopeId,
    TenantId,
    connect,
    open_session,
)
from sweeper.errors import SweeperError
from sweeper.plain import instant

if TYPE_CHECKING:
    from sweeper.service.legal_holds import LegalHold, Placed

_POLL_SECONDS = 0.1

app = typer.Typer(
    no_args_is_help=True,
    help="Keep all of a tenant's or a scope's data.\n\nExample: sweeper legal-hold list",
)

_REASON = typer.Option(metavar="TEXT", help="Why, for the record.")


@app.command(cls=Command)
def add(
    reason: Annotated[str, _REASON],
    tenant: TenantId = None,
    scope: ScopeId = None,
    as_json: Json = False,
    config: Config = DEFAULT_CONFIG,
) -> None:
    """Place a hold. Once this has returned, no job destroys anything of theirs.

    Example: sweeper legal-hold add --tenant acme --reason "case 2026-114"
    """
    with open_session(config) as session:
        hold = service.legal_holds.add(session, tenant, scope, reason)
        output.aside(f"{hold} is stored in {session.state}")
        for warning in hold.warnings:
            output.aside(f"warning: {warning}")
        hold = _wait(session, hold)
    if not hold.binding:
        if as_json:
            output.show(hold, as_json, "")
        raise SweeperError(
            f"the hold is stored, but an older release ignores it: {', '.join(hold.ignored_by)}."
            " Stop or upgrade that, and repeat this command"
        )
    output.show(hold, as_json, f"{hold} is in force")


@app.command("list", cls=Command)
def list_(
    everything: Annotated[bool, typer.Option("--all", help="The released ones too.")] = False,
    as_json: Json = False,
    config: Config = DEFAULT_CONFIG,
) -> None:
    """List the holds in force, with who placed each, when and why.

    Example: sweeper legal-hold list --all
    """
    with connect(config) as session:
        output.show(service.legal_holds.history(session, everything), as_json, _show_holds)


@app.command(cls=Command)
def release(
    hold_id: Annotated[str, typer.Argument(metavar="ID")],
    reason: Annotated[str | None, _REASON] = None,
    as_json: Json = False,
    config: Config = DEFAULT_CONFIG,
) -> None:
    """End a hold. Its record stays.

    Example: sweeper legal-hold release 01KE6RZ3V9T8Q2M4X7B5C1D0FA
    """
    with connect(config) as session:
        hold = service.legal_holds.release(session, hold_id, reason)
    output.show(hold, as_json, f"{hold} is released")


def show_hold(hold: "LegalHold") -> None:
    output.say(f"{hold}: {'released' if hold.released_at else 'in force'}")
    output.say(f"  placed {instant(hold.placed_at)} by {hold.placed_by}: {hold.reason}")
    if hold.released_at:
        why = f": {hold.release_reason}" if hold.release_reason else ""
        output.say(f"  released {instant(hold.released_at)} by {hold.released_by}{why}")


def _show_holds(holds: list["LegalHold"]) -> None:
    for hold in holds:
        show_hold(hold)
    output.say(f"{sum(not hold.released_at for hold in holds)} in force")


def _wait(session: "service.Session", hold: "Placed") -> "Placed":
    """Wait for the batches under way, and say which they are. An older release ends the wait."""
    batches = service.legal_holds.open_batches(session)
    while True:
        told, hold = hold.waiting_for, service.legal_holds.progress(session, hold, batches)
        if hold.binding or hold.ignored_by:
            return hold
        if hold.waiting_for != told:
            output.aside(f"waiting for the batches under way in run {', '.join(hold.waiting_for)}")
        time.sleep(_POLL_SECONDS)
