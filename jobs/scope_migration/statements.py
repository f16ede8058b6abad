"""Splits a file's up section into statements, and refuses those that escape its transaction."""

import re
from functools import lru_cache
from typing import NamedTuple

from sweeper import SweeperError, lexer

from .sections import up_tokens

# These read a statement's first words, in upper case and each followed by a space.
_REFUSED = {
    r"(BEGIN|START|COMMIT|END|ABORT|PREPARE TRANSACTION|ROLLBACK(?! (\w+ )?TO )) ": (
        "each file runs in one transaction, which it may not begin or end"
    ),
    r"(SET (?!LOCAL |CONSTRAINTS |TRANSACTION )|RESET )": (
        "the setting would reach other stores; use SET LOCAL"
    ),
    r'SET LOCAL ("?SEARCH_PATH|SCHEMA)\b': "the search path is the store's own",
}


class Statement(NamedTuple):
    """A statement, and the line of the file on which it starts."""

    line: int
    text: str


@lru_cache(4096)  # every pass reads the whole folder, and tokenizing takes seconds a megabyte
def split(text: str, syntax: lexer.Syntax) -> list[Statement]:
    if "\0" in text:
        raise SweeperError("it holds a NUL character")
    statements, line, counted = [], 1, 0
    for tokens in lexer.statements(up_tokens(text, syntax), syntax):
        start = tokens[0].start
        line, counted = line + text.count("\n", counted, start), start
        opening = "".join(f"{token.text.upper()} " for token in tokens[:4])
        for pattern, reason in _REFUSED.items():
            if re.match(pattern, opening):
                raise SweeperError(f"line {line}: {tokens[0].word} is refused: {reason}")
        statements.append(Statement(line, text[start : tokens[-1].end]))
    return statements
