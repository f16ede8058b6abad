"""A glance at how a table writes its times, whatever its size."""

import re
from collections.abc import Sequence
from typing import Any, get_args

import sqlalchemy as sa

from sweeper.config.fleet import TimeFormat
from sweeper.db import times
from sweeper.db.database import Database
from sweeper.db.shape import Column
from sweeper.db.sql import Expression
from sweeper.db.table import Table

ROWS = 1000

_TIME_TYPE = re.compile(r"date|timestamp", re.I)
_TIME_NAME = re.compile(
    r"(?i:time|date|expir|created|modified|last_?seen|(?:^|_)(?:at|on|ts|utc|ms)$)|[a-z](?:At|On|Utc)$"
)


def first_values(database: Database, table: Table, stored: Expression) -> list[Any]:
    """What the first rows hold, but for NULL, zero and empty text, which all mean "never"."""
    query = sa.select(stored.label("value")).select_from(table.sql).limit(ROWS)
    return [value for (value,) in database.rows(query) if value]


def time_format(values: Sequence[Any]) -> TimeFormat | None:
    """The format under which most values can be read. None if none is needed, or none helps."""
    formats: list[TimeFormat | None] = [None, *get_args(TimeFormat)]
    return max(formats, key=lambda each: _readable(values, each))


def time_columns(database: Database, table: Table) -> dict[Column, TimeFormat | None]:
    """The columns that seem to hold times, by name or type and then by what is in them."""
    found: dict[Column, TimeFormat | None] = {}
    for column in table.shape.columns:
        typed = _TIME_TYPE.match(column.type) and not re.search(r"range|\[", column.type)
        if not (typed or _TIME_NAME.search(column.name)):
            continue
        values = first_values(database, table, table[column.name])
        guess = time_format(values)
        empty_text = not values and column.family == "text" and re.search("_at$|At$", column.name)
        if _readable(values, guess) * 2 > len(values) or (typed and not values) or empty_text:
            found[column] = guess
    return found


def _readable(values: Sequence[Any], time_format: str | None) -> int:
    return sum(times.read(value, time_format, "UTC") is not None for value in values)
