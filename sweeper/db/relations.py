"""What else a delete from a table involves: keys that refer to it, triggers and indexes."""

import re
from collections.abc import Sequence
from itertools import dropwhile, groupby

import msgspec
import sqlalchemy as sa

from sweeper.db import lexer
from sweeper.db.database import Database, Row
from sweeper.db.sql import query
from sweeper.db.table_info import Column, TableInfo, quoted

_ON_DELETE = re.compile(r"(?:(?!\b(?:INSERT|UPDATE)\b).)*?\bDELETE\s+ON\b", re.I | re.S)


class ForeignKey(msgspec.Struct, frozen=True):
    """A foreign key of another table, or of the table itself."""

    table: str  # as SQL
    pairs: tuple[tuple[str, str], ...]  # each of its columns, with the one that it refers to
    cascades: bool  # a delete would remove or change its rows
    deletes: bool  # it would remove them


class Part(msgspec.Struct, frozen=True):
    """A table, or one that inherits from it."""

    oid: int  # as `Dialect.part_id` gives it
    name: str  # as SQL, with its schema only where that is not the table's
    qualified: str
    is_partitioned: bool
    is_wider: bool  # it has columns that the table lacks
    diverted_by: str | None  # a rule or a routing trigger that sends its inserts elsewhere


def table_names(database: Database) -> list[str]:
    """The names of the user's tables, as SQL."""
    return [quoted(*row) for row in database.rows(sa.text(database.dialect.catalog.tables))]


def references(database: Database, info: TableInfo) -> list[ForeignKey]:
    """The foreign keys that refer to the table."""
    keys = groupby(
        _ask(database, database.dialect.catalog.references, info), lambda row: (*row[:4], row[6])
    )
    found = [
        ForeignKey(quoted(schema, table), tuple((r[4], r[5]) for r in rows), *map(bool, effects))
        for (schema, table, _, *effects), rows in keys
    ]
    return list(dict.fromkeys(found))


def triggers(database: Database, info: TableInfo) -> list[str]:
    """The names of the table's triggers, or at least of all that a delete or an update fires."""
    return [name for name, _ in _ask(database, database.dialect.catalog.triggers, info)]


def delete_triggers(database: Database, info: TableInfo) -> list[str]:
    """The names of the triggers that a delete from the table fires."""
    triggers = _ask(database, database.dialect.catalog.triggers, info)
    syntax = database.dialect.syntax
    return [name for name, text in triggers if _ON_DELETE.match(lexer.bare(text, syntax))]


def inheritance(database: Database, info: TableInfo) -> list[Part]:
    """The table, and then all that inherit from it. Empty if the database has no inheritance."""
    text = database.dialect.catalog.inheritance
    return [Part(*row) for row in _ask(database, text, info)] if text else []


def has_own_rows(database: Database, part: Part) -> bool:
    """Whether it has any rows beside those of the tables that inherit from it."""
    only = "" if part.is_partitioned else "ONLY"
    return bool(database.rows(query(f"SELECT 1 FROM {only} {part.qualified}", limit=1)))


def unenforced(database: Database, info: TableInfo) -> dict[str, str]:
    """The constraints that stored rows may break, each with SQL that is true of such a row."""
    found, own = {}, quoted(info.schema, info.name)
    keys = groupby(_ask(database, database.dialect.catalog.unenforced, info), lambda row: row[:4])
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
    leading = _ask(database, database.dialect.catalog.leading_columns, info)
    return any(name in columns for (name,) in leading)


def is_in_an_index(database: Database, info: TableInfo, column: str) -> bool:
    """Whether some index has the column, among its keys or in its WHERE."""
    for (text,) in _ask(database, database.dialect.catalog.indexes, info):
        tokens = lexer.code(text or "", database.dialect.syntax)
        keys_and_where = dropwhile(lambda token: token.word != "(", tokens)
        if column.lower() in (t.value.lower() for t in keys_and_where if t.kind != "string"):
            return True
    return False


def reuses_ids(database: Database, info: TableInfo, column: Column) -> bool:
    """Whether a deleted row's automatic id may be given to a new row."""
    return database.dialect.reuses_ids(database, info, column)


def create_index(database: Database, info: TableInfo, columns: Sequence[str]) -> str:
    """The CREATE INDEX statement for an operator to run. Sweeper never runs it."""
    return database.dialect.create_index(database, info, columns)


def _ask(database: Database, text: str, info: TableInfo) -> Sequence[Row]:
    names = {"name": info.name, "qualified": quoted(info.schema, info.name)}
    return database.rows(sa.text(text), names)
