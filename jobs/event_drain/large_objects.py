"""Puts the content of PostgreSQL's large objects into rows that hold only their numbers."""

import base64
import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import sqlalchemy as sa

from sweeper import Database, Table, large_objects, sql

from .payloads import Refused

Row = tuple[Any, ...]

_BYTES_AT_A_TIME = 8 << 20


@dataclass(frozen=True)
class _Field:
    """A column that may hold objects' numbers."""

    place: int  # in a row
    column: str
    plain_type: str
    is_payload: bool

    @property
    def in_text(self) -> bool:
        return self.plain_type == "text"

    def numbers(self, row: Row) -> list[int]:
        value = row[self.place]
        if value is None or self.in_text:
            return large_objects.numbers(value, self.plain_type)
        return large_objects.numbers(re.sub(r"\D+", " ", value))  # it is selected as JSON

    def filled(self, row: Row, contents: Mapping[int, bytes]) -> object:
        """The value with each object's content for its number."""
        value = row[self.place]
        if not (self.in_text or self.is_payload):
            return json.dumps(_in_base64(json.loads(value), contents))
        content = contents.get(self.numbers(row)[0])
        if content is None and not self.in_text:
            raise Refused(self.column, "names a large object that does not exist")
        if content is None:
            return value
        try:
            return content if self.is_payload else content.decode()
        except UnicodeError:
            raise Refused(self.column, "names a large object that is not UTF-8") from None


class LargeObjectFiller:
    """Fills in one table's large objects, a bounded number of bytes at a time."""

    def __init__(self, table: Table, places: Mapping[str, int], largest: int) -> None:
        """`places` has the place in a row of each column that ships whole."""
        self._table = table
        self._places = places
        self._largest = largest
        self._found: list[_Field] | None = None

    def fill(
        self, database: Database, found: Iterable[Row | None], chosen: sql.Condition
    ) -> Iterator[Row | None]:
        """Fill in the rows that `chosen` found. One that cannot ship gets a `Refused` payload."""
        rows = list(found)
        named = {
            field: [number for row in rows if row for number in field.numbers(row)]
            for field in self._fields(database)
        }
        sizes: dict[int, int | None] = {}
        if wanted := {number for numbers in named.values() for number in numbers}:
            sizes = database.read(partial(large_objects.sizes, wanted=wanted))
        fields = [
            field
            for field, numbers in named.items()
            if numbers and self._holds_objects(database, field, sizes.keys() & numbers, chosen)
        ]
        if not fields:
            yield from rows
            return
        for group, numbers in self._groups(rows, fields, sizes):
            objects = database.read(partial(large_objects.read, wanted=numbers))
            contents = {number: found.content for number, found in objects.items()}
            for row in group:
                yield row and _filled(row, fields, contents)

    def _fields(self, database: Database) -> list[_Field]:
        """The columns that may name objects. An idle store is never asked."""
        if self._found is None:
            info, payload = self._table.info, self._table.column("payload")
            oids = large_objects.columns(database, info)
            self._found = [
                _Field(self._places[c.name], c.name, oids[c.name], c == payload)
                for c in info.columns
                if c.name in self._places
                and c.name in oids
                and not (c == payload and oids.get(c.name) == "oid[]")
            ]
        return self._found

    def _holds_objects(
        self, database: Database, field: _Field, found: set[int], chosen: sql.Condition
    ) -> bool:
        """Whether the column's numbers mean large objects.

        Digits in a text column may be an order's number that is also some object's. They are the
        object's if one transaction wrote both the row and the object.
        """
        if not field.in_text or not found or field.is_payload:
            return bool(found) or not field.in_text
        objects = database.dialect.large_objects
        assert objects
        together = objects.written_with_row(self._table, field.column, found)
        return bool(database.rows(sa.select(sa.literal(1)).where(chosen, together).limit(1)))

    def _groups(
        self, rows: Sequence[Row | None], fields: list[_Field], sizes: Mapping[int, int | None]
    ) -> Iterator[tuple[list[Row | None], list[int]]]:
        """Runs of rows whose objects fit in memory together, with those objects' numbers."""
        group: list[Row | None] = []
        numbers: list[int] = []
        total = 0
        for row in rows:
            if row and (why := self._refusal(row, fields, sizes)):
                row = (*row[:-1], why)
            elif row:
                own = [n for field in fields for n in field.numbers(row) if n in sizes]
                numbers += own
                total += sum(sizes[number] or 0 for number in own)
            group.append(row)
            if total >= _BYTES_AT_A_TIME:
                yield group, numbers
                group, numbers, total = [], [], 0
        yield group, numbers

    def _refusal(
        self, row: Row, fields: list[_Field], sizes: Mapping[int, int | None]
    ) -> Refused | None:
        total = 0
        for field in fields:
            for number in field.numbers(row):
                if (size := sizes.get(number, 0)) is None:
                    return Refused(field.column, "names a large object that the role may not read")
                total += size
            if total > self._largest:
                return Refused(field.column, f"is larger than max_event_bytes ({self._largest})")
        return None


def _filled(row: Row, fields: list[_Field], contents: Mapping[int, bytes]) -> Row:
    if isinstance(row[-1], Refused):
        return row
    values = list(row)
    try:
        for field in fields:
            if field.numbers(row):
                values[field.place] = field.filled(row, contents)
    except Refused as why:
        return (*row[:-1], why)
    return tuple(values)


def _in_base64(value: Any, contents: Mapping[int, bytes]) -> object:
    """An oid or an array of them, as JSON has it. A number that names no object stays."""
    if isinstance(value, list):
        return [_in_base64(item, contents) for item in value]
    content = None if value is None else contents.get(int(value))
    return value if content is None else base64.b64encode(content).decode()
