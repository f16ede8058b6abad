"""Prints the demo's progress."""

import os
import shlex
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

from rich.console import Console
from rich.text import Text

from sweeper.demo.parts import PARTS

_COLOURS = {"ok": "green", "partial": "yellow", "failed": "red"}
_JOB_WIDTH = max(len(part.job) for part in PARTS)
# Paths are printed as they are, and commands unbroken so that they can be pasted.
_print = Console(markup=False, emoji=False, highlight=False, soft_wrap=True).print


def heading(text: str) -> None:
    _print(f"\n{text}", style="bold")


def job(name: str, text: str, outcome: str = "") -> None:
    label = (f"{outcome:8} ", _COLOURS.get(outcome, "")) if outcome else ""
    _print(Text.assemble((f"  {name:{_JOB_WIDTH}}  ", "cyan"), label, text))


def suggest(config: Path, suggestions: Sequence[tuple[str, str]]) -> None:
    heading("Try next")
    _print(f"  export SWEEPER_CONFIG={shlex.quote(str(config))}")
    program, width = _program(), max(len(command) for command, _ in suggestions)
    for command, purpose in suggestions:
        _print(Text.assemble(f"  {program} {command:{width}}", (f"  # {purpose}", "dim")))


def console(address: str, folder: Path) -> None:
    heading(f"The console is at http://{address}/ui/")
    _print(f"  Sign in with the token in {folder / 'token'}")


def console_later(folder: Path) -> None:
    heading("To open the console")
    _print(f"  {_program()} demo {shlex.quote(str(folder))} --keep-running")
    _print("  It keeps the worker and the sample apps up, and prints the address.")


def _program() -> str:
    """How to start this installation from the user's shell, whose PATH may not include it."""
    script = Path(sys.executable).with_name("sweeper")
    if not script.exists():
        return shlex.join([sys.executable, "-m", "sweeper"])
    if (found := shutil.which("sweeper")) and script.samefile(found):
        return "sweeper"
    nearby = script.parent.parent.is_relative_to(Path.cwd())
    return shlex.quote(os.path.relpath(script) if nearby else str(script))
