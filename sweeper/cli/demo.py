"""`sweeper demo`."""

from pathlib import Path
from typing import Annotated

import typer


def demo(
    folder: Annotated[
        Path, typer.Argument(metavar="[DIR]", help="A new folder, or that of an earlier demo.")
    ] = Path("sweeper-demo"),
    keep_running: Annotated[
        bool, typer.Option("--keep-running", help="Keep producing work until Ctrl-C.")
    ] = False,
    listen: Annotated[
        str | None,
        typer.Option(metavar="HOST:PORT", help="The worker's address; by default, a free port."),
    ] = None,
) -> None:
    """Build a sample platform and sweep it.

    Its state is SQLite, or the database at the URL in $SWEEPER_DEMO_STATE.

    Example: sweeper demo --keep-running
    """
    from sweeper.demo import tour

    tour.give(folder, keep_running=keep_running, listen=listen)
