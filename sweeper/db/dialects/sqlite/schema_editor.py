"""Changes SQLite tables. A key cannot be altered, so its table is rebuilt from its definition."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import NoReturn

import sqlalchemy as sa

from sweeper.db import lexer
from sweeper.db.dialects.schema_editor import SchemaEditor
from sweeper.db.dialects.sqlite.syntax import SYNTAX
from sweeper.db.protocols import TableLike
from sweeper.db.sql import execute, quoted
from sweeper.errors import SweeperError, Unsupported

_DEFINITIONS = sa.text(
    "SELECT sql FROM sqlite_master WHERE tbl_name = :table COLLATE NOCASE AND sql IS NOT NULL"
    " ORDER BY type <> 'table', rowid"
)
_KEY_WIDTH = sa.text("SELECT count(*) FROM pragma_table_info(:table) WHERE pk")
_STORED_COLUMNS = sa.text("SELECT name FROM pragma_table_info(:table)")  # not generated ones
_REFERENCES = sa.text(
    """SELECT m.name, f."to" FROM sqlite_master m, pragma_foreign_key_list(m.name) f"""
    """ WHERE m.type = 'table' AND f."table" = :table COLLATE NOCASE"""
)
_TEMPORARY = sa.text("SELECT type, name FROM sqlite_temp_master WHERE name NOT GLOB 'sqlite_*'")
# Those that last as long as the connection, and that can be set in a transaction.
_CONNECTION_PRAGMAS = {
    *("analysis_limit", "automatic_index", "busy_timeout", "cache_size", "cache_spill"),
    *("case_sensitive_like", "cell_size_check", "count_changes", "ignore_check_constraints"),
    *("journal_size_limit", "legacy_alter_table", "locking_mode", "max_page_count", "mmap_size"),
    *("query_only", "read_uncommitted", "recursive_triggers", "reverse_unordered_selects"),
    *("secure_delete", "threads", "trusted_schema", "wal_autocheckpoint", "writable_schema"),
}
_KEY_CLAUSE = (
    r"(?:CONSTRAINT \S+ )?PRIMARY KEY (?:\( [^)]*\) |ASC |DESC )?"
    r"(ON CONFLICT \S+ )?(?:AUTOINCREMENT )?"
)


class SQLiteSchemaEditor(SchemaEditor):
    """Foreign keys are off during DDL, so that a table can be rebuilt."""

    def __init__(self, db: sa.Connection, schema: str | None) -> None:
        super().__init__(db, schema)
        self._pragmas: dict[str, object] = {}  # as they were before the script set them

    @contextmanager
    def script(self) -> Iterator[None]:
        before: Counter[tuple[str, str]] = Counter()  # rows that were orphans already may stay
        with suppress(sa.exc.OperationalError):  # a malformed key, which the script may be fixing
            before = self._orphans()
        try:
            yield
        finally:  # a rollback leaves pragmas as they are
            for name, value in self._pragmas.items():
                execute(self.db, f"PRAGMA {name} = {value}")
        for sort, name in self.db.execute(_TEMPORARY).all():
            execute(self.db, f"DROP {sort} IF EXISTS temp.{quoted(name)}")
        if new := self._orphans() - before:
            (child, parent), count = new.most_common(1)[0]
            raise SweeperError(
                f"a foreign key would break: {count} rows of {child} would have no row in {parent}"
            )

    def _orphans(self) -> Counter[tuple[str, str]]:
        found = self.db.exec_driver_sql("PRAGMA foreign_key_check")
        return Counter((child, parent) for child, _, parent, _ in found)

    def execute(self, statement: str) -> None:
        if statement[:6].upper() == "PRAGMA":
            named = {token.value.lower() for token in lexer.code(statement, SYNTAX)[:4]}
            for name in (named & _CONNECTION_PRAGMAS) - self._pragmas.keys():
                # case_sensitive_like cannot be read, and is off.
                found = self.db.exec_driver_sql(f"PRAGMA {name}")
                self._pragmas[name] = found.scalar() if found.returns_rows else 0
        execute(self.db, statement)

    def describe(self, mentioned_in: str) -> NoReturn:
        raise Unsupported("SQLite has no schemas")

    def watch(self) -> NoReturn:
        raise Unsupported("SQLite has no schemas")

    def lock(self, table: TableLike) -> None:
        """BEGIN IMMEDIATE has locked the whole database already."""

    def key_width(self, table: TableLike) -> int | None:
        width: int | None = self.db.scalar(_KEY_WIDTH, {"table": table.info.name})
        return width

    def widen_key(self, table: TableLike, key: Sequence[str], column: str, value: str) -> None:
        """The rows wait in `<table>_new` while the table is made again under its own name.

        Renaming a new table into place would trip over whatever names the old one: views, other
        tables' triggers, its own checks.
        """
        name, old_key = table.info.name, table.info.primary_key
        rebuilt, aside, about = quoted(name), quoted(f"{name}_new"), {"table": name}
        definition, *dependents = self.db.scalars(_DEFINITIONS, about).all()
        copied = _names([c for c in self.db.scalars(_STORED_COLUMNS, about) if c != column])
        references = self.db.execute(_REFERENCES, about).all()
        referred_to = {target.lower() for _, target in references if target}
        unique = old_key if referred_to.issuperset(c.lower() for c in old_key) else ()
        statements = [
            f"CREATE TABLE {aside} ({copied})",  # with no types, so that no value is converted
            f"INSERT INTO {aside} SELECT {copied} FROM {rebuilt}",
            f"DROP TABLE {rebuilt}",
            f"CREATE TABLE {rebuilt} {_body(definition, key, column, unique)}",
            f"INSERT INTO {rebuilt} ({copied}, {quoted(column)}) SELECT *, {value} FROM {aside}",
            f"DROP TABLE {aside}",
            *dependents,
            # This raises if a child's foreign key has lost the key that it refers to.
            *(f"PRAGMA foreign_key_check({quoted(child)})" for child, _ in references),
        ]
        for statement in statements:
            execute(self.db, statement)


def _body(definition: str, key: Sequence[str], column: str, unique: Sequence[str]) -> str:
    """What follows the table's name in its definition, with the new key in place of the old."""
    definition, conflict = _without_key(definition)
    parts, options = _split(definition)
    columns, constraints, has_column = [], [], False
    for tokens in parts:
        text = definition[tokens[0].start : tokens[-1].end]
        if tokens[0].word in ("CONSTRAINT", "UNIQUE", "CHECK", "FOREIGN"):
            constraints.append(text)
        elif tokens[0].value.lower() == column.lower():
            columns.append(f"{text} NOT NULL")
            has_column = True
        else:
            columns.append(text)
    if not has_column:
        columns.append(f"{quoted(column)} TEXT NOT NULL")
    if unique:
        constraints.append(f"UNIQUE ({_names(unique)})")
    constraints.append(f"PRIMARY KEY ({_names(key)}) {conflict}".strip())
    return "(\n  " + ",\n  ".join(columns + constraints) + f"\n){options}"


def _without_key(definition: str) -> tuple[str, str]:
    """The definition without its primary key and comments, and the key's ON CONFLICT clause."""
    clause, conflict = next(lexer.find(_KEY_CLAUSE, lexer.code(definition, SYNTAX)))
    rest = f"{definition[: clause[0].start]} {definition[clause[-1].end :]}"
    rest = lexer.rewrite(rest, SYNTAX, lambda token: " " if token.kind == "comment" else token.text)
    return rest, " ".join(token.text for token in conflict)


def _split(definition: str) -> tuple[list[list[lexer.Token]], str]:
    """The tokens of each column and constraint, and the options after them."""
    parts: list[list[lexer.Token]] = [[]]
    depth = 0
    for token in lexer.scan(definition, SYNTAX):
        depth -= token.word == ")"
        if token.word == ")" and depth == 0:
            break
        if token.word == "," and depth == 1:
            parts.append([])
        elif depth:
            parts[-1].append(token)
        depth += token.word == "("
    return [part for part in parts if part], definition[token.end :]


def _names(columns: Sequence[str]) -> str:
    return ", ".join(map(quoted, columns))
