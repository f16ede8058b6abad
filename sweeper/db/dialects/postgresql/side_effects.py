"""Finds what PostgreSQL's triggers and rules do on a delete, from its statistics and locks."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import sqlalchemy as sa

from sweeper.db import lexer
from sweeper.db.dialects.base import Dialect
from sweeper.db.dialects.large_objects import LARGE_OBJECTS
from sweeper.db.protocols import DatabaseLike
from sweeper.db.table_info import TableInfo, quoted
from sweeper.errors import SweeperError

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
_NAME = r'(?:"|[^\W\d]\S*) '
_TARGET = (
    rf"(?:DELETE FROM|UPDATE|TRUNCATE(?: TABLE)?|MERGE INTO) (?:ONLY )?({_NAME}(?:\. {_NAME})?)"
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
# What this connection has deleted from and inserted into each table, its partitions included.
_DELETED_AND_INSERTED = sa.text("""
SELECT nspname, relname, deleted, inserted FROM (
    SELECT coalesce(pg_partition_root(relid), relid) AS oid, sum(n_tup_del)::bigint AS deleted,
        sum(n_tup_ins)::bigint AS inserted
    FROM pg_stat_xact_user_tables WHERE n_tup_del + n_tup_ins > 0 GROUP BY 1) changes
JOIN pg_class c USING (oid) JOIN pg_namespace n ON n.oid = relnamespace
""")


class PostgresSideEffects(Dialect):
    deletes_through_views = True

    def has_side_effects(self, database: DatabaseLike, tables: Sequence[TableInfo]) -> bool:
        return bool(database.rows(_BODIES, _names(tables)))

    def foresee_side_effects(
        self, database: DatabaseLike, tables: Sequence[TableInfo]
    ) -> list[str]:
        # This goes by the text of the triggers, so it misses dynamic SQL.
        bodies = database.rows(_BODIES, _names(tables))
        targets = [target for (body,) in bodies for target in _targets(body, self.syntax)]
        others = database.rows(_OTHER_TABLES, _names(tables) | {"targets": targets})
        return [name for (name,) in others]

    @contextmanager
    def count_changes(
        self, db: sa.Connection, tables: Sequence[TableInfo], updated: Mapping[TableInfo, list[str]]
    ) -> Iterator[Counter[str]]:
        tables = list(dict.fromkeys([*tables, *updated]))

        def counters() -> Counter[str]:
            found: Counter[str] = Counter()
            for place, name, rows in db.execute(_COUNTERS, _names(tables)):
                found[str(tables[place - 1]) if place else name] += rows
            return found

        _require_counters(db, tables[0])
        changed: Counter[str] = Counter()
        before = counters()
        yield changed
        self.check_deferred(db)
        changed.update(counters() - before)
        changed.update(db.scalars(_UNCOUNTED).all())

    @contextmanager
    def count_losses(self, db: sa.Connection, table: TableInfo) -> Iterator[dict[str, int]]:
        _require_counters(db, table)
        before = {quoted(*row[:2]): row[2:] for row in db.execute(_DELETED_AND_INSERTED)}
        losses: dict[str, int] = {}
        yield losses
        for schema, name, deleted, inserted in db.execute(_DELETED_AND_INSERTED):
            deleted_before, inserted_before = before.get(quoted(schema, name), (0, 0))
            if deleted != deleted_before:
                losses[quoted(schema, name)] = deleted - deleted_before - inserted + inserted_before


def _require_counters(db: sa.Connection, table: TableInfo) -> None:
    if db.scalar(sa.select(sa.func.current_setting("track_counts"))) != "on":
        raise SweeperError(
            f"what a delete from {table} sets off cannot be checked; set track_counts = on in"
            " PostgreSQL"
        )


def _targets(body: str, syntax: lexer.Syntax) -> Iterator[str]:
    """The tables that a routine changes, even in strings, which it may execute."""
    tokens = lexer.code(body, syntax)
    strings = [lexer.code(token.value, syntax) for token in tokens if token.kind == "string"]
    for code in (tokens, *strings):
        for _, name in lexer.find(_TARGET, code):
            if all(token.value for token in name):  # `""` is no name
                yield "".join(token.text for token in name)


def _names(tables: Sequence[TableInfo]) -> dict[str, list[str]]:
    return {"names": [quoted(info.schema, info.name) for info in tables]}
