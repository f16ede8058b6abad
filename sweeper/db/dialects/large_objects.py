"""The interface to a database's large objects."""

from abc import ABC, abstractmethod
from collections.abc import Iterable

import msgspec
import sqlalchemy as sa

from sweeper.db.protocols import DatabaseLike, TableLike
from sweeper.db.sql import Condition
from sweeper.db.table_info import TableInfo

LARGE_OBJECTS = "pg_largeobject_metadata"  # the name under which `count_changes` counts them


class LargeObject(msgspec.Struct, frozen=True):
    """An object's content, and who may use it."""

    content: bytes
    owner: str
    grants: list[tuple[str, str | None]]  # each privilege with its role, or None for PUBLIC


class LargeObjects(ABC):
    """What a dialect with large objects implements. `db.large_objects` describes the rest."""

    @abstractmethod
    def written_with_row(self, table: TableLike, column: str, numbers: Iterable[int]) -> Condition:
        """The rows whose text names one of the objects, and whose transaction also wrote it."""

    @abstractmethod
    def exist(self, connection: sa.Connection) -> bool: ...

    @abstractmethod
    def columns(self, database: DatabaseLike, info: TableInfo) -> dict[str, str]: ...

    @abstractmethod
    def sizes(self, connection: sa.Connection, wanted: Iterable[int]) -> dict[int, int | None]: ...

    @abstractmethod
    def read(self, connection: sa.Connection, wanted: Iterable[int]) -> dict[int, LargeObject]: ...

    @abstractmethod
    def create(
        self, connection: sa.Connection, copy: LargeObject, number: int
    ) -> tuple[int, bool]: ...
