"""Follow a page of the docs as a reader would.

A fenced block with `title="NAME"` is written to that file. In a `console` block each `$ ` line is
run, and must print the lines below it, but for ids, times, durations and digests. A command that
ends in `# exits N` must exit so, and any other with 0. An id that the page shows stands for the
real one in later commands and output, and `/srv/demo` stands for the folder. Output with a line of
`...` is an excerpt: its other lines must be printed, in that order. `$NAME` is a variable's value.
"""

import os
import re
import shlex
import subprocess
from contextlib import chdir
from pathlib import Path

from tests.support.process import PATIENCE, Result, invoke

DOCS = Path(__file__).parents[2] / "docs"

BLOCK = re.compile(r'^```(\w*)(?: title="(.+?)")?\n(.*?)^```$', re.M | re.S)
_ID = re.compile(r"\b[0-9A-HJKMNP-TV-Z]{26}\b")
_GAP = re.compile(r"^ *\.\.\.\n", re.M)
_VARYING = re.compile(
    r"\d{4}-\d\d-\d\d(T[\d:.]+Z)?|\d{4}/\d\d/\d\d|\b(\d+(ms|s|m|h|d))+\b( ago)?|\bnow\b"
    r"|\b[0-9a-f]{16,}\b"
)


def write_files(page, folder):
    for _, title, text in BLOCK.findall((DOCS / page).read_text()):
        if title:
            _write(folder / title, text)


def follow(page, folder, programs=None):
    """Do in `folder` all that the page says, and return how many commands that was.

    Commands are taken from the folder `programs` if it has them, such as the fixture `installed`.
    """
    ids, count = {}, 0
    for language, title, text in BLOCK.findall((DOCS / page).read_text()):
        if title:
            _write(folder / title, text)
        for step in re.split(r"^\$ ", text, flags=re.M)[1:] if language == "console" else []:
            command, _, shown = step.partition("\n")
            _check(_ID.sub(lambda found: ids[found[0]], command), shown, folder, ids, programs)
            count += 1
    return count


def _write(path, text):
    path.parent.mkdir(exist_ok=True)
    path.write_text(text)


def _check(command, shown, folder, ids, programs):
    command, _, code = command.partition("# exits ")
    program, *arguments = map(os.path.expandvars, shlex.split(command))
    if programs and (programs / program).exists():
        program = str(programs / program)
    result = _run([program, *arguments], folder)
    assert result.code == int(code or 0), f"{command}\n{result.stdout}{result.stderr}"
    printed = result.stdout.replace(str(folder), "/srv/demo")
    if _GAP.search(shown):
        shown = _GAP.sub("", shown)
        printed = _excerpt(printed, shown)
    assert _shape(printed) == _shape(shown), f"{command}\n{result.stdout}"
    for theirs, ours in zip(_ID.findall(shown), _ID.findall(printed), strict=True):
        assert ids.setdefault(theirs, ours) == ours, f"{command}: {theirs} stands for two ids"


def _excerpt(printed, shown):
    """The printed lines that match the shown ones, in their order."""
    rest = iter(printed.splitlines(keepends=True))
    return "".join(next((p for p in rest if _shape(p) == [line]), "") for line in _shape(shown))


def _run(argv, folder):
    if argv[0] == "sweeper":
        with chdir(folder):
            return invoke(*argv[1:])
    done = subprocess.run(
        argv, cwd=folder, capture_output=True, text=True, timeout=8 * PATIENCE, check=False
    )
    return Result(done.returncode, done.stdout, done.stderr)


def _shape(output):
    return [line.split() for line in _VARYING.sub("…", _ID.sub("…", output)).splitlines()]
