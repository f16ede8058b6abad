"""Large objects: values stored apart from their row, which holds only their number."""

import re
from collections.abc import Iterable, Mapping

import sqlalchemy as sa

from sweeper.db import dialects
from sweeper.db.database import Database
from sweeper.db.dialects.large_objects import LargeObject as LargeObject
from sweeper.db.dialects.large_objects import LargeObjects
from sweeper.db.table_info import TableInfo
from sweeper.errors import SweeperError

# For the objects of one row together, since they are held in memory.
MOST_BYTES = 64 << 20

_NUMBER = re.compile(r"(?<=[{, ])\d+|^\d+")  # not the bounds in `[0:1]={7,8}`
_is_number = re.compile(r"[1-9][0-9]{4,9}").fullmatch  # PostgreSQL numbers objects from 16384
_LARGEST_OID = 2**32 - 1


def supported(connection: sa.Connection) -> bool:
    """Whether the database has large objects at all."""
    return dialects.of(connection).large_objects is not None


def exist(connection: sa.Connection) -> bool:
    """Whether the database holds any large object now."""
    return supported(connection) and _objects(connection).exist(connection)


def columns(database: Database, info: TableInfo) -> dict[str, str]:
    """The columns that may name large objects, each with its plain type.

    That is `oid`, `oid[]` or `text`, where Hibernate keeps the number of a `@Lob String` as digits.
    """
    objects = database.dialect.large_objects
    return objects.columns(database, info) if objects else {}


def numbers(value: object, plain_type: str = "oid") -> list[int]:
    """The numbers in a value of such a column. Not every one need name an object."""
    if plain_type == "text":
        is_oid = isinstance(value, str) and _is_number(value) and int(value) <= _LARGEST_OID
        return [int(str(value))] if is_oid else []
    return [] if value is None else list(map(int, _NUMBER.findall(str(value))))


def renumbered(value: str, new: Mapping[int, int]) -> str:
    """A value of such a column, with some of its numbers replaced."""
    return _NUMBER.sub(lambda old: str(new.get(int(old[0]), old[0])), value)


def sizes(connection: sa.Connection, wanted: Iterable[int]) -> dict[int, int | None]:
    """The size of each object that exists, or None for one that the role may not read."""
    return _objects(connection).sizes(connection, wanted)


def obstacle(found: Mapping[int, int | None]) -> str | None:
    """Why one row's objects, given by their `sizes`, cannot be copied, or None if they can."""
    for number, size in found.items():
        if size is None:
            return (
                f"the role may not read the large object {number}; make it a member of the"
                f" object's owner, or GRANT SELECT ON LARGE OBJECT {number} to it"
            )
    if (total := sum(size or 0 for size in found.values())) > MOST_BYTES:
        return (
            f"its large objects have {total} bytes, and at most {MOST_BYTES} are copied with a"
            " row; export them with lo_export, and clear the column"
        )
    return None


def read(connection: sa.Connection, wanted: Iterable[int]) -> dict[int, LargeObject]:
    """Read those of the objects that exist. Check their `sizes` first."""
    return _objects(connection).read(connection, wanted)


def create(connection: sa.Connection, copy: LargeObject, number: int = 0) -> tuple[int, bool]:
    """Make an object, under a new number by default. Returns it, and whether it has its owner.

    Roles that do not exist are skipped. If we may not give it to its owner, they get all rights.
    """
    return _objects(connection).create(connection, copy, number)


def _objects(connection: sa.Connection) -> LargeObjects:
    dialect = dialects.of(connection)
    if dialect.large_objects is None:
        raise SweeperError(f"{dialect.title} has no large objects")
    return dialect.large_objects
