"""Finds what SQLite's triggers do on a delete, by compiling it and by temporary triggers."""

import re
import sqlite3
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import sqlalchemy as sa

from sweeper.db.dialects.base import Dialect
from sweeper.db.dialects.sqlite.connections import driver_of
from sweeper.db.dialects.sqlite.syntax import SYNTAX
from sweeper.db.lexer import bare
from sweeper.db.protocols import DatabaseLike
from sweeper.db.table_info import TableInfo, quoted

_WRITES = (sqlite3.SQLITE_INSERT, sqlite3.SQLITE_UPDATE, sqlite3.SQLITE_DELETE)


class _Write(NamedTuple):
    """What a SQLite trigger may do."""

    action: int
    table: str
    trigger: str


class SQLiteSideEffects(Dialect):
    deletes_through_views = False

    def has_side_effects(self, database: DatabaseLike, tables: Sequence[TableInfo]) -> bool:
        return database.read(lambda db: any(_on_delete(driver_of(db), table) for table in tables))

    def foresee_side_effects(
        self, database: DatabaseLike, tables: Sequence[TableInfo]
    ) -> list[str]:
        return database.read(lambda db: _foreseen(driver_of(db), tables))

    @contextmanager
    def count_changes(
        self, db: sa.Connection, tables: Sequence[TableInfo], updated: Mapping[TableInfo, list[str]]
    ) -> Iterator[Counter[str]]:
        changed: Counter[str] = Counter()
        with _watching(driver_of(db), tables, updated) as events:
            yield changed
        for name, seen in events.items():
            changed[name] = seen["DELETE"] + seen["UPDATE"]
        changed.update(_indexes_not_rebuilt(driver_of(db), tables))

    @contextmanager
    def count_losses(self, db: sa.Connection, table: TableInfo) -> Iterator[dict[str, int]]:
        losses: dict[str, int] = {}
        with _watching(driver_of(db), [table], {}) as events:
            yield losses
        for name, seen in events.items():
            if seen["DELETE"]:
                losses[quoted(name)] = seen["DELETE"] - seen["INSERT"]


@contextmanager
def _watching(
    driver: sqlite3.Connection, tables: Sequence[TableInfo], updated: Mapping[TableInfo, list[str]]
) -> Iterator[dict[str, Counter[str]]]:
    """Count each table's inserts, updates and deletes, by triggers that a rollback drops too."""
    writes = [write for table in tables for write in _on_delete(driver, table)]
    for table, columns in updated.items():
        nulls = ", ".join(f"{quoted(name)} = NULL" for name in columns)
        writes += _writes(driver, f"UPDATE {quoted(table.name)} SET {nulls}")
    written = {write.table for write in writes} | {table.name for table in [*tables, *updated]}
    names = sorted(name for name in written if _kind(driver, name) == "table")
    # REPLACE removes rows and fires no trigger, so such a table's rows are counted too.
    replacing = any(_may_replace(driver, write) for write in writes)
    inserted = {write.table for write in writes if write.action == sqlite3.SQLITE_INSERT}
    sizes = {name: _size(driver, name) for name in names if replacing and name in inserted}
    events: dict[str, Counter[str]] = {name: Counter() for name in names}
    driver.create_function("sweeper_saw", 2, lambda n, event: events[names[n]].update([event]))
    watches = [(n, event) for n in range(len(names)) for event in ("INSERT", "UPDATE", "DELETE")]
    for n, event in watches:
        driver.execute(
            f"CREATE TEMP TRIGGER sweeper_{event}_{n} AFTER {event} ON main.{quoted(names[n])}"
            f" BEGIN SELECT sweeper_saw({n}, '{event}'); END"
        )
    yield events
    for n, event in watches:
        driver.execute(f"DROP TRIGGER temp.sweeper_{event}_{n}")
    for name, size in sizes.items():
        events[name]["DELETE"] = size + events[name]["INSERT"] - _size(driver, name)


def _foreseen(driver: sqlite3.Connection, tables: Sequence[TableInfo]) -> list[str]:
    changed = {
        write.table
        for table in tables
        for write in _on_delete(driver, table)
        if write.action != sqlite3.SQLITE_INSERT and _kind(driver, write.table) == "table"
    }
    return sorted(changed - {table.name for table in tables} | _indexes_not_rebuilt(driver, tables))


def _indexes_not_rebuilt(driver: sqlite3.Connection, tables: Sequence[TableInfo]) -> set[str]:
    """Virtual tables, such as FTS indexes, that a delete writes to and an insert does not."""
    lost: set[str] = set()
    for table in tables:
        virtual = {
            w.table for w in _on_delete(driver, table) if _kind(driver, w.table) == "virtual"
        }
        if virtual:
            insert = _writes(driver, f"INSERT INTO {quoted(table.name)} DEFAULT VALUES")
            lost |= virtual - {w.table for w in insert if w.action == sqlite3.SQLITE_INSERT}
    return lost


def _on_delete(driver: sqlite3.Connection, table: TableInfo) -> list[_Write]:
    return _writes(driver, f"DELETE FROM {quoted(table.name)}")


def _writes(driver: sqlite3.Connection, statement: str) -> list[_Write]:
    """What a statement's triggers may write, at any depth, as SQLite finds on compiling it."""
    found = []

    def note(action: int, table: str | None, _: object, __: object, trigger: str | None) -> int:
        if action in _WRITES and table and trigger:
            found.append(_Write(action, table, trigger))
        return sqlite3.SQLITE_OK

    driver.execute("SELECT 1 FROM sqlite_master LIMIT 1").fetchall()  # EXPLAIN sees no new schema
    driver.set_authorizer(note)
    try:
        driver.execute(f"EXPLAIN {statement}").close()
    finally:
        driver.set_authorizer(None)
    return found


def _kind(driver: sqlite3.Connection, name: str) -> str:
    query = """SELECT iif(type = 'table' AND NOT coalesce(rootpage, 0), 'virtual', type)
        FROM sqlite_master WHERE name = ? AND type IN ('table', 'view')"""
    return next((kind for (kind,) in driver.execute(query, [name]).fetchall()), "")


def _may_replace(driver: sqlite3.Connection, write: _Write) -> bool:
    query = "SELECT sql FROM sqlite_master WHERE name IN (?, ?)"
    texts = driver.execute(query, [write.table, write.trigger]).fetchall()
    return any(re.search(r"\bREPLACE\b(?!\s*\()", bare(text, SYNTAX), re.I) for (text,) in texts)


def _size(driver: sqlite3.Connection, name: str) -> int:
    return int(driver.execute(f"SELECT count(*) FROM {quoted(name)}").fetchall()[0][0])
