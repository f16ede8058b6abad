"""The commands for legal holds: `legal-hold add` and `release`."""

from datetime import timedelta
from typing import Annotated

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
        service.legal_holds.wait_until_obeyed(session, timedelta.max)
    output.show(hold, as_json, f"{hold} is in force")


@app.command(cls=Command)
def release(
    hold_id: Annotated[str, typer.Argument(metavar="ID")],
    reason: Annotated[str | None, _REASON] = None,
    as_json: Json = False,
    config: Config = DEFAULT_CONFIG,
) -> None:
    """End a hold. Its record stays.

    Example: sweeper legal-hold release 01KE6RZ3V9T8Q2M4X7B5C1D0FA --reason settled
    """
    with connect(config) as session:
        hold = service.legal_holds.release(session, hold_id, reason)
    output.show(hold, as_json, f"{hold} is released")
