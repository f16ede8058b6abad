"""A progress bar for a pass that someone is watching."""

from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from sweeper.engine.context import Pass
from sweeper.engine.report import Report, items


@contextmanager
def progress_bar(sweep: Pass, report: Report) -> Iterator[None]:
    def render() -> RenderableType:
        # One unit, such as a shared store, has no steps to show, so its bar pulses.
        total = sweep.units_total if sweep.units_total > 1 else None
        counts = ", ".join(f"{name} {n:,}" for name, n in items(report).items() if n)
        line = Table.grid(padding=(0, 1))
        line.add_row(Text(sweep.job.name), ProgressBar(total, sweep.units_seen, 30), Text(counts))
        return line

    with Live(get_renderable=render, console=Console(stderr=True), transient=True):
        yield
