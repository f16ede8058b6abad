"""What a dialect may use of a `Database` and of a `Table`, both of which are built on dialects."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol, Self, TypeVar

import sqlalchemy as sa

from sweeper.config.urls import DatabaseUrl
from sweeper.db.options import ConnectionOptions
from sweeper.db.sql import Expression
from sweeper.db.table_info import Column, TableInfo

T = TypeVar("T")
Row = Sequence[Any]
Key = tuple[Any, ...]


class DatabaseLike(Protocol):
    """A database's settings and transactions. `Database` describes each member."""

    url: DatabaseUrl
    options: ConnectionOptions
    schema: str | None
    uses_utc: bool

    def in_schema(self, schema: str | None) -> Self: ...

    def in_utc(self) -> Self: ...

    def transaction(self, *, write: bool) -> AbstractContextManager[sa.Connection]: ...

    def read(self, action: Callable[[sa.Connection], T]) -> T: ...

    def write(self, action: Callable[[sa.Connection], T]) -> T: ...

    def rows(
        self, query: sa.Executable, values: Mapping[str, Any] | None = None
    ) -> Sequence[Row]: ...

    def value(self, query: sa.Executable) -> Any: ...


class TableLike(Protocol):
    """A table's name, columns and key. `Table` describes each member."""

    info: TableInfo
    sql: sa.TableClause

    @property
    def qualified(self) -> str: ...

    @property
    def key(self) -> list[Column]: ...

    @property
    def has_null_keys(self) -> bool: ...

    @property
    def address(self) -> Column: ...

    def of(self, columns: Sequence[Column]) -> list[Expression]: ...


AnyTable = TypeVar("AnyTable", bound=TableLike)
