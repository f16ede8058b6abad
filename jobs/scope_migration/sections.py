"""Finds a file's up sections, by the comments with which migration tools and people mark them."""

import re
from collections.abc import Iterator

from sweeper import SweeperError, lexer

_TOOL = r"--++[ \t]*+(?:\+[ \t]*(?:goose|migrate)[ \t]+|migrate[ \t]*:[ \t]*)"
_HEADING = r"[\W_]*+(?:migrat\w+\W+)?(?:{})(?:[ \t]+(?:migration|section|script))?[\W_]*+\Z"
# What a comment means, by the first pattern that matches it.
_MEANINGS = {
    # goose, sql-migrate and dbmate; then Play, tern and MyBatis
    "up": rf"{_TOOL}up\b|--++[ \t]*+!ups\b",
    "down": rf"{_TOOL}down\b|--++[ \t]*+(?:!downs\b|create above / drop below|//[ \t]*@undo\b)",
    "statement edge": rf"{_TOOL}statement[ \t]*(?:begin|end)\b",
    # `-- Up Migration`, `-- DOWN:` and `/* === down === */` may also be mere prose.
    "up heading": _HEADING.format("up|upgrade"),
    "down heading": _HEADING.format("down|downgrade"),
    "down remark": _HEADING.format("rollback|undo|revert")
    + r"|\W*+down(?: migration)?(?: ?:| [(-])",
}
_COMMENT = re.compile("|".join(f"({pattern})" for pattern in _MEANINGS.values()), re.I)
_COMMENT_LINE = re.compile(r"^[ \t]*+(--.*)", re.M)


def up_tokens(text: str, syntax: lexer.Syntax) -> Iterator[lexer.Token]:
    """Yield the code outside down sections, with a semicolon for each marker."""
    tokens = lexer.scan(text, syntax)
    last = None  # the last word of code
    up = None  # the meaning of the comment that opened the up section
    headed = False  # whether code has followed an up heading, which makes a down heading a marker
    resumed = False
    doubt = None  # a comment that may or may not start a down section
    while token := next(tokens, None):
        if token.kind == "unclosed":
            opening = re.split(r"(?<=['\"`[*$])", token.text[:40], maxsplit=1)[0]
            raise _refusal(text, token.start, f"{opening} is never closed")
        if token.kind != "comment":
            if doubt:
                raise _refusal(
                    text,
                    doubt.start,
                    f"{doubt.text.strip()[:40]!r} may start a down section. If it does, write"
                    " `-- migrate:down` there; if not, reword the comment",
                )
            last, headed = token.word, up == "up heading"
            yield token
            continue

        meaning = _meaning(text, token)
        if meaning == "down" or (meaning == "down heading" and headed):
            closer = "up" if meaning == "down" else "up heading"
            if (resume := _skip_down(text, tokens, token.end, closer, bool(up))) is not None:
                if resumed:  # each such section is read to the end of the file
                    raise _refusal(text, token.start, "a quote in this section is never closed")
                tokens, resumed = lexer.scan(text, syntax, resume), True
            up, headed = closer, False
        elif meaning == "up" or (meaning == "up heading" and not up and last in (None, ";")):
            up = meaning
        elif meaning != "statement edge":
            # Inside a statement it is prose, and so is a remark above the first one.
            between = meaning in ("down heading", "down remark") and last == ";"
            if between or (meaning == "down heading" and last is None):
                doubt = doubt or token
            continue
        if last:
            last = ";"
            yield lexer.Token("symbol", token.start, ";", ";")


def _meaning(text: str, comment: lexer.Token) -> str | None:
    meaning = _meaning_of_line(comment.text)
    if meaning in (None, "statement edge") or _starts_line(text, comment.start):
        return meaning
    if meaning in ("up", "down"):
        raise _refusal(text, comment.start, "put the marker on a line of its own")
    return None


def _meaning_of_line(comment: str) -> str | None:
    found = _COMMENT.match(comment)
    return list(_MEANINGS)[found.lastindex - 1] if found and found.lastindex else None


def _skip_down(
    text: str, tokens: Iterator[lexer.Token], start: int, closer: str, had_up: bool
) -> int | None:
    """Read past the next up marker or comment that means `closer`, or to the end.

    A down section never runs, so it need not be valid SQL. If a quote in it is never closed, this
    returns where the next up marker's line is, for reading to go on from there.
    """
    unclosed = False
    for token in tokens:
        is_up = token.kind == "comment" and _meaning_of_line(token.text) in ("up", closer)
        if is_up and _starts_line(text, token.start):
            return None
        unclosed = token.kind == "unclosed"
    for line in _COMMENT_LINE.finditer(text, start):
        if _meaning_of_line(line[1]) in ("up", closer):
            if unclosed:
                return line.start()
            if not had_up:
                raise _refusal(text, line.start(), "the up marker is in a string or comment")
    return None


def _starts_line(text: str, at: int) -> bool:
    while at and text[at - 1] in " \t":
        at -= 1
    return not at or text[at - 1] == "\n"


def _refusal(text: str, at: int, reason: str) -> SweeperError:
    line = text.count("\n", 0, at) + 1
    return SweeperError(f"line {line}: {reason}")
