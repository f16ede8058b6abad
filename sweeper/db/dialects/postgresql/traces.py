"""Deleted values in PostgreSQL: in the planner's statistics, and in large objects."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial

import sqlalchemy as sa

from sweeper.db.dialects.traces import Traces
from sweeper.db.protocols import DatabaseLike, TableLike
from sweeper.db.sql import execute, query

# The table, those that inherit from it and those that it inherits from, which all sample its rows.
_SAMPLERS = sa.text("""
WITH RECURSIVE down(id) AS (SELECT CAST(to_regclass(:name) AS oid)
    UNION SELECT inhrelid FROM pg_inherits JOIN down ON inhparent = id),
up(id) AS (SELECT id FROM down UNION SELECT inhparent FROM pg_inherits JOIN up ON inhrelid = id)
SELECT format('%I.%I', nspname, relname), pg_has_role(relowner, 'USAGE') OR pg_has_role(
        (SELECT datdba FROM pg_database WHERE datname = current_database()), 'USAGE')
    OR CASE WHEN current_setting('server_version_num')::int >= 170000
        THEN has_table_privilege(c.oid, 'MAINTAIN') ELSE false END
FROM up JOIN pg_class c ON c.oid = id JOIN pg_namespace n ON n.oid = relnamespace
WHERE relkind IN ('r', 'p') ORDER BY 1""")
_HAS_STATISTICS = sa.text(
    "SELECT 1 FROM pg_stats WHERE format('%I.%I', schemaname, tablename) = :name LIMIT 1"
)
_SAMPLED = sa.text("""
SELECT 1 FROM pg_stats, unnest(most_common_vals::text::text[] || histogram_bounds::text::text[]) v
WHERE format('%I.%I', schemaname, tablename) = ANY (CAST(:names AS text[])) AND attname = :column
    AND lower(v) = lower(CAST(:text AS text)) LIMIT 1""")
_MAY_FORGET = sa.text("SELECT has_table_privilege('pg_catalog.pg_statistic', 'DELETE')")
_FORGET = (
    sa.text("""DELETE FROM pg_catalog.pg_statistic WHERE starelid = to_regclass(:name)
        OR starelid IN (SELECT indexrelid FROM pg_index WHERE indrelid = to_regclass(:name))"""),
    sa.text("""DELETE FROM pg_catalog.pg_statistic_ext_data
        WHERE stxoid IN (SELECT oid FROM pg_statistic_ext WHERE stxrelid = to_regclass(:name))"""),
)
_MATERIALIZED = sa.text("""
WITH RECURSIVE reader(id) AS (SELECT CAST(to_regclass(:name) AS oid)
    UNION SELECT ev_class FROM reader JOIN pg_depend ON refobjid = id
    JOIN pg_rewrite r ON r.oid = objid AND classid = 'pg_rewrite'::regclass)
SELECT id::regclass::text FROM reader JOIN pg_class c ON c.oid = id WHERE relkind = 'm'""")
_EXISTING = sa.text(
    "SELECT oid::int8 FROM pg_largeobject_metadata WHERE oid = ANY (CAST(:numbers AS oid[]))"
)
# For each column of the user's that can name large objects, a query for those that it does.
_NAMING = sa.text("""
SELECT format('SELECT %s::int8 AS number FROM %I.%I',
    format(CASE WHEN typelem = 0 THEN '%I' ELSE 'unnest(%I)' END, attname), nspname, relname)
FROM pg_attribute JOIN pg_type t ON t.oid = atttypid
JOIN pg_class c ON c.oid = attrelid JOIN pg_namespace n ON n.oid = relnamespace
WHERE 'oid'::regtype IN (atttypid, typbasetype, typelem) AND attnum > 0 AND relkind = 'r'
    AND nspname !~ '^pg_' AND nspname <> 'information_schema' AND NOT attisdropped
    AND has_schema_privilege(n.oid, 'USAGE') AND has_column_privilege(c.oid, attnum, 'SELECT')""")
_UNLINK = sa.text("SELECT lo_unlink(CAST(:number AS oid))")
_ON_DISK = "the server's WAL, and the old row versions in its files until they are overwritten"


class PostgresTraces(Traces):
    def overwrite_deleted(self, db: sa.Connection) -> None:
        """A client cannot."""

    def remove_large_objects(self, db: sa.Connection, numbers: Iterable[int]) -> int:
        wanted = {"numbers": "{" + ",".join(map(str, numbers)) + "}"}
        unused = set(db.scalars(_EXISTING, wanted))
        if not unused:
            return 0
        listed = ", ".join(map(str, unused))
        for naming in db.scalars(_NAMING).all():
            used = f"SELECT number FROM ({naming}) AS named WHERE number IN ({listed})"
            unused -= set(db.scalars(query(used)))
        for number in unused:
            db.execute(_UNLINK, {"number": str(number)})
        return len(unused)

    def clear(self, database: DatabaseLike, tables: Sequence[TableLike], vacuum: bool) -> list[str]:
        return [*(left for table in tables for left in _clear(database, table)), _ON_DISK]

    def is_sampled(self, database: DatabaseLike, table: TableLike, column: str, text: str) -> bool:
        names = [name for name, _ in database.rows(_SAMPLERS, {"name": table.qualified})]
        return bool(database.rows(_SAMPLED, {"names": names, "column": column, "text": text}))

    def clear_log(self, database: DatabaseLike) -> None:
        """A client cannot."""


def _clear(database: DatabaseLike, table: TableLike) -> Iterator[str]:
    for name, may_analyze in database.rows(_SAMPLERS, {"name": table.qualified}):
        if not database.rows(_HAS_STATISTICS, {"name": name}):
            continue
        if not may_analyze:  # it would only warn
            yield f"pg_stats of {name}, until its owner runs ANALYZE {name}"
        elif not database.write(partial(_resample, name)):
            yield f"pg_stats of {name}, until it has rows again and is analyzed"
    for (view,) in database.rows(_MATERIALIZED, {"name": table.qualified}):
        yield f"the materialized view {view}, until it is refreshed"


def _resample(name: str, db: sa.Connection) -> bool:
    """Replace a table's statistics, and say whether that worked. ANALYZE keeps an empty one's."""
    if may_forget := db.scalar(_MAY_FORGET):
        for statement in _FORGET:
            db.execute(statement, {"name": name})
    execute(db, f"ANALYZE {name}")
    return bool(may_forget or db.scalar(query(f"SELECT 1 FROM {name}", limit=1)))
