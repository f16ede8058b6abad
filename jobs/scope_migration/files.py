"""The folder of migrations, read and checked whole before any store is touched."""

import hashlib
import re
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from sweeper import PassFailed, SweeperError, as_text, read_text

from .statements import Statement, split

_NUMBERED = re.compile(r"([0-9]{1,18})(?:[-_. ].*)?\.sql", re.I)
# golang-migrate's 1_x.down.sql and its like, and Flyway's U1__x.sql.
_DOWN = re.compile(r"(?:U(?=.*__)|(?=.*\.(?:down|undo|rollback)\.))([0-9]{1,18})", re.I)


@dataclass(frozen=True)
class File:
    number: int
    name: str
    checksum: str
    statements: dict[str, list[Statement]]  # by dialect


def read_folder(folder: Path, dialects: Iterable[str]) -> list[File]:
    """The up files in order, of which there is at least one."""
    try:
        paths = [p for p in folder.iterdir() if p.suffix.lower() == ".sql" and p.name[0] != "."]
    except OSError as error:
        raise PassFailed(f"the folder {folder} cannot be read: {error.strerror}") from None
    if not paths:
        raise PassFailed(f"{folder} holds no .sql file")
    ups = [path for path in sorted(paths) if not _DOWN.match(path.name)]
    files = sorted((_read(path, dialects) for path in ups), key=lambda f: f.number)
    numbers = {file.number for file in files}
    for path in paths:
        if (down := _DOWN.match(path.name)) and int(down[1]) not in numbers:
            raise PassFailed(
                f"{as_text(path.name)} is named as a down file, which is never run, and has no up"
                " file; remove it, or rename it if it should run"
            )
    for one, other in pairwise(files):
        if one.number == other.number:
            raise PassFailed(f"{one.name} and {other.name} have the same number; renumber one")
    return files


def _read(path: Path, dialects: Iterable[str]) -> File:
    name = as_text(path.name)
    numbered = _NUMBERED.fullmatch(name)
    if not numbered:
        raise PassFailed(f"{name} must start with a number, as in 0001_add_notes.sql")
    try:
        text = read_text(path)  # with no byte-order mark, and every line ending in LF
        statements = {dialect: split(text, dialect) for dialect in dialects}
    except SweeperError as error:
        raise PassFailed(f"{name}: {error}") from None
    return File(int(numbered[1]), name, hashlib.sha256(text.encode()).hexdigest(), statements)
