"""Whether a file runs outside a transaction."""

import re

from sweeper import lexer

from .statements import Statement

# goose's marker, then dbmate's and sql-migrate's options of the up marker.
_MARKER = re.compile(
    r"--+[ \t]*(?:\+[ \t]*goose[ \t]+no[ \t]+transaction\b"
    r"|migrate[ \t]*:[ \t]*up\b.*\stransaction:false\b"
    r"|\+[ \t]*migrate[ \t]+up\b.*\snotransaction\b)",
    re.I,
)
_NEVER_IN_ONE = (
    r"^(?:(?:CREATE (?:UNIQUE )?|DROP )INDEX CONCURRENTLY |REINDEX .*CONCURRENTLY |VACUUM )"
)


def is_marked(text: str, syntax: lexer.Syntax) -> bool:
    """Whether a comment asks for no transaction."""
    if not _MARKER.search(text):
        return False
    return any(t.kind == "comment" and _MARKER.match(t.text) for t in lexer.scan(text, syntax))


def needs_none(statements: list[Statement], syntax: lexer.Syntax) -> bool:
    """Whether no statement can run in a transaction, which is how Flyway tells."""
    return bool(statements) and all(
        any(lexer.find(_NEVER_IN_ONE, lexer.code(each.text[:200], syntax))) for each in statements
    )
