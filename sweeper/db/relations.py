"""What else a delete from a table involves: keys that refer to it, triggers and indexes."""

import re
from collections.abc import Sequence
from itertools import groupby

import msgspec
import sqlalchemy as sa

from sweeper.db.database import Database, Row
from sweeper.db.shape import Shape, quoted
from sweeper.db.sql import bare

# The table, with its partitions and the tables that inherit from it.
_TREE = """WITH RECURSIVE tree AS (SELECT to_regclass(:name)::oid AS oid
    UNION SELECT inhrelid FROM pg_inherits JOIN tree ON inhparent = tree.oid)"""

# Each gives a key's schema, table, number, whether it cascades, and then one pair of columns.
_REFERENCES = {
    "sqlite": """
        SELECT NULL, m.name, f.id, f.on_delete NOT IN ('NO ACTION', 'RESTRICT'), f."from",
            coalesce(f."to", (SELECT name FROM pragma_table_info(:name) WHERE pk = f.seq + 1))
        FROM sqlite_master m, pragma_foreign_key_list(m.name) f
        WHERE m.type = 'table' AND f."table" = :name COLLATE NOCASE ORDER BY m.name, f.id, f.seq""",
    # A partition's copy of its table's key is left out. A key to one of our partitions is not.
    "postgresql": f"""{_TREE}
        SELECT n.nspname, t.relname, c.oid, c.confdeltype NOT IN ('a', 'r'), f.attname, p.attname
        FROM pg_constraint c JOIN pg_class t ON t.oid = c.conrelid
        JOIN pg_namespace n ON n.oid = t.relnamespace
        CROSS JOIN unnest(c.conkey, c.confkey) WITH ORDINALITY k (own, theirs, place)
        JOIN pg_attribute f ON f.attrelid = c.conrelid AND f.attnum = k.own
        JOIN pg_attribute p ON p.attrelid = c.confrelid AND p.attnum = k.theirs
        WHERE c.contype = 'f' AND c.confrelid IN (SELECT oid FROM tree) AND NOT EXISTS (
            SELECT FROM pg_constraint o WHERE o.oid = c.conparentid AND o.confrelid = c.confrelid)
        ORDER BY 1, 2, 3, k.place""",
}
# Each gives a name, and SQL in which the first event named is the one that fires the trigger.
_TRIGGERS = {
    "sqlite": """
        SELECT name, sql FROM sqlite_master
        WHERE type = 'trigger' AND tbl_name = :name COLLATE NOCASE ORDER BY name""",
    "postgresql": f"""{_TREE}
        SELECT DISTINCT tgname, 'DELETE ON' FROM pg_trigger WHERE tgrelid IN (SELECT oid FROM tree)
            AND NOT tgisinternal AND tgtype & 8 <> 0 AND tgenabled <> 'D' ORDER BY tgname""",
}
_ON_DELETE = re.compile(r"(?:(?!\b(?:INSERT|UPDATE)\b).)*?\bDELETE\s+ON\b", re.I | re.S)
_PARTITIONED = {"postgresql": "SELECT relkind = 'p' FROM pg_class WHERE oid = to_regclass(:name)"}
_LEADING_COLUMNS = {
    "sqlite": """
        SELECT c.name FROM pragma_index_list(:name) i, pragma_index_info(i.name) c WHERE c.seqno = 0
        UNION SELECT name FROM pragma_table_info(:name) WHERE pk = 1""",
    "postgresql": """
        SELECT a.attname FROM pg_index i
        JOIN pg_attribute a ON a.attrelid = i.indrelid AND a.attnum = i.indkey[0]
        WHERE i.indrelid = to_regclass(:name) AND i.indisvalid""",
}


class Reference(msgspec.Struct, frozen=True):
    """A foreign key of another table, or of the table itself."""

    table: str  # as SQL
    pairs: tuple[tuple[str, str], ...]  # each of its columns, with the one that it refers to
    cascades: bool  # a delete would remove or change its rows


def references(database: Database, shape: Shape) -> list[Reference]:
    keys = groupby(_ask(_REFERENCES, database, shape), lambda row: tuple(row[:4]))
    found = [
        Reference(quoted(schema, table), tuple((r[4], r[5]) for r in rows), bool(cascades))
        for (schema, table, _, cascades), rows in keys
    ]
    return list(dict.fromkeys(found))


def delete_triggers(database: Database, shape: Shape) -> list[str]:
    return [name for name, text in _ask(_TRIGGERS, database, shape) if _ON_DELETE.match(bare(text))]


def is_indexed(database: Database, shape: Shape, columns: Sequence[str]) -> bool:
    """Whether some index begins with one of the columns."""
    return any(row[0] in columns for row in _ask(_LEADING_COLUMNS, database, shape))


def create_index(database: Database, shape: Shape, columns: Sequence[str]) -> str:
    """The statement for an operator to run. The sweeper never does."""
    target = f"ON {quoted(shape.schema, shape.name)} ({', '.join(map(quoted, columns))})"
    if shape.dialect == "sqlite":
        return f"CREATE INDEX {quoted('_'.join([shape.name, *columns, 'idx']))} {target}"
    # PostgreSQL finds a free name itself, and cannot index a partitioned table concurrently.
    ((partitioned,),) = _ask(_PARTITIONED, database, shape)
    return f"CREATE INDEX {target}" if partitioned else f"CREATE INDEX CONCURRENTLY {target}"


def _ask(queries: dict[str, str], database: Database, shape: Shape) -> Sequence[Row]:
    name = shape.name if shape.dialect == "sqlite" else quoted(shape.schema, shape.name)
    return database.rows(sa.text(queries[shape.dialect]), {"name": name})
