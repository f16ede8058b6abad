"""The interface through which a transaction changes tables, and learns what it changed."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import NamedTuple

import sqlalchemy as sa

from sweeper.db.protocols import TableLike


class SchemaObject(NamedTuple):
    """One thing in a schema, such as a table, a column or a column's default."""

    sort: str
    name: str
    parent: str  # its table or type, or a function's arguments
    definition: str
    version: str  # stays the same while it is not altered itself, even if its table is renamed

    def __str__(self) -> str:
        if self.sort == "function":
            return f"function {self.name}{self.parent}"
        return " ".join(filter(None, [self.sort, self.name, self.parent and f"on {self.parent}"]))


@dataclass
class SchemaChanges:
    """What part of a transaction changed."""

    # The schema and name of each table, in any schema, that was written, made, altered or dropped.
    tables: set[tuple[str, str]] = field(default_factory=set)
    extensions: set[str] = field(default_factory=set)  # installed in the editor's schema


class SchemaEditor(ABC):
    """Changes one schema, or a database without schemas, within a transaction begun for DDL."""

    def __init__(self, db: sa.Connection, schema: str | None) -> None:
        self.db = db
        self.schema = schema

    @abstractmethod
    def script(self) -> AbstractContextManager[None]:
        """Run the user's statements in this block.

        Names mean this schema alone, no foreign key is left broken, and no setting and nothing
        temporary stays.
        """

    @abstractmethod
    def execute(self, statement: str) -> None:
        """Run a statement of the script. Raise if it leaves the schema."""

    @abstractmethod
    def describe(self, mentioned_in: str) -> list[SchemaObject]:
        """The schema's objects during a script, with the partitions that the given SQL mentions."""

    @abstractmethod
    def watch(self) -> AbstractContextManager[SchemaChanges]:
        """Find what the block changes. The result is filled in when the block ends."""

    @abstractmethod
    def lock(self, table: TableLike) -> None:
        """Keep everyone else from the table until the transaction ends."""

    @abstractmethod
    def key_width(self, table: TableLike) -> int | None:
        """How many columns the table's primary key has now."""

    @abstractmethod
    def widen_key(self, table: TableLike, key: Sequence[str], column: str, value: str) -> None:
        """Make `key` the primary key: the old key's columns, and the text column `column`.

        That column is added if need be, and set to the SQL `value` without firing triggers. The
        old key stays unique if other tables refer to it.
        """
