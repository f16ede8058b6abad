"""Finds missing rights from a database's catalog or a file's mode, without trying anything."""

from collections.abc import Iterator, Sequence

from sweeper.db.database import Database
from sweeper.db.dialects.rights import Lack as Lack
from sweeper.db.dialects.rights import Privilege as Privilege
from sweeper.db.dialects.rights import on_path as on_path
from sweeper.db.table_info import TableInfo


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
