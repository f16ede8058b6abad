"""A database: its connections, and transactions that time out and are retried."""

import copy
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from contextvars import ContextVar
from functools import cache, partial
from typing import Any, Self, TypeVar, cast

import sqlalchemy as sa

from sweeper.config.urls import DatabaseUrl
from sweeper.db import dialects, times
from sweeper.db.dialects import Dialect
from sweeper.db.dialects.script import Script
from sweeper.db.options import ConnectionOptions as ConnectionOptions
from sweeper.db.options import Rank as Rank
from sweeper.db.pool import Pool, Prepare
from sweeper.db.protocols import Row as Row
from sweeper.db.queue import WriteQueue
from sweeper.db.table import Table
from sweeper.db.table_info import TableInfo
from sweeper.errors import SweeperError

T = TypeVar("T")
Action = Callable[[sa.Connection], T]

# While it is set, it runs each `write` of this thread to a user's database, so that the audit
# learns which have committed. It is given a function that runs an action, and the action.
around_writes: ContextVar[Callable[..., Any] | None] = ContextVar("around_writes", default=None)


class Database:
    """The database at a URL. Nothing is opened until a transaction needs it.

    Unless it is `pooled`, no connection outlives its transaction.
    """

    def __init__(
        self, url: DatabaseUrl, options: ConnectionOptions, *, pooled: bool = True
    ) -> None:
        self.url = url
        self.options = options
        self.dialect = dialects.named(url.dialect)
        self.schema: str | None = None
        self.uses_utc = options.own
        self._rank = Rank.STATE if options.own else Rank.WORK
        self._pool = Pool(url, options, lasting=pooled)
        exclusive = self.dialect.writes_are_exclusive
        self._writers = WriteQueue(url, 2 * options.lock_timeout) if exclusive else None

    def table_info(self, name: str, schema: str | None) -> TableInfo | None:
        """Describe a table or a view, or return None if there is none."""
        return self.dialect.table_info(self, name, schema)

    def is_same(self, other: "Database") -> bool:
        """Whether both reach one database, by whatever role, host name or link."""
        if self.dialect is not other.dialect:
            return False
        identity = self.dialect.identity
        return self.url.address == other.url.address or identity(self) == identity(other)

    def in_schema(self, schema: str | None) -> Self:
        """A view of the database on which the user's SQL and triggers search `schema` first."""
        view = copy.copy(self)
        view.schema = schema
        return view

    def in_utc(self) -> Self:
        """A view that uses UTC and fixed styles. Not for the user's SQL or triggers."""
        view = copy.copy(self)
        view.uses_utc = True
        return view

    def with_options(self, options: ConnectionOptions) -> Self:
        """A view with other timeouts or retries."""
        view = copy.copy(self)
        view.options = options
        return view

    def at_rank(self, rank: Rank) -> Self:
        """A view whose transactions wait for a connection at this rank."""
        view = copy.copy(self)
        view._rank = rank
        return view

    def utc_block(self, connection: sa.Connection) -> AbstractContextManager[None]:
        """As `in_utc`, for part of a transaction."""
        return self.dialect.utc_block(connection)

    def confirm_unchanged(self, connection: sa.Connection, *tables: Table) -> None:
        """Raise if a migration has changed one of the tables since it was read.

        Call it after deleting and before the commit, while the delete's locks keep migrations out.
        """
        for table in tables:
            if self.dialect.fingerprint(connection, table.info) != table.info.fingerprint:
                raise SweeperError(
                    f"the columns, foreign keys or triggers of {table} changed during the pass,"
                    " so this batch was not deleted; the next pass reads them again"
                )

    @contextmanager
    def transaction(self, *, write: bool, ddl: bool = False) -> Iterator[sa.Connection]:
        """Open a transaction, and commit it when the block ends.

        The driver's errors are raised as ours, with no statement or value in them.
        """
        if write:
            self._permit_writing()
        turn = self._writers.turn() if write and self._writers else nullcontext()

        def begin(connection: sa.Connection) -> bool:
            connection.begin()
            return self.dialect.begin(self, connection, write=write, ddl=ddl)

        with turn, self._lend(begin) as connection:
            begun = connection.get_transaction()
            assert begun
            with begun:
                yield connection

    @contextmanager
    def script(
        self, lock_timeout: float, check: Callable[[], None]
    ) -> Iterator[Callable[[str], int]]:
        """Open a session for the user's statements, and yield its `Script.run`.

        Only the connecting is retried.
        """
        self._permit_writing()

        def run(statement: str) -> int:
            try:
                return script.run(statement)
            except self.dialect.driver_error as error:
                raise self._translate(error) from None

        def start() -> Script:
            with ExitStack() as attempt:
                connection = attempt.enter_context(self._lend(lambda connection: True))
                attempt.callback(connection.invalidate)  # so that none of its settings is left
                script = self.dialect.script(self, connection, lock_timeout, check)
                script.start()
                stack.push(attempt.pop_all())
                return script

        with ExitStack() as stack:
            script = self.options.retry(start)
            yield run

    def kept_open(self) -> AbstractContextManager[None]:
        """Meanwhile, keep connections between transactions even if it is not `pooled`."""
        return self._pool.kept_open()

    def read(self, action: Callable[[sa.Connection], T]) -> T:
        """Run `action` in a transaction of its own, and again after a transient error."""
        return self._transact(action, write=False)

    def write(self, action: Callable[[sa.Connection], T], *, ddl: bool = False) -> T:
        """As `read`, for a transaction that writes. With `ddl` it may change the schema."""
        run = partial(self._transact, write=True, ddl=ddl)
        around = None if self.options.own else around_writes.get()
        return cast("T", around(run, action) if around else run(action))

    def rows(self, query: sa.Executable, values: Mapping[str, Any] | None = None) -> Sequence[Row]:
        """Run a query, and return all of its rows."""
        return self.read(lambda connection: connection.execute(query, values).all())

    def tuples(self, query: sa.Executable, values: Mapping[str, Any] | None = None) -> list[Any]:
        """As `rows`, but exactly as the driver gives them, which is quicker for thousands."""
        return self.read(lambda connection: self._fetch(connection, query, values))

    def tuples_on(self, connection: sa.Connection, query: sa.Executable) -> list[Any]:
        """As `tuples`, inside a transaction."""
        return self._fetch(connection, query, None)

    def glance(self, table: Table, query: sa.ClauseElement) -> list[Any] | None:
        """As `tuples`, but quicker, for asking thousands of files about a table found in another.

        It returns None if this database's table differs, if anything fails or would have to wait,
        or if the database is no file. Ask in the usual way then.
        """
        return self.dialect.glance(self, table.info, query)

    def stream(self, query: sa.Executable, rows_at_a_time: int) -> Generator[Row, None, None]:
        """Yield the rows of a query that may have too many to hold. Only its start is retried."""
        with ExitStack() as stack:

            def start() -> sa.Result[Any]:
                with ExitStack() as attempt:
                    connection = attempt.enter_context(self.transaction(write=False))
                    result = connection.execute(
                        query, execution_options={"yield_per": rows_at_a_time}
                    )
                    stack.push(attempt.pop_all())
                    return result

            yield from stack.enter_context(self.options.retry(start))

    def value(self, query: sa.Executable) -> Any:
        """Run a query, and return its first value, or None."""
        return self.read(lambda connection: connection.scalar(query))

    def change(self, statement: sa.Executable, values: Mapping[str, Any] | None = None) -> int:
        """Run an UPDATE or a DELETE, and count the rows that it touched."""
        return self.write(lambda connection: connection.execute(statement, values).rowcount)

    def close(self) -> None:
        """Close the pool's connections. A later transaction opens new ones."""
        self._pool.close()

    def _permit_writing(self) -> None:
        if self.options.read_only:
            raise SweeperError(f"a plan tried to write to {self.url}")
        self.options.before_writing()

    def _transact(self, action: Callable[[sa.Connection], T], write: bool, ddl: bool = False) -> T:
        def attempt() -> T:
            with self.transaction(write=write, ddl=ddl) as connection:
                return action(connection)

        return self.options.retry(attempt)

    def _fetch(
        self, connection: sa.Connection, query: sa.Executable, values: Mapping[str, Any] | None
    ) -> list[Any]:
        def run() -> list[Any]:
            with connection.execute(query, values) as result:
                return list(result.cursor.fetchall())

        return self.dialect.fetch(connection, run)

    @contextmanager
    def _lend(self, prepare: Prepare) -> Iterator[sa.Connection]:
        """Borrow a connection, and raise the driver's errors as ours."""
        try:
            with self._pool.lend(self._rank, self._connection, prepare) as connection:
                yield connection
        except sa.exc.DBAPIError as error:
            ours = self._translate(error.orig or error)
            places = getattr(error, "__notes__", [])  # such as a migration's file and line
            ours.args = (": ".join([*places, str(ours)]),)
            raise ours from None
        except self.dialect.driver_error as error:
            raise self._translate(error) from None

    def _connection(self) -> sa.Connection:
        _connecting.set(self)
        return _engine(self.dialect).connect()

    def _connect(self) -> Any:
        return self.dialect.connect(self)

    def _translate(self, error: BaseException) -> SweeperError:
        return times.refusal_in(error) or self.dialect.translate(self, error)


_connecting: ContextVar[Database] = ContextVar("connecting")


@cache
def _engine(dialect: Dialect) -> sa.Engine:
    """One engine for all databases and passes, so that each statement is compiled only once."""
    return dialect.create_engine(
        creator=lambda: _connecting.get()._connect(), poolclass=sa.NullPool, hide_parameters=True
    )
