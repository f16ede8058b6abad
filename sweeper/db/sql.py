"""Builds SQL for the user's tables, whatever their column types, and wraps the user's own SQL."""

from collections.abc import Iterable, Sequence
from itertools import accumulate
from typing import Any

import sqlalchemy as sa

from sweeper.db.lexer import bare as bare
from sweeper.db.table_info import quoted as quoted

Expression = sa.ColumnElement[Any]
Condition = sa.ColumnElement[bool]


class Untyped(sa.types.UserDefinedType[Any]):
    """Binds with no cast, so that the database reads a value as whatever its column is."""

    cache_ok = True

    def coerce_compared_value(self, op: object, value: object) -> "Untyped":
        return self


class Declared(Untyped):
    """A type as the catalog spells it, for casts."""

    cache_ok = True

    def __init__(self, spelling: str) -> None:
        self.spelling = spelling

    def get_col_spec(self, **_: object) -> str:
        return self.spelling.replace("%", "%%")


def bind(value: object = None, name: str | None = None) -> sa.BindParameter[Any]:
    """A parameter that the database reads as the type of the column that it meets."""
    return sa.bindparam(name, value, type_=Untyped(), unique=name is None)


def after(columns: Sequence[Expression], values: Sequence[object]) -> Condition:
    """The rows that sort after `values`, for reading a table page by page."""
    bound = [value if isinstance(value, sa.BindParameter) else bind(value) for value in values]
    if len(columns) == 1:
        return columns[0] > bound[0]
    return sa.tuple_(*columns) > sa.tuple_(*bound)


def labelled(prefix: str, columns: Iterable[Expression]) -> list[sa.Label[Any]]:
    """The columns under names that cannot clash, for a subquery or a result."""
    return [column.label(f"{prefix}{n}") for n, column in enumerate(columns)]


def execute(connection: sa.Connection, statement: str) -> None:
    """Run a statement as it is written, with no meaning given to any % or : in it."""
    connection.exec_driver_sql(statement, execution_options={"no_parameters": True}).close()


def is_balanced(text: str) -> bool:
    """Whether parentheses match. `a) OR (b` would escape a fragment, and so our own conditions."""
    depths = [0, *accumulate((c == "(") - (c == ")") for c in bare(text))]
    return min(depths) == depths[-1] == 0


def query(text: str, limit: int | None = None) -> sa.TextClause:
    """The user's own SELECT, as a subquery, so that a statement that writes is an error."""
    inner = text.strip().rstrip(";").replace(":", r"\:")  # or a colon would name a parameter
    tail = "" if limit is None else f" LIMIT {limit}"
    return UserQuery(f"SELECT * FROM ({inner}\n) AS theirs{tail}")


def fragment(text: str) -> Expression:
    """The user's own SQL, in parentheses. The newline ends any comment that it ends with."""
    return UserFragment(f"({text}\n)", Untyped(), is_literal=True)


class UserQuery(sa.TextClause):
    """What `query` returns. A dialect may compile it in its own way."""

    inherit_cache = True


class UserFragment(sa.ColumnClause[Any]):
    """What `fragment` returns. A dialect may compile it in its own way."""

    inherit_cache = True
