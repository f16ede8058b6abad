"""SQLite cannot change a key, so the table is rebuilt from its own definition."""

import re

import sqlalchemy as sa

from sweeper import Table, sql

from .rekeying import Rekeying

_QUOTED = r"""'(?:[^']|'')*'|"(?:[^"]|"")*"|`(?:[^`]|``)*`|\[[^\]]*\]"""
_TOKEN = re.compile(rf"{_QUOTED}|--[^\n]*|/\*.*?(?:\*/|\Z)|\w+|.", re.S)
_KEY_CLAUSE = re.compile(
    rf"(?:\bCONSTRAINT\s*(?:{_QUOTED}|\w+)\s*)?\bPRIMARY\s+KEY\b"
    rf"(?:\s*\((?:{_QUOTED}|[^)])*\)|\s+(?:ASC|DESC)\b)?"
    rf"(?P<conflict>\s*\bON\s+CONFLICT\s+\w+)?(?:\s*\bAUTOINCREMENT\b)?|(?P<text>{_QUOTED})",
    re.I,
)
_CONSTRAINT = re.compile(r"(?:CONSTRAINT|UNIQUE|CHECK|FOREIGN)\b", re.I)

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


def lock(connection: sa.Connection, table: Table) -> None:
    """BEGIN IMMEDIATE has locked the whole database already."""


def key_width(connection: sa.Connection, table: Table) -> int | None:
    width: int | None = connection.scalar(_KEY_WIDTH, {"table": table.info.name})
    return width


def rekey(connection: sa.Connection, change: Rekeying) -> None:
    """The rows wait in `<table>_new` while the table is made again under its own name.

    Renaming a new table into place would trip over whatever names the old one: views, other
    tables' triggers, its own checks.
    """
    name = change.table.info.name
    table, aside, about = sql.quoted(name), sql.quoted(f"{name}_new"), {"table": name}
    definition, *dependents = connection.scalars(_DEFINITIONS, about).all()
    stored = connection.scalars(_STORED_COLUMNS, about)
    copied = ", ".join(sql.quoted(column) for column in stored if column != change.kind_name)
    references = connection.execute(_REFERENCES, about).all()
    operation = change.table.column("schedule_op").name.lower()
    referred_to = any(column and column.lower() == operation for _, column in references)
    statements = [
        f"CREATE TABLE {aside} ({copied})",  # with no types, so that no value is converted
        f"INSERT INTO {aside} SELECT {copied} FROM {table}",
        f"DROP TABLE {table}",
        f"CREATE TABLE {table} {_body(definition, change, keep_old_key=referred_to)}",
        f"INSERT INTO {table} ({copied}, {change.kind})"
        f" SELECT *, {change.kind_of_row} FROM {aside}",
        f"DROP TABLE {aside}",
        *dependents,
        # This raises if a child's foreign key has lost the key that it refers to.
        *(f"PRAGMA foreign_key_check({sql.quoted(child)})" for child, _ in references),
    ]
    for statement in statements:
        sql.execute(connection, statement)


def _body(definition: str, change: Rekeying, keep_old_key: bool) -> str:
    """What follows the table's name in its definition, with the new key in place of the old."""
    parts, options = _split(definition)
    conflict = "".join(found["conflict"] or "" for p in parts for found in _KEY_CLAUSE.finditer(p))
    parts = [_KEY_CLAUSE.sub(lambda found: found["text"] or " ", part).strip() for part in parts]
    constraints = [part for part in parts if _CONSTRAINT.match(part)]
    columns = [part for part in parts if part and part not in constraints]
    if not any(_defines(column, change.kind_name) for column in columns):
        columns.append(f"{change.kind} TEXT")
    columns = [f"{c} NOT NULL" if _defines(c, change.kind_name) else c for c in columns]
    unique = [f"UNIQUE ({change.old_key})"] if keep_old_key else []
    key = f"PRIMARY KEY ({change.new_key}) {conflict.strip()}".strip()
    lines = [*columns, *constraints, *unique, key]
    return "(\n  " + ",\n  ".join(lines) + f"\n){options}"


def _split(definition: str) -> tuple[list[str], str]:
    """The columns and constraints, without comments, and the options after them."""
    parts, depth = [""], 0
    for found in _TOKEN.finditer(definition):
        token = " " if found[0].startswith(("--", "/*")) else found[0]
        depth -= token == ")"
        if token == ")" and depth == 0:
            return parts, definition[found.end() :]
        if token == "," and depth == 1:
            parts.append("")
        elif depth:
            parts[-1] += token
        depth += token == "("
    return parts, ""


def _defines(part: str, column: str) -> bool:
    first = _TOKEN.match(part)
    return first is not None and first[0].strip("\"'`[]").lower() == column.lower()
