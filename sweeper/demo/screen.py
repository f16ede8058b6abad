"""What the demo says."""

import os
import shlex
import shutil
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from rich.console import Console
from rich.text import Text

_COLOURS = {"ok": "green", "partial": "yellow", "failed": "red"}


class Screen:
    def __init__(self, jobs: Sequence[str]) -> None:
        # Paths are printed as they are, and commands unbroken so that they can be pasted.
        self._console = Console(markup=False, emoji=False, highlight=False, soft_wrap=True)
        self._width = max(map(len, jobs))

    def heading(self, text: str) -> None:
        self._console.print(f"\n{text}", style="bold")

    def line(self, text: str = "") -> None:
        self._console.print(text)

    def job(self, job: str, *said: str | tuple[str, str]) -> None:
        self._console.print(Text.assemble("  ", (job.ljust(self._width), "cyan"), "  ", *said))

    def finished_pass(self, job: str, outcome: str, counts: Mapping[str, int]) -> None:
        if done := ", ".join(f"{count:,} {what}" for what, count in counts.items() if count):
            self.job(job, (f"{outcome:9}", _COLOURS.get(outcome, "")), done)

    def suggest(self, config: Path, suggestions: Sequence[tuple[str, str]]) -> None:
        self.heading("Try next")
        self.line(f"  export SWEEPER_CONFIG={shlex.quote(str(config))}")
        program, width = _program(), max(len(command) for command, _ in suggestions)
        for command, purpose in suggestions:
            comment = (f"  # {purpose}", "dim")
            self._console.print(Text.assemble(f"  {program} {command:{width}}", comment))


def _program() -> str:
    """How to start this installation from the user's shell, whose PATH may not include it."""
    script = Path(sys.executable).with_name("sweeper")
    if not script.exists():
        return shlex.join([sys.executable, "-m", "sweeper"])
    if (found := shutil.which("sweeper")) and script.samefile(found):
        return "sweeper"
    nearby = script.parent.parent.is_relative_to(Path.cwd())
    return shlex.quote(os.path.relpath(script) if nearby else str(script))
