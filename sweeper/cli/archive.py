"""The commands on what a job has archived: `list`, `verify` and `restore`."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sweeper.cli.inspect import moment
from sweeper.cli.options import (
    DEFAULT_CONFIG,
    Command,
    Config,
    JobName,
    Json,
    ScopeId,
    actor,
    not_empty,
)
from sweeper.errors import Mistake, SweeperError

if TYPE_CHECKING:
    from sweeper.config.file import ConfigFile
    from sweeper.engine.job import Job
    from sweeper.toolkit.archive.audit import Audit
    from sweeper.toolkit.archive.catalog import Catalog
    from sweeper.toolkit.archive.restoring import Selection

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
    as_json: Json = False,
    config: Config = DEFAULT_CONFIG,
) -> None:
    """List the archive's objects, newest first.

    Example: sweeper archive list old-exports --since 7d
    """
    from sweeper.cli import output
    from sweeper.plain import instant

    selection = _selection(run, keys, scope, since, until)
    with _catalog(config, job) as catalog:
        entries = [e for e in catalog.entries(selection) if catalog.holds(e, selection)]
    if as_json:
        return output.emit(*entries)
    rows = [
        (
            instant(e.archived_at),
            e.run_id,
            e.scope_id,
            " ".join(e.labels.values()),
            e.deleted,
            e.name,
        )
        for e in entries
    ]
    if rows:
        output.table(["archived", "run", "scope", "from", "deleted", "object"], rows)
    return output.say(f"{len(entries)} objects")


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
    from sweeper.cli import output
    from sweeper.toolkit.archive.audit import audit

    selection = _selection(run, keys, scope, since, until)
    with _catalog(config, job) as catalog:
        result = audit(catalog, selection)
        _report(config, catalog, result, selection)
    if as_json:
        output.emit(result)
    else:
        for error in result.errors:
            output.say(error.error)
        output.say(
            f"{result.verified} objects and {result.manifests} manifests verified,"
            f" {result.error_count} damaged or missing"
        )
    raise typer.Exit(1 if result.error_count else 0)


@app.command(cls=Command)
def restore(
    job: JobName,
    run: OfRun = None,
    keys: Keys = None,
    scope: ScopeId = None,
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
    from dataclasses import replace

    from sweeper.cli.options import database_url
    from sweeper.cli.running import run_by_hand
    from sweeper.config.file import ConfigFile
    from sweeper.engine.requests import Request
    from sweeper.toolkit.archive.restoring import restoring

    if everything == any(given is not None for given in (run, keys or None, scope, since, until)):
        raise Mistake(
            "say what to restore: --run, --key, --scope, --since or --until; or else --all"
        )
    selection = _selection(run, keys, scope, since, until)
    elsewhere = database_url("--into", into) if into else None
    selection = replace(selection, into=elsewhere, any_origin=any_origin)
    file = ConfigFile(config)
    request = Request(trigger="restore", actor=actor(), plan=dry_run)
    run_by_hand(file, [restoring(_job(file, job), selection)], request, as_json, wait=True)


def _report(config: Path, catalog: "Catalog", result: "Audit", selection: "Selection") -> None:
    from sweeper.cli import output
    from sweeper.cli.incidents import notify
    from sweeper.config.file import ConfigFile
    from sweeper.toolkit.archive.audit import record

    if catalog.state:
        try:
            with catalog.state.write() as tx:
                record(tx, catalog.job.name, result, selection)
        except SweeperError as error:
            return output.aside(f"the result was not recorded, since {error}")
        notify(ConfigFile(config), catalog.state)
    return None


def _selection(
    run: str | None, keys: list[str] | None, scope: str | None, since: str | None, until: str | None
) -> "Selection":
    from sweeper.toolkit.archive.restoring import Selection

    values: dict[str, list[str]] = {}
    for key in keys or []:
        column, equals, value = key.partition("=")
        if not (column and equals):
            raise Mistake(f"--key takes COLUMN=VALUE, not {key!r}")
        values.setdefault(column, []).append(value)
    now = datetime.now(UTC)
    times = moment("--since", since, now), moment("--until", until, now)
    return Selection(run and run.strip().upper(), values, scope, *times)


def _job(file: "ConfigFile", name: str) -> "Job":
    from sweeper.loader import choose, load_jobs

    (job,) = choose(load_jobs(file), [name], narrowed=False)
    if job.archive is None:
        raise Mistake(f"{name} has no archive")
    return job


@contextmanager
def _catalog(config: Path, name: str) -> Iterator["Catalog"]:
    from sweeper.cli import output
    from sweeper.config.file import ConfigFile
    from sweeper.retry import Retry
    from sweeper.state.database import State
    from sweeper.toolkit.archive.catalog import Catalog

    file = ConfigFile(config)
    job = _job(file, name)
    with closing(State(file.state())) as state:
        try:
            state.prepare(create=False)
            catalog = Catalog(job, state, Retry())
        except SweeperError as error:
            output.aside(f"going by the sink alone, since {error}")
            catalog = Catalog(job, None, Retry())
        yield catalog
