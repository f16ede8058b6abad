"""Splits a file's up section into statements, without those that only a dump's reader needs."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from sweeper import SweeperError, lexer

from .sections import up_tokens

# These patterns read a statement's first `_words`.
_REFUSED = {
    r"(ABORT|PREPARE TRANSACTION|COMMIT PREPARED|ROLLBACK(?! (\w+ )?TO )) ": (
        "a file may only commit its transaction"
    ),
    r"COPY .*FROM STDIN ": "only psql reads the rows that follow; dump with --inserts",
    r"SET (LOCAL |SESSION )?STANDARD_CONFORMING_STRINGS (=|TO) '?(OFF|FALSE)": (
        "backslashes are read as the standard says; write E'...' where they escape"
    ),
}
_NO_LIMIT = r"SET (?:SESSION )?{}_TIMEOUT (?:=|TO) '?0'? \Z"
# The text is decoded already, a dump names everything in full, and waits stay bounded.
_PREAMBLE = re.compile(
    r"SET (SESSION )?(CLIENT_ENCODING|NAMES) "
    r"|SELECT (PG_CATALOG \. )?SET_CONFIG \( 'SEARCH_PATH' , '' , FALSE \) \Z|"
    + _NO_LIMIT.format("(?:LOCK|IDLE_IN_TRANSACTION_SESSION|TRANSACTION)")
)
_DUMPS_LIMITS = [_NO_LIMIT.format("STATEMENT"), _NO_LIMIT.format("LOCK")]


class Statement(NamedTuple):
    """A statement, and the line of the file on which it starts."""

    line: int
    text: str


@lru_cache(4096)  # every pass reads the whole folder, and tokenizing takes seconds a megabyte
def split(text: str, syntax: lexer.Syntax) -> list[Statement]:
    if "\0" in text:
        raise SweeperError("it holds a NUL character")
    statements: list[Statement] = []
    line, counted, last = 1, 0, ""
    for tokens in lexer.statements(_without_psql(text, up_tokens(text, syntax)), syntax):
        start = tokens[0].start
        line, counted = line + text.count("\n", counted, start), start
        words = _words(tokens if tokens[0].word == "COPY" else tokens[:12])
        for pattern, reason in _REFUSED.items():
            if re.match(pattern, words):
                raise SweeperError(f"line {line}: {tokens[0].word} is refused: {reason}")
        if all(map(re.match, _DUMPS_LIMITS, (last, words))):
            statements.pop()  # alone, it is someone's wish for a long statement
        if not _PREAMBLE.match(words):
            statements.append(Statement(line, text[start : tokens[-1].end]))
        last = words
    return statements


def _words(tokens: list[lexer.Token]) -> str:
    """The tokens in upper case, each followed by a space."""
    return "".join(f"{token.text.upper()} " for token in tokens)


def _without_psql(text: str, tokens: Iterator[lexer.Token]) -> Iterator[lexer.Token]:
    """Leave out the lines with which pg_dump guards psql, and refuse psql's other commands."""
    resume = 0
    for token in tokens:
        if token.start < resume:
            continue
        if token.word != "\\":
            yield token
            continue
        command = text[token.start : token.start + 500].partition("\n")[0]
        if not re.fullmatch(r"\\(un)?restrict +\w+\s*", command):
            line = text.count("\n", 0, token.start) + 1
            raise SweeperError(
                f"line {line}: {command.split()[0][:40]} is refused: only psql runs its commands"
            )
        resume = token.start + len(command)
