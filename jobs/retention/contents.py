"""Restores the large objects of archived rows, and compares them by content."""

import sqlalchemy as sa

from sweeper import SweeperError, large_objects

from .records import Layout, Record, Value, Values, pack


class Contents:
    """Puts large objects back within one transaction."""

    def __init__(self, connection: sa.Connection, foreign: bool) -> None:
        self._connection = connection
        self._foreign = foreign
        self._placed: dict[tuple[int, bytes], int] = {}
        self._owner_lost: set[int] = set()

    def put_back(self, layout: Layout, record: Record) -> Values:
        """Make the objects that a record's own row names. Returns the row to insert."""
        row = record.row
        if not record.large_objects:
            return row
        columns = layout.large_objects.items()
        return row | {name: self._value(record, name, plain_type) for name, plain_type in columns}

    def lost_an_owner(self, record: Record) -> bool:
        return not self._owner_lost.isdisjoint(record.large_objects)

    def _value(self, record: Record, column: str, plain_type: str) -> Value:
        copies, value = record.large_objects, record.row[column]
        named = [number for number in large_objects.numbers(value, plain_type) if number in copies]
        if not named:
            return value
        new = {}
        if large_objects.supported(self._connection):
            new = {number: self._place(number, copies[number]) for number in named}
        # The digits may as well be an order's number that some object shared, so they never change.
        if plain_type == "text" and new.get(named[0]) != named[0]:
            raise SweeperError(
                f"{column} may name the large object {named[0]}, which cannot have that number"
                " here; restore `--into` a PostgreSQL database in which the number is free"
            )
        if new:
            return large_objects.renumbered(str(value), new)
        if value != str(named[0]):
            raise SweeperError(f"{column} is an array of large objects; restore it to PostgreSQL")
        return pack(copies[named[0]].content)

    def _place(self, number: int, copy: large_objects.LargeObject) -> int:
        """Create the object and return its number. Only in its own database is one reused."""
        connection, identity = self._connection, (number, copy.content)
        if identity in self._placed:
            return self._placed[identity]
        taken = bool(large_objects.sizes(connection, [number]))
        if taken and not self._foreign and _has_content(connection, number, copy.content):
            return number
        self._placed[identity], owned = large_objects.create(
            connection, copy, 0 if taken else number
        )
        if not owned and not self._foreign:
            self._owner_lost.add(number)
        return self._placed[identity]


def is_same(connection: sa.Connection, layout: Layout, record: Record, live: Values) -> bool:
    """Whether a live row equals the record's. Large objects count by content, not by number.

    A reference that was unlinked before the row was archived may have been put back since.
    """
    if layout.cleared:
        live = live | {name: None for name in layout.cleared if record.row[name] is None}
    if not record.large_objects:
        return live == record.row
    plain = [name for name in layout.columns if name not in layout.large_objects]
    return all(live[name] == record.row[name] for name in plain) and all(
        _same_objects(connection, record, plain_type, record.row[name], live[name])
        for name, plain_type in layout.large_objects.items()
    )


def _same_objects(
    connection: sa.Connection, record: Record, plain_type: str, was: Value, now: Value
) -> bool:
    copies, old = record.large_objects, large_objects.numbers(was, plain_type)
    if copies.keys().isdisjoint(old):
        return now == was
    if not large_objects.supported(connection):
        return now == pack(copies[old[0]].content) if old[0] in copies else False
    new = large_objects.numbers(now, plain_type)
    if len(new) != len(old):
        return False
    moved = {before: after for before, after in zip(old, new, strict=True) if before in copies}
    return now == large_objects.renumbered(str(was), moved) and all(
        _has_content(connection, after, copies[before].content) for before, after in moved.items()
    )


def _has_content(connection: sa.Connection, number: int, content: bytes) -> bool:
    if large_objects.sizes(connection, [number]).get(number) != len(content):
        return False
    return [it.content for it in large_objects.read(connection, [number]).values()] == [content]
