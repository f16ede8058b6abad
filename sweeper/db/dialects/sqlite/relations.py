"""SQLite's keys, triggers, indexes and rights."""

import re
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import sqlalchemy as sa

from sweeper.db.dialects.base import CatalogQueries, Dialect, TypeFacts
from sweeper.db.dialects.rights import Lack, Privilege, Verb, on_path
from sweeper.db.dialects.sqlite.connections import driver_of
from sweeper.db.lexer import bare
from sweeper.db.protocols import DatabaseLike
from sweeper.db.table_info import Column, TableInfo, quoted

_QUERIES = CatalogQueries(
    tables="""
        SELECT NULL, name FROM sqlite_master
        WHERE type = 'table' AND name NOT GLOB 'sqlite_*' ORDER BY name""",
    references="""
        SELECT NULL, m.name, f.id, f.on_delete NOT IN ('NO ACTION', 'RESTRICT'), f."from",
            coalesce(f."to", (SELECT name FROM pragma_table_info(:name) WHERE pk = f.seq + 1)),
            f.on_delete = 'CASCADE'
        FROM sqlite_master m, pragma_foreign_key_list(m.name) f
        WHERE m.type = 'table' AND f."table" = :name COLLATE NOCASE ORDER BY m.name, f.id, f.seq""",
    triggers="""
        SELECT name, sql FROM sqlite_master
        WHERE type = 'trigger' AND tbl_name = :name COLLATE NOCASE ORDER BY name""",
    inheritance=None,
    # SQLite enforces foreign keys only for connections that ask.
    unenforced="""
        SELECT 'foreign key ' || f.id, NULL, NULL, f."table", f."from",
            coalesce(f."to", (SELECT name FROM pragma_table_info(f."table") WHERE pk = f.seq + 1))
        FROM pragma_foreign_key_list(:name) f ORDER BY f.id, f.seq""",
    leading_columns="""
        SELECT c.name FROM pragma_index_list(:name) i, pragma_index_info(i.name) c WHERE c.seqno = 0
        UNION SELECT name FROM pragma_table_info(:name) WHERE pk = 1""",
    indexes="""SELECT sql FROM sqlite_master WHERE type = 'index' AND tbl_name = :name""",
)
_DEFINITION = sa.text("SELECT sql FROM sqlite_master WHERE type = 'table' AND name = :name")
_NEVER_REUSES = re.compile(r"\b(AUTOINCREMENT|WITHOUT\s+ROWID)\b", re.I)
_MAKE_IT_COMPILE = (
    "change the index, column, key, check or trigger that needs it, or leave this table to the app:"
    " only the app has its own collations, functions and modules"
)


class SQLiteRelations(Dialect):
    catalog = _QUERIES
    schemas = None

    def type_facts(self, database: DatabaseLike, column: Column) -> TypeFacts:
        return TypeFacts(forbids_null=False, can_hold_time=True)

    def reuses_ids(self, database: DatabaseLike, table: TableInfo, column: Column) -> bool:
        is_row_id = table.primary_key == (column.name,) and column.type.upper() == "INTEGER"
        if not is_row_id:
            return False
        definitions = database.rows(_DEFINITION, {"name": table.name})
        return not any(_NEVER_REUSES.search(bare(text, self.syntax)) for (text,) in definitions)

    def create_index(self, database: DatabaseLike, table: TableInfo, columns: Sequence[str]) -> str:
        name = quoted("_".join([table.name, *columns, "idx"]))
        return f"CREATE INDEX {name} ON {quoted(table.name)} ({', '.join(map(quoted, columns))})"

    def lacks_to_write(self, database: DatabaseLike) -> Iterator[Lack]:
        path = Path(database.url.address)
        if path.exists():
            yield from on_path(path)
        yield from on_path(path.parent)  # its journal goes there

    def lacks_on_table(
        self, database: DatabaseLike, table: TableInfo, privilege: Privilege, columns: Sequence[str]
    ) -> Iterable[Lack]:
        return ()  # there are no roles

    def change_obstacle(
        self, database: DatabaseLike, table: TableInfo, verb: Verb, columns: Sequence[str] = ()
    ) -> Lack | None:
        name, nulls = quoted(table.name), ", ".join(f"{quoted(each)} = NULL" for each in columns)
        change = {
            "INSERT": f"INSERT INTO {name} DEFAULT VALUES",
            "UPDATE": f"UPDATE {name} SET {nulls} WHERE random()",
            # With no WHERE, a delete would empty the indexes without working out their keys.
            "DELETE": f"DELETE FROM {name} WHERE random()",
        }[verb]

        def compile_change(db: sa.Connection) -> Lack | None:
            driver = driver_of(db)
            driver.execute("PRAGMA foreign_keys = ON")  # as in a write, so cascades compile too
            try:
                driver.execute(f"EXPLAIN {change}").close()
            except sqlite3.OperationalError as error:
                if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_ERROR:
                    raise
                return Lack(str(error), _MAKE_IT_COMPILE)
            return None

        return database.read(compile_change)

    def lacks_to_create(self, database: DatabaseLike, schema: str | None) -> Iterable[Lack]:
        return ()
