"""Changes a PostgreSQL schema in place, and finds what a transaction changed.

Every catalog is read through an index, so the cost does not grow with the number of schemas.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import sqlalchemy as sa

from sweeper.db.dialects.schema_editor import SchemaChanges, SchemaEditor, SchemaObject
from sweeper.db.protocols import TableLike
from sweeper.db.sql import execute, quoted
from sweeper.errors import SweeperError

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
    relkind <> 'S' AND oid IN (SELECT relation FROM held WHERE mode = 'RowExclusiveLock') written,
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
_KEY_CONSTRAINTS = sa.text("""
SELECT contype, conrelid::regclass::text, conname, pg_get_constraintdef(oid) FROM pg_constraint
WHERE conparentid = 0 AND contype IN ('p', 'f') AND conindid =
    (SELECT indexrelid FROM pg_index WHERE indrelid = to_regclass(:table) AND indisprimary)
""")
_KEY_WIDTH = sa.text(
    "SELECT indnkeyatts FROM pg_index WHERE indrelid = to_regclass(:table) AND indisprimary"
)
_EXTENSIONS = sa.text(
    "SELECT extname FROM pg_extension WHERE extnamespace = to_regnamespace(:schema)"
)
_IS_SEARCH_PATH = sa.text(
    "SELECT array_remove(current_schemas(false), 'pg_catalog') = ARRAY[CAST(:schema AS name)]"
)
_OWN_SETTINGS = sa.text("""
SELECT pg_catalog.json_object_agg(name, pg_catalog.current_setting(name))::text FROM (
    SELECT name FROM pg_catalog.pg_settings
    WHERE source = 'session' AND name !~ '^transaction_[idr]' OR name = 'search_path'
    UNION VALUES ('role')) own
""")
# PgBouncer sets those in the list for the session, and would take a reset for the client's wish.
_SET_AGAIN = sa.text("""
SELECT pg_catalog.set_config(key, value, key NOT IN
    ('client_encoding', 'application_name', 'TimeZone', 'DateStyle', 'standard_conforming_strings'))
FROM pg_catalog.json_each_text(CAST(:settings AS json))
WHERE value <> pg_catalog.current_setting(key) AND (:all OR key IN
    (SELECT name FROM pg_catalog.pg_settings WHERE source <> 'session'))
""")
_SETS_PATH = re.compile(r"search_path|\ASET\s+(\w+\s+)?SCHEMA\b", re.I)
_RESET = re.compile(r"RESET\b|SET\b.*\bDEFAULT\Z", re.I | re.S)


class PostgresSchemaEditor(SchemaEditor):
    """Each statement waits for its locks no longer than the connection's lock timeout."""

    _settings = "{}"  # as JSON, those that the transaction had before the script

    @contextmanager
    def script(self) -> Iterator[None]:
        if self.schema:
            self.execute(f"SET LOCAL search_path = {quoted(self.schema)}")
        self._settings = self.db.scalar(_OWN_SETTINGS)
        yield
        self._restore()
        execute(self.db, "DISCARD TEMP")  # the connection's next user would see them

    def _restore(self) -> None:
        """Undo what the script has set, once its deferred triggers have run.

        It is done before the commit, after which PgBouncer may give the session to anyone. A
        rollback undoes it all anyway.
        """
        execute(self.db, "SET CONSTRAINTS ALL IMMEDIATE")
        execute(self.db, "RESET SESSION AUTHORIZATION; RESET ROLE; RESET ALL")
        self.db.execute(_SET_AGAIN, {"settings": self._settings, "all": True})

    def execute(self, statement: str) -> None:
        execute(self.db, statement)
        if _RESET.match(statement):  # the default is ours, which keeps waits bounded
            self.db.execute(_SET_AGAIN, {"settings": self._settings, "all": False})
        may_have_left = self.schema and _SETS_PATH.search(statement)
        if may_have_left and not self.db.scalar(_IS_SEARCH_PATH, {"schema": self.schema}):
            raise SweeperError(
                f"the schema {self.schema!r} is gone, or the file changes the search path"
            )

    def describe(self, mentioned_in: str) -> list[SchemaObject]:
        found = self.db.execute(_DESCRIBE, {"schema": quoted(self.schema), "text": mentioned_in})
        return [SchemaObject(*row) for row in found]

    @contextmanager
    def watch(self) -> Iterator[SchemaChanges]:
        db, changes, extensions = self.db, SchemaChanges(), self._extensions()
        # A cursor sees the catalog as it was when declared, but reads the locks only when fetched.
        # So it shows the old state of just the tables that get locked, dropped ones included.
        execute(db, f"DECLARE sweeper_before NO SCROLL CURSOR FOR {_LOCKED}")
        yield changes
        self._restore()  # deferred triggers may write too
        before = set(db.exec_driver_sql("FETCH ALL FROM sweeper_before"))
        after = set(db.exec_driver_sql(_LOCKED))
        changed = (before ^ after) | {table for table in after if table.written}
        changes.tables = {(schema, name) for schema, name, *_ in changed}
        changes.extensions = self._extensions() - extensions

    def _extensions(self) -> set[str]:
        return set(self.db.scalars(_EXTENSIONS, {"schema": quoted(self.schema)}))

    def lock(self, table: TableLike) -> None:
        execute(self.db, f"LOCK TABLE {table.qualified} IN ACCESS EXCLUSIVE MODE")

    def key_width(self, table: TableLike) -> int | None:
        width: int | None = self.db.scalar(_KEY_WIDTH, {"table": table.qualified})
        return width

    def widen_key(self, table: TableLike, key: Sequence[str], column: str, value: str) -> None:
        constraints = self.db.execute(_KEY_CONSTRAINTS, {"table": table.qualified}).all()
        primary = next(quoted(name) for sort, _, name, _ in constraints if sort == "p")
        inbound = [
            (child, quoted(name), rule) for sort, child, name, rule in constraints if sort == "f"
        ]
        alter = f"ALTER TABLE {table.qualified}"
        old_key, new_key = (", ".join(map(quoted, k)) for k in (table.info.primary_key, key))
        statements = [
            *(f"ALTER TABLE {child} DROP CONSTRAINT {name}" for child, name, _ in inbound),
            f"{alter} ADD COLUMN IF NOT EXISTS {quoted(column)} text",
            # Unlike an UPDATE, this fills the column without firing the table's triggers.
            f"{alter} ALTER COLUMN {quoted(column)} TYPE text USING {value}",
            f"{alter} DROP CONSTRAINT {primary}, ADD CONSTRAINT {primary} PRIMARY KEY ({new_key})",
            *([f"{alter} ADD UNIQUE ({old_key})"] if inbound else []),
            *(f"ALTER TABLE {child} ADD CONSTRAINT {name} {rule}" for child, name, rule in inbound),
        ]
        for statement in statements:
            execute(self.db, statement)
