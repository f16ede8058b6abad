"""The SQL that only PostgreSQL needs: keeping a file in its schema, and seeing what it changed.

Every catalog is read through an index, so the cost does not grow with the number of schemas.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import sqlalchemy as sa

from sweeper import SweeperError, sql

# Extensions' objects are left out: an extension is installed once in a database, not in each store.
# So are columns' own sequences, whose names PostgreSQL chooses, and partitions that the file does
# not name, since those follow the date or a tenant's data.
_DESCRIBE = sa.text(r"""
WITH member AS (
    SELECT classid, objid FROM pg_depend d
    WHERE refclassid = 'pg_namespace'::regclass AND refobjid = to_regnamespace(:schema)::oid
        AND (SELECT count(*) FROM pg_depend e WHERE e.classid = d.classid AND e.objid = d.objid
            AND (e.deptype = 'e' OR e.deptype IN ('a', 'i')
                AND (SELECT relkind FROM pg_class WHERE oid = d.objid) = 'S')) = 0
), rel AS (
    SELECT oid, relname, relkind, relrowsecurity, relforcerowsecurity FROM pg_class
    WHERE oid = ANY (ARRAY(SELECT objid FROM member WHERE classid = 'pg_class'::regclass))
        AND (NOT relispartition OR strpos(lower(:text), lower(relname)) > 0)
), typ AS (
    SELECT oid, typname, typtype, typbasetype, typtypmod, typrelid FROM pg_type
    WHERE oid = ANY (ARRAY(SELECT objid FROM member WHERE classid = 'pg_type'::regclass))
), col AS (
    SELECT attrelid, attnum, attname, atttypid, atttypmod, attnotnull, attidentity,
        attrelid::regclass::text AS parent
    FROM pg_attribute WHERE attnum > 0 AND NOT attisdropped AND attrelid = ANY (ARRAY(
        SELECT oid FROM rel WHERE relkind IN ('r', 'p', 'f') UNION SELECT typrelid FROM typ))
)
SELECT CASE relkind WHEN 'S' THEN 'sequence' WHEN 'v' THEN 'view' WHEN 'm' THEN 'view'
    ELSE 'table' END, relname::text, '', relkind::text, oid::text FROM rel
UNION ALL SELECT 'row security', '', relname::text, relforcerowsecurity::text,
    concat_ws(' ', oid, relforcerowsecurity) FROM rel WHERE relrowsecurity
UNION ALL SELECT 'column', attname::text, parent,
    format_type(atttypid, atttypmod) || attidentity::text,
    concat_ws(' ', attrelid, attnum, atttypid, atttypmod, attidentity) FROM col
UNION ALL SELECT 'NOT NULL of', attname::text, parent, '', concat_ws(' ', attrelid, attnum)
    FROM col WHERE attnotnull
UNION ALL SELECT 'default of', attname::text, parent,
    regexp_replace(pg_get_expr(adbin, adrelid), '^nextval\(.*\)$', 'nextval'), d.oid::text
    FROM col JOIN pg_attrdef d ON adrelid = attrelid AND adnum = attnum
    WHERE adrelid = ANY (ARRAY(SELECT oid FROM rel))
UNION ALL SELECT 'constraint', conname::text, conrelid::regclass::text, pg_get_constraintdef(oid),
    concat_ws(' ', oid, convalidated, condeferrable, condeferred) FROM pg_constraint
    WHERE conrelid = ANY (ARRAY(SELECT oid FROM rel)) AND conparentid = 0 AND contype <> 'n'
UNION ALL SELECT 'constraint', conname::text, contypid::regtype::text, pg_get_constraintdef(oid),
    oid::text FROM pg_constraint WHERE contypid = ANY (ARRAY(SELECT oid FROM typ))
UNION ALL SELECT 'index', (SELECT relname::text FROM pg_class WHERE oid = indexrelid),
    indrelid::regclass::text, concat_ws(' ', indisunique, indisvalid,
        substring(pg_get_indexdef(indexrelid, 0, true) FROM ' USING .*')), indexrelid::text
    FROM pg_index WHERE indrelid = ANY (ARRAY(SELECT oid FROM rel))
UNION ALL SELECT 'trigger', tgname::text, tgrelid::regclass::text,
    pg_get_triggerdef(oid, true) || tgenabled::text, concat_ws(' ', oid, xmin) FROM pg_trigger
    WHERE tgrelid = ANY (ARRAY(SELECT oid FROM rel)) AND NOT tgisinternal
UNION ALL SELECT 'policy', polname::text, polrelid::regclass::text, concat_ws(' ', polcmd,
        polpermissive, pg_get_expr(polqual, polrelid), pg_get_expr(polwithcheck, polrelid)),
    concat_ws(' ', oid, xmin) FROM pg_policy WHERE polrelid = ANY (ARRAY(SELECT oid FROM rel))
UNION ALL SELECT CASE rulename WHEN '_RETURN' THEN 'query' ELSE 'rule' END,
    coalesce(nullif(rulename::text, '_RETURN'), ''), ev_class::regclass::text,
    pg_get_ruledef(oid, true), concat_ws(' ', oid, xmin) FROM pg_rewrite
    WHERE ev_class = ANY (ARRAY(SELECT oid FROM rel))
UNION ALL SELECT 'type', typname::text, '', typtype::text || format_type(typbasetype, typtypmod),
    oid::text FROM typ
UNION ALL SELECT 'value', enumlabel::text, enumtypid::regtype::text, '', oid::text FROM pg_enum
    WHERE enumtypid = ANY (ARRAY(SELECT oid FROM typ))
UNION ALL SELECT 'function', proname::text, '(' || pg_get_function_identity_arguments(oid) || ')',
    CASE WHEN prokind <> 'a' THEN substring(pg_get_functiondef(oid) FROM '\(.*') ELSE '' END,
    concat_ws(' ', oid, xmin) FROM pg_proc
    WHERE oid = ANY (ARRAY(SELECT objid FROM member WHERE classid = 'pg_proc'::regclass))
""")

# A transaction holds a lock on whatever table it changes, so its locks say where to look. A lock
# alone proves nothing: a foreign key locks the table it refers to, and adds internal triggers.
_LOCKED = """
WITH held AS (
    SELECT relation, mode FROM pg_locks WHERE pid = pg_backend_pid() AND locktype = 'relation'
        AND mode NOT IN ('AccessShareLock', 'RowShareLock')
)
SELECT (SELECT nspname FROM pg_namespace WHERE oid = relnamespace), relname,
    relkind <> 'S' AND oid IN (SELECT relation FROM held WHERE mode = 'RowExclusiveLock'),
    concat_ws(' ', oid, relfilenode, relowner, relacl, reloptions, relreplident,
        relrowsecurity, relforcerowsecurity,
        ARRAY(SELECT xmin::text FROM pg_attribute WHERE attrelid = c.oid ORDER BY attnum),
        ARRAY(SELECT xmin::text FROM pg_constraint WHERE conrelid = c.oid ORDER BY oid),
        ARRAY(SELECT indexrelid FROM pg_index WHERE indrelid = c.oid ORDER BY indexrelid),
        ARRAY(SELECT xmin::text FROM pg_policy WHERE polrelid = c.oid ORDER BY oid),
        ARRAY(SELECT xmin::text FROM pg_rewrite WHERE ev_class = c.oid ORDER BY oid),
        ARRAY(SELECT xmin::text FROM pg_trigger
            WHERE tgrelid = c.oid AND NOT tgisinternal ORDER BY oid),
        ARRAY(SELECT xmin::text FROM pg_description
            WHERE objoid = c.oid AND classoid = 'pg_class'::regclass ORDER BY objsubid))
FROM pg_class c
WHERE oid = ANY (ARRAY(SELECT relation FROM held))
    AND relkind IN ('r', 'p', 'f', 'v', 'm', 'S') AND relpersistence <> 't'
    AND relnamespace <> 'pg_catalog'::regnamespace
    AND (SELECT count(*) FROM pg_depend
        WHERE classid = 'pg_class'::regclass AND objid = c.oid AND deptype = 'e') = 0
"""


class Part(NamedTuple):
    """One thing in a schema, such as a table, a column or a column's default."""

    sort: str
    name: str
    parent: str  # its table or type, or a function's arguments
    definition: str
    version: str  # stays the same while it is not altered itself, even if its table is renamed

    def __str__(self) -> str:
        if self.sort == "function":
            return f"function {self.name}{self.parent}"
        return " ".join(filter(None, [self.sort, self.name, self.parent and f"on {self.parent}"]))


class Locked(NamedTuple):
    """A table, view or sequence that the transaction has locked for more than reading."""

    schema: str
    name: str
    written: bool
    version: str


@contextmanager
def confined(connection: sa.Connection, schema: str | None) -> Iterator[None]:
    """Unqualified names mean the store's schema alone, until the transaction ends."""
    if schema:
        sql.execute(connection, f"SET LOCAL search_path = {sql.quoted(schema)}")
        check_search_path(connection, schema)
    yield
    sql.execute(connection, "DISCARD TEMP")  # the connection's next store would see them


def check_search_path(connection: sa.Connection, schema: str) -> None:
    path = sa.text("SELECT current_schemas(false) = ARRAY[CAST(:schema AS name)]")
    if not connection.scalar(path, {"schema": schema}):
        raise SweeperError(f"the schema {schema!r} is gone, or the file changes the search path")


def describe(connection: sa.Connection, schema: str, text: str) -> list[Part]:
    """The parts of the schema, which must be the search path. `text` is the file's SQL."""
    found = connection.execute(_DESCRIBE, {"schema": sql.quoted(schema), "text": text})
    return [Part(*row) for row in found]


def extensions(connection: sa.Connection, schema: str) -> set[str]:
    query = "SELECT extname FROM pg_extension WHERE extnamespace = to_regnamespace(:schema)"
    return set(connection.scalars(sa.text(query), {"schema": sql.quoted(schema)}))


def watch_tables(connection: sa.Connection) -> None:
    """Prepare for `changed_tables`.

    A cursor sees the catalog as it was when declared, but reads the locks only when fetched. So it
    shows the old state of just the tables that get locked in between, dropped ones included.
    """
    sql.execute(connection, f"DECLARE sweeper_before NO SCROLL CURSOR FOR {_LOCKED}")


def changed_tables(connection: sa.Connection) -> set[tuple[str, str]]:
    """The schema and name of each table written, made, altered or dropped since `watch_tables`."""
    sql.execute(connection, "SET CONSTRAINTS ALL IMMEDIATE")  # deferred triggers may write too
    before = {Locked(*row) for row in connection.exec_driver_sql("FETCH ALL FROM sweeper_before")}
    after = {Locked(*row) for row in connection.exec_driver_sql(_LOCKED)}
    changed = (before ^ after) | {table for table in after if table.written}
    return {(table.schema, table.name) for table in changed}
