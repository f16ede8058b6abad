"""The folder of migrations, read and checked whole before any store is touched."""

import hashlib
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

import sqlalchemy as sa

from sweeper import PassFailed, SchemaEditor, SweeperError, lexer, read_text

from . import flyway
from .layouts import Entry, list_folder
from .names import Identity
from .statements import Statement
from .transactions import prepare

CODE = "code"  # the checksum of a migration that is not SQL

_ANNOTATIONS = {
    "goose": re.compile(r"^[ \t]*--[ \t]*\+goose[ \t]+up\b", re.I | re.M),
    "dbmate": re.compile(r"^[ \t]*--[ \t]*migrate:up\b", re.I | re.M),
}


@dataclass(frozen=True)
class File:
    """A migration, with the statements of its up section as each database reads them."""

    number: int  # its marker's key, which says nothing of order
    name: str
    checksum: str
    identity: Identity
    tool: str | None  # the one that it was written for
    tool_checksums: frozenset[str] = frozenset()  # what that tool may have recorded for it
    statements: dict[lexer.Syntax, list[Statement]] = field(default_factory=dict)
    outside_transaction: bool = False  # by a marker, or since no statement of it can run in one
    refusal: str | None = None  # why it cannot be applied, which matters only if a store lacks it

    def execute(self, editor: SchemaEditor, statement: Statement) -> None:
        """Run one of the statements. An error says where in the file it is."""
        try:
            editor.execute(statement.text)
        except sa.exc.DBAPIError as error:
            error.add_note(f"{self.name}, line {statement.line}")  # kept when it is translated
            raise


def read_folder(
    folder: Path, syntaxes: set[lexer.Syntax], placeholders: Mapping[str, str]
) -> list[File]:
    """The up files in order, of which there is at least one."""
    return [_read(entry, syntaxes, placeholders) for entry in list_folder(folder)]


def _read(entry: Entry, syntaxes: set[lexer.Syntax], placeholders: Mapping[str, str]) -> File:
    name, identity = entry.name, entry.identity
    if not entry.is_sql:
        refusal = (
            f"{name} is not a .sql file, so this job cannot run it; apply it with its own tool,"
            " or write it as SQL"
        )
        return File(identity.number, name, CODE, identity, _tool(entry, ""), refusal=refusal)
    try:
        text = read_text(entry.path)  # with no byte-order mark, and every line ending in LF
    except SweeperError as error:
        raise PassFailed(f"{name}: {error}") from None
    tool = _tool(entry, text)
    file = File(identity.number, name, _sha256(text), identity, tool, _checksums(tool, text))
    try:
        return _with_statements(file, entry.path, text, syntaxes, placeholders)
    except SweeperError as error:
        return replace(file, refusal=f"{name}: {error}")


def _with_statements(
    file: File, path: Path, text: str, syntaxes: set[lexer.Syntax], placeholders: Mapping[str, str]
) -> File:
    conf = flyway.read_conf(path)
    if file.tool == "Flyway" and conf.get("placeholderReplacement") != "false":
        text = flyway.fill(text, placeholders)
    if file.identity.sort == "repeatable":  # it runs again when a placeholder's value changes
        file = replace(file, checksum=_sha256(text), tool_checksums=_checksums(file.tool, text))
    wanted = {"true": True, "false": False}.get(conf.get("executeInTransaction", ""))
    prepared = {syntax: prepare(text, syntax, wanted) for syntax in syntaxes}
    return replace(
        file,
        statements={syntax: statements for syntax, (statements, _) in prepared.items()},
        outside_transaction=any(outside for _, outside in prepared.values()),
    )


def _tool(entry: Entry, text: str) -> str | None:
    if entry.identity.layout != "numbered":
        return entry.identity.layout
    if entry.path.suffix == ".go":
        return "goose"
    if entry.path.stem.endswith(".up"):
        return "golang-migrate"
    return next((tool for tool, marker in _ANNOTATIONS.items() if marker.search(text)), None)


def _checksums(tool: str | None, text: str) -> frozenset[str]:
    if tool == "Flyway":
        return frozenset([flyway.checksum(text)])
    if tool == "Prisma":  # it hashes the bytes of whichever checkout it ran from
        endings = text, text.replace("\n", "\r\n")
        return frozenset(_sha256(mark + each) for each in endings for mark in ("", "\ufeff"))
    return frozenset()


def _sha256(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()
