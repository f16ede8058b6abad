"""PostgreSQL's SQL for values."""

from typing import Any

import sqlalchemy as sa

from sweeper.db.dialects.base import Dialect
from sweeper.db.dialects.postgresql.times import PostgresTimeColumn
from sweeper.db.sql import Expression
from sweeper.db.table_info import Column


class PostgresValues(Dialect):
    compares_any_types = False
    time_column = PostgresTimeColumn

    def boolean_text(self, value: bool) -> str:
        return "true" if value else "false"

    def as_text(self, stored: Expression, column: Column) -> Expression:
        if column.family == "timestamptz":  # in UTC, whatever the database's zone
            return sa.cast(sa.func.timezone("UTC", stored), sa.Text).concat("+00")
        return stored if column.family == "text" else sa.cast(stored, sa.Text)

    def as_hex(self, stored: Expression) -> Expression:
        return sa.func.encode(stored, "hex")

    def as_json(self, stored: Expression, column: Column) -> Expression | None:
        # The driver gives the other types as text, which would ship a number as a string.
        return None if column.family in ("text", "integer", "bytes") else sa.func.to_json(stored)

    def json_list(self, value: Expression) -> sa.Function[Any]:
        return sa.func.json_agg(value)

    def head(self, stored: Expression, column: Column, length: int) -> Expression:
        whole = stored if column.family == "bytes" else self.as_text(stored, column)
        return sa.func.substr(whole, 1, length)

    def sample(self, stored: Expression, column: Column, length: int) -> Expression:
        if column.family in ("json", "bytes"):
            return sa.null()
        if column.family in ("text", "other"):
            return sa.func.substr(sa.cast(stored, sa.Text), 1, length)
        return stored

    def size(self, stored: Expression, column: Column) -> Expression | None:
        if column.family in ("integer", "timestamptz", "timestamp", "date"):
            return None
        return sa.func.octet_length(
            stored if column.family == "bytes" else sa.cast(stored, sa.Text)
        )

    def in_utc(self, stored: Expression, column: Column) -> Expression:
        # The driver would call Python to bring each instant to UTC.
        return sa.cast(stored, sa.Text) if column.family == "timestamptz" else stored

    def reads_as_json(self, column: Column) -> bool:
        return column.family not in ("bytes", "other")  # a domain may hide bytes
