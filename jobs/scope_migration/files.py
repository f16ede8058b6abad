"""The folder of migrations, read and checked whole before any store is touched."""

import hashlib
import re
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import sqlalchemy as sa

from sweeper import PassFailed, SchemaEditor, SweeperError, as_text, lexer, read_text

from .statements import Statement, split
from .transactions import is_marked, needs_none

_NUMBERED = re.compile(r"([0-9]{1,18})(?:[-_. ].*)?\.sql", re.I)
# golang-migrate's 1_x.down.sql and its like, and Flyway's U1__x.sql.
_DOWN = re.compile(r"(?:U(?=.*__)|(?=.*\.(?:down|undo|rollback)\.))([0-9]{1,18})", re.I)


@dataclass(frozen=True)
class File:
    """A migration, with the statements of its up section as each database reads them."""

    number: int
    name: str
    checksum: str
    statements: dict[lexer.Syntax, list[Statement]]
    outside_transaction: bool  # by a marker, or since none of its statements can run in one

    def execute(self, editor: SchemaEditor, statement: Statement) -> None:
        """Run one of the statements. An error says where in the file it is."""
        try:
            editor.execute(statement.text)
        except sa.exc.DBAPIError as error:
            error.add_note(f"{self.name}, line {statement.line}")  # kept when it is translated
            raise


def read_folder(folder: Path, syntaxes: set[lexer.Syntax]) -> list[File]:
    """The up files in order, of which there is at least one."""
    try:
        paths = [p for p in folder.iterdir() if p.suffix.lower() == ".sql" and p.name[0] != "."]
    except OSError as error:
        raise PassFailed(f"the folder {folder} cannot be read: {error.strerror}") from None
    if not paths:
        raise PassFailed(f"{folder} holds no .sql file")
    ups = [path for path in sorted(paths) if not _DOWN.match(path.name)]
    files = sorted((_read(path, syntaxes) for path in ups), key=lambda f: f.number)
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


def _read(path: Path, syntaxes: set[lexer.Syntax]) -> File:
    name = as_text(path.name)
    numbered = _NUMBERED.fullmatch(name)
    if not numbered:
        raise PassFailed(f"{name} must start with a number, as in 0001_add_notes.sql")
    try:
        text = read_text(path)  # with no byte-order mark, and every line ending in LF
        statements = {syntax: split(text, syntax) for syntax in syntaxes}
        outside = _conf_forbids_transaction(path) or any(
            is_marked(text, syntax) or needs_none(statements[syntax], syntax) for syntax in syntaxes
        )
    except SweeperError as error:
        raise PassFailed(f"{name}: {error}") from None
    checksum = hashlib.sha256(text.encode()).hexdigest()
    return File(int(numbered[1]), name, checksum, statements, outside)


def _conf_forbids_transaction(path: Path) -> bool:
    conf = path.with_name(f"{path.name}.conf")
    setting = r"(?im)^\s*executeInTransaction\s*=\s*false\s*$"
    return conf.exists() and bool(re.search(setting, read_text(conf)))
