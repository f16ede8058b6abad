"""Splits a file into statements, and refuses those that would outlive or end its transaction."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from sweeper import SweeperError

_WORD = r"[\w\x80-\U0010ffff][\w$\x80-\U0010ffff]*"
_COMMON = rf"""--[^\n]*|/\*|'[^']*+(?:''[^']*+)*+'|"[^"]*"|{_WORD}|\S"""
_TOKENS = {
    "sqlite": re.compile(rf"`[^`]*`|\[[^\]]*\]|{_COMMON}"),
    "postgresql": re.compile(
        rf"[Ee]'(?:[^'\\]|\\.|'')*+'|(\$(?:[^\W\d]\w*)?\$)(?:.*?\1)?|{_COMMON}", re.S
    ),
}
_COMMENT_EDGES = {"sqlite": re.compile(r"\*/"), "postgresql": re.compile(r"/\*|\*/")}
_UNCLOSED = re.compile(r"""['"]|\$\w*\$""")
# These read a statement's tokens, in upper case and joined by spaces.
_TRIGGER = re.compile(r"CREATE (TEMP |TEMPORARY )?TRIGGER ")
_REFUSED = {
    r"(BEGIN|START|COMMIT|END|ABORT|PREPARE TRANSACTION|ROLLBACK(?! (\w+ )?TO ))\b": (
        "each file runs in one transaction, which it may not begin or end"
    ),
    r"(SET (?!LOCAL |CONSTRAINTS |TRANSACTION )|RESET )": (
        "the setting would reach other stores; use SET LOCAL"
    ),
    r'SET LOCAL ("?SEARCH_PATH|SCHEMA)\b': "the search path is the store's own",
}


class Statement(NamedTuple):
    line: int
    text: str


def split(text: str, dialect: str) -> list[Statement]:
    if "\0" in text:
        raise SweeperError("it holds a NUL character")
    statements, line, counted = [], 1, 0
    for tokens in _group(_tokens(text, dialect), dialect):
        start = tokens[0].start()
        line, counted = line + text.count("\n", counted, start), start
        for pattern, reason in _REFUSED.items():
            if re.match(pattern, opening := _opening(tokens)):
                raise SweeperError(f"line {line}: {opening.split()[0]} is refused: {reason}")
        statements.append(Statement(line, text[start : tokens[-1].end()]))
    return statements


def _group(tokens: Iterator[re.Match[str]], dialect: str) -> Iterator[list[re.Match[str]]]:
    """A semicolon ends a statement, but not in brackets or in a trigger's or routine's body."""
    group: list[re.Match[str]] = []
    last, depth, in_body = "", 0, False
    for token in tokens:
        word = token[0].upper()
        if word == ";" and not depth and not in_body:
            if group:
                yield group
            group = []
        else:
            group.append(token)
        depth += (word == "(") - (word == ")")
        if word == "END" and last in (";", "ATOMIC"):
            in_body = False
        elif dialect == "sqlite":
            in_body |= word == "BEGIN" and bool(_TRIGGER.match(_opening(group)))
        else:
            in_body |= (last, word) == ("BEGIN", "ATOMIC") and not depth
        last = word
    if depth or in_body:
        raise SweeperError("it ends with a bracket or a BEGIN that is not closed")
    if group:
        yield group


def _tokens(text: str, dialect: str) -> Iterator[re.Match[str]]:
    at = 0
    while token := _TOKENS[dialect].search(text, at):
        at = token.end()
        if token[0] == "/*":
            at = _end_of_comment(text, at, dialect)
        elif _UNCLOSED.fullmatch(token[0]):
            line = text.count("\n", 0, at) + 1
            raise SweeperError(f"line {line}: {token[0]} is never closed")
        elif not token[0].startswith("--"):
            yield token


def _end_of_comment(text: str, at: int, dialect: str) -> int:
    depth = 1
    for edge in _COMMENT_EDGES[dialect].finditer(text, at):
        depth += 1 if edge[0] == "/*" else -1
        if not depth:
            return edge.end()
    raise SweeperError("a /* comment is never closed")


def _opening(tokens: list[re.Match[str]]) -> str:
    return "".join(f"{token[0].upper()} " for token in tokens[:4])
