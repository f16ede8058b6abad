"""The partitions of a table, and the steps that remove one."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Literal

import msgspec

from sweeper.db.dialects.rights import Lack

# A count of rows, and a sum that differs once any of them has changed, come or gone.
Stamp = tuple[int, str]


class Partition(msgspec.Struct, frozen=True):
    """A partition with all of its own partitions, and what it takes to attach it again."""

    oid: int
    name: str  # for people
    qualified: str  # as SQL
    parent: str  # as SQL
    bound: str  # as SQL
    check: str | None  # SQL that is true of the rows within the bound
    is_default: bool
    is_half_detached: bool  # an interrupted detach hides its rows from the table
    obstacle: str | None  # why dropping it would fail, or do more or less than deleting its rows
    lower: str | None = None  # the first value of its range; None if there is no limit
    upper: str | None = None  # the first value past its range


class Partitioner(ABC):
    """Reads and changes partitions in one database. No step stalls others past `lock_timeout`."""

    @abstractmethod
    def range_column(self, table: str) -> str | None:
        """The column by whose ranges the table is partitioned, if there is exactly one."""

    @abstractmethod
    def partitions(self, table: str) -> list[Partition]:
        """The table's own partitions. Their bounds are in ISO 8601 if they are times."""

    @abstractmethod
    def needs_newest(self) -> bool:
        """Whether an extension may work out a table's next partition from its newest."""

    @abstractmethod
    def lacks(self, table: str) -> Iterator[Lack]:
        """What the role lacks to drop the table's partitions."""

    @abstractmethod
    def stamp(self, partition: Partition) -> Stamp:
        """The stamp of its rows as they are now."""

    @abstractmethod
    def state(self, partition: Partition) -> Literal["attached", "detached", "gone"]:
        """Where the table of its name is, once any step in progress has ended."""

    @abstractmethod
    def exists(self, partition: Partition) -> bool:
        """Whether this very table exists, and not merely one of its name."""

    @abstractmethod
    def detach(self, partition: Partition, fingerprint: str) -> None:
        """Take it out of its table. Raises if it or the table's fingerprint has changed."""

    @abstractmethod
    def drop(self, partition: Partition, stamp: Stamp) -> bool:
        """Drop a detached partition. Returns False instead if its rows have another stamp."""

    @abstractmethod
    def attach(self, partition: Partition) -> None:
        """Put a detached or half detached partition back."""

    @abstractmethod
    def attach_statement(self, partition: Partition) -> str:
        """The statement that attaches a detached partition."""

    @abstractmethod
    def create_statement(self, table: str, name: str, lower: str | None, upper: str) -> str:
        """The statement that adds a partition for a range, for an operator to run."""
