"""Reads a bounded number of a table's rows, to tell what its columns hold."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from typing import Any, get_args

import sqlalchemy as sa

from sweeper.config.fleet import TimeFormat
from sweeper.db import times
from sweeper.db.database import Database, Row
from sweeper.db.sql import Expression, bind, labelled
from sweeper.db.table import Table
from sweeper.db.table_info import Column

ROWS = 1000

_SLICES = 20
_LONGEST_VALUE = 64  # characters: enough for a time, a status or a schema's name
_TIME_FAMILIES = ("timestamptz", "timestamp", "date")
_TIME_TYPE = re.compile(r"(date|datetime|timestamp)\b(?!.*\[)", re.I)
_TIME_NAME = re.compile(
    r"time|date|expir|created|modified|last_?(seen|activity)|(^|_)(at|on|ts|utc|ms)$"
)
_NO_TIME_NAME = re.compile(r"(^|_)(id|key|number|phone|size|bytes|count|amount|total|hash)$")


def snake_case(name: str) -> str:
    """`ExpiresAt`, `expires at` and `EXPIRES_AT` all become `expires_at`."""
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])|\W+", "_", name).lower()


def first_values(database: Database, table: Table, stored: Expression) -> list[Any]:
    """The first rows' values, without NULL, zero and empty text, which all mean "never"."""
    query = sa.select(stored.label("value")).select_from(table.sql).limit(ROWS)
    return [value for (value,) in database.rows(query) if value]


def time_format(values: Sequence[Any]) -> TimeFormat | None:
    """The format under which most values can be read. None if none is needed, or none helps.

    Of formats that read as many, it is the one that puts them nearest to today.
    """
    now = datetime.now(UTC)

    def fit(each: TimeFormat | None) -> tuple[int, timedelta]:
        moments = sorted(filter(None, (times.read(value, each, "UTC") for value in values)))
        age = now - moments[len(moments) // 2] if moments else timedelta()
        return len(moments), -max(age, -2 * age)  # the past is likelier than the future

    formats: list[TimeFormat | None] = [None, *get_args(TimeFormat)]
    return max(formats, key=fit)


@dataclass(frozen=True)
class Times:
    """A sampled column of times."""

    column: Column
    time_format: TimeFormat | None
    moments: list[datetime | None]  # one for each sampled row
    zoneless: bool
    declared: bool  # its name or its type says that it holds times, and not only its values

    @property
    def known(self) -> list[datetime]:
        return [moment for moment in self.moments if moment]


class Sample:
    """A small table's rows, or some from all along a large one's key. Long values are cut."""

    def __init__(self, database: Database, table: Table) -> None:
        self.table = table
        columns = table.info.columns
        cut = [table.dialect.sample(table.sql.c[c.name], c, _LONGEST_VALUE) for c in columns]
        values = labelled("c", cut)
        query = sa.select(*values).select_from(table.sql)
        rows = list(database.rows(query.limit(ROWS + 1)))
        self.whole = len(rows) <= ROWS
        if self.whole:
            self.extent = f"all {len(rows)} rows" if len(rows) > 1 else "its only row"
        else:
            rows = _spread(database, table, query) if table.info.unique_keys else rows[:ROWS]
            self.extent = f"a sample of {len(rows)} rows"
        self.size = len(rows)
        self._values = {column.name: [row[n] for row in rows] for n, column in enumerate(columns)}

    def __getitem__(self, column: str) -> list[Any]:
        """The column's value in each row. JSON and bytes are not read, and so are None."""
        return self._values[column]

    def time_columns(self) -> list[Times]:
        """The columns that hold times, going by their values, or by type or name if empty."""
        return [found for column in self.table.info.columns if (found := self._times(column))]

    def _times(self, column: Column) -> Times | None:
        name = snake_case(column.name)
        typed = column.family in _TIME_FAMILIES or bool(_TIME_TYPE.match(column.type))
        declared = typed or bool(_TIME_NAME.search(name))
        values = [value for value in self[column.name] if value]
        few = values[:: len(values) // 20 + 1]
        if few and not _readable(few, time_format(few)):  # most columns fail this cheap test
            return None
        guess = time_format(values)
        time = replace(self.table.time(column.name), time_format=guess)
        zoneless = column.family in ("timestamp", "date") or any(map(time.needs_zone, values))
        if time.doubt:  # its zone may be one whose rules are not known here
            time = replace(time, zone="UTC")
        moments = [time.read(value) for value in self[column.name]]
        found = Times(column, guess, moments, zoneless, declared)
        if not values:
            named = re.search(r"_(at|on|utc|date)$|expir|last_activity|timestamp", name)
            return found if typed or named else None
        if len(found.known) * 2 <= len(values):
            return None
        if guess == "julian_day" and not declared:  # a count can easily be 2.4 million
            return None
        if guess == "julian_day" and min(found.known).year > datetime.now(UTC).year + 10:
            return None
        if guess and not declared:  # any large number reads as some time
            is_key = column.name in self.table.info.primary_key
            is_future = max(found.known) > datetime.now(UTC) + timedelta(days=366)
            if is_key or is_future or _NO_TIME_NAME.search(name):
                return None
        return found


def _spread(database: Database, table: Table, query: sa.Select[*tuple[Any, ...]]) -> list[Row]:
    """Slices at even steps of an integer key, or at both ends of another. Each uses its index."""
    key = table.of(table.key)
    rising, falling = query.order_by(*key), query.order_by(*(part.desc() for part in key))
    slices = [rising, falling]
    if table.key[0].family == "integer":
        low, high = (database.value(sa.select(end(key[0]))) for end in (sa.func.min, sa.func.max))
        if isinstance(low, int) and isinstance(high, int):
            starts = (low + (high - low) * n // (_SLICES - 1) for n in range(1, _SLICES - 1))
            slices += [rising.where(key[0] >= bind(start)) for start in starts]
    rows = (row for each in slices for row in database.rows(each.limit(ROWS // len(slices))))
    return list(dict.fromkeys(rows))  # slices overlap where the key has gaps


def _readable(values: Sequence[Any], time_format: TimeFormat | None) -> int:
    return sum(times.read(value, time_format, "UTC") is not None for value in values)
