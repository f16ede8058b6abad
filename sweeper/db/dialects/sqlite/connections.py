"""SQLite's connections, transactions and errors."""

import sqlite3
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any, cast
from urllib.parse import quote

import sqlalchemy as sa

from sweeper.config.urls import DatabaseUrl
from sweeper.db.dialects.base import Dialect
from sweeper.db.dialects.sqlite import times
from sweeper.db.protocols import DatabaseLike
from sweeper.errors import Locked, Mistake, Rejected, SweeperError, TimedOut

# Some tens of milliseconds of work. Each look at the clock has to take Python's lock.
STEPS_BETWEEN_CHECKS = 2_000_000
_OLDEST = (3, 35)  # the first with RETURNING


class SQLiteConnections(Dialect):
    driver_error = sqlite3.Error
    writes_are_exclusive = True

    def create_engine(self, **options: Any) -> sa.Engine:
        return sa.create_engine("sqlite://", **options)

    def connect(self, database: DatabaseLike) -> sqlite3.Connection:
        if sqlite3.sqlite_version_info < _OLDEST:
            raise Mistake(
                f"{database.url} needs SQLite 3.35 or newer, and this Python has"
                f" {sqlite3.sqlite_version}; use a newer build of Python, or Sweeper's image"
            )
        options = database.options
        # Without `mode=rw`, a mistyped path would become an empty database.
        uri = f"file:{quote(database.url.address)}?mode={'rwc' if options.own else 'rw'}"
        connection = sqlite3.connect(
            uri,
            uri=True,
            timeout=options.lock_timeout,
            isolation_level=None,
            check_same_thread=False,
        )
        if options.own:  # a task's arguments must not outlast it in free pages
            connection.execute("PRAGMA secure_delete = ON")
        else:
            # SQLite lets any bytes into text. One such row must not cost its whole batch.
            connection.text_factory = partial(str, encoding="utf-8", errors="surrogateescape")
            connection.create_function(times.FUNCTION, 3, times.microseconds, deterministic=True)
        if options.read_only:
            connection.execute("PRAGMA query_only = ON")
        return connection

    def servers(self, url: DatabaseUrl) -> list[str]:
        return []

    def idle_for(self, driver: Any) -> float:
        return 0

    def begin(self, database: DatabaseLike, db: sa.Connection, *, write: bool, ddl: bool) -> bool:
        driver = driver_of(db)
        limit_time(driver, database.options.statement_timeout)
        # Each time, since views of one database share connections and may differ in this.
        driver.execute(f"PRAGMA busy_timeout = {round(database.options.lock_timeout * 1000)}")
        if write:
            # Dropping a table to rebuild it would cascade. The pragma is ignored after BEGIN.
            driver.execute(f"PRAGMA foreign_keys = {'OFF' if ddl else 'ON'}")
            # A reader that turns writer fails at once, whatever the timeout.
            driver.execute("BEGIN IMMEDIATE")
        return True

    def utc_block(self, db: sa.Connection) -> AbstractContextManager[None]:
        return nullcontext()  # a connection has no time zone

    def fetch(self, db: sa.Connection, run: Callable[[], list[Any]]) -> list[Any]:
        # The driver's strict decoding is far quicker, and nearly all text is valid.
        driver = driver_of(db)
        lenient, driver.text_factory = driver.text_factory, str
        try:
            return run()
        except sqlite3.OperationalError as error:
            if not str(error).startswith("Could not decode"):
                raise
        finally:
            driver.text_factory = lenient
        return run()

    def translate(self, database: DatabaseLike, error: BaseException) -> SweeperError:
        url, code = database.url, getattr(error, "sqlite_errorcode", 0) & 0xFF
        if code == sqlite3.SQLITE_CANTOPEN and not Path(url.address).exists():
            return SweeperError(f"{url} does not exist")
        if code == sqlite3.SQLITE_INTERRUPT:
            return TimedOut(f"{url}: timed out after {database.options.statement_timeout:g}s")
        if code == sqlite3.SQLITE_CONSTRAINT:  # a trigger's RAISE too
            return Rejected(f"{url}: {error}")
        busy = code in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED)
        return (Locked if busy else SweeperError)(f"{url}: {error}")


def limit_time(driver: sqlite3.Connection, seconds: float) -> None:
    """Interrupt any statement that is still running after so long."""
    deadline = time.monotonic() + seconds
    driver.set_progress_handler(lambda: time.monotonic() > deadline, STEPS_BETWEEN_CHECKS)


def driver_of(db: sa.Connection) -> sqlite3.Connection:
    return cast(sqlite3.Connection, db.connection.dbapi_connection)
