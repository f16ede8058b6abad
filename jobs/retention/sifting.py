"""Finds subjects in an archived object, and writes the object again without them.

A row that holds a subject goes with its whole family. From another's family go the children and
references that hold one, and the children that refer to those. No more than a line is in memory.
"""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import chain
from typing import IO

from msgspec.structs import replace

from sweeper import (
    Family,
    Pass,
    Place,
    Sifted,
    SweeperError,
    Wanted,
    cached_property,
    large_objects,
)

from . import records
from .owners import Owners
from .records import Header, Layout, Record, Values
from .settings import Settings

Read = Callable[[], Iterator[bytes]]
Pairs = tuple[tuple[str, str], ...]  # each of a child's columns, with its parent's


def sift(sweep: Pass, settings: Settings, read: Read, wanted: Wanted) -> Sifted:
    return _Sieve(sweep, settings, read, wanted).sifted()


class _Sieve:
    """Reads one object until it knows all that must go."""

    def __init__(self, sweep: Pass, settings: Settings, read: Read, wanted: Wanted) -> None:
        self._sweep, self._settings, self._read, self._wanted = sweep, settings, read, wanted
        lines = records.lines(read())
        self._header: Header = next(lines)
        self._unread: Iterator[Record] | None = lines
        header, root = self._header, self._header.table
        self._owners = Owners(header, settings.tenant_column, *wanted.tenant_columns)
        self._own = self._columns(root)
        self._parts = {name: self._columns(each) for name, each in header.children.items()}
        self._references = {name: self._columns(each) for name, each in header.unlinked.items()}
        self._result = Sifted(header.rows, self._write)
        self._places: list[Place] = []  # of each row
        self._shared: set[bytes] = set()  # digests of the children that go, if others may list them
        self._referred: set[tuple[str, Pairs, bytes]] = set()  # what refers to those that go
        self._has_lost_parts = False

    def sifted(self) -> Sifted:
        header, result = self._header, self._result
        self._survey()
        known = 0
        while known < (now := len(self._shared) + len(self._referred)):
            known = now  # an earlier line may share or refer to one of those children
            self._survey()
        has_column = any(
            name.lower() in self._wanted.columns
            for columns in (self._own, *self._parts.values())
            for name, _ in columns
        )
        if self._wanted.columns and not (has_column or self._is_older_than_column()):
            names = " or ".join(sorted(self._wanted.columns))
            result.doubt = f"{header.table.name} had no column {names} when it was archived"
        elif not (self._wanted.columns or self._owners.are_said or header.scope_id):
            result.doubt = "it does not say whose its rows are; give its job a `tenant_column`"
        return result

    def _is_older_than_column(self) -> bool:
        """Whether the table has gained the column since, and not by renaming another."""
        try:
            now = {column.name.lower() for column in self._family.root.info.columns}
        except SweeperError:
            return False
        then = {name.lower() for name in self._header.table.columns}
        return then <= now and not now.isdisjoint(self._wanted.columns)

    def _columns(self, layout: Layout) -> list[tuple[str, str | None]]:
        """The columns that may hold a subject, each with the subject's table if it is its key."""
        root = self._header.table
        named = [name for name in layout.columns if name.lower() in self._wanted.columns]
        if (layout.schema, layout.name) != (root.schema, root.name):
            # Another table's `id` is not the same id.
            named = [name for name in named if name not in root.key and [name] != layout.key]
        found: list[tuple[str, str | None]] = [(name, None) for name in named]
        if layout.name in self._wanted.tables and len(layout.key) == 1:
            found.append((layout.key[0], layout.name))
        return found

    def _holds(self, place: Place, row: Values, columns: list[tuple[str, str | None]]) -> bool:
        return any(self._wanted.has(place, c, records.unpack(row[c]), key) for c, key in columns)

    def _lines(self) -> Iterator[tuple[int, Record]]:
        """Each line with the position of its row."""
        lines, self._unread = self._unread, None
        if lines is None:
            next(lines := records.lines(self._read()))
        for n, record in enumerate(lines):
            yield (n if n < self._header.rows else record.of or 0), record

    def _survey(self) -> None:
        result = self._result
        result.found.clear()
        result.staying.clear()
        for n, record in self._lines():
            if n == len(self._places):
                self._judge(n, record.row)
            place = self._places[n]
            owners = {place, *self._owners.of_children(record)}
            if n in result.gone:
                result.found[place] += record.of is None
                result.going |= owners
                self._drop_shared(record)
                continue
            if count := self._strip(place, record):
                result.found[place] += count
                result.going |= owners
                self._has_lost_parts = True
            result.staying.update([place], self._owners.of_children(record))

    def _judge(self, n: int, row: Values) -> None:
        layout = self._header.table
        self._places.append(place := self._owners.of_row(row))
        is_owned = self._wanted.owns(place)
        if is_owned or self._holds(place, row, self._own):
            self._result.gone.add(n)
            if is_owned or any(name in layout.key for name, _ in self._own):
                self._result.keys.append([row[name] for name in layout.key])

    def _drop_shared(self, record: Record) -> None:
        """A child that is also listed under another's row could not go back without this one."""
        for name, rows in record.children.items():
            if self._header.children[name].is_shared:
                self._shared.update(_digest(name, row) for row in rows)

    def _strip(self, place: Place, record: Record) -> int:
        """Take the subjects out of a line that stays, and return how many rows that was."""
        count = 0
        for name, rows in list(record.children.items()):
            staying = [n for n, row in enumerate(rows) if not self._goes(place, name, row)]
            count += len(rows) - len(staying)
            record.children[name] = [rows[n] for n in staying]
            if tables := record.child_tables.get(name):
                record.child_tables[name] = [tables[n] for n in staying]
        for name, rows in list(record.unlinked.items()):
            columns = self._references[name]
            record.unlinked[name] = [
                row
                for row in rows
                if not (self._holds(place, row, columns) or self._is_orphan(name, row))
            ]
            count += len(rows) - len(record.unlinked[name])
        return count

    def _goes(self, place: Place, name: str, row: Values) -> bool:
        if self._holds(place, row, self._parts[name]) or self._is_orphan(name, row):
            for child, pairs in self._links.get(name, ()):
                values = [row.get(theirs) for _, theirs in pairs]
                if None not in values:
                    self._referred.add((child, pairs, _identity(values)))
            return True
        return bool(self._shared) and _digest(name, row) in self._shared

    def _is_orphan(self, name: str, row: Values) -> bool:
        """Whether the row refers to a child that goes."""
        return bool(self._referred) and any(
            (name, pairs, _identity([row.get(own) for own, _ in pairs])) in self._referred
            for child, pairs in chain(*self._links.values())
            if child == name
        )

    @cached_property
    def _family(self) -> Family:
        """The tables as they are now, in the object's store or else in another."""
        fleet, settings = self._sweep.fleet, self._settings
        stores = sorted(fleet.stores(), key=lambda store: self._header.store not in store.names)
        if not stores:
            raise SweeperError("there is no store in which to see how its tables are related")
        return settings.family(stores[0].tables, settings.table_in(stores[0], fleet.settings))

    @cached_property
    def _links(self) -> dict[str, list[tuple[str, Pairs]]]:
        """What refers to each child table, which an object does not say."""
        family, links = self._family, defaultdict(list)
        for link in family.links:
            links[str(link.parent)].append((str(link.child), link.pairs))
        for link in family.unlinks:
            links[str(link.parent)].append((str(link), link.pairs))
        return links

    def _staying(self) -> Iterator[tuple[int, Record]]:
        for n, record in self._lines():
            if n not in self._result.gone:
                self._strip(self._places[n], record)
                record.children = {name: rows for name, rows in record.children.items() if rows}
                record.child_tables = {name: t for name, t in record.child_tables.items() if t}
                record.unlinked = {name: rows for name, rows in record.unlinked.items() if rows}
                if record.of is None or record.children or record.unlinked:
                    yield n, record

    def _write(self, file: IO[bytes]) -> None:
        staying = [n for n in range(self._header.rows) if n not in self._result.gone]
        positions = {old: new for new, old in enumerate(staying)}
        overflow, named = 0, defaultdict[int, set[int]](set)
        if self._header.overflow or self._has_lost_parts:
            for n, record in self._staying():
                overflow += record.of is not None
                named[n].update(self._large_objects(record))

        def lines() -> Iterator[Header | Record]:
            yield replace(self._header, rows=len(staying), overflow=overflow)
            for n, record in self._staying():
                if record.of is not None:
                    record.of = positions[n]
                if self._has_lost_parts:
                    objects = record.large_objects.items()
                    record.large_objects = {k: each for k, each in objects if k in named[n]}
                yield record

        records.write(file, lines())

    def _large_objects(self, record: Record) -> Iterator[int]:
        """The numbers that a line's rows name."""
        tables = [(self._header.children[name], rows) for name, rows in record.children.items()]
        for layout, rows in [(self._header.table, [record.row]), *tables]:
            for name, plain_type in layout.large_objects.items():
                for row in rows:
                    yield from large_objects.numbers(row.get(name), plain_type)


def _digest(table: str, row: Values) -> bytes:
    return hashlib.sha256(records.encode([table, row])).digest()


def _identity(values: list[records.Value]) -> bytes:
    """The two sides of a foreign key may differ in type."""
    return records.encode([str(value) for value in values])
