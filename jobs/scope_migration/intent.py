"""What a PostgreSQL file's text sets out to change, for the cases where it then changes nothing."""

import re

from .statements import Statement

_LONGEST_NAME = 63  # bytes; PostgreSQL cuts off the rest
_NAME = r'(?:"(?:[^"]|"")+"|[^\W\d][\w$]*+)'
_SORT = r"(?:TABLE|VIEW|INDEX|SEQUENCE|TYPE|DOMAIN|FUNCTION|PROCEDURE|ROUTINE|AGGREGATE)"
_MODIFIERS = r"(?:(?:OR\s+REPLACE|UNIQUE|UNLOGGED|MATERIALIZED|FOREIGN|CONSTRAINT)\s+)*"
_IF = r"(?:IF\s+(?:NOT\s+)?EXISTS\s+)?"
_QUALIFIED_TARGET = re.compile(
    rf"""\b(?:
        (?:CREATE|ALTER|DROP)\s+{_MODIFIERS}
            (?: {_SORT}\s+{_IF} | (?:INDEX|TRIGGER|POLICY)\b[^;(]*?\bON\s+ )
        | COMMENT\s+ON\s+{_SORT}\s+
        | (?:GRANT|REVOKE)\s[^;]*?\bON\s+(?:{_SORT}\s+)?
    )(?:ONLY\s+)?({_NAME})\s*\.""",
    re.I | re.X,
)
_CREATED = re.compile(
    rf"""\b(?: CREATE\s+{_MODIFIERS}(?:TABLE|VIEW|INDEX|TYPE|DOMAIN|FUNCTION|TRIGGER|POLICY)
        | ADD(?:\s+(?:CONSTRAINT|COLUMN))?
    )\s+{_IF}({_NAME})(?!\s*\.)""",
    re.I | re.X,
)
_OTHER_CONDITION = re.compile(
    r"""\b(?: (?<!END\ )IF\b(?!\s+NOT\s+EXISTS) | (?<!NOT\ )EXISTS
        | ELSE | ELSIF | CASE | LOOP | RETURN | EXCEPTION )\b | \)\s*AND\b
        | \bOR\b(?!\ REPLACE) | name\ IN\b""",
    re.I | re.X,
)
_COMMENT = re.compile(r"""('[^']*'|"[^"]*")|--[^\n]*|/\*.*?\*/""", re.S)


def named_schemas(statements: list[Statement]) -> set[str]:
    """The schemas that qualify what the statements create, alter or drop."""
    names = set()
    for code in map(_code, statements):
        if _is_block(code):
            names.update(_QUALIFIED_TARGET.findall(code))
        elif target := _QUALIFIED_TARGET.match(code):
            names.add(target[1])
    return set(map(_unquoted, names)) - {"pg_temp"}


def guarded_names(statements: list[Statement]) -> set[str]:
    """The names that a DO block creates unless it finds them, and which must so exist afterwards.

    A block with any other condition promises nothing, and a later DROP or RENAME may undo one.
    """
    names: set[str] = set()
    for code in map(_code, statements):
        if _is_block(code) and not _OTHER_CONDITION.search(code):
            created = map(_unquoted, _CREATED.findall(code))
            names.update(name for name in created if f"'{name}'" in code)
        if re.search(r"\b(DROP|RENAME)\b", code, re.I):
            names.clear()
    return {name.encode()[:_LONGEST_NAME].decode(errors="ignore") for name in names}


def _code(statement: Statement) -> str:
    """The statement on one line, without its comments."""
    return " ".join(_COMMENT.sub(lambda found: found[1] or " ", statement.text).split())


def _is_block(code: str) -> bool:
    return bool(re.match(r"DO\b", code, re.I))


def _unquoted(name: str) -> str:
    return name[1:-1].replace('""', '"') if name.startswith('"') else name.lower()
