"""The `audit` command. Each of its formats is written as the lines are read."""

import sys
from collections import Counter
from collections.abc import Iterator
from itertools import chain, islice
from typing import TYPE_CHECKING, Annotated

import typer

from sweeper import service
from sweeper.cli import output
from sweeper.cli.options import (
    DEFAULT_CONFIG,
    Config,
    JobFilter,
    Json,
    ScopeId,
    TenantId,
    connect,
    not_empty,
    parse_time,
)
from sweeper.errors import Mistake

if TYPE_CHECKING:
    from sweeper.service.audit import AuditLine

_HEADERS = ["DAY", "JOB", "TABLE", "TENANT", "SCOPE", "RUN", "ACTION", "ROWS"]
_MEASURED = 1000  # the first lines, which set the widths of the columns


def audit(
    tenant: TenantId = None,
    scope: ScopeId = None,
    job: JobFilter = None,
    table: Annotated[
        str | None, typer.Option(metavar="T", callback=not_empty, help="This table only.")
    ] = None,
    since: Annotated[
        str | None, typer.Option(metavar="T", help="From this day (UTC), or an age such as 30d.")
    ] = None,
    until: Annotated[str | None, typer.Option(metavar="T", help="Before this time.")] = None,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV.")] = False,
    as_json: Json = False,
    config: Config = DEFAULT_CONFIG,
) -> None:
    """List what was destroyed or restored, by day, run, table and owner.

    Example: sweeper audit --tenant acme --since 2026-01-01 --csv
    """
    if as_csv and as_json:
        raise Mistake("choose one of --csv and --json")
    with connect(config) as session:
        now = session.now()
        times = parse_time("--since", since, now), parse_time("--until", until, now)
        lines = service.audit.lines(session, service.audit.Query(tenant, scope, job, table, *times))
        if as_csv:
            sys.stdout.writelines(service.audit.as_csv(lines))
        elif as_json:
            for line in lines:
                output.show(line, as_json, "")
        else:
            _show_lines(lines)


def _show_lines(lines: Iterator["AuditLine"]) -> None:
    first = list(islice(lines, _MEASURED))
    widths = [max(map(len, column)) for column in zip(_HEADERS, *map(_cells, first), strict=True)]
    if first:
        _show_row(_HEADERS, widths)
    counts = Counter[bool]()
    for line in chain(first, lines):
        _show_row(_cells(line), widths)
        counts[line.exact] += 1
    bounds = f", {counts[False]} of them bounds" if counts[False] else ""
    output.say(f"{counts.total()} lines{bounds}")


def _cells(it: "AuditLine") -> list[str]:
    owner = it.tenant_id or "-", it.scope_id or "-"
    rows = str(it.rows) if it.exact else f"at most {it.rows}"
    return [it.day, it.job, it.table, *owner, it.run_id, it.action, rows]


def _show_row(cells: list[str], widths: list[int]) -> None:
    output.say("  ".join(map(str.ljust, cells, widths)).rstrip())
