"""The part of a dialect that finds, changes and restores the user's rows."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Protocol

import sqlalchemy as sa

from sweeper.db.dialects.large_objects import LargeObjects
from sweeper.db.protocols import AnyTable, DatabaseLike, Key, TableLike
from sweeper.db.sql import Condition, Expression
from sweeper.db.table_info import Column, TableInfo


class NewRows(NamedTuple):
    """Rows to insert into one table."""

    table: TableLike
    columns: Sequence[Column]
    rows: Sequence[Key]
    returning: Sequence[Column]


class InsertOnConflict(Protocol):
    """What SQLAlchemy's INSERTs for each database share, though they have no common base for it."""

    @property
    def excluded(self) -> sa.ColumnCollection[str, Any]: ...

    def on_conflict_do_nothing(self) -> sa.Insert: ...

    def on_conflict_do_update(self, *, index_elements: Any, set_: Any) -> sa.Insert: ...


class RowOperations(ABC):
    """See `Dialect`, which includes all of this."""

    # Finding rows

    @property
    @abstractmethod
    def row_address(self) -> Column:
        """The hidden column that says where a row is stored."""

    @property
    @abstractmethod
    def address_is_indexed(self) -> bool:
        """Whether rows can be read in order of their address without a sort."""

    @abstractmethod
    def version(self, table: TableLike) -> list[Expression]:
        """Text that changes whenever a row does, as a list that is empty if it keeps none."""

    @abstractmethod
    def part_id(self, table: TableLike) -> Expression:
        """The `relations.Part.oid` of the table that holds a row. NULL with no inheritance."""

    @abstractmethod
    def among(self, table: TableLike, columns: Sequence[Column], keys: Sequence[Key]) -> Condition:
        """The rows with exactly these keys, which may outnumber the limit on parameters."""

    @abstractmethod
    def text_among(self, text: Expression, texts: Sequence[str]) -> Condition:
        """Whether `text` is one of `texts`, however many they are."""

    @abstractmethod
    def in_query(self, table: TableLike, query: sa.Select[*tuple[Any, ...]]) -> Condition:
        """The rows whose key the query gives, in a form that stays quick when negated."""

    @abstractmethod
    def selective(self, condition: Condition) -> Condition:
        """A join that few rows meet, so that its index is used even if it holds only NULL."""

    @abstractmethod
    def children(
        self, child: TableLike, pairs: Sequence[tuple[Expression, ...]], parents: Condition
    ) -> Condition:
        """The rows that refer to `parents`. Each pair is a child's column and then a parent's."""

    # Changing rows

    @abstractmethod
    def lock_rows(self, db: sa.Connection, table: TableLike, rows: Callable[[], Condition]) -> None:
        """Until this write transaction ends, let nothing else change the rows or refer to them.

        `rows` is called only if they need a lock, since a condition on many keys is slow to make.
        """

    @abstractmethod
    def modify(self, db: sa.Connection, statement: sa.Update | sa.Delete) -> int:
        """Run a statement that may begin with WITH, and count the rows that it changed."""

    @abstractmethod
    def delete_together(
        self, db: sa.Connection, rows: Mapping[AnyTable, Condition]
    ) -> dict[AnyTable, int]:
        """Delete rows that may refer to each other, children first, and count each table's."""

    @abstractmethod
    def check_deferred(self, db: sa.Connection) -> None:
        """Fire now the triggers that wait for the commit."""

    @abstractmethod
    def insert(self, table: sa.TableClause) -> InsertOnConflict:
        """SQLAlchemy's INSERT for this database, which can take an ON CONFLICT clause."""

    def insert_if_absent(self, table: sa.TableClause) -> sa.Insert:
        """An INSERT that skips a row if one of its unique values is taken."""
        return self.insert(table).on_conflict_do_nothing()

    def upsert(self, table: sa.Table, updated: Sequence[str]) -> sa.Insert:
        """An INSERT that sets the `updated` columns instead where the primary key is taken."""
        new = self.insert(table)
        changes = {name: new.excluded[name] for name in updated}
        return new.on_conflict_do_update(index_elements=table.primary_key, set_=changes)

    # Restoring rows

    @property
    @abstractmethod
    def foreign_keys_are_optional(self) -> bool:
        """Whether a `ddl` transaction can insert a row that breaks a foreign key."""

    @abstractmethod
    def insert_new(self, db: sa.Connection, inserts: Sequence[NewRows]) -> list[list[Key]] | None:
        """Insert rows exactly as given, and return the `returning` columns of each table's.

        The rows may refer to each other in any order. It overwrites nothing: if a unique value is
        taken it returns None, and the caller must roll back.
        """

    @abstractmethod
    def restored_type(
        self, database: DatabaseLike, source: str, spelling: str, fallback: str
    ) -> str | None:
        """The type for a new column whose values the dialect `source` held as `spelling`.

        `fallback` replaces a type that this database lacks. None if the types do not translate.
        """

    @property
    @abstractmethod
    def large_objects(self) -> LargeObjects | None:
        """Its store of large objects, or None if it has none."""

    # What a delete does to other rows

    @property
    @abstractmethod
    def deletes_through_views(self) -> bool:
        """Whether a DELETE on a view can work with no trigger."""

    @abstractmethod
    def has_side_effects(self, database: DatabaseLike, tables: Sequence[TableInfo]) -> bool:
        """Whether deleting from the tables fires a trigger or a rule."""

    @abstractmethod
    def foresee_side_effects(
        self, database: DatabaseLike, tables: Sequence[TableInfo]
    ) -> list[str]:
        """The other tables whose rows such a delete seems to remove or change."""

    @abstractmethod
    def count_changes(
        self, db: sa.Connection, tables: Sequence[TableInfo], updated: Mapping[TableInfo, list[str]]
    ) -> AbstractContextManager[Counter[str]]:
        """Count by table all rows deleted or updated while the block deletes from `tables`.

        `updated` names the columns that it sets too. The counts are there once the block has ended.
        A loss that cannot be counted shows as 1.
        """

    @abstractmethod
    def count_losses(
        self, db: sa.Connection, table: TableInfo
    ) -> AbstractContextManager[dict[str, int]]:
        """As `count_changes`, but the rows deleted less those inserted, by qualified name.

        Only tables with a deleted row are listed.
        """
