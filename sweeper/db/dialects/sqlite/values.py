"""SQLite's SQL for values. A column's type is only a hint, so these look at each value."""

from typing import Any

import sqlalchemy as sa

from sweeper.db.dialects.base import Dialect
from sweeper.db.dialects.sqlite.times import SQLiteTimeColumn
from sweeper.db.sql import Declared, Expression
from sweeper.db.table_info import Column


class SQLiteValues(Dialect):
    compares_any_types = True
    time_column = SQLiteTimeColumn

    def boolean_text(self, value: bool) -> str:
        return "1" if value else "0"

    def as_text(self, stored: Expression, column: Column) -> Expression:
        return stored if column.family == "text" else sa.cast(stored, sa.Text)

    def as_hex(self, stored: Expression) -> Expression:
        is_blob = sa.func.typeof(stored) == "blob"
        return sa.case(
            (is_blob, sa.func.lower(sa.func.hex(stored))), else_=sa.cast(stored, sa.Text)
        )

    def as_json(self, stored: Expression, column: Column) -> None:
        return None

    def json_list(self, value: Expression) -> sa.Function[Any]:
        return sa.func.json_group_array(value)

    def head(self, stored: Expression, column: Column, length: int) -> Expression:
        blob = sa.cast(stored, Declared("BLOB"))
        return sa.func.coalesce(sa.func.substr(blob, 1, length), blob)  # substr of x'' is NULL

    def sample(self, stored: Expression, column: Column, length: int) -> Expression:
        cut = {"text": sa.func.substr(stored, 1, length), "blob": sa.null()}
        return sa.case(cut, value=sa.func.typeof(stored), else_=stored)

    def size(self, stored: Expression, column: Column) -> Expression:
        return sa.func.length(sa.cast(stored, Declared("BLOB")))

    def in_utc(self, stored: Expression, column: Column) -> Expression:
        return stored

    def reads_as_json(self, column: Column) -> bool:
        return False
