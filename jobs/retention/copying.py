"""Reads rows and their families for the archive, with all that a restore needs."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import repeat
from operator import itemgetter
from typing import IO, Any

import sqlalchemy as sa

from sweeper import Descendants, Family, Key, SweeperError, Table, large_objects, relations, sql

from . import layouts, records
from .records import Record, Values
from .restorable import dead_ends, rejection, unfindable

Group = list[Key]
Fetch = Callable[[sa.Select[*tuple[Any, ...]]], Iterator[Sequence[Any]]]


@dataclass
class Copy:
    """The content of one object: families by their keys."""

    records: dict[Key, Record] = field(default_factory=dict)
    # For each family, a sum that differs once any of its rows has changed, come or gone.
    checksums: dict[Key, int] = field(default_factory=lambda: defaultdict(int))
    refused: dict[Key, str] = field(default_factory=dict)  # each with why it cannot be archived
    unread: list[Group] = field(default_factory=list)  # their large objects did not fit this time
    numbers: dict[Key, set[int]] | None = None  # of large objects; None if the database has none
    spool: IO[bytes] | None = None  # the overflow lines, compressed
    overflow: int = 0


class Copier:
    """Makes a `Record` of each row of a family's root. Its connections must be in UTC."""

    def __init__(self, family: Family) -> None:
        self._family = family
        self._database = database = family.tables.database
        self._width = len(family.root.key)
        members = family.members
        self.layouts = {table: layouts.of_member(family, table) for table in members}
        self.unlinked = {link: layouts.of_unlinked(family, link) for link in family.unlinks}
        self._trees = {t: relations.inheritance(database, t.info) for t in members}
        self._dead_ends = {t: dead_ends(t, tree) for t, tree in self._trees.items()}
        self._constraints = {t: relations.unenforced(database, t.info) for t in members}

    def read(
        self, connection: sa.Connection, groups: Sequence[Group], room: float, *only: sql.Condition
    ) -> Copy:
        """Copy these families, with about `room` bytes of large objects at most."""
        fetch = partial(self._database.tuples_on, connection)
        return self._read(connection, groups, room, Copy(), lambda q: iter([fetch(q)]), *only)

    def spool(self, connection: sa.Connection, group: Group, spool: IO[bytes], step: int) -> Copy:
        """Copy a group that is too large to hold. Its children go to `spool`, `step` at a time."""
        spool.seek(0)
        spool.truncate()
        return self._read(connection, [group], 1, Copy(spool=spool), _in_steps(connection, step))

    def unchanged(
        self, connection: sa.Connection, copy: Copy, keys: Sequence[Key], step: int | None
    ) -> list[Key]:
        """Lock these families' rows, and return the keys of those that are still as copied."""
        going, width = Descendants.of_keys(self._family, keys), self._width
        whole = partial(self._database.tuples_on, connection)
        fetch = _in_steps(connection, step) if step else lambda query: iter([whole(query)])
        now: dict[Key, int] = defaultdict(int)
        for table in self._family.members:
            version = table.dialect.version(table)
            query = going.select(table, *version or table.of(table.info.columns))
            for rows in fetch(query.with_for_update(of=table.sql)):
                _add_to_checksums(now, rows, width, is_version=bool(version))
        for link, layout in self.unlinked.items():
            for rows in fetch(
                going.referring(link, *(link.child.sql.c[c] for c in layout.columns))
            ):
                _add_to_checksums(now, rows, width, is_version=False)
        same = [key for key in keys if now.get(key) == copy.checksums[key]]
        return [key for key in same if _has_same_objects(connection, copy.records[key])]

    def _read(
        self,
        connection: sa.Connection,
        groups: Sequence[Group],
        room: float,
        copy: Copy,
        fetch: Fetch,
        *only: sql.Condition,
    ) -> Copy:
        may_name = any(layout.large_objects for layout in self.layouts.values())
        copy.numbers = defaultdict(set) if may_name and large_objects.exist(connection) else None
        going = Descendants.of_keys(self._family, [key for group in groups for key in group])
        for rows in fetch(self._query(going, self._family.root).where(*only)):
            self._add_roots(rows, copy)
        for child in self._family.children:
            self._read_children(going, child, copy, fetch)
        self._read_unlinked(going, copy, fetch)
        for table in self._family.members:
            self._check_constraints(connection, going, table, copy)
        if copy.numbers:
            _read_large_objects(connection, groups, copy, room)

        if copy.refused or copy.unread:
            left_out = [g for g in groups if any(key in copy.refused for key in g)] + copy.unread
            for key in {key for group in left_out for key in group}:
                copy.records.pop(key, None)
        return copy

    def _add_roots(self, rows: Sequence[Any], copy: Copy) -> None:
        root = self._family.root
        for key, row, place in self._decode(root, rows, copy):
            if key in copy.records:
                copy.refused[key] = (
                    f"two tables that make up {root} have its key; give each a job of its own"
                )
            copy.records[key] = Record(row, table=place)

    def _read_children(self, going: Descendants, child: Table, copy: Copy, fetch: Fetch) -> None:
        name = str(child)
        for rows in fetch(self._query(going, child)):
            lines = _lines_for(copy)
            for key, row, place in self._decode(child, rows, copy):
                if record := lines.get(key):
                    record.children.setdefault(name, []).append(row)
                    if place:
                        record.child_tables.setdefault(name, []).append(place)
            _flush(copy, lines)

    def _read_unlinked(self, going: Descendants, copy: Copy, fetch: Fetch) -> None:
        width = self._width
        for link, layout in self.unlinked.items():
            name, names = str(link), list(layout.columns)
            for rows in fetch(going.referring(link, *(link.child.sql.c[c] for c in names))):
                _add_to_checksums(copy.checksums, rows, width, is_version=False)
                lines = _lines_for(copy)
                for row in rows:
                    if record := lines.get(row[:width]):
                        values = records.packed(names, row[width:])
                        if any(values[column] is None for column in layout.key):
                            copy.refused[row[:width]] = unfindable(link.child)
                        record.unlinked.setdefault(name, []).append(values)
                _flush(copy, lines)

    def _query(self, going: Descendants, table: Table) -> sa.Select[*tuple[Any, ...]]:
        """The root's key, the row's version if it has one, its columns, and its heir's oid."""
        heir = [table.dialect.part_id(table)] if len(self._trees[table]) > 1 else []
        values = [table.dialect.in_utc(table.sql.c[c.name], c) for c in table.info.columns]
        columns = [*table.dialect.version(table), *values, *heir]
        return going.select(table, *columns).order_by(*table.of(table.key))

    def _decode(
        self, table: Table, rows: Sequence[Any], copy: Copy
    ) -> Iterator[tuple[Key, Values, str | None]]:
        """Each row with its root's key and, under inheritance, the table that it is in."""
        layout, width = self.layouts[table], self._width
        start = width + len(table.dialect.version(table))
        _add_to_checksums(copy.checksums, rows, width, is_version=start > width)
        names = list(layout.columns)
        keys = [row[:width] for row in rows]
        own = map(itemgetter(slice(start, None)), rows)
        values = list(map(dict, map(zip, repeat(names), own)))
        for name in [c.name for c in table.info.columns if not table.dialect.reads_as_json(c)]:
            for row in values:
                row[name] = records.pack(row[name])
        if copy.numbers is not None:
            for key, row in zip(keys, values, strict=True):
                for name, plain_type in layout.large_objects.items():
                    copy.numbers[key].update(large_objects.numbers(row[name], plain_type))
        places: list[str | None] = [None] * len(rows)
        if len(self._trees[table]) > 1 or self._dead_ends[table]:
            places = [self._place(table, row[:width], row[-1], copy) for row in rows]
        return zip(keys, values, places, strict=True)

    def _place(self, table: Table, key: Key, oid: object, copy: Copy) -> str | None:
        tree = self._trees[table]
        place = next((part.name for part in tree if part.oid == oid), None)
        if len(tree) == 1:
            place = None
        elif place is None:
            raise SweeperError(f"a table came to inherit from {table} during the pass")
        if reason := self._dead_ends[table].get(place or tree[0].name):
            copy.refused[key] = reason
        return place

    def _check_constraints(
        self, connection: sa.Connection, going: Descendants, table: Table, copy: Copy
    ) -> None:
        """Find the rows that break a constraint, which an insert would have to meet."""
        for constraint, broken in self._constraints[table].items():
            rows = sa.select(*table.identity).select_from(table.sql).correlate(None)
            rows = rows.where(going.rows(table), sql.fragment(broken))
            query = going.select(table).where(sa.tuple_(*table.identity).in_(rows)).distinct()
            for key in map(tuple, connection.execute(query)):
                if not table.dialect.foreign_keys_are_optional:
                    copy.refused[key] = rejection(table, constraint)
                elif key in copy.records:
                    copy.records[key].orphaned = True


# What a row's version adds to its family's checksum. Text is hashed with a key, so it is sound.
checksum: Callable[[str], int] = hash


def _add_to_checksums(
    checksums: dict[Key, int], rows: Sequence[Any], width: int, is_version: bool
) -> None:
    for row in rows:
        checksums[row[:width]] += checksum(row[width] if is_version else repr(row[width:]))


def _in_steps(connection: sa.Connection, step: int) -> Fetch:
    def fetch(query: sa.Select[*tuple[Any, ...]]) -> Iterator[Sequence[Any]]:
        with connection.execute(query, execution_options={"yield_per": step}) as result:
            yield from result.partitions()

    return fetch


def _lines_for(copy: Copy) -> dict[Key, Record]:
    """Where the next children go: to their families' records, or to new overflow lines."""
    if copy.spool is None:
        return copy.records
    return {key: Record({}, of=position) for position, key in enumerate(copy.records)}


def _flush(copy: Copy, lines: dict[Key, Record]) -> None:
    if copy.spool is not None:
        filled = [line for line in lines.values() if line.children or line.unlinked]
        copy.spool.write(records.compress(filled))
        copy.overflow += len(filled)


def _read_large_objects(
    connection: sa.Connection, groups: Sequence[Group], copy: Copy, room: float
) -> None:
    named = copy.numbers or {}
    sizes = large_objects.sizes(connection, set().union(*named.values()))
    wanted: dict[Key, list[int]] = {}
    for group in groups:
        is_full = room <= 0
        for key in group:
            own = {n: sizes[n] for n in sorted(named.get(key, ())) if n in sizes}
            if reason := copy.refused.get(key) or large_objects.obstacle(own):
                copy.refused[key] = reason
            elif not is_full and key in copy.records:
                wanted[key] = list(own)
                room -= sum(size or 0 for size in own.values())
        if is_full and not any(key in copy.refused for key in group):
            copy.unread.append(group)
    found = large_objects.read(connection, set().union(*wanted.values()))
    for key, numbers in wanted.items():
        copy.records[key].large_objects = {n: found[n] for n in numbers if n in found}


def _has_same_objects(connection: sa.Connection, record: Record) -> bool:
    """A large object can be written to with no change to its row."""
    copied = record.large_objects
    return not copied or large_objects.read(connection, copied) == copied
