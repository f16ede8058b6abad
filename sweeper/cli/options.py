"""What the commands have in common: their options, the state, and who is acting."""

import getpass
import os
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.core import TyperCommand

from sweeper.errors import Mistake

if TYPE_CHECKING:
    from sweeper.config.urls import DatabaseUrl
    from sweeper.engine.lineage import Lineage
    from sweeper.state.database import State

DEFAULT_CONFIG = Path("sweeper.toml")


def _resolve(context: typer.Context, given: Path) -> Path:
    if given != DEFAULT_CONFIG or context.get_parameter_source("config").name != "DEFAULT":  # type: ignore[union-attr]
        return given
    before_command = context.find_root().params["config"]
    return Path(before_command or os.environ.get("SWEEPER_CONFIG") or DEFAULT_CONFIG)


def job_names(context: typer.Context) -> list[str]:
    """For the shell to complete. A config that cannot be read offers none."""
    from sweeper.config.file import ConfigFile

    try:
        return [name for name, _ in ConfigFile(context.params["config"]).entries("jobs")]
    except Mistake:
        return []


def not_empty(given: str | None) -> str | None:
    """An unset shell variable must not widen a command from one scope to all."""
    if given is not None and not given.strip():
        raise typer.BadParameter("it is empty")
    return given


Config = Annotated[
    Path,
    typer.Option(
        "--config",
        "-c",
        metavar="FILE",
        callback=_resolve,
        show_default=False,
        help="The config file.",
    ),
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON, one object a line.")]
JobName = Annotated[str, typer.Argument(metavar="JOB", autocompletion=job_names)]
AnyJob = Annotated[
    str | None, typer.Argument(metavar="[JOB]", show_default=False, autocompletion=job_names)
]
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
OwnLineage = Annotated[
    str | None,
    typer.Option("--lineage", metavar="JSON", help="Join this tree. Overrides $SWEEPER_LINEAGE."),
]
Limit = Annotated[int, typer.Option(min=1, max=10_000, metavar="N", help="List at most N.")]


def database_url(option: str, text: str) -> "DatabaseUrl":
    from sweeper.config.interpolation import interpolate
    from sweeper.config.urls import DatabaseUrl, conceal_credentials

    try:
        url = DatabaseUrl.parse(interpolate(text, Path.cwd()), Path.cwd())
    except ValueError as error:
        raise Mistake(f"{option}: {error}") from None
    conceal_credentials(url.password, url.address)
    return url


def actor() -> str:
    if name := os.environ.get("SWEEPER_ACTOR"):
        return name
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container's user often has no name
        return f"uid {os.getuid()}"


def lineage(own: str | None) -> "Lineage | None":
    from sweeper.engine.lineage import presented

    return presented(own, os.environ.get("SWEEPER_LINEAGE"))


@contextmanager
def existing_state(config: Path, job: str | None = None) -> Iterator["State"]:
    """The state, for a command that looks or steers. It says which state, and who serves it."""
    from sweeper.cli import output
    from sweeper.config.file import ConfigFile
    from sweeper.engine.steering import check_job
    from sweeper.state import workers
    from sweeper.state.database import State

    file = ConfigFile(config)
    with closing(State(file.state())) as state:
        state.prepare(create=False)
        with state.read() as tx:
            check_job(tx, job, file.names("jobs"))
            alive = ", ".join(worker.id for worker in workers.alive(tx))
        output.aside(
            f"state {state}; " + (f"live workers: {alive}" if alive else "no live workers")
        )
        yield state


class Command(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Of two `--scope`s only the last would count, and the command would seem to cover both."""
        *_, given = self.make_parser(ctx).parse_args(list(args))
        for option, times in Counter(() if ctx.resilient_parsing else given).items():
            if times > 1 and not (option.multiple or getattr(option, "is_flag", False)):
                raise Mistake(f"{option.opts[0]} can be given only once")
        return super().parse_args(ctx, args)
