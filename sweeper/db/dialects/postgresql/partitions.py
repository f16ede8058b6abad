"""PostgreSQL's declarative partitions.

A detach is a plain one, with a short wait for its lock. DETACH CONCURRENTLY is refused beside a
default partition, and cannot run in a transaction, where alone PgBouncer lets us set timeouts.
"""

import re
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Literal

import sqlalchemy as sa
from msgspec.structs import replace

from sweeper.db import sql
from sweeper.db.dialects.base import Dialect
from sweeper.db.dialects.partitions import Partition, Partitioner, Stamp
from sweeper.db.dialects.rights import Lack
from sweeper.db.protocols import DatabaseLike
from sweeper.db.table_info import TableInfo, quoted, split_name
from sweeper.errors import Locked, SweeperError, TimedOut

Step = str | Callable[[], None]

_RANGE_COLUMN = sa.text("""
SELECT attname FROM pg_partitioned_table JOIN pg_attribute ON attrelid = partrelid
WHERE partrelid = to_regclass(:table) AND partstrat = 'r' AND partnatts = 1
    AND attnum = partattrs[0]""")
_NAME = "format('%s.%I', c.relnamespace::regnamespace, c.relname)"
# Of the partition `c`. It reads only the catalog, since pg_partition_tree would lock each table.
_OBSTACLE = """(
    WITH RECURSIVE tree AS (SELECT c.oid
        UNION SELECT inhrelid FROM pg_inherits JOIN tree ON inhparent = tree.oid),
    line AS (SELECT oid FROM tree UNION SELECT relid::oid FROM pg_partition_ancestors(c.oid))
    SELECT reason FROM (
        SELECT 1, format('%s is a foreign table, whose rows a drop would leave', relname)
            FROM tree JOIN pg_class USING (oid) WHERE relkind = 'f'
        UNION SELECT 2, format('the publication %s would not hear of a drop', pubname)
            FROM published WHERE relid IN (SELECT oid FROM line)
        UNION SELECT 3, 'row-level security applies to it' FROM line WHERE row_security_active(oid)
        UNION SELECT 4, pg_describe_object(classid, objid, 0) || ' depends on it' FROM pg_depend d
            WHERE deptype = 'n' AND (refclassid, refobjid) IN (
                SELECT 'pg_class'::regclass, oid FROM tree UNION ALL
                SELECT 'pg_type'::regclass, reltype FROM tree JOIN pg_class USING (oid))
            AND NOT EXISTS (SELECT FROM pg_depend own
                WHERE (own.classid, own.objid) = (d.classid, d.objid) AND own.deptype IN ('a', 'i')
                    AND own.refobjid IN (SELECT oid FROM tree))
            AND NOT (classid = 'pg_class'::regclass AND objid IN (SELECT oid FROM tree))
        ORDER BY 1, 2 LIMIT 1) reasons (rank, reason))"""
# `inhdetachpending` is read from JSON because PostgreSQL 13 has no such column.
_IS_PENDING = "coalesce((to_jsonb(i) ->> 'inhdetachpending')::bool, false)"
_PARTITIONS = sa.text(f"""
WITH published AS MATERIALIZED (
    SELECT pubname, relid FROM pg_publication, pg_get_publication_tables(pubname::text)
    WHERE pubdelete)
SELECT c.oid::int8, c.relname, {_NAME}, CAST(:table AS text), pg_get_expr(c.relpartbound, c.oid),
    pg_get_partition_constraintdef(c.oid), pg_get_expr(c.relpartbound, c.oid) = 'DEFAULT',
    {_IS_PENDING}, {_OBSTACLE}
FROM pg_inherits i JOIN pg_class c ON c.oid = inhrelid
WHERE inhparent = to_regclass(:table) AND c.relispartition
    AND (CAST(:oid AS oid) IS NULL OR c.oid = CAST(:oid AS oid)) ORDER BY c.relname""")
_NOT_OWNED = sa.text(f"""
WITH RECURSIVE tree AS (SELECT to_regclass(:table)::oid AS oid
    UNION SELECT inhrelid FROM pg_inherits JOIN tree ON inhparent = tree.oid)
SELECT current_user, {_NAME} FROM tree JOIN pg_class c USING (oid)
WHERE NOT pg_has_role(relowner, 'USAGE') ORDER BY relispartition, relname""")
_HAS_PARTMAN = sa.text("SELECT EXISTS (SELECT FROM pg_extension WHERE extname = 'pg_partman')")
_PLACE = sa.text(f"""
SELECT c.oid::int8, c.relispartition, {_IS_PENDING}
FROM pg_class c LEFT JOIN pg_inherits i ON inhrelid = c.oid WHERE c.oid = to_regclass(:name)""")
_EXISTS = sa.text("SELECT EXISTS (SELECT FROM pg_class WHERE oid = CAST(:oid AS oid))")
_LIMITS = sa.text(
    "SELECT set_config('lock_timeout', :wait, true), set_config('statement_timeout', :left, true)"
)
# How long each try waits for a lock, as a share of `lock_timeout`. Writers queue up behind it, so
# most are short. The last outlasts `deadlock_timeout`, after which autovacuum gives way.
_WAITS = (0.1, 0.1, 0.1, 0.1, 0.1, 0.1, 0.6)
_RANGE = re.compile(r"FOR VALUES FROM \('?(.*?)'?\) TO \('?(.*?)'?\)")
_OUR_CHECK = quoted("sweeper_bound")


class PostgresPartitions(Dialect):
    def partitioner(self, database: DatabaseLike) -> Partitioner:
        return _Partitioner(self, database)


class _Partitioner(Partitioner):
    def __init__(self, dialect: Dialect, database: DatabaseLike) -> None:
        self._dialect = dialect
        self._database = database.in_utc()  # the text of a bound follows the zone and the style

    def range_column(self, table: str) -> str | None:
        found = self._database.rows(_RANGE_COLUMN, {"table": table})
        return found[0][0] if found else None

    def partitions(self, table: str) -> list[Partition]:
        return self._database.read(lambda db: _partitions(db, table))

    def needs_newest(self) -> bool:
        return bool(self._database.value(_HAS_PARTMAN))

    def lacks(self, table: str) -> Iterator[Lack]:
        for role, name in self._database.rows(_NOT_OWNED, {"table": table}):
            fix = f"ALTER TABLE {name} OWNER TO {quoted(role)}"
            yield Lack(f"the role {role} does not own {name}", fix)

    def stamp(self, partition: Partition) -> Stamp:
        return self._database.read(lambda db: _stamp(db, partition))

    def state(self, partition: Partition) -> Literal["attached", "detached", "gone"]:
        def look(db: sa.Connection) -> Literal["attached", "detached", "gone"]:
            if _place(db, partition.parent):  # a dead process's detach may still be committing
                sql.execute(db, f"LOCK ONLY {partition.parent} IN ACCESS SHARE MODE")
            if (place := _place(db, partition.qualified)) is None:
                return "gone"
            _, is_attached, is_pending = place
            return "attached" if is_attached and not is_pending else "detached"

        return self._database.read(look)

    def exists(self, partition: Partition) -> bool:
        return bool(self._database.rows(_EXISTS, {"oid": partition.oid})[0][0])

    def detach(self, partition: Partition, fingerprint: str) -> None:
        parent, database = partition.parent, self._database
        info = self._dialect.table_info(database, parent, None)
        with database.transaction(write=True) as db:
            self._hurry(
                db,
                f"LOCK ONLY {parent} IN ACCESS EXCLUSIVE MODE",
                f"LOCK {partition.qualified} IN ACCESS EXCLUSIVE MODE",
                lambda: self._require_same(db, partition, info, fingerprint),
                f"ALTER TABLE {parent} DETACH PARTITION {partition.qualified}",
            )

    def drop(self, partition: Partition, stamp: Stamp) -> bool:
        with self._database.transaction(write=True) as db:
            sql.execute(db, f"LOCK {partition.qualified} IN ACCESS EXCLUSIVE MODE")
            is_ours = _place(db, partition.qualified) == (partition.oid, False, False)
            if not is_ours or _stamp(db, partition) != stamp:
                return False
            # It locks the tables that its foreign keys refer to. CASCADE would remove others' keys.
            self._hurry(db, f"DROP TABLE {partition.qualified}")
        return True

    def attach(self, partition: Partition) -> None:
        name, parent, check = partition.qualified, partition.parent, partition.check or "true"
        with self._database.transaction(write=True) as db:
            if _place(db, name) == (partition.oid, True, True):
                self._hurry(db, f"ALTER TABLE {parent} DETACH PARTITION {name} FINALIZE")
        with self._database.transaction(write=True) as db:
            # With this proof, ATTACH reads none of its rows while the default partition is locked.
            sql.execute(db, f"ALTER TABLE {name} ADD CONSTRAINT {_OUR_CHECK} CHECK ({check})")
            self._hurry(
                db,
                self.attach_statement(partition),
                f"ALTER TABLE {name} DROP CONSTRAINT {_OUR_CHECK}",
            )

    def attach_statement(self, partition: Partition) -> str:
        attach = f"ATTACH PARTITION {partition.qualified} {partition.bound}"
        return f"ALTER TABLE {partition.parent} {attach}"

    def create_statement(self, table: str, name: str, lower: str | None, upper: str) -> str:
        start = "MINVALUE" if lower is None else f"'{lower}'"
        new = quoted(split_name(table)[0], name)
        return f"CREATE TABLE {new} PARTITION OF {table} FOR VALUES FROM ({start}) TO ('{upper}')"

    def _require_same(
        self, db: sa.Connection, partition: Partition, table: TableInfo | None, fingerprint: str
    ) -> None:
        is_same = table and self._dialect.fingerprint(db, table) == fingerprint
        if not is_same or _partitions(db, partition.parent, partition.oid) != [partition]:
            raise SweeperError(f"{partition.name} or its table was altered during the pass")

    def _hurry(self, db: sa.Connection, *steps: Step) -> None:
        """Take steps whose locks hold others up. A try that is kept waiting lets them all go."""
        database, options = self._database, self._database.options
        for share in _WAITS:
            try:
                with db.begin_nested():
                    _take(db, steps, options.lock_timeout * share, options.lock_timeout)
                return
            except sa.exc.DBAPIError as error:
                ours = self._dialect.translate(database, error.orig or error)
                if not isinstance(ours, Locked | TimedOut):
                    raise
            if options.retry.shutdown.wait(options.lock_timeout * _WAITS[0]):
                break
        raise Locked("other transactions kept the tables that it must lock")


def _take(db: sa.Connection, steps: Sequence[Step], wait: float, total: float) -> None:
    """All steps share `total` seconds, since the server's timeouts start again for each lock."""
    deadline = time.monotonic() + total
    for step in steps:
        left = max(0.001, deadline - time.monotonic())
        db.execute(_LIMITS, {"wait": f"{wait * 1000:.0f}ms", "left": f"{left * 1000:.0f}ms"})
        if isinstance(step, str):
            sql.execute(db, step)
        else:
            step()


def _partitions(db: sa.Connection, table: str, oid: int | None = None) -> list[Partition]:
    rows = db.execute(_PARTITIONS, {"table": table, "oid": oid})
    return [_with_range(Partition(*row)) for row in rows]


def _with_range(partition: Partition) -> Partition:
    if not (found := _RANGE.fullmatch(partition.bound)):
        return partition
    lower, upper = (None if end in ("MINVALUE", "MAXVALUE") else end for end in found.groups())
    return replace(partition, lower=lower, upper=upper)


def _place(db: sa.Connection, name: str) -> tuple[int, bool, bool] | None:
    """A table's oid, whether it is a partition, and whether a detach of it is pending."""
    row = db.execute(_PLACE, {"name": name}).first()
    return (row[0], row[1], row[2]) if row else None


def _stamp(db: sa.Connection, partition: Partition) -> Stamp:
    version = "hashtextextended(concat(tableoid, ctid, xmin), 0)"
    query = f"SELECT count(*), concat(sum({version})) FROM {partition.qualified}"
    count, total = db.execute(sql.query(query)).one()
    return count, total
