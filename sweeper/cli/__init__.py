"""The command line. It parses arguments, calls `sweeper.service` and prints the result.

The service loads lazily, and so must anything else that is slow, so that `--help` stays quick.
"""

import atexit
import gc
import sys
import traceback
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from sweeper.cli import (
    approvals,
    archive,
    audit,
    erasures,
    inspect,
    legal_holds,
    lineage,
    quarantine,
    running,
    setup,
    steering,
    tenants,
)
from sweeper.cli.options import Command
from sweeper.errors import Mistake, SweeperError
from sweeper.redaction import redact

app = typer.Typer(
    name="sweeper",
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


@app.callback()
def root(
    config: Annotated[
        Path | None,
        typer.Option(
            "--config",
            "-c",
            metavar="FILE",
            help="The config file. By default $SWEEPER_CONFIG, then ./sweeper.toml.",
        ),
    ] = None,
    version: Annotated[
        bool,
        typer.Option(
            "--version", callback=setup.print_version, is_eager=True, help="Show the version."
        ),
    ] = False,
) -> None:
    """The maintenance worker of a multi-tenant platform.

    Example: sweeper run --all --dry-run
    """


for command in (
    setup.demo,
    setup.init,
    setup.check,
    setup.doctor,
    running.worker,
    running.run,
    steering.trigger,
    inspect.status,
    inspect.runs,
    inspect.show,
    lineage.lineage,
    lineage.attach,
    inspect.failing,
    inspect.deliveries,
    inspect.incidents,
    inspect.actions,
    audit.audit,
    tenants.tenant,
    approvals.approvals,
    approvals.approve,
    approvals.reject,
    steering.pause,
    steering.resume,
    steering.cancel,
    steering.retry,
    erasures.erase,
    setup.schema,
):
    app.command(cls=Command)(command)
app.add_typer(legal_holds.app, name="legal-hold")
app.add_typer(erasures.app, name="erasures")
app.add_typer(quarantine.app, name="quarantine")
app.add_typer(archive.app, name="archive")


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command and return its exit code."""
    if argv is None:  # run as a program, so process-wide settings are ours to change
        # Imports and batches make objects by the thousand, and few of them are garbage in cycles.
        gc.set_threshold(50_000)
        gc.freeze()  # restarts the counts, or start-up would soon set off a deeper collection
        atexit.register(gc.freeze)
    try:
        app(argv, prog_name="sweeper")
    except SystemExit as end:
        return int(end.code or 0)
    except SweeperError as error:
        print(f"error: {redact(str(error))}", file=sys.stderr)
        return 2 if isinstance(error, Mistake) else 1
    except Exception:  # a bug, whose traceback may quote a secret
        print(redact(traceback.format_exc()), file=sys.stderr, end="")
        return 1
    return 0
