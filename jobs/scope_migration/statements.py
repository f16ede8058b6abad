"""Splits a file's up section into statements, and refuses those that escape its transaction."""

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
_MARKER = re.compile(
    r"""--+[ \t]*(?:
        (?:\+[ \t]*(?:goose|migrate)[ \t]+ | migrate[ \t]*:[ \t]*)  # goose, sql-migrate, dbmate
            (?: (?P<up>up) | (?P<down>down) | (?P<edge>statement[ \t]*(?:begin|end)) )\b
        | create\ above\ /\ drop\ below | //[ \t]*@undo\b | !downs\b  # tern, MyBatis, Play
        | (?P<plain>up|down)(?:[ \t]+migration)?[ \t]*$  # node-pg-migrate and others
    )""",
    re.I | re.M | re.X,
)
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
    for tokens in _group(_up_tokens(text, dialect), dialect):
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
        word = ";" if token[0].startswith("--") else token[0].upper()  # a marker ends one too
        if word == ";" and not depth and not in_body:
            if group:
                yield group
            group = []
        elif not token[0].startswith("--"):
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


def _up_tokens(text: str, dialect: str) -> Iterator[re.Match[str]]:
    """The tokens outside down sections. Of the comments, only the markers are kept."""
    tokens, has_up = _tokens(text, dialect, 0), False
    while token := next(tokens, None):
        if not token[0].startswith("--"):
            yield token
        elif marker := _marker(text, token.start()):
            yield token
            has_up |= marker == "up"
            if marker == "down":
                tokens = _tokens(text, dialect, _end_of_down(text, dialect, token.end(), has_up))


def _marker(text: str, at: int) -> str | None:
    """What the comment at `at` marks: "up", "down", a statement's "edge", or nothing."""
    found = _MARKER.match(text, at)
    if not found:
        return None
    if found["plain"]:  # a bare "-- Down" is prose, unless it has a line and an "-- Up" to match
        lines = (_MARKER.match(line.strip()) for line in text.splitlines())
        paired = any(line and (line["plain"] or "").lower() == "up" for line in lines)
        return found["plain"].lower() if paired and _starts_line(text, at) else None
    if found["edge"]:
        return "edge"
    if not _starts_line(text, at):
        raise SweeperError(f"line {_line(text, at)}: put the marker on a line of its own")
    return "up" if found["up"] else "down"


def _end_of_down(text: str, dialect: str, at: int, has_up: bool) -> int:
    """Where the next up section starts, or the end of the text."""
    comments = (found.start() for found in _MARKER.finditer(text, at))
    ups = [c for c in comments if _starts_line(text, c) and _marker(text, c) == "up"]
    if not ups:
        return len(text)
    try:
        for token in _tokens(text, dialect, at):
            if token.start() in ups:
                return token.start()
    except SweeperError:  # a down section never runs, so it need not be valid SQL
        return ups[0]
    if not has_up:
        raise SweeperError(f"line {_line(text, ups[0])}: the up marker is in a string or comment")
    return len(text)


def _starts_line(text: str, at: int) -> bool:
    return not text[text.rfind("\n", 0, at) + 1 : at].strip()


def _line(text: str, at: int) -> int:
    return text.count("\n", 0, at) + 1


def _tokens(text: str, dialect: str, at: int) -> Iterator[re.Match[str]]:
    while token := _TOKENS[dialect].search(text, at):
        at = token.end()
        if token[0] == "/*":
            at = _end_of_comment(text, at, dialect)
        elif _UNCLOSED.fullmatch(token[0]):
            raise SweeperError(f"line {_line(text, at)}: {token[0]} is never closed")
        else:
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
