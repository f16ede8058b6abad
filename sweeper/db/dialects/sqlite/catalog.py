"""What SQLite's catalog says of a table."""

import hashlib
import os
import sqlite3
from contextlib import closing, suppress
from functools import lru_cache
from stat import S_ISREG
from typing import Any
from urllib.parse import quote

import sqlalchemy as sa

from sweeper.db import zones
from sweeper.db.dialects.base import Dialect
from sweeper.db.dialects.sqlite.connections import driver_of, limit_time
from sweeper.db.protocols import DatabaseLike
from sweeper.db.table_info import Column, Family, TableInfo, split_name, unless_null

# Thousands of stores share a few table definitions, so each definition is inspected only once.
_table_infos: dict[tuple[Any, ...], TableInfo] = {}
_MOST_CACHED = 256

# The table with its indexes and triggers, and the tables that may refer to it.
_DEFINITION = """
SELECT tbl_name = :name COLLATE NOCASE AS is_own, tbl_name, type, sql FROM sqlite_master
WHERE is_own OR type = 'table' AND sql LIKE '%references%'
    AND instr(lower(replace(sql, '"', '')), lower(replace(:name, '"', '')))
"""


class SQLiteCatalog(Dialect):
    def table_info(self, database: DatabaseLike, name: str, schema: str | None) -> TableInfo | None:
        if name.startswith(('"', "main.")):
            name = split_name(name)[1]
        return database.read(lambda db: _table_info(driver_of(db), name))

    def fingerprint(self, db: sa.Connection, table: TableInfo) -> str | None:
        found = _table_info(driver_of(db), table.name)
        return found.fingerprint if found else None

    def glance(
        self, database: DatabaseLike, table: TableInfo, query: sa.ClauseElement
    ) -> list[Any] | None:
        """On the bare driver, since our pool and transactions cost as much as the file does.

        A file at rest is read as immutable, with no locks. Otherwise SQLite would make and remove
        its -wal and -shm files, which takes twice as long as all the rest.
        """
        path = database.url.address
        with suppress(sqlite3.Error, OSError):
            before = _at_rest(path)
            uri = f"file:{quote(path)}?{'mode=ro&immutable=1' if before else 'mode=rw'}"
            with closing(sqlite3.connect(uri, uri=True, timeout=0)) as driver:
                limit_time(driver, database.options.statement_timeout)
                # It adds nothing to the cache, since a writer may have torn what was read.
                if _table_infos.get(_definition(driver, table.name)) != table:
                    return None
                rows = driver.execute(*_compiled(query)).fetchall()
            if before is None or before == _at_rest(path):
                return rows
        return None


def _at_rest(path: str) -> tuple[int, ...] | None:
    """What a write to the file would change, or None if it may have a log or a journal."""
    if os.access(f"{path}-wal", os.F_OK) or os.access(f"{path}-journal", os.F_OK):
        return None
    file = os.lstat(path)  # a link's log is beside its target
    return (file.st_ino, file.st_size, file.st_ctime_ns) if S_ISREG(file.st_mode) else None


@lru_cache(maxsize=_MOST_CACHED)
def _compiled(query: sa.ClauseElement) -> tuple[str, dict[str, Any]]:
    from sqlalchemy.dialects import sqlite

    compiled = query.compile(dialect=sqlite.dialect(paramstyle="named"))
    return str(compiled), dict(compiled.params or {})


def _definition(driver: sqlite3.Connection, name: str) -> tuple[Any, ...]:
    return tuple(driver.execute(_DEFINITION, {"name": name}))


def _table_info(driver: sqlite3.Connection, name: str) -> TableInfo | None:
    definition = _definition(driver, name)
    own = [(table, kind) for is_own, table, kind, _ in definition if is_own]
    if not own:
        return None

    if any(kind == "view" for _, kind in own):  # its columns follow its tables'
        return _inspect(driver, own[0][0], definition)
    if info := _table_infos.get(definition):
        return info
    if len(_table_infos) >= _MOST_CACHED:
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
    rival = (zones.HOST_ZONE,) if is_local else ()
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
