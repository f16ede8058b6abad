"""The interface that each database implements."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from datetime import datetime, timedelta
from typing import Any, NamedTuple

import sqlalchemy as sa

from sweeper.config.backends import Backend
from sweeper.config.urls import DatabaseUrl
from sweeper.db.dialects.indexes import Index
from sweeper.db.dialects.partitions import Partitioner
from sweeper.db.dialects.rights import Lack, Privilege, Verb
from sweeper.db.dialects.row_operations import RowOperations
from sweeper.db.dialects.schema_editor import SchemaEditor
from sweeper.db.dialects.script import Script
from sweeper.db.dialects.space import Storage
from sweeper.db.dialects.traces import Traces
from sweeper.db.lexer import Syntax
from sweeper.db.protocols import DatabaseLike
from sweeper.db.sql import Expression
from sweeper.db.table_info import Column, TableInfo
from sweeper.db.times import TimeColumn
from sweeper.errors import SweeperError


class CatalogQueries(NamedTuple):
    """The SQL behind `relations`. It may use `:name`, a table's bare name, and `:qualified`."""

    # The user's own tables, as schema and name.
    tables: str
    # The foreign keys to the table, one row for each pair of columns: the key's schema, table and
    # number, whether it cascades, its column, the one that it refers to, and whether it deletes.
    references: str
    # Each trigger's name, and SQL in which the first event named is the one that fires it.
    triggers: str
    # The fields of `relations.Part`, for the table and then for those that inherit from it.
    inheritance: str | None
    # The constraints that stored rows may break: a name, and then either a CHECK's SQL, or NULL
    # with the schema and table that a foreign key refers to and one pair of columns.
    unenforced: str
    # The first column of each index.
    leading_columns: str
    # The CREATE INDEX statement of each index.
    indexes: str


class SchemaCatalog(NamedTuple):
    """A database's special schemas, and where its catalog lists all of them."""

    default: str  # the schema that is no tenant's
    system: frozenset[str]  # the database's own schemas
    table: str
    name_column: str
    with_tables: str  # a query for the names of the schemas that have tables
    has_table: str  # a condition on `table`: the schema has the table named by the literal `{}`


class TypeFacts(NamedTuple):
    """What a column's type implies beyond what its name shows."""

    forbids_null: bool
    can_hold_time: bool


class Dialect(RowOperations):
    """All that differs between databases. It holds no state, and one instance serves them all.

    Nothing here has a default, so the type checker lists whatever a new dialect has left out.
    """

    # The sort of database

    @property
    @abstractmethod
    def backend(self) -> Backend:
        """The sort of database that it serves."""

    @property
    def name(self) -> str:
        """Its name in URLs and in stored data."""
        return self.backend.name

    @property
    def title(self) -> str:
        """Its name in messages."""
        return self.backend.title

    @property
    def is_file(self) -> bool:
        """Whether a database is a file on this host, and not on a server."""
        return self.backend.is_file

    @property
    @abstractmethod
    def file_suffixes(self) -> tuple[str, ...]:
        """What a database's files add to the path in its URL. A server has none."""

    # Connections and transactions

    @abstractmethod
    def create_engine(self, **options: Any) -> sa.Engine:
        """An engine for its driver, with these options of `sa.create_engine`."""

    @abstractmethod
    def connect(self, database: DatabaseLike) -> Any:
        """Open a connection of the driver's."""

    @abstractmethod
    def servers(self, url: DatabaseUrl) -> list[str]:
        """The addresses at which the URL's server may be. A file has none."""

    @abstractmethod
    def idle_for(self, driver: Any) -> float:
        """The seconds since a server last worked for a driver's connection. Any thread may ask."""

    @property
    @abstractmethod
    def writes_are_exclusive(self) -> bool:
        """Whether a write transaction keeps all other writers out of the whole database."""

    @abstractmethod
    def begin(self, database: DatabaseLike, db: sa.Connection, *, write: bool, ddl: bool) -> bool:
        """Start a transaction with the database's timeouts, schema and time zone.

        Return False if it is to write and the server takes no writes, as after a failover.
        """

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
    def translate(self, database: DatabaseLike, error: BaseException) -> SweeperError:
        """Turn the driver's error into ours, which quotes no statement, value or secret."""

    # The user's SQL, and changes of schema

    @property
    @abstractmethod
    def syntax(self) -> Syntax:
        """How the lexer must read its SQL."""

    @abstractmethod
    def schema_editor(self, db: sa.Connection, schema: str | None) -> SchemaEditor:
        """An editor for a transaction that was begun with `ddl`."""

    @property
    @abstractmethod
    def script(self) -> type[Script]:
        """The class that runs the user's statements outside any transaction."""

    @abstractmethod
    def indexes(self, db: sa.Connection, name: str) -> list[Index]:
        """The indexes of the table that this SQL names, or of the table of that index.

        Raise `Locked` while another session may be building one. There are none to give where no
        index can be built concurrently.
        """

    @abstractmethod
    def is_autovacuuming(self, database: DatabaseLike) -> bool:
        """Whether the server's own upkeep holds a lock, which it gives up to a long enough wait."""

    # The catalog

    @abstractmethod
    def table_info(self, database: DatabaseLike, name: str, schema: str | None) -> TableInfo | None:
        """Describe a table or a view, or return None if there is none."""

    @abstractmethod
    def fingerprint(self, db: sa.Connection, table: TableInfo) -> str | None:
        """The table's `TableInfo.fingerprint` as it is now, or None if the table is gone."""

    @abstractmethod
    def glance(
        self, database: DatabaseLike, table: TableInfo, query: sa.ClauseElement
    ) -> list[Any] | None:
        """As `Database.glance`."""

    @property
    @abstractmethod
    def catalog(self) -> CatalogQueries:
        """Its queries for keys, triggers and indexes."""

    @property
    @abstractmethod
    def schemas(self) -> SchemaCatalog | None:
        """Where it lists its schemas, or None if it has no schemas."""

    @abstractmethod
    def type_facts(self, database: DatabaseLike, column: Column) -> TypeFacts:
        """Look through a column's type, such as a domain, to what it allows."""

    @abstractmethod
    def reuses_ids(self, database: DatabaseLike, table: TableInfo, column: Column) -> bool:
        """Whether it may give a deleted row's automatic id to a new row."""

    @abstractmethod
    def create_index(self, database: DatabaseLike, table: TableInfo, columns: Sequence[str]) -> str:
        """The statement that adds an index with the least harm to the application."""

    @abstractmethod
    def partitioner(self, database: DatabaseLike) -> Partitioner | None:
        """What reads and drops its tables' partitions, or None if it has no partitions."""

    # Rights, judged without trying anything

    @abstractmethod
    def lacks_to_write(self, database: DatabaseLike) -> Iterable[Lack]:
        """What prevents any write at all."""

    @abstractmethod
    def lacks_on_table(
        self, database: DatabaseLike, table: TableInfo, privilege: Privilege, columns: Sequence[str]
    ) -> Iterable[Lack]:
        """What else prevents using the privilege on the table, or on those of its columns."""

    @abstractmethod
    def lacks_to_create(self, database: DatabaseLike, schema: str | None) -> Iterable[Lack]:
        """What else prevents creating a table."""

    @abstractmethod
    def change_obstacle(
        self, database: DatabaseLike, table: TableInfo, verb: Verb, columns: Sequence[str] = ()
    ) -> Lack | None:
        """What would fail any such statement, whatever its rows. An UPDATE sets `columns`."""

    # Values in SQL

    @property
    @abstractmethod
    def compares_any_types(self) -> bool:
        """Whether values of two types compare as they are. If not, it converts bound text."""

    @property
    @abstractmethod
    def time_column(self) -> type[TimeColumn]:
        """The class that reads and compares its times."""

    @abstractmethod
    def boolean_text(self, value: bool) -> str:
        """What `as_text` gives for a stored boolean."""

    @abstractmethod
    def as_text(self, stored: Expression, column: Column) -> Expression:
        """A value as text, spelt as the driver reads it."""

    @abstractmethod
    def as_hex(self, stored: Expression) -> Expression:
        """A value of a binary column, as lower-case hex."""

    @abstractmethod
    def as_json(self, stored: Expression, column: Column) -> Expression | None:
        """A value as JSON text, or None if the driver's value converts to JSON with no loss."""

    @abstractmethod
    def json_list(self, value: Expression) -> sa.Function[Any]:
        """The aggregate that collects values into a JSON array."""

    @abstractmethod
    def head(self, stored: Expression, column: Column, length: int) -> Expression:
        """The first `length` bytes or characters of a value. It is NULL only if the value is."""

    @abstractmethod
    def sample(self, stored: Expression, column: Column, length: int) -> Expression:
        """A value with its text cut to `length`, or NULL if it is binary or JSON."""

    @abstractmethod
    def size(self, stored: Expression, column: Column) -> Expression | None:
        """How many bytes the driver reads for a value. None if its type is always small."""

    @abstractmethod
    def in_utc(self, stored: Expression, column: Column) -> Expression:
        """The column's own value, as is quickest to fetch in a transaction that is in UTC."""

    @abstractmethod
    def reads_as_json(self, column: Column) -> bool:
        """Whether the driver gives only what JSON holds exactly: no bytes, and no infinity."""

    # The server, and the state

    @property
    @abstractmethod
    def storage(self) -> Storage:
        """How it measures free space and gives it back."""

    @property
    @abstractmethod
    def traces(self) -> Traces:
        """How it removes the copies that it keeps of deleted values."""

    @abstractmethod
    def identity(self, database: DatabaseLike) -> object:
        """A value that is equal only for the same database, by whatever URL it is reached."""

    @abstractmethod
    def replica_lag(self, database: DatabaseLike) -> float:
        """The seconds by which the slowest replica is behind. Raises if that cannot be told."""

    @abstractmethod
    def now(self, db: sa.Connection) -> datetime:
        """The time in UTC by the database's clock, which runs on during a transaction."""

    @abstractmethod
    def limit_idle(self, db: sa.Connection, timeout: timedelta) -> None:
        """Have the server, if there is one, roll this transaction back once it idles so long."""

    @abstractmethod
    def lock_migrations(self, db: sa.Connection) -> None:
        """Keep other workers from migrating the state until this write transaction ends."""

    @abstractmethod
    def unblock_readers(self, database: DatabaseLike) -> None:
        """Set up our own database so that readers and writers never wait for each other."""
