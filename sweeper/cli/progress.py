"""A progress bar for a pass that someone is watching."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from sweeper.service.manual import Progress


@contextmanager
def progress_bar(read_progress: Callable[[], Progress]) -> Iterator[None]:
    def render() -> RenderableType:
        progress = read_progress()
        # One unit, such as a shared store, has no steps to show, so its bar pulses.
        total = progress.total if progress.total > 1 else None
        counts = ", ".join(f"{name} {n:,}" for name, n in progress.counts.items() if n)
        line = Table.grid(padding=(0, 1))
        line.add_row(Text(progress.job), ProgressBar(total, progress.done, 30), Text(counts))
        return line

    with Live(get_renderable=render, console=Console(stderr=True), transient=True):
        yield
