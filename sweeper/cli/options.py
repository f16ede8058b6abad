"""What the commands have in common: their options, and the session that they act in."""

import getpass
import os
from collections import Counter
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.core import TyperCommand

from sweeper import service
from sweeper.cli import output
from sweeper.config.duration import Duration
from sweeper.errors import Mistake

if TYPE_CHECKING:
    from sweeper.config.urls import DatabaseUrl

DEFAULT_CONFIG = Path("sweeper.toml")


def _config_path(context: typer.Context, given: Path) -> Path:
    """The -c after the command, then the one before it, then $SWEEPER_CONFIG, then the default."""
    if given != DEFAULT_CONFIG or context.get_parameter_source("config").name != "DEFAULT":  # type: ignore[union-attr]
        return given
    before_command = context.find_root().params["config"]
    return Path(before_command or os.environ.get("SWEEPER_CONFIG") or DEFAULT_CONFIG)


def job_names(context: typer.Context) -> list[str]:
    """The config's jobs, for the shell to complete. A config that cannot be read offers none."""
    from sweeper.config.file import ConfigFile

    try:
        return [name for name, _ in ConfigFile(context.params["config"]).entries("jobs")]
    except Mistake:
        return []


def not_empty(given: str | None) -> str | None:
    """Refuse blank text. An unset shell variable must not widen a command from one scope to all."""
    if given is not None and not given.strip():
        raise typer.BadParameter("it is empty")
    return given


Config = Annotated[
    Path,
    typer.Option(
        "--config",
        "-c",
        metavar="FILE",
        callback=_config_path,
        show_default=False,
        help="The config file.",
    ),
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON, one object a line.")]
JobName = Annotated[str, typer.Argument(metavar="JOB", autocompletion=job_names)]
AnyJob = Annotated[
    str | None, typer.Argument(metavar="[JOB]", show_default=False, autocompletion=job_names)
]
JobFilter = Annotated[str | None, typer.Option("--job", metavar="JOB", help="This job's only.")]
RunId = Annotated[
    str, typer.Argument(metavar="RUN", callback=not_empty, help="A run's id, or either end of it.")
]
ScopeId = Annotated[
    str | None, typer.Option("--scope", metavar="ID", callback=not_empty, help="This scope only.")
]
TenantId = Annotated[
    str | None,
    typer.Option("--tenant", metavar="ID", callback=not_empty, help="This tenant only."),
]
Lineage = Annotated[
    str | None,
    typer.Option("--lineage", metavar="JSON", help="Join this tree. Overrides $SWEEPER_LINEAGE."),
]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Plan, and change nothing.")]
Limit = Annotated[int, typer.Option(min=1, max=10_000, metavar="N", help="List at most N.")]


def database_url(option: str, text: str) -> "DatabaseUrl":
    """Parse a URL from the command line, and mask its password in all later output."""
    from sweeper.config.interpolation import interpolate
    from sweeper.config.urls import DatabaseUrl, conceal_credentials

    try:
        url = DatabaseUrl.parse(interpolate(text, Path.cwd()), Path.cwd())
    except ValueError as error:
        raise Mistake(f"{option}: {error}") from None
    conceal_credentials(url.password, url.address)
    return url


def parse_time(option: str, text: str | None, now: datetime) -> datetime | None:
    """Parse a time, which is UTC unless it names a zone, or an age, counted back from `now`."""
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


def pass_options(
    dry_run: bool, scope: str | None, tenant: str | None, lineage: str | None
) -> "service.requests.PassOptions":
    lineages = [lineage, os.environ.get("SWEEPER_LINEAGE")]
    return service.requests.PassOptions(dry_run, scope, tenant, lineages)


def open_session(config: Path) -> AbstractContextManager["service.Session"]:
    """A session for a command that creates the state, or can do without it."""
    return service.Session.open(config, _actor(), warn=output.aside)


@contextmanager
def connect(config: Path) -> Iterator["service.Session"]:
    """A session on a state that must exist. It prints which state, and which workers serve it."""
    with open_session(config) as session:
        session.require_state()
        alive = ", ".join(service.status.live_workers(session))
        workers = f"live workers: {alive}" if alive else "no live workers"
        output.aside(f"state {session.state}; {workers}")
        yield session


def _actor() -> str:
    if name := os.environ.get("SWEEPER_ACTOR"):
        return name
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container's user often has no name
        return f"uid {os.getuid()}"


class Command(TyperCommand):
    """A command that refuses a repeated option.

    Of two `--scope`s only the last would count, and the command would seem to cover both.
    """

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        if not ctx.resilient_parsing:  # which is set while the shell completes a word
            *_, given = self.make_parser(ctx).parse_args(list(args))
            for option, times in Counter(given).items():
                if times > 1 and not (option.multiple or getattr(option, "is_flag", False)):
                    raise Mistake(f"{option.opts[0]} can be given only once")
        return super().parse_args(ctx, args)
