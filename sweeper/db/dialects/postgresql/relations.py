"""PostgreSQL's keys, triggers, indexes, types and schemas."""

import re
from collections.abc import Sequence

import sqlalchemy as sa

from sweeper.db.dialects.base import CatalogQueries, Dialect, SchemaCatalog, TypeFacts
from sweeper.db.protocols import DatabaseLike
from sweeper.db.table_info import Column, TableInfo, quoted

# The table, with its partitions and the tables that inherit from it.
_TREE = """WITH RECURSIVE tree AS (SELECT to_regclass(:qualified)::oid AS oid
    UNION SELECT inhrelid FROM pg_inherits JOIN tree ON inhparent = tree.oid)"""

_QUERIES = CatalogQueries(
    # Not the system's, an extension's or a partition.
    tables="""
        SELECT nspname, relname FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
        WHERE relkind IN ('r', 'p') AND NOT relispartition
            AND nspname !~ '^(pg_|information_schema$)' AND NOT EXISTS (SELECT FROM pg_depend
                WHERE classid = 'pg_class'::regclass AND objid = c.oid AND deptype = 'e')
        ORDER BY nspname <> 'public', nspname, relname""",
    # A partition's copy of its table's key is left out. A key to one of our partitions is not.
    references=f"""{_TREE}
        SELECT n.nspname, t.relname, c.oid, c.confdeltype NOT IN ('a', 'r'), f.attname, p.attname,
            c.confdeltype = 'c'
        FROM pg_constraint c JOIN pg_class t ON t.oid = c.conrelid
        JOIN pg_namespace n ON n.oid = t.relnamespace
        CROSS JOIN unnest(c.conkey, c.confkey) WITH ORDINALITY k (own, theirs, place)
        JOIN pg_attribute f ON f.attrelid = c.conrelid AND f.attnum = k.own
        JOIN pg_attribute p ON p.attrelid = c.confrelid AND p.attnum = k.theirs
        WHERE c.contype = 'f' AND c.confrelid IN (SELECT oid FROM tree) AND NOT EXISTS (
            SELECT FROM pg_constraint o WHERE o.oid = c.conparentid AND o.confrelid = c.confrelid)
        ORDER BY 1, 2, 3, k.place""",
    triggers=f"""{_TREE}
        SELECT DISTINCT tgname, CASE WHEN tgtype & 8 <> 0 THEN 'DELETE ON' ELSE 'UPDATE ON' END
        FROM pg_trigger WHERE tgrelid IN (SELECT oid FROM tree)
            AND NOT tgisinternal AND tgtype & 24 <> 0 AND tgenabled <> 'D' ORDER BY tgname""",
    # Partitions are left out, since an insert into their table finds the right one.
    inheritance=rf"""{_TREE}
        SELECT c.oid::int8, concat(nullif(c.relnamespace, top.relnamespace)::regnamespace || '.',
                quote_ident(c.relname)),
            concat(c.relnamespace::regnamespace, '.', quote_ident(c.relname)), c.relkind = 'p',
            c.oid <> top.oid AND EXISTS (SELECT FROM pg_attribute
                WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped AND attname NOT IN (
                    SELECT attname FROM pg_attribute WHERE attrelid = top.oid)),
            (SELECT 'the rule ' || rulename FROM pg_rewrite
                WHERE ev_class = c.oid AND ev_type = '3' AND is_instead AND ev_enabled <> 'D'
            UNION SELECT 'the trigger ' || tgname FROM pg_trigger JOIN pg_proc p ON p.oid = tgfoid
                WHERE tgrelid = c.oid AND tgtype & 7 = 7 AND tgenabled <> 'D' AND c.relkind = 'r'
                AND prosrc ~* '\mreturn\s+null\M' AND prosrc ~* '\m(insert\s+into|execute)\M'
                AND c.oid IN (SELECT inhparent FROM pg_inherits)
            ORDER BY 1 LIMIT 1)
        FROM tree JOIN pg_class c USING (oid) JOIN pg_class top ON top.oid = to_regclass(:qualified)
        WHERE c.oid = top.oid OR NOT c.relispartition ORDER BY c.oid <> top.oid, 2""",
    unenforced="""
        SELECT conname, pg_get_expr(conbin, conrelid), nspname, relname, f.attname, p.attname
        FROM pg_constraint c LEFT JOIN pg_class t ON t.oid = confrelid
        LEFT JOIN pg_namespace n ON n.oid = relnamespace
        LEFT JOIN unnest(conkey, confkey) k (own, theirs) ON contype = 'f'
        LEFT JOIN pg_attribute f ON f.attrelid = conrelid AND f.attnum = k.own
        LEFT JOIN pg_attribute p ON p.attrelid = confrelid AND p.attnum = k.theirs
        WHERE conrelid = to_regclass(:qualified) AND contype IN ('c', 'f') AND NOT convalidated
            AND conparentid = 0 ORDER BY 1""",
    leading_columns="""
        SELECT a.attname FROM pg_index i
        JOIN pg_attribute a ON a.attrelid = i.indrelid AND a.attnum = i.indkey[0]
        WHERE i.indrelid = to_regclass(:qualified) AND i.indisvalid""",
    indexes="""
        SELECT pg_get_indexdef(indexrelid) FROM pg_index
        WHERE indrelid = to_regclass(:qualified) AND indisvalid""",
)
_IS_PARTITIONED = sa.text("SELECT relkind = 'p' FROM pg_class WHERE oid = to_regclass(:name)")
_USUAL_TYPE = re.compile(r"timestamp.*zone|date|text|bigint|integer|character varying.*|numeric.*")
# Follows a type through any domains.
_TYPE_FACTS = sa.text("""
WITH RECURSIVE chain AS (SELECT to_regtype(:name)::oid AS oid
    UNION SELECT typbasetype FROM pg_type JOIN chain USING (oid))
SELECT bool_or(typnotnull), bool_and(typcategory IN ('D', 'S', 'N') AND typname <> 'int2')
FROM pg_type JOIN chain USING (oid)""")


class PostgresRelations(Dialect):
    catalog = _QUERIES
    schemas = SchemaCatalog(
        default="public",
        system=frozenset({"pg_temp", "pg_catalog", "information_schema"}),
        table="pg_catalog.pg_namespace",
        name_column="nspname",
        with_tables=(
            "SELECT nspname FROM pg_namespace WHERE oid IN (SELECT relnamespace FROM pg_class)"
        ),
        has_table="oid IN (SELECT relnamespace FROM pg_class WHERE relname = {})",
    )

    def type_facts(self, database: DatabaseLike, column: Column) -> TypeFacts:
        if _USUAL_TYPE.fullmatch(column.type):  # saves a query for each store
            return TypeFacts(forbids_null=False, can_hold_time=True)
        return TypeFacts(*database.rows(_TYPE_FACTS, {"name": column.type})[0])

    def reuses_ids(self, database: DatabaseLike, table: TableInfo, column: Column) -> bool:
        return False

    def create_index(self, database: DatabaseLike, table: TableInfo, columns: Sequence[str]) -> str:
        # PostgreSQL finds a free name itself, and cannot index a partitioned table concurrently.
        name = quoted(table.schema, table.name)
        ((partitioned,),) = database.rows(_IS_PARTITIONED, {"name": name})
        create = "CREATE INDEX" if partitioned else "CREATE INDEX CONCURRENTLY"
        return f"{create} ON {name} ({', '.join(map(quoted, columns))})"
