"""Whether a file runs outside a transaction, and what becomes of its own BEGIN and COMMIT."""

import re
from functools import lru_cache
from itertools import islice

from sweeper import SweeperError, lexer

from .statements import Statement, split

# goose's marker, then dbmate's and sql-migrate's options of the up marker.
_MARKER = re.compile(
    r"--+[ \t]*(?:\+[ \t]*goose[ \t]+no[ \t]+transaction\b"
    r"|migrate[ \t]*:[ \t]*up\b.*\stransaction:false\b"
    r"|\+[ \t]*migrate[ \t]+up\b.*\snotransaction\b)",
    re.I,
)
_ENVSUB = re.compile(r"--+[ \t]*\+[ \t]*goose[ \t]+envsub[ \t]+on\b", re.I)

# These patterns read a statement's `_opening`.
_NEVER_IN_ONE = re.compile(
    r"(CREATE (UNIQUE )?|DROP )INDEX CONCURRENTLY |REINDEX .*CONCURRENTLY |VACUUM "
)
_EDGE = re.compile(r"(BEGIN|START|COMMIT|END) ")
_BEGIN = re.compile(
    r"(BEGIN|START) ((DEFERRED|IMMEDIATE|EXCLUSIVE|WORK|TRANSACTION|READ WRITE|,"
    r"|ISOLATION LEVEL READ COMMITTED) )*"
)
_COMMIT = re.compile(r"(COMMIT|END) (WORK |TRANSACTION )?")


@lru_cache(4096)
def prepare(text: str, syntax: lexer.Syntax, wanted: bool | None) -> tuple[list[Statement], bool]:
    """The statements to run, and whether to run them outside a transaction.

    `wanted` is whether the file's settings ask for a transaction, if they say.
    """
    if _has_comment(_ENVSUB, text, syntax):
        raise SweeperError("goose's ENVSUB is refused: write the values into the file")
    openings = {each: _opening(each, syntax) for each in split(text, syntax)}
    statements = [each for each in split(text, syntax) if not _EDGE.match(openings[each])]
    settings = tuple(f"{word} " for word in syntax.setting_words)
    work = [each for each in split(text, syntax) if not openings[each].startswith(settings)]
    edges = [each for each in work if _EDGE.match(openings[each])]
    _check_pairs(edges, openings)
    marked = wanted is False or _has_comment(_MARKER, text, syntax)
    if not edges:
        # Flyway's rule. golang-migrate and Prisma do the same with a lone statement.
        needs_none = bool(work) and all(_NEVER_IN_ONE.match(openings[each]) for each in work)
        return statements, marked or (needs_none and not wanted)
    if marked and edges != [work[0], work[-1]]:
        raise SweeperError(
            f"line {edges[0].line}: a file outside a transaction may not begin one for a part of"
            " itself; move that part to a file of its own"
        )
    return statements, False


def _check_pairs(edges: list[Statement], openings: dict[Statement, str]) -> None:
    """Raise unless each plain BEGIN has its COMMIT, so that one transaction can stand for all."""
    for place, edge in enumerate(edges):
        expected = _COMMIT if place % 2 else _BEGIN
        unclosed = expected is _BEGIN and place == len(edges) - 1
        if unclosed or not expected.fullmatch(openings[edge]):
            raise SweeperError(
                f"line {edge.line}: {openings[edge].split()[0]} is refused: a file's BEGIN and"
                " COMMIT must come in pairs, with no options"
            )


def _opening(statement: Statement, syntax: lexer.Syntax) -> str:
    """The first words, in upper case and each followed by a space."""
    code = (token for token in lexer.scan(statement.text, syntax) if token.kind != "comment")
    return "".join(f"{token.word} " for token in islice(code, 10))


def _has_comment(pattern: re.Pattern[str], text: str, syntax: lexer.Syntax) -> bool:
    if not pattern.search(text):
        return False
    return any(t.kind == "comment" and pattern.match(t.text) for t in lexer.scan(text, syntax))
