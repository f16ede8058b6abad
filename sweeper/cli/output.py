"""Printing. Results go to standard output, all else to standard error; users' text stays text."""

import json
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

from sweeper.plain import plain, redacted
from sweeper.redaction import redact

T = TypeVar("T")

_COLOURS = {
    **dict.fromkeys(["ok", "planned"], "green"),
    **dict.fromkeys(["partial", "busy", "held", "blocked", "interrupted"], "yellow"),
    **dict.fromkeys(["failed", "lost"], "red"),
    **dict.fromkeys(["queued", "running"], "cyan"),
}
# In a pipe nothing is wrapped, so that grep finds whole values.
_UNWRAPPED = 10_000


def show(result: T, as_json: bool, as_text: str | Callable[[T], None]) -> None:
    """Print a result as JSON, a list's items one a line, or else as text: a line or a view."""
    if as_json:
        for item in result if isinstance(result, list) else [result]:
            print(json.dumps(redacted(plain(item))), flush=True)
    elif isinstance(as_text, str):
        say(as_text)
    else:
        as_text(result)


def say(line: str = "") -> None:
    """Print a line of the result."""
    print(_escaped(line), flush=True)


def aside(line: str) -> None:
    """Print a line that is not part of the result, to standard error."""
    print(_escaped(line), file=sys.stderr, flush=True)


def table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    grid = Table(box=None, pad_edge=False, header_style="bold")
    for header in headers:
        grid.add_column(header.upper(), overflow="fold", no_wrap=header in ("id", "job", "outcome"))
    for row in rows:
        cells = ["-" if cell is None else _escaped(str(cell)) for cell in row]
        grid.add_row(*(Text(cell, style=_COLOURS.get(cell, "")) for cell in cells))
    console = Console(width=None if sys.stdout.isatty() else _UNWRAPPED)
    with console.capture() as captured:
        console.print(grid)
    print("\n".join(line.rstrip() for line in captured.get().splitlines()), flush=True)


def _escaped(text: str) -> str:
    """Mask secrets and escape control characters, which an id or an error may hold."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in redact(text))
