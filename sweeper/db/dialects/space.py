"""The space that deleted rows leave inside a file or a table."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import NamedTuple

from sweeper.db.protocols import AnyTable, DatabaseLike


class FreeSpace(NamedTuple):
    """How many of a file's or a table's bytes hold no rows."""

    place: str
    free: int
    size: int
    is_estimate: bool
    advice: str  # how to give them back to the file system


class Storage(ABC):
    """A dialect's ways to measure free space and to give it back."""

    @abstractmethod
    def free_space(
        self, database: DatabaseLike, deleted: Mapping[AnyTable, int]
    ) -> list[FreeSpace]:
        """What is free after so many rows were deleted from each table."""

    @abstractmethod
    def spare_pages(self, database: DatabaseLike) -> int | None:
        """How many free pages `release` could give back. None if it never can."""

    @abstractmethod
    def release(self, database: DatabaseLike, pages: int) -> int:
        """Give back at most so many pages in one short transaction, and return their bytes."""
