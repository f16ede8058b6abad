"""What else a delete from a table involves: keys that refer to it, triggers and indexes."""

import re
from collections.abc import Sequence
from itertools import groupby

import msgspec
import sqlalchemy as sa

from sweeper.db.database import Database, Row
from sweeper.db.sql import bare, query
from sweeper.db.table_info import Column, TableInfo, quoted

# The table, with its partitions and the tables that inherit from it.
_TREE = """WITH RECURSIVE tree AS (SELECT to_regclass(:name)::oid AS oid
    UNION SELECT inhrelid FROM pg_inherits JOIN tree ON inhparent = tree.oid)"""

# Each gives a key's schema, table, number, whether it cascades, one pair of columns, and
# whether it cascades by deleting.
_REFERENCES = {
    "sqlite": """
        SELECT NULL, m.name, f.id, f.on_delete NOT IN ('NO ACTION', 'RESTRICT'), f."from",
            coalesce(f."to", (SELECT name FROM pragma_table_info(:name) WHERE pk = f.seq + 1)),
            f.on_delete = 'CASCADE'
        FROM sqlite_master m, pragma_foreign_key_list(m.name) f
        WHERE m.type = 'table' AND f."table" = :name COLLATE NOCASE ORDER BY m.name, f.id, f.seq""",
    # A partition's copy of its table's key is left out. A key to one of our partitions is not.
    "postgresql": f"""{_TREE}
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
# Partitions are left out, since an insert into their table finds the right one.
_INHERITANCE = {
    "postgresql": rf"""{_TREE}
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
        FROM tree JOIN pg_class c USING (oid) JOIN pg_class top ON top.oid = to_regclass(:name)
        WHERE c.oid = top.oid OR NOT c.relispartition ORDER BY c.oid <> top.oid, 2"""
}
# Each gives a constraint's name, and then its CHECK, or the schema and table that it refers to
# with one pair of columns. SQLite enforces foreign keys only for connections that ask.
_UNENFORCED = {
    "sqlite": """
        SELECT 'foreign key ' || f.id, NULL, NULL, f."table", f."from",
            coalesce(f."to", (SELECT name FROM pragma_table_info(f."table") WHERE pk = f.seq + 1))
        FROM pragma_foreign_key_list(:name) f ORDER BY f.id, f.seq""",
    "postgresql": """
        SELECT conname, pg_get_expr(conbin, conrelid), nspname, relname, f.attname, p.attname
        FROM pg_constraint c LEFT JOIN pg_class t ON t.oid = confrelid
        LEFT JOIN pg_namespace n ON n.oid = relnamespace
        LEFT JOIN unnest(conkey, confkey) k (own, theirs) ON contype = 'f'
        LEFT JOIN pg_attribute f ON f.attrelid = conrelid AND f.attnum = k.own
        LEFT JOIN pg_attribute p ON p.attrelid = confrelid AND p.attnum = k.theirs
        WHERE conrelid = to_regclass(:name) AND contype IN ('c', 'f') AND NOT convalidated
            AND conparentid = 0 ORDER BY 1""",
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
_INDEXES = {
    "sqlite": "SELECT sql FROM sqlite_master WHERE type = 'index' AND tbl_name = :name",
    "postgresql": """
        SELECT pg_get_indexdef(indexrelid) FROM pg_index
        WHERE indrelid = to_regclass(:name) AND indisvalid""",
}
_DEFINITION = {"sqlite": "SELECT sql FROM sqlite_master WHERE type = 'table' AND name = :name"}
# The user's own: not the system's, an extension's or a partition.
_TABLES = {
    "sqlite": """
        SELECT NULL, name FROM sqlite_master
        WHERE type = 'table' AND name NOT GLOB 'sqlite_*' ORDER BY name""",
    "postgresql": """
        SELECT nspname, relname FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
        WHERE relkind IN ('r', 'p') AND NOT relispartition
            AND nspname !~ '^(pg_|information_schema$)' AND NOT EXISTS (SELECT FROM pg_depend
                WHERE classid = 'pg_class'::regclass AND objid = c.oid AND deptype = 'e')
        ORDER BY nspname <> 'public', nspname, relname""",
}


class Reference(msgspec.Struct, frozen=True):
    """A foreign key of another table, or of the table itself."""

    table: str  # as SQL
    pairs: tuple[tuple[str, str], ...]  # each of its columns, with the one that it refers to
    cascades: bool  # a delete would remove or change its rows
    deletes: bool  # it would remove them


class Part(msgspec.Struct, frozen=True):
    """A table, or one that inherits from it."""

    oid: int
    name: str  # as SQL, with its schema only where that is not the table's
    qualified: str
    is_partitioned: bool
    is_wider: bool  # it has columns that the table lacks
    diverted_by: str | None  # a rule or a routing trigger that sends its inserts elsewhere


def table_names(database: Database) -> list[str]:
    """As SQL."""
    return [quoted(*row) for row in database.rows(sa.text(_TABLES[database.url.dialect]))]


def references(database: Database, info: TableInfo) -> list[Reference]:
    keys = groupby(_ask(_REFERENCES, database, info), lambda row: (*row[:4], row[6]))
    found = [
        Reference(quoted(schema, table), tuple((r[4], r[5]) for r in rows), *map(bool, effects))
        for (schema, table, _, *effects), rows in keys
    ]
    return list(dict.fromkeys(found))


def delete_triggers(database: Database, info: TableInfo) -> list[str]:
    return [name for name, text in _ask(_TRIGGERS, database, info) if _ON_DELETE.match(bare(text))]


def inheritance(database: Database, info: TableInfo) -> list[Part]:
    """The table, and then all that inherit from it. SQLite has none of these."""
    if info.dialect not in _INHERITANCE:
        return []
    return [Part(*row) for row in _ask(_INHERITANCE, database, info)]


def has_own_rows(database: Database, part: Part) -> bool:
    """Whether it has any rows beside those of the tables that inherit from it."""
    only = "" if part.is_partitioned else "ONLY"
    return bool(database.rows(query(f"SELECT 1 FROM {only} {part.qualified}", limit=1)))


def unenforced(database: Database, info: TableInfo) -> dict[str, str]:
    """The constraints that stored rows may break, each with SQL that is true of such a row."""
    found, own = {}, quoted(info.schema, info.name)
    keys = groupby(_ask(_UNENFORCED, database, info), lambda row: row[:4])
    for (name, check, schema, table), rows in keys:
        if check:
            found[name] = f"({check}) IS FALSE"
            continue
        pairs = [(f"{own}.{quoted(row[4])}", f"theirs.{quoted(row[5])}") for row in rows]
        given = " AND ".join(f"{mine} IS NOT NULL" for mine, _ in pairs)
        same = " AND ".join(f"{theirs} = {mine}" for mine, theirs in pairs)
        parent = f"SELECT 1 FROM {quoted(schema, table)} AS theirs WHERE {same}"
        found[name] = f"{given} AND NOT EXISTS ({parent})"
    return found


def is_indexed(database: Database, info: TableInfo, columns: Sequence[str]) -> bool:
    """Whether some index begins with one of the columns."""
    return any(row[0] in columns for row in _ask(_LEADING_COLUMNS, database, info))


def is_in_an_index(database: Database, info: TableInfo, column: str) -> bool:
    """Whether some index has the column, among its keys or in its WHERE."""
    word = re.compile(rf"(?<!\w){re.escape(column)}(?!\w)", re.I)
    texts = (text or "" for (text,) in _ask(_INDEXES, database, info))
    return any(word.search(text.partition("(")[2]) for text in texts)


def reuses_ids(database: Database, info: TableInfo, column: Column) -> bool:
    """Whether a deleted row's value comes again, as SQLite's own row ids do."""
    automatic = info.primary_key == (column.name,) and column.type.upper() == "INTEGER"
    if info.dialect != "sqlite" or not automatic:
        return False
    definitions = _ask(_DEFINITION, database, info)
    never = re.compile(r"\b(AUTOINCREMENT|WITHOUT\s+ROWID)\b", re.I)
    return not any(never.search(bare(text)) for (text,) in definitions)


def create_index(database: Database, info: TableInfo, columns: Sequence[str]) -> str:
    """The statement for an operator to run. The sweeper never does."""
    target = f"ON {quoted(info.schema, info.name)} ({', '.join(map(quoted, columns))})"
    if info.dialect == "sqlite":
        return f"CREATE INDEX {quoted('_'.join([info.name, *columns, 'idx']))} {target}"
    # PostgreSQL finds a free name itself, and cannot index a partitioned table concurrently.
    ((partitioned,),) = _ask(_PARTITIONED, database, info)
    return f"CREATE INDEX {target}" if partitioned else f"CREATE INDEX CONCURRENTLY {target}"


def _ask(queries: dict[str, str], database: Database, info: TableInfo) -> Sequence[Row]:
    name = info.name if info.dialect == "sqlite" else quoted(info.schema, info.name)
    return database.rows(sa.text(queries[info.dialect]), {"name": name})
