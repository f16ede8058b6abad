"""Opens the state, and hands out its transactions."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from datetime import datetime, timedelta
from typing import Any, TypeVar

import msgspec
import sqlalchemy as sa

from sweeper.caching import cached_property
from sweeper.config.state import StateSettings
from sweeper.db import dialects
from sweeper.db.database import ConnectionOptions, Database, Rank
from sweeper.disk import make_private_file
from sweeper.errors import (
    Denied,
    Locked,
    Mistake,
    PassFailed,
    Rejected,
    SweeperError,
    TimedOut,
    Transient,
)
from sweeper.state import clock, migrations

T = TypeVar("T")

_TIMEOUT = 10
_POLL = 0.1


class StateDown(PassFailed):
    """The state cannot be read or written."""


class Tx:
    """One transaction on the state."""

    def __init__(self, connection: sa.Connection) -> None:
        self.connection = connection
        self.dialect = dialects.of(connection)
        self.execute = connection.execute
        self.scalar = connection.scalar

    @cached_property
    def now(self) -> datetime:
        """Read when first needed, which is after any wait for a lock."""
        return clock.read(self.connection)

    def all(self, query: sa.Executable, as_type: type[T]) -> list[T]:
        result = self.execute(query)
        names = list(map(str, result.keys()))
        return [msgspec.convert(dict(zip(names, row, strict=True)), as_type) for row in result]

    def first(self, query: sa.Executable, as_type: type[T]) -> T | None:
        return next(iter(self.all(query, as_type)), None)

    def put(
        self, table: sa.Table, rows: Sequence[Mapping[str, Any]], keep: Sequence[str] = ()
    ) -> None:
        """Insert the rows, or update those that have their keys, but for the columns to `keep`."""
        if rows:
            updated = [name for name in rows[0] if name not in keep]
            self.execute(self.dialect.upsert(table, updated), rows)

    def add(self, table: sa.Table, row: Mapping[str, Any]) -> bool:
        """Insert the row unless it is there. RETURNING tells which; the row count cannot."""
        insert = self.dialect.insert_if_absent(table).values(row)
        return self.execute(insert.returning(*table.primary_key)).first() is not None

    def remove(self, table: sa.Table, keys: Sequence[Mapping[str, Any]]) -> None:
        if keys:
            match = [table.c[name] == sa.bindparam(name) for name in keys[0]]
            self.execute(table.delete().where(*match), keys)


def matching(table: sa.Table, **values: object) -> sa.ColumnElement[bool]:
    """The rows with these values. A value of None matches any."""
    given = [table.c[name] == value for name, value in values.items() if value is not None]
    return sa.and_(sa.true(), *given)


def abbreviated(ids: sa.ColumnElement[str], text: str) -> sa.ColumnElement[bool]:
    """The ids that start or end with `text`. A blank matches none."""
    part = text.strip().upper()
    fits = ids.startswith(part, autoescape=True) | ids.endswith(part, autoescape=True)
    return fits if part else sa.false()


class State:
    """Sweeper's own database. Any failure of it is raised as `StateDown`."""

    def __init__(self, settings: StateSettings) -> None:
        self.settings = settings
        # A frozen holder must let go of its lease's row soon after the lease runs out.
        idle = min(_TIMEOUT, settings.lease.total_seconds() + 2)
        self._database = Database(
            settings.url, ConnectionOptions(_TIMEOUT, _TIMEOUT, idle, own=True)
        )

    def __str__(self) -> str:
        return str(self.settings.url)

    def prepare(self, *, create: bool) -> None:
        """Bring the tables up to date. Only `create` makes a state where there is none."""
        url = self.settings.url
        revision = None if url.is_missing_file else self._revision()
        if revision is None and not create:
            raise Mistake(f"there is no state at {self} yet; `sweeper run` or `worker` makes it")
        # Migrations only add, so a state from a later release serves this one as it is.
        if revision is None or revision < migrations.HEAD:
            with self.write() as tx:
                migrations.upgrade(tx.connection)
        if create:  # each time, as its maker may have died just here
            self._database.dialect.unblock_readers(self._database)

    def read(self) -> AbstractContextManager[Tx]:
        return self._transaction(self._database, write=False)

    def write(self) -> AbstractContextManager[Tx]:
        return self._transaction(self._database, write=True)

    def renewal(self) -> AbstractContextManager[Tx]:
        """A short write that keeps something from expiring. A connection is reserved for these."""
        return self._transaction(self._database.at_rank(Rank.LEASE), write=True)

    def watch(self, look: Callable[[Tx], T], done: Callable[[T], bool], timeout: timedelta) -> T:
        """Poll with `look` until its result is `done` or time runs out, and return that result."""
        deadline = time.monotonic() + timeout.total_seconds()
        while True:
            with self.read() as tx:
                found = look(tx)
            if done(found) or time.monotonic() >= deadline:
                return found
            time.sleep(_POLL)

    def clear_log(self) -> None:
        """Remove from the write-ahead log the copies of what has been deleted, where one can."""
        self._database.dialect.traces.clear_log(self._database)

    def close(self) -> None:
        self._database.close()

    @contextmanager
    def _transaction(self, database: Database, write: bool) -> Iterator[Tx]:
        if file := self.settings.url.file:  # its driver would make it readable by all
            with suppress(OSError):  # opening it will say what is wrong
                make_private_file(file)
        try:
            with database.transaction(write=write) as connection:
                yield Tx(connection)
        except SweeperError as error:
            if type(error) in (SweeperError, Transient, Locked, TimedOut, Denied, Rejected):
                raise StateDown(f"the state is unavailable: {error}") from None
            raise

    def _revision(self) -> str | None:
        with self.read() as tx:
            return migrations.revision(tx.connection)
