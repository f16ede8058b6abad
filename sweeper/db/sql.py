"""Pieces of SQL for tables whose types are not ours to know."""

import re
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import sqlalchemy as sa
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler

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
    return sa.bindparam(name, value, type_=Untyped(), unique=name is None)


def after(columns: Sequence[Expression], values: Sequence[object]) -> Condition:
    """The rows that sort after `values`, for reading a table page by page."""
    bound = [value if isinstance(value, sa.BindParameter) else bind(value) for value in values]
    if len(columns) == 1:
        return columns[0] > bound[0]
    return sa.tuple_(*columns) > sa.tuple_(*bound)


def execute(connection: sa.Connection, statement: str) -> None:
    """Run a statement as it is written, with no meaning given to any % or : in it."""
    connection.exec_driver_sql(statement, execution_options={"no_parameters": True}).close()


def bare(text: str) -> str:
    """SQL without its comments, strings and quoted names, so that what is left is all syntax."""
    inert = r"""--[^\n]*|/\*.*?\*/|\b[Ee]'(?:\\.|[^'\\])*'|(['"`]|\$\w*\$).*?\1"""
    return re.sub(inert, " ", text, flags=re.DOTALL)


def is_balanced(text: str) -> bool:
    """`a) OR (b` would get out of a fragment's parentheses, and so past our own conditions."""
    depths = [0, *accumulate((c == "(") - (c == ")") for c in bare(text))]
    return min(depths) == depths[-1] == 0


def query(text: str, limit: int | None = None) -> sa.TextClause:
    """The user's own SELECT. Only what reads can stand as a subquery."""
    inner = text.strip().rstrip(";").replace(":", r"\:")  # or a colon would name a parameter
    tail = "" if limit is None else f" LIMIT {limit}"
    return _Query(f"SELECT * FROM ({inner}\n) AS theirs{tail}")


def fragment(text: str) -> Expression:
    """The user's own SQL, in parentheses. The newline ends any comment that it ends with."""
    return _Fragment(f"({text}\n)", Untyped(), is_literal=True)


class _Query(sa.TextClause):
    inherit_cache = True


class _Fragment(sa.ColumnClause[Any]):
    inherit_cache = True


@compiles(_Query, "sqlite")
@compiles(_Fragment, "sqlite")
def _strictly(element: _Query | _Fragment, compiler: SQLCompiler, **options: Any) -> str:
    """SQLite takes a misspelt name in double quotes for a string, but not one in backticks."""

    def requote(token: re.Match[str]) -> str:
        name = token[1]
        return token[0] if name is None else "`" + name.replace('""', '"').replace("`", "``") + "`"

    text = getattr(compiler, f"visit_{element.__visit_name__}")(element, **options)
    tokens = r"""--[^\n]*|/\*.*?\*/|'[^']*'|`[^`]*`|\[[^\]]*\]|"((?:[^"]|"")*)\""""
    return re.sub(tokens, requote, text, flags=re.DOTALL)
