"""The `tenant` command."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

import typer

from sweeper import service
from sweeper.cli import output
from sweeper.cli.legal_holds import show_hold
from sweeper.cli.options import DEFAULT_CONFIG, Config, Json, Limit, connect
from sweeper.plain import instant

if TYPE_CHECKING:
    from sweeper.service.tenants import Deletions, Tenant


def tenant(
    tenant_id: Annotated[str, typer.Argument(metavar="ID")],
    limit: Limit = 50,
    as_json: Json = False,
    config: Config = DEFAULT_CONFIG,
) -> None:
    """Show all about one tenant: its periods, holds, failures, deletions and archives.

    Example: sweeper tenant acme
    """
    with connect(config) as session:
        output.show(service.tenants.describe(session, tenant_id, limit), as_json, _show_tenant)


def _show_tenant(it: "Tenant") -> None:
    output.say(f"tenant {it.tenant_id}")
    if it.scopes:
        output.say(f"scopes: {', '.join(it.scopes)}")
    for warning in it.warnings:
        output.say(f"warning: {warning}")
    _heading("periods", len(it.periods))
    for job, facts in it.periods.items():
        output.say(f"{job}: {', '.join(f'{name} {text}' for name, text in facts.items())}")
    _heading("legal holds", len(it.legal_holds))
    for hold in it.legal_holds:
        show_hold(hold)
    _heading("pauses", len(it.pauses))
    for pause in it.pauses:
        output.say(str(pause))
    _section(
        "failures",
        ["job", "unit", "tries", "since", "why"],
        [(f.job, f.unit, f.tries, instant(f.since), f.error) for f in it.failures],
    )
    _section(
        "refused events",
        ["job", "scope", "event", "field", "rule"],
        [(e.job, e.scope_id or None, e.event_id, e.field, e.rule) for e in it.refused.events],
    )
    if more := it.refused.count - len(it.refused.events):
        output.say(f"and {more} more")
    _section(
        "deletions",
        ["job", "table", "action", "rows", "first", "last"],
        [(d.job, d.table, d.action, _rows(d), d.first_day, d.last_day) for d in it.deletions],
    )
    _section(
        "erasures",
        ["id", "job", "status", "requested", "reference", "reason"],
        [
            (r.id, r.job, r.status, instant(r.requested_at), r.reference, r.reason)
            for r in it.erasures
        ],
    )
    _section(
        "archives",
        ["job", "objects", "shared", "first", "last"],
        [
            (a.job, a.objects, a.shared, instant(a.first_at), instant(a.last_at))
            for a in it.archives
        ],
    )


def _heading(title: str, count: int) -> None:
    output.say()
    output.say(f"{title}:" if count else f"{title}: none")


def _section(title: str, headers: list[str], rows: Sequence[Sequence[object]]) -> None:
    _heading(title, len(rows))
    if rows:
        output.table(headers, rows)


def _rows(total: "Deletions") -> str:
    most = total.rows + total.at_most_more
    return f"{total.rows} to {most}" if total.at_most_more else str(total.rows)
