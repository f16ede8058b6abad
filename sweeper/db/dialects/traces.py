"""The copies of deleted values that a database keeps outside its tables' rows."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence

import sqlalchemy as sa

from sweeper.db.protocols import DatabaseLike, TableLike


class Traces(ABC):
    """A dialect's ways to remove them."""

    @abstractmethod
    def overwrite_deleted(self, db: sa.Connection) -> None:
        """Have this connection overwrite what it deletes, if the database can."""

    @abstractmethod
    def remove_large_objects(self, db: sa.Connection, numbers: Iterable[int]) -> int:
        """Remove those of the objects that exist and that no row names, and return how many."""

    @abstractmethod
    def clear(self, database: DatabaseLike, tables: Sequence[TableLike], vacuum: bool) -> list[str]:
        """Remove the traces of what the tables have lost, and describe those that must stay.

        With `vacuum` it may rewrite a file, and lock it meanwhile.
        """

    @abstractmethod
    def is_sampled(self, database: DatabaseLike, table: TableLike, column: str, text: str) -> bool:
        """Whether statistics that `clear` may have had to leave hold this value of the column."""

    @abstractmethod
    def clear_log(self, database: DatabaseLike) -> None:
        """Empty the write-ahead log, if a client can. Raises if a reader prevents that."""
