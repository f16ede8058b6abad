"""The statements that no transaction can hold, and what an interrupted one may have left."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import sqlalchemy as sa

from sweeper import Database, Index, SweeperError, lexer

from .intent import Tokens, identifier
from .statements import Statement

_NAME = r'(?:"|\w\S*) '
_QUALIFIED = rf"((?:{_NAME}\. ){{0,2}}{_NAME})"
_CREATE = (
    rf"^CREATE (UNIQUE )?INDEX (CONCURRENTLY )?(?:IF NOT EXISTS )?((?!ON ){_NAME})?"
    rf"ON (?:ONLY )?{_QUALIFIED}(?:USING BTREE )?(.*)"
)
_DROP = rf"^DROP INDEX CONCURRENTLY (?:IF EXISTS )?{_QUALIFIED}"
_REINDEX = rf"^REINDEX (?:\( [^)]*\) )?(?:INDEX|TABLE) (?:CONCURRENTLY )?{_QUALIFIED}"
_UNREPEATABLE = (
    r"^CALL |^(?:CREATE|DROP) (?:DATABASE|TABLESPACE|SUBSCRIPTION) |^ALTER SUBSCRIPTION "
    r"|^ALTER TABLE .* DETACH PARTITION .* CONCURRENTLY "
)


@dataclass(frozen=True)
class Lone:
    """A statement that runs outside any transaction.

    Its methods are given the indexes of its `relation` as they are `now`, and the ids of those
    that were there `before` an earlier try began. That is None if there was no such try.
    """

    relation: str = ""  # as SQL, the table or the index that it works on
    is_repeatable: bool = True

    def has_finished(self, now: list[Index], before: list[int]) -> bool | None:
        """Whether the earlier try did its work. None if that cannot be told."""
        return False if self.is_repeatable else None

    def leftovers(self, now: list[Index], before: list[int] | None) -> list[Index]:
        """The invalid indexes to drop before it runs."""
        return []

    def built(self, now: list[Index]) -> Index | None:
        """After it has run, the index that it names. Raise if that is not there and valid."""
        return None


class _Drop(Lone):
    def has_finished(self, now: list[Index], before: list[int]) -> bool:
        return bool(before) and not now


class _Reindex(Lone):
    def leftovers(self, now: list[Index], before: list[int] | None) -> list[Index]:
        return [i for i in now if not i.is_valid and re.search(r"_cc(new|old)\d*\Z", i.name)]


@dataclass(frozen=True, kw_only=True)
class _Named(Lone):
    name: str

    def has_finished(self, now: list[Index], before: list[int]) -> bool:
        return any(i.name == self.name and i.is_valid and i.id not in before for i in now)

    def leftovers(self, now: list[Index], before: list[int] | None) -> list[Index]:
        return [index for index in now if index.name == self.name and not index.is_valid]

    def built(self, now: list[Index]) -> Index:
        for index in now:
            if index.name == self.name and index.is_valid:
                return index
        raise SweeperError(
            f"{self.relation} has no valid index {self.name} after it: something else has that"
            " name, or another session's build of it failed"
        )


@dataclass(frozen=True, kw_only=True)
class _Unnamed(Lone):
    shape: list[str]
    syntax: lexer.Syntax

    def has_finished(self, now: list[Index], before: list[int]) -> bool | None:
        """An index that is spelt otherwise may be this one, or someone else's."""
        new = [lexer.code(i.definition, self.syntax) for i in _new(now, before) if i.is_valid]
        if any(_shape(tokens) == self.shape for tokens in new):
            return True
        return None if new else False

    def leftovers(self, now: list[Index], before: list[int] | None) -> list[Index]:
        return [] if before is None else [i for i in _new(now, before) if not i.is_valid]


def as_lone(text: str, syntax: lexer.Syntax) -> Lone | None:
    """The statement as a `Lone`, or None if a transaction can hold it."""
    tokens = lexer.code(text, syntax)
    if found := _match(_CREATE, tokens):
        _, _, concurrently, name, table, _ = found
        if not concurrently:
            return None
        if name:
            return _Named(_sql(table), name=identifier(name[0]))
        return _Unnamed(_sql(table), shape=_shape(tokens), syntax=syntax)
    if found := _match(_DROP, tokens):
        return _Drop(_sql(found[1]))
    if found := _match(_REINDEX, tokens):
        return _Reindex(_sql(found[1]))
    if _match(syntax.upkeep, tokens):
        return Lone()
    if _match(_UNREPEATABLE, tokens) or _is_block_that_commits(tokens, syntax):
        return Lone(is_repeatable=False)
    return None


def refuse_invalid(
    database: Database, connection: sa.Connection, statements: Sequence[Statement]
) -> None:
    """In a transaction, raise if a CREATE INDEX IF NOT EXISTS has settled for an invalid index."""
    dialect = database.dialect
    for statement in statements:
        if not re.match(r"(?is)CREATE\b.{1,40}\bINDEX\b.*\bEXISTS\b", statement.text):
            continue
        found = _match(_CREATE, lexer.code(statement.text, dialect.syntax))
        if not (found and found[3]):
            continue
        named = _Named(_sql(found[4]), name=identifier(found[3][0]))
        if invalid := named.leftovers(dialect.indexes(connection, named.relation), None):
            raise SweeperError(
                f"{invalid[0].qualified} is an invalid index, left by a build that never finished;"
                " drop it, so that the file can build it"
            )


def _is_block_that_commits(tokens: Tokens, syntax: lexer.Syntax) -> bool:
    if tokens[0].word != "DO":
        return False
    bodies = [lexer.code(token.value, syntax) for token in tokens if token.kind == "string"]
    return any(_match("(?:COMMIT|ROLLBACK) (?:;|AND) |CALL ", body) for body in bodies)


def _new(now: list[Index], before: list[int]) -> list[Index]:
    """The indexes that have appeared, under a name that PostgreSQL may have chosen."""
    return [i for i in now if i.id not in before and re.search(r"_idx\d*\Z", i.name)]


def _shape(create: Tokens) -> list[str]:
    """What a CREATE INDEX says but for names, the same as it is written and as it is shown."""
    _, unique, _, _, _, rest = _match(_CREATE, create)
    words = [token for token in (*unique, *rest) if token.word not in ("(", ")", "ASC")]
    return [token.text if token.kind == "string" else identifier(token) for token in words]


def _match(pattern: str, tokens: Tokens) -> Sequence[Tokens]:
    return next(lexer.find(pattern, tokens), [])


def _sql(name: Tokens) -> str:
    return "".join(token.text for token in name)
