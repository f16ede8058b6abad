"""Reads SQL as tokens, finds patterns in them, and groups them into statements.

The tokenizer is sqlglot's. It is slow to import, so that waits until some SQL is read.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import accumulate
from typing import TYPE_CHECKING, Literal, NamedTuple

from sweeper.errors import SweeperError

if TYPE_CHECKING:
    import sqlglot

# sqlglot returns all tokens at once, which for the largest file would take a gigabyte. So it is
# given a window of text at a time, small at first because a reader may want only a few tokens.
_FIRST_WINDOW, _WIDEST_WINDOW = 64, 1 << 14
_COMMENT_EDGE = re.compile(r"/\*|\*/")
_SIMPLE_QUOTES = re.compile(r"""'[^']*'|"[^"]*\"""")
_OTHER_QUOTES = re.compile(r"""['"`[$]|--|/\*|\{#""")

TokenKind = Literal["word", "name", "string", "symbol", "comment", "unclosed"]


@dataclass(frozen=True)
class Syntax:
    """How a database quotes, comments and nests its SQL."""

    name_quotes: tuple[str | tuple[str, str], ...]
    dollar_quotes: bool = False  # $tag$...$tag$
    escape_strings: bool = False  # E'...', in which a backslash escapes
    nested_comments: bool = False
    trigger_bodies: bool = False  # CREATE TRIGGER holds statements between BEGIN and END
    setting_words: tuple[str, ...] = ()  # begin the statements that read or change a setting
    # Patterns, which by default match nothing.
    lasting_setting: str = "(?!)"  # for the text of one whose change outlasts its transaction
    upkeep: str = "(?!)"  # to `find` one that no transaction can hold, and that may be repeated


# For SQL in the config, which is checked before its database is known.
ANY_SYNTAX = Syntax(name_quotes=('"', "`"), dollar_quotes=True, escape_strings=True)


class Token(NamedTuple):
    """A piece of SQL. A `name` is a quoted one. An `unclosed` token runs to the end of the text."""

    kind: TokenKind
    start: int
    text: str  # as written
    value: str  # without its quotes

    @property
    def end(self) -> int:
        return self.start + len(self.text)

    @property
    def word(self) -> str:
        """The token in upper case, or only a quote mark for a quoted name or a string."""
        if self.kind in ("word", "symbol"):
            return self.text.upper()
        return '"' if self.kind == "name" else "'"


def scan(text: str, syntax: Syntax, start: int = 0) -> Iterator[Token]:
    """Yield the tokens from `start` on, comments included. Any text is accepted."""
    tokenizer, size = _tokenizer(syntax)(), _FIRST_WINDOW
    while start < len(text):
        tokens = _read_window(tokenizer, text, start, start + size)
        if not tokens and start + size >= len(text):
            return
        size = min(2 * size, _WIDEST_WINDOW) if tokens else 2 * size
        for token in tokens:
            if syntax.nested_comments and _opens_nested_comment(token):
                comment = _nested_comment(text, token.start)
                yield comment
                start, size = comment.end, _FIRST_WINDOW
                break
            yield token
            start = token.end


def code(text: str, syntax: Syntax) -> list[Token]:
    """The tokens other than comments."""
    return [token for token in scan(text, syntax) if token.kind != "comment"]


def rewrite(text: str, syntax: Syntax, replace: Callable[[Token], str]) -> str:
    """The text with each token replaced, and its spacing kept."""
    pieces: list[str] = []
    end = 0
    for token in scan(text, syntax):
        pieces += text[end : token.start], replace(token)
        end = token.end
    return "".join([*pieces, text[end:]])


def bare(text: str, syntax: Syntax = ANY_SYNTAX) -> str:
    """SQL without its comments, strings and quoted names, so that what is left is all syntax."""
    # Every command checks the config's SQL, and most of that is too plain to need the import.
    plain = _SIMPLE_QUOTES.sub(" ", text)
    if "\\" not in text and not _OTHER_QUOTES.search(plain):
        return plain
    inert = "comment", "string", "name"
    return rewrite(text, syntax, lambda token: " " if token.kind in inert else token.text)


def find(pattern: str, tokens: Sequence[Token]) -> Iterator[list[Sequence[Token]]]:
    """Yield the tokens of each match, followed by those of each of its groups.

    The regular expression reads each token's `word` and then a space, as in `DROP TABLE " ; `.
    """
    words = [f"{token.word} " for token in tokens]
    places = {offset: n for n, offset in enumerate(accumulate(map(len, words), initial=0))}
    places[-1] = 0  # a group that matched nothing
    for match in re.finditer(rf"(?<!\S)(?:{pattern})(?<!\S)", "".join(words)):
        spans = map(match.span, range(match.re.groups + 1))
        yield [tokens[places[first] : places[last]] for first, last in spans]


def statements(tokens: Iterable[Token], syntax: Syntax) -> Iterator[list[Token]]:
    """Group tokens into statements, leaving out comments.

    A semicolon ends a statement, but not in parentheses or in a trigger's or routine's body.
    """
    statement: list[Token] = []
    last, depth, in_body = "", 0, False
    for token in tokens:
        if token.kind == "comment":
            continue
        word = token.word
        if word != ";" or depth or in_body:
            statement.append(token)
        elif statement:
            yield statement
            statement = []
        depth += (word == "(") - (word == ")")
        if word == "END" and last in (";", "ATOMIC"):
            in_body = False
        elif syntax.trigger_bodies:
            in_body |= word == "BEGIN" and _creates_trigger(statement)
        else:
            in_body |= (last, word) == ("BEGIN", "ATOMIC") and not depth
        last = word
    if depth or in_body:
        raise SweeperError("it ends with a bracket or a BEGIN that is not closed")
    if statement:
        yield statement


def _creates_trigger(statement: list[Token]) -> bool:
    return any(find("^CREATE (TEMP |TEMPORARY )?TRIGGER ", statement[:3]))


def _read_window(tokenizer: "sqlglot.Tokenizer", text: str, start: int, stop: int) -> list[Token]:
    """The tokens that surely lie whole between `start` and `stop`."""
    from sqlglot.errors import TokenError

    window, closed = text[start:stop], True
    try:
        tokenizer.tokenize(window + "\n")  # the newline ends a last line comment
    except TokenError:
        closed = False
    tokens = []
    for found in tokenizer.tokens:
        written = window[found.start : found.end + 1]
        kind = _kind(found.token_type.name, written)
        tokens.append(Token(kind, start + found.start, written, found.text))
    if stop < len(text):
        return tokens[:-2]  # these may be the beginning of something longer, as `$`, `a` of `$a$`
    if not closed:
        rest = text[tokens[-1].end if tokens else start :].lstrip()
        tokens.append(Token("unclosed", len(text) - len(rest), rest, rest))
    return tokens


def _kind(token_type: str, text: str) -> TokenKind:
    if text.startswith(("--", "/*")):
        return "comment"
    if token_type in ("VAR", "NUMBER"):
        return "word"
    if token_type == "IDENTIFIER":
        return "name"
    return "string" if token_type.endswith("STRING") else "symbol"


def _opens_nested_comment(token: Token) -> bool:
    return token.text.startswith("/*") and "/*" in token.text[2:]


def _nested_comment(text: str, start: int) -> Token:
    """sqlglot miscounts edges that touch, as in `/*/* a */*/`, so they are counted here."""
    depth = 0
    for edge in _COMMENT_EDGE.finditer(text, start):
        depth += 1 if edge[0] == "/*" else -1
        if not depth:
            comment = text[start : edge.end()]
            return Token("comment", start, comment, comment[2:-2])
    return Token("unclosed", start, text[start:], text[start:])


@cache
def _tokenizer(syntax: Syntax) -> "type[sqlglot.Tokenizer]":
    """sqlglot's own dialects would join words, and read all that follows a command as a string."""
    from sqlglot import Tokenizer, TokenType

    symbols = dict.fromkeys("!\"#%&'()*+,-./:;<=>?@[\\]^`{|}~", TokenType.UNKNOWN)
    dollar = {"$": TokenType.PARAMETER} if syntax.dollar_quotes else {}
    settings = {
        "KEYWORDS": {},
        "SINGLE_TOKENS": symbols | dollar,
        "VAR_SINGLE_TOKENS": {"$"},
        "IDENTIFIERS": list(syntax.name_quotes),
        "BYTE_STRINGS": [("E'", "'"), ("e'", "'")] if syntax.escape_strings else [],
        "BYTE_STRING_ESCAPES": ["'", "\\"],
        "HEREDOC_STRINGS": list(dollar),
        "HEREDOC_TAG_IS_IDENTIFIER": True,
        "HEREDOC_STRING_ALTERNATIVE": TokenType.PARAMETER,
        # sqlglot says where a string is, but not a comment. It would also skip Jinja's comments.
        "COMMENTS": [],
        "RAW_STRINGS": [("--", "\n"), ("/*", "*/"), ("{#", "#}")],
        "STRING_ESCAPES_ALLOWED_IN_RAW_STRINGS": False,
    }
    return type("SqlTokenizer", (Tokenizer,), settings)
