"""One database's connections, lent to a transaction at a time."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

import sqlalchemy as sa

from sweeper.caching import cached_property
from sweeper.config.urls import DatabaseUrl
from sweeper.db import dialects, servers
from sweeper.db.options import ConnectionOptions, Rank

_MOST_IDLE = 8

# It readies a connection for its borrower, and says whether the connection suits.
Prepare = Callable[[sa.Connection], bool]


class Pool:
    """Keeps a few idle connections, which its server may close to make room for another pool's.

    Unless it is `lasting`, it keeps them only inside `kept_open`.
    """

    def __init__(self, url: DatabaseUrl, options: ConnectionOptions, *, lasting: bool) -> None:
        self._url = url
        self._options = options
        self._keepers = int(lasting)
        self._lock = threading.Lock()

    @cached_property
    def _server(self) -> servers.Server:
        return servers.at(dialects.named(self._url.dialect).servers(self._url))

    @contextmanager
    def lend(
        self, rank: Rank, connect: Callable[[], sa.Connection], prepare: Prepare
    ) -> Iterator[sa.Connection]:
        """Wait for a turn, and lend an idle connection that still suits, or else a new one."""
        server = self._server
        with server.turn(self._options, rank) as turn:
            connection = server.take_idle(self)
            try:
                if connection and not self._still_suits(connection, prepare):
                    stale, connection = connection, None
                    stale.close()
                    self.close()  # the others lead to the same place
                if connection is None:
                    server.make_room()
                    connection = connect()
                    prepare(connection)
                driver = connection.connection.dbapi_connection
                turn.idle_for = partial(dialects.of(connection).idle_for, driver)
                yield connection
            finally:
                if connection:
                    self._take_back(connection)

    @contextmanager
    def kept_open(self) -> Iterator[None]:
        with self._lock:
            self._keepers += 1
        try:
            yield
        finally:
            with self._lock:
                self._keepers -= 1
            self._trim()

    def close(self) -> None:
        """Close the idle connections."""
        self._server.close_idle(self, keep=0)

    def _still_suits(self, connection: sa.Connection, prepare: Prepare) -> bool:
        try:
            return prepare(connection)
        except sa.exc.DBAPIError as error:
            # Nothing tries the state's transactions again, as `Retry` does the others.
            if error.connection_invalidated and self._options.own:
                return False
            raise

    def _take_back(self, connection: sa.Connection) -> None:
        if connection.invalidated:
            connection.close()
            self.close()  # the others are most likely dead too
        elif _reset(connection):
            self._server.add_idle(self, connection)
            self._trim()
        else:
            connection.invalidate()
            connection.close()

    def _trim(self) -> None:
        self._server.close_idle(self, keep=_MOST_IDLE if self._keepers else 0)


def _reset(connection: sa.Connection) -> bool:
    """End whatever transaction is left, and return whether that worked."""
    try:
        connection.rollback()
        connection.connection.rollback()  # after a commit that failed, only the driver has one
    except (sa.exc.SQLAlchemyError, dialects.of(connection).driver_error):
        return False
    return True
