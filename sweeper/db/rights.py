"""Finds missing rights from a database's catalog or a file's mode, without trying anything."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from sweeper.db.database import Database
from sweeper.db.table_info import TableInfo

Privilege = Literal["SELECT", "INSERT", "UPDATE", "DELETE", "ALTER"]


class Lack(NamedTuple):
    """A missing right, and how to grant it."""

    text: str
    fix: str


def on_table(
    database: Database, info: TableInfo, privilege: Privilege, columns: Sequence[str] = ()
) -> Iterator[Lack]:
    """What prevents using the privilege on the table, or on those of its columns."""
    if privilege != "SELECT":
        yield from database.dialect.lacks_to_write(database)
    yield from database.dialect.lacks_on_table(database, info, privilege, columns)


def to_create(database: Database, schema: str | None) -> Iterator[Lack]:
    """What prevents creating a table."""
    yield from database.dialect.lacks_to_write(database)
    yield from database.dialect.lacks_to_create(database, schema)


def on_path(path: Path) -> Iterator[Lack]:
    """What prevents writing to a file or a folder."""
    if not os.access(path, os.W_OK):
        fix = f"give uid {os.getuid()} write access to it, on a volume that is not read-only"
        yield Lack(f"{path} cannot be written", fix)
