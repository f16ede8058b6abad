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
    rf"(?P<conflict>\s*\bON\s+CONFLICT\s+\w+)?|(?P<text>{_QUOTED})",
    re.I,
)
_CONSTRAINT = re.compile(r"(?:CONSTRAINT|UNIQUE|CHECK|FOREIGN)\b", re.I)

_DEFINITIONS = sa.text(
    "SELECT sql FROM sqlite_master WHERE tbl_name = :table COLLATE NOCASE AND sql IS NOT NULL"
    " ORDER BY type <> 'table', rowid"
)
_CHILDREN = sa.text(
    "SELECT DISTINCT m.name FROM sqlite_master m, pragma_foreign_key_list(m.name) f"
    """ WHERE m.type = 'table' AND f."table" = :table COLLATE NOCASE"""
)


def lock(connection: sa.Connection, table: Table) -> None:
    """BEGIN IMMEDIATE has locked the whole database already."""


def rekey(connection: sa.Connection, change: Rekeying) -> None:
    shape = change.table.shape
    table, new = sql.quoted(shape.name), sql.quoted(f"{shape.name}_new")
    definition, *dependents = connection.scalars(_DEFINITIONS, {"table": shape.name}).all()
    children = connection.scalars(_CHILDREN, {"table": shape.name}).all()
    kept = [c.name for c in shape.columns if not c.generated and c.name != change.kind_name]
    copied = ", ".join(map(sql.quoted, kept))
    statements = [
        f"CREATE TABLE {new} {_body(definition, change, keep_old_key=bool(children))}",
        f"INSERT INTO {new} ({copied}, {change.kind})"
        f" SELECT {copied}, {change.kind_of_row} FROM {table}",
        f"DROP TABLE {table}",
        # Otherwise the rename checks every view, and trips over those that name the dropped table.
        "PRAGMA legacy_alter_table = ON",
        f"ALTER TABLE {new} RENAME TO {table}",
        "PRAGMA legacy_alter_table = OFF",
        *dependents,
        # This raises if a child's foreign key has lost the key that it refers to.
        *(f"PRAGMA foreign_key_check({sql.quoted(child)})" for child in children),
    ]
    for statement in statements:
        sql.execute(connection, statement)


def _body(definition: str, change: Rekeying, keep_old_key: bool) -> str:
    """What follows the table's name in its definition, with the new key in place of the old."""
    parts, options = _split(definition)
    conflict = "".join(found["conflict"] or "" for p in parts for found in _KEY_CLAUSE.finditer(p))
    parts = [_KEY_CLAUSE.sub(lambda found: found["text"] or " ", part).strip() for part in parts]
    constraints = [part for part in parts if _CONSTRAINT.match(part)]
    columns = [p for p in parts if p and p not in constraints and not _defines(p, change.kind_name)]
    unique = [f"UNIQUE ({change.old_key})"] if keep_old_key else []
    key = f"PRIMARY KEY ({change.new_key}) {conflict.strip()}".strip()
    lines = [*columns, f"{change.kind} TEXT NOT NULL", *constraints, *unique, key]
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
