"""The commands on what a job has archived: to list, verify, restore and forget it."""

import json
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Annotated

import typer

from sweeper import service
from sweeper.cli import output, views
from sweeper.cli.options import (
    DEFAULT_CONFIG,
    Command,
    Config,
    JobName,
    Json,
    ScopeId,
    TenantId,
    connect,
    database_url,
    not_empty,
    open_session,
    parse_time,
)
from sweeper.cli.running import display
from sweeper.plain import instant
from sweeper.words import counted
from sweeper.worker.signals import shutdown_on_signal

if TYPE_CHECKING:
    from sweeper.service.archives import Audit, Entry, Protection, Selection

_PAGE = 50
_SHOWN_KEYS = 5

app = typer.Typer(
    help="What was archived, and putting it back.\n\nExample: sweeper archive list old-exports",
    no_args_is_help=True,
)

OfRun = Annotated[
    str | None,
    typer.Option("--run", metavar="RUN", callback=not_empty, help="Archived by this run."),
]
Keys = Annotated[
    list[str] | None,
    typer.Option("--key", metavar="COLUMN=VALUE", help="With this value. May be repeated."),
]
Since = Annotated[str | None, typer.Option(metavar="T", help="Archived at this time or later.")]
Until = Annotated[str | None, typer.Option(metavar="T", help="Archived before this time.")]


@app.command("list", cls=Command)
def list_(
    job: JobName,
    run: OfRun = None,
    keys: Keys = None,
    scope: ScopeId = None,
    since: Since = None,
    until: Until = None,
    before: Annotated[
        str | None, typer.Option(metavar="OBJECT", help="Older than this object: the next page.")
    ] = None,
    limit: Annotated[
        int | None,
        typer.Option(min=1, max=10_000, metavar="N", help="List at most N: 50, or all as JSON."),
    ] = None,
    as_json: Json = False,
    config: Config = DEFAULT_CONFIG,
) -> None:
    """List the archive's objects, newest first.

    Example: sweeper archive list old-exports --since 7d
    """
    selection = _selection(run, keys, scope, since, until)
    with open_session(config) as session:
        entries = service.archives.entries(session, job, selection, before)
        if as_json and limit is None:  # a script must not take a page for the whole
            for entry in entries:
                output.show([entry], as_json, _show_entries)
            return
        page = list(islice(entries, limit or _PAGE))
        output.show(page, as_json, _show_entries)
        if next(entries, None):
            output.aside(f"older objects follow with --before {page[-1].name}")


@app.command(cls=Command)
def verify(
    job: JobName,
    run: OfRun = None,
    keys: Keys = None,
    scope: ScopeId = None,
    since: Since = None,
    until: Until = None,
    as_json: Json = False,
    config: Config = DEFAULT_CONFIG,
) -> None:
    """Read each object and manifest again. Exits 1 if any is damaged or missing.

    Example: sweeper archive verify old-exports
    """
    selection = _selection(run, keys, scope, since, until)
    with open_session(config) as session:
        audit = service.archives.verify(session, job, selection)
    output.show(audit, as_json, _show_audit)
    raise typer.Exit(1 if audit.error_count else 0)


@app.command(cls=Command)
def restore(
    job: JobName,
    run: OfRun = None,
    keys: Keys = None,
    scope: ScopeId = None,
    tenant: TenantId = None,
    since: Since = None,
    until: Until = None,
    everything: Annotated[bool, typer.Option("--all", help="The whole archive.")] = False,
    into: Annotated[
        str | None, typer.Option(metavar="URL", callback=not_empty, help="Into another database.")
    ] = None,
    any_origin: Annotated[
        bool, typer.Option("--any-origin", help="Also what was archived under another state.")
    ] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Count, and change nothing.")] = False,
    as_json: Json = False,
    config: Config = DEFAULT_CONFIG,
) -> None:
    """Put back what was deleted. It never overwrites, and can be repeated.

    Example: sweeper archive restore old-exports --key id=4711
    """
    selection = _selection(run, keys, scope, since, until)
    selection = replace(selection, tenant=tenant)
    service.archives.require_choice(selection, everything)
    elsewhere = database_url("--into", into) if into else None
    selection = replace(selection, into=elsewhere, any_origin=any_origin)
    with open_session(config) as session:
        summary = service.archives.restore(session, job, selection, dry_run, display(as_json))
    raise typer.Exit(views.exit_code(summary.outcome))


@app.command(cls=Command)
def forget(
    job: JobName,
    missing: Annotated[bool, typer.Option("--missing", help="Every object that is gone.")] = False,
    run: OfRun = None,
    keys: Keys = None,
    scope: ScopeId = None,
    since: Since = None,
    until: Until = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="List, and change nothing.")] = False,
    as_json: Json = False,
    config: Config = DEFAULT_CONFIG,
) -> None:
    """Stop expecting objects that are gone for good. It deletes no object.

    Example: sweeper archive forget old-exports --missing --dry-run
    """
    selection = _selection(run, keys, scope, since, until)
    with open_session(config) as session, shutdown_on_signal() as shutdown:
        done = service.archives.forget(session, job, selection, missing, dry_run, shutdown)
    output.show(done, as_json, views.show_run)
    raise typer.Exit(views.exit_code(done.outcome))


@app.command(cls=Command)
def protected(
    job: JobName,
    clear: Annotated[bool, typer.Option("--clear", help="Let the job take them again.")] = False,
    as_json: Json = False,
    config: Config = DEFAULT_CONFIG,
) -> None:
    """List what restores have shielded from the job, and until when.

    Example: sweeper archive protected old-exports
    """
    with connect(config) as session:
        operation = service.archives.clear_protected if clear else service.archives.protected
        found = operation(session, job)
    output.show(found, as_json, partial(_show_protections, cleared=clear))


def _selection(
    run: str | None, keys: list[str] | None, scope: str | None, since: str | None, until: str | None
) -> "Selection":
    values = service.archives.parse_keys(keys or [])
    now = datetime.now(UTC)
    times = parse_time("--since", since, now), parse_time("--until", until, now)
    return service.archives.Selection(run and run.strip().upper(), values, scope, *times)


def _show_entries(entries: list["Entry"]) -> None:
    rows = [
        (
            instant(entry.archived_at),
            entry.run_id,
            entry.scope_id,
            " ".join(
                text for name, text in entry.labels.items() if name != service.archives.OWNERS
            ),
            entry.deleted,
            entry.name,
        )
        for entry in entries
    ]
    if rows:
        output.table(["archived", "run", "scope", "from", "deleted", "object"], rows)
    output.say(counted(len(entries), "objects"))


def _show_audit(audit: "Audit") -> None:
    for error in audit.errors:
        output.say(error.error)
    output.say(str(audit))


def _show_protections(found: list["Protection"], cleared: bool) -> None:
    rows = [
        (each.store or None, instant(each.until), len(each.keys), _keys(each)) for each in found
    ]
    if rows:
        output.table(["store", "until", "items", "keys"], rows)
    count = sum(len(each.keys) for each in found)
    output.say(f"{count} items are {'no longer ' if cleared else ''}protected")


def _keys(protection: "Protection") -> str:
    shown = [json.dumps(key, ensure_ascii=False) for key in protection.keys[:_SHOWN_KEYS]]
    return " ".join(shown + ["…"] * (len(protection.keys) > _SHOWN_KEYS))
