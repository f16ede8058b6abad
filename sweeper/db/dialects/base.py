"""The interface that each database implements."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any

import sqlalchemy as sa

from sweeper.db.table_info import TableInfo
from sweeper.errors import SweeperError

if TYPE_CHECKING:
    from sweeper.db.database import Database


class Dialect(ABC):
    """All that differs between databases. It holds no state, and one instance serves them all.

    Nothing here has a default, so the type checker lists whatever a new dialect has left out.
    """

    # URLs

    @property
    @abstractmethod
    def schemes(self) -> tuple[str, ...]:
        """What its URLs may start with. The first is its `name`."""

    @property
    def name(self) -> str:
        """Its name in stored data, such as an archive's header."""
        return self.schemes[0]

    # Connections and transactions

    @abstractmethod
    def create_engine(self, **options: Any) -> sa.Engine:
        """An engine for its driver, with these options of `sa.create_engine`."""

    @abstractmethod
    def connect(self, database: Database) -> Any:
        """Open a connection of the driver's."""

    @property
    @abstractmethod
    def writes_are_exclusive(self) -> bool:
        """Whether a write transaction keeps all other writers out of the whole database."""

    @abstractmethod
    def begin(self, database: Database, db: sa.Connection, *, write: bool, ddl: bool) -> None:
        """Start a transaction with the database's timeouts, schema and time zone."""

    @abstractmethod
    def utc_block(self, db: sa.Connection) -> AbstractContextManager[None]:
        """Meanwhile, the transaction prints and reads times in UTC and in fixed styles."""

    @abstractmethod
    def fetch(self, db: sa.Connection, run: Callable[[], list[Any]]) -> list[Any]:
        """Call `run`, which reads many rows, in the driver's quickest mode. It may run twice."""

    @property
    @abstractmethod
    def driver_error(self) -> type[Exception]:
        """The base class of the driver's errors."""

    @abstractmethod
    def translate(self, database: Database, error: BaseException) -> SweeperError:
        """Turn the driver's error into ours, which quotes no statement, value or secret."""

    # The catalog

    @abstractmethod
    def table_info(self, database: Database, name: str, schema: str | None) -> TableInfo | None:
        """Describe a table or a view, or return None if there is none."""

    @abstractmethod
    def fingerprint(self, db: sa.Connection, table: TableInfo) -> str | None:
        """The table's `TableInfo.fingerprint` as it is now, or None if the table is gone."""
