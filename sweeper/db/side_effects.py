"""The rows that a delete removes or changes beside its own, through triggers and rules."""

import re
import sqlite3
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple, cast

import sqlalchemy as sa

from sweeper.db.database import Database
from sweeper.db.sql import bare, execute
from sweeper.db.table_info import TableInfo, quoted
from sweeper.errors import SweeperError

LARGE_OBJECTS = "pg_largeobject_metadata"

# Each of the tables by its place, with its partitions and the tables that inherit from it.
_TREES = """WITH RECURSIVE tree AS (
    SELECT to_regclass(name)::oid AS oid, place::int
    FROM unnest(CAST(:names AS text[])) WITH ORDINALITY given (name, place)
    UNION SELECT inhrelid, place FROM pg_inherits JOIN tree ON inhparent = tree.oid)"""
_BODIES = sa.text(f"""{_TREES}
SELECT prosrc FROM tree JOIN pg_trigger ON tgrelid = tree.oid JOIN pg_proc p ON p.oid = tgfoid
WHERE NOT tgisinternal AND tgtype & 8 <> 0 AND tgenabled <> 'D'
UNION SELECT pg_get_ruledef(r.oid) FROM tree JOIN pg_rewrite r ON ev_class = tree.oid
WHERE ev_type = '4' AND ev_enabled <> 'D'""")
_TARGET = re.compile(
    r"\b(?:DELETE\s+FROM|UPDATE|TRUNCATE(?:\s+TABLE)?|MERGE\s+INTO)\s+(?:ONLY\s+)?"
    r'((?:"[^"]+"|[^\W\d]\w*)(?:\.(?:"[^"]+"|\w+))?)',
    re.I,
)
_OTHER_TABLES = sa.text(f"""{_TREES}
SELECT DISTINCT c.oid::regclass::text
FROM unnest(CAST(:targets AS text[])) target
JOIN pg_class c ON c.relname = (parse_ident(target))[cardinality(parse_ident(target))]
WHERE (c.oid::regclass::text = target OR pg_table_is_visible(c.oid))
    AND c.oid NOT IN (SELECT oid FROM tree) ORDER BY 1""")
# The counters may still hold this connection's earlier transactions, so only their growth counts.
_COUNTERS = sa.text(f"""{_TREES}
SELECT place, c.oid::regclass::text, n FROM pg_class c LEFT JOIN tree USING (oid),
    LATERAL (SELECT pg_stat_get_xact_tuples_deleted(c.oid)
        + pg_stat_get_xact_tuples_updated(c.oid) AS n) counted
WHERE n > 0 AND relkind IN ('r', 'm') AND relpersistence <> 't'
    AND (relnamespace <> 'pg_catalog'::regnamespace OR relname = '{LARGE_OBJECTS}')""")
# What no counter shows: TRUNCATE, DROP, ALTER, and writes to another server. A table that was
# dropped has only its number left.
_UNCOUNTED = sa.text("""
SELECT DISTINCT relation::regclass::text FROM pg_locks LEFT JOIN pg_class c ON c.oid = relation
WHERE pid = pg_backend_pid() AND locktype = 'relation' AND relpersistence IS DISTINCT FROM 't'
    AND (mode = 'AccessExclusiveLock' AND coalesce(relkind, 'r') IN ('r', 'p')
        OR mode = 'RowExclusiveLock' AND relkind = 'f')""")
_WRITES = (sqlite3.SQLITE_INSERT, sqlite3.SQLITE_UPDATE, sqlite3.SQLITE_DELETE)


class _Write(NamedTuple):
    """What a SQLite trigger may do."""

    action: int
    table: str
    trigger: str


def possible(database: Database, infos: Sequence[TableInfo]) -> bool:
    """Whether deleting from the tables sets off a trigger or a rule."""
    if database.url.dialect == "sqlite":
        return database.read(lambda db: any(_on_delete(_driver(db), info) for info in infos))
    return bool(database.rows(_BODIES, _names(infos)))


def foreseen(database: Database, infos: Sequence[TableInfo]) -> list[str]:
    """Other tables whose rows may be removed or changed. On PostgreSQL this goes by SQL's text."""
    if database.url.dialect == "sqlite":
        return database.read(lambda db: _foreseen_in_sqlite(_driver(db), infos))
    bodies = database.rows(_BODIES, _names(infos))
    targets = [target for (body,) in bodies for target in _TARGET.findall(body)]
    return [name for (name,) in database.rows(_OTHER_TABLES, _names(infos) | {"targets": targets})]


@contextmanager
def counted(connection: sa.Connection, infos: Sequence[TableInfo]) -> Iterator[Counter[str]]:
    """Count by table all rows that are deleted or updated, while the block deletes from `shapes`.

    The counts are there when the block has ended. A loss that cannot be counted shows as 1.
    """
    count = _count_in_sqlite if connection.dialect.name == "sqlite" else _count_in_postgres
    yield from count(connection, infos)


def _count_in_postgres(db: sa.Connection, infos: Sequence[TableInfo]) -> Iterator[Counter[str]]:
    def counters() -> Counter[str]:
        found: Counter[str] = Counter()
        for place, name, rows in db.execute(_COUNTERS, _names(infos)):
            found[str(infos[place - 1]) if place else name] += rows
        return found

    if db.scalar(sa.select(sa.func.current_setting("track_counts"))) != "on":
        raise SweeperError(f"what the triggers of {infos[0]} do cannot be seen; set track_counts")
    changed: Counter[str] = Counter()
    before = counters()
    yield changed
    execute(db, "SET CONSTRAINTS ALL IMMEDIATE")  # fires the triggers that wait for the commit
    changed.update(counters() - before)
    changed.update(db.scalars(_UNCOUNTED).all())


def _count_in_sqlite(db: sa.Connection, infos: Sequence[TableInfo]) -> Iterator[Counter[str]]:
    """Temporary triggers do the counting. A rollback drops them too."""
    driver = _driver(db)
    writes = [write for info in infos for write in _on_delete(driver, info)]
    written = {write.table for write in writes} | {info.name for info in infos}
    tables = sorted(name for name in written if _kind(driver, name) == "table")
    # REPLACE removes rows and fires no trigger, so such a table's rows are counted too.
    replacing = any(_may_replace(driver, write) for write in writes)
    inserted = {write.table for write in writes if write.action == sqlite3.SQLITE_INSERT}
    before = {name: _size(driver, name) for name in tables if replacing and name in inserted}
    events: Counter[tuple[str, str]] = Counter()
    driver.create_function("sweeper_saw", 2, lambda n, event: events.update([(tables[n], event)]))
    watches = [(n, event) for n in range(len(tables)) for event in ("INSERT", "UPDATE", "DELETE")]
    for n, event in watches:
        driver.execute(
            f"CREATE TEMP TRIGGER sweeper_{event}_{n} AFTER {event} ON main.{quoted(tables[n])}"
            f" BEGIN SELECT sweeper_saw({n}, '{event}'); END"
        )
    changed: Counter[str] = Counter()
    yield changed
    for n, event in watches:
        driver.execute(f"DROP TRIGGER temp.sweeper_{event}_{n}")
    for name in tables:
        gone = events[name, "DELETE"]
        if name in before:
            gone = before[name] + events[name, "INSERT"] - _size(driver, name)
        changed[name] = gone + events[name, "UPDATE"]
    changed.update(_indexes_not_rebuilt(driver, infos))


def _foreseen_in_sqlite(driver: sqlite3.Connection, infos: Sequence[TableInfo]) -> list[str]:
    changed = {
        write.table
        for info in infos
        for write in _on_delete(driver, info)
        if write.action != sqlite3.SQLITE_INSERT and _kind(driver, write.table) == "table"
    }
    return sorted(changed - {info.name for info in infos} | _indexes_not_rebuilt(driver, infos))


def _indexes_not_rebuilt(driver: sqlite3.Connection, infos: Sequence[TableInfo]) -> set[str]:
    """Virtual tables, such as FTS indexes, that a delete writes to and an insert does not."""
    lost: set[str] = set()
    for info in infos:
        virtual = {w.table for w in _on_delete(driver, info) if _kind(driver, w.table) == "virtual"}
        if virtual:
            insert = _writes(driver, f"INSERT INTO {quoted(info.name)} DEFAULT VALUES")
            lost |= virtual - {w.table for w in insert if w.action == sqlite3.SQLITE_INSERT}
    return lost


def _on_delete(driver: sqlite3.Connection, info: TableInfo) -> list[_Write]:
    return _writes(driver, f"DELETE FROM {quoted(info.name)}")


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
    return any(re.search(r"\bREPLACE\b(?!\s*\()", bare(text), re.I) for (text,) in texts)


def _size(driver: sqlite3.Connection, name: str) -> int:
    return int(driver.execute(f"SELECT count(*) FROM {quoted(name)}").fetchall()[0][0])


def _names(infos: Sequence[TableInfo]) -> dict[str, list[str]]:
    return {"names": [quoted(info.schema, info.name) for info in infos]}


def _driver(connection: sa.Connection) -> sqlite3.Connection:
    return cast(sqlite3.Connection, connection.connection.dbapi_connection)
