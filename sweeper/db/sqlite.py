"""SQLite."""

import hashlib
import sqlite3
import time
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any, cast
from urllib.parse import quote

import sqlalchemy as sa

from sweeper.db import times, zones
from sweeper.db.database import Database
from sweeper.db.table_info import Column, Family, TableInfo, split_name, unless_null
from sweeper.errors import Locked, SweeperError, TimedOut

# Some tens of milliseconds of work. Each look at the clock has to take Python's lock.
_STEPS_BETWEEN_CHECKS = 2_000_000
# Thousands of stores have a few shapes between them, each known by the text that defines it.
_table_infos: dict[tuple[Any, ...], TableInfo] = {}
_MOST_SHAPES = 256

# The table with its indexes and triggers, and the tables that may refer to it.
_DEFINITION = """
SELECT tbl_name = :name COLLATE NOCASE AS is_own, tbl_name, type, sql FROM sqlite_master
WHERE is_own OR type = 'table' AND sql LIKE '%references%'
    AND instr(lower(replace(sql, '"', '')), lower(replace(:name, '"', '')))
"""


class SQLite(Database):
    engine_url = "sqlite://"
    _driver_error = sqlite3.Error

    def table_info(self, name: str, schema: str | None) -> TableInfo | None:
        if name.startswith(('"', "main.")):
            name = split_name(name)[1]
        return self.read(lambda connection: _table_info(_driver(connection), name))

    def _fingerprint(self, connection: sa.Connection, info: TableInfo) -> str | None:
        found = _table_info(_driver(connection), info.name)
        return found.fingerprint if found else None

    def _connect(self) -> sqlite3.Connection:
        # Without `mode=rw`, a mistyped path would become an empty database.
        uri = f"file:{quote(self.url.address)}?mode={'rwc' if self.access.own else 'rw'}"
        connection = sqlite3.connect(
            uri,
            uri=True,
            timeout=self.access.lock_timeout,
            isolation_level=None,
            check_same_thread=False,
        )
        if not self.access.own:
            # SQLite lets any bytes into text. One such row must not cost its whole batch.
            connection.text_factory = partial(str, encoding="utf-8", errors="surrogateescape")
            connection.create_function(times.FUNCTION, 3, times.microseconds, deterministic=True)
        if self.access.read_only:
            connection.execute("PRAGMA query_only = ON")
        return connection

    def _begin(self, connection: sa.Connection, *, write: bool, ddl: bool) -> None:
        driver = _driver(connection)
        deadline = time.monotonic() + self.access.statement_timeout
        driver.set_progress_handler(lambda: time.monotonic() > deadline, _STEPS_BETWEEN_CHECKS)
        if write:
            # Dropping a table to rebuild it would cascade. The pragma is ignored after BEGIN.
            driver.execute(f"PRAGMA foreign_keys = {'OFF' if ddl else 'ON'}")
            # A reader that turns writer fails at once, whatever the timeout.
            driver.execute("BEGIN IMMEDIATE")

    def _fetch(
        self, connection: sa.Connection, query: sa.Executable, values: Mapping[str, Any] | None
    ) -> list[Any]:
        """The driver's own decoding is far quicker, and nearly all text is valid."""
        driver = _driver(connection)
        lenient, driver.text_factory = driver.text_factory, str
        try:
            return super()._fetch(connection, query, values)
        except sqlite3.OperationalError as error:
            if not str(error).startswith("Could not decode"):
                raise
        finally:
            driver.text_factory = lenient
        return super()._fetch(connection, query, values)

    def _translate(self, error: BaseException) -> SweeperError:
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        if code == sqlite3.SQLITE_CANTOPEN and not Path(self.url.address).exists():
            return SweeperError(f"{self.url} does not exist")
        if code == sqlite3.SQLITE_INTERRUPT:
            return TimedOut(f"{self.url}: timed out after {self.access.statement_timeout:g}s")
        busy = code in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED)
        return (Locked if busy else SweeperError)(f"{self.url}: {error}")


def _driver(connection: sa.Connection) -> sqlite3.Connection:
    return cast(sqlite3.Connection, connection.connection.dbapi_connection)


def _table_info(driver: sqlite3.Connection, name: str) -> TableInfo | None:
    definition = tuple(driver.execute(_DEFINITION, {"name": name}))
    own = [(table, kind) for is_own, table, kind, _ in definition if is_own]
    if not own:
        return None

    if any(kind == "view" for _, kind in own):  # its columns follow its tables'
        return _inspect(driver, own[0][0], definition)
    if info := _table_infos.get(definition):
        return info
    if len(_table_infos) >= _MOST_SHAPES:
        _table_infos.clear()
    return _table_infos.setdefault(definition, _inspect(driver, own[0][0], definition))


def _inspect(driver: sqlite3.Connection, name: str, definition: tuple[Any, ...]) -> TableInfo:
    query = 'SELECT name, type, "notnull", pk, hidden, dflt_value FROM pragma_table_xinfo(?)'
    found = driver.execute(query, [name]).fetchall()
    primary = tuple(row[0] for row in sorted(found, key=lambda row: row[3]) if row[3])
    # A primary key allows NULL, unless it is the row id and so has no index.
    indexed = driver.execute("SELECT 1 FROM pragma_index_list(?) WHERE origin = 'pk'", [name])
    row_id = () if indexed.fetchall() else primary
    columns = tuple(
        Column(
            column,
            declared,
            _family(declared),
            nullable=not (required or column in row_id),
            generated=hidden > 0,
            default=unless_null(default),
        )
        for column, declared, required, _, hidden, default in found
    )
    query = """SELECT name FROM pragma_index_list(?) WHERE "unique" AND NOT partial ORDER BY name"""
    unique = [
        tuple(row[0] for row in driver.execute("SELECT name FROM pragma_index_info(?)", index))
        for index in driver.execute(query, [name]).fetchall()
    ]
    keys = dict.fromkeys(key for key in [primary, *unique] if key and all(key))
    texts = sorted(text for *_, kind, text in definition if kind != "index")
    fingerprint = hashlib.sha256(repr([texts, columns]).encode()).hexdigest()
    is_local = any(
        is_own and "'localtime'" in (sql or "").lower() for is_own, *_, sql in definition
    )
    rival = zones.HOST_ZONE if is_local else None
    return TableInfo("sqlite", None, name, columns, primary, tuple(keys), fingerprint, "UTC", rival)


def _family(declared: str) -> Family:
    """A declared type is only a hint here: any column can hold any value."""
    hints: list[tuple[str, Family]] = [
        ("INT", "integer"),
        ("CHAR", "text"),
        ("CLOB", "text"),
        ("TEXT", "text"),
        ("BLOB", "bytes"),
        ("REAL", "number"),
        ("FLOA", "number"),
        ("DOUB", "number"),
    ]
    return next((family for hint, family in hints if hint in declared.upper()), "other")
