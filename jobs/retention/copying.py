"""Reads rows and their children for the archive, with all that a restore needs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from math import inf

import sqlalchemy as sa

from sweeper import Database, Key, Rows, SweeperError, Table, large_objects, relations, sql

from . import records
from .family import Family
from .records import Layout, Record, Values
from .restorable import dead_ends, rejection


@dataclass
class Copies:
    """The result of reading a batch, by the keys of its parent rows."""

    records: dict[Key, Record] = field(default_factory=dict)
    refused: dict[Key, str] = field(default_factory=dict)  # each with why it cannot be archived
    unread: list[Key] = field(default_factory=list)  # their large objects did not fit this time


class Copier:
    """Reads a batch of rows, with their children and large objects, for the archive."""

    def __init__(self, database: Database, family: Family) -> None:
        self._database = database
        self._family = family
        members = family.members
        self.layouts = {t: Layout.of(t, large_objects.columns(database, t.info)) for t in members}
        self._trees = {t: relations.inheritance(database, t.info) for t in members}
        self._dead_ends = {t: dead_ends(t, tree) for t, tree in self._trees.items()}
        self._constraints = {t: relations.unenforced(database, t.info) for t in members}

    def read(
        self, connection: sa.Connection, batch: Rows, keys: Sequence[Key], room: float = inf
    ) -> Copies:
        """The families that are still eligible, with about `room` bytes of large objects at most.

        The user's condition is judged in the database's zone, and the values are read in UTC.
        """
        root, copies = self._family.root, Copies()
        query = batch.among(keys).select(*root.of(root.key))
        if eligible := list(map(tuple, connection.execute(query))):
            with self._database.utc_block(connection):
                self._read_parents(connection, eligible, copies)
                if copies.records:
                    for child in self._family.children:
                        self._read_children(connection, child, copies)
                    for table in self._family.members:
                        self._check_constraints(connection, table, copies)
        if any(layout.large_objects for layout in self.layouts.values()):
            self._read_large_objects(connection, copies, room)
        for key in (*copies.refused, *copies.unread):
            del copies.records[key]
        return copies

    def _read_parents(self, connection: sa.Connection, keys: list[Key], copies: Copies) -> None:
        root = self._family.root
        for key, row, place in self._rows(connection, root, root.among(root.key, keys), copies):
            if key in copies.records:
                copies.refused[key] = (
                    f"two tables that make up {root} have its key; give each a job of its own"
                )
            copies.records[key] = Record(row, table=place)

    def _read_children(self, connection: sa.Connection, child: Table, copies: Copies) -> None:
        family, name = self._family, str(child)
        theirs = sa.and_(*family.path(child), family.rows_of(family.root, list(copies.records)))
        for key, row, place in self._rows(connection, child, theirs, copies):
            copies.records[key].children.setdefault(name, []).append(row)
            if place:
                copies.records[key].child_tables.setdefault(name, []).append(place)

    def _rows(
        self, connection: sa.Connection, table: Table, condition: sql.Condition, copies: Copies
    ) -> Iterator[tuple[Key, Values, str | None]]:
        """Each row with its parent's key and, under inheritance, the table that it is in."""
        root, tree, dead = self._family.root, self._trees[table], self._dead_ends[table]
        places: dict[object, str] = {part.oid: part.name for part in tree} if len(tree) > 1 else {}
        oid = table.dialect.part_id(table) if places else sa.null()
        columns = [*root.of(root.key), oid, *table.of(table.info.columns)]
        query = sa.select(*(column.label(f"c{n}") for n, column in enumerate(columns)))
        names, width = [column.name for column in table.info.columns], len(root.key)
        for row in connection.execute(query.where(condition).order_by(*table.of(table.key))):
            key, place = tuple(row[:width]), places.get(row[width])
            if places and not place:
                raise SweeperError(f"a table came to inherit from {table} during the pass")
            if dead and (reason := dead.get(place or tree[0].name)):
                copies.refused[key] = reason
            yield key, records.packed(names, row[width + 1 :]), place

    def _check_constraints(self, connection: sa.Connection, table: Table, copies: Copies) -> None:
        """Find the rows that break a constraint, which an insert would have to meet."""
        names = [column.name for column in table.info.columns]
        for constraint, broken in self._constraints[table].items():
            ours = self._family.rows_of(table, list(copies.records))
            query = sa.select(*table.of(table.info.columns)).where(ours, sql.fragment(broken))
            found = {records.encode(records.packed(names, r)) for r in connection.execute(query)}
            if not found:
                continue
            for key, record in copies.records.items():
                if found.isdisjoint(map(records.encode, self._rows_in(record, table))):
                    continue
                if table.dialect.foreign_keys_are_optional:
                    record.orphaned = True
                else:
                    copies.refused[key] = rejection(table, constraint)

    def _read_large_objects(self, connection: sa.Connection, copies: Copies, room: float) -> None:
        named = {key: self._numbers(record) for key, record in copies.records.items()}
        if not any(named.values()):
            return
        sizes = large_objects.sizes(connection, set().union(*named.values()))
        wanted: dict[Key, list[int]] = {}
        for key, numbers in named.items():
            own = {number: sizes[number] for number in sorted(numbers) if number in sizes}
            if reason := copies.refused.get(key) or large_objects.obstacle(own):
                copies.refused[key] = reason
            elif room <= 0:
                copies.unread.append(key)
            else:
                wanted[key] = list(own)
                room -= sum(size or 0 for size in own.values())
        found = large_objects.read(connection, set().union(*wanted.values()))
        for key, existing in wanted.items():
            copies.records[key].large_objects = {n: found[n] for n in existing if n in found}

    def _numbers(self, record: Record) -> set[int]:
        return {
            number
            for table, layout in self.layouts.items()
            for row in self._rows_in(record, table)
            for column, plain_type in layout.large_objects.items()
            for number in large_objects.numbers(row[column], plain_type)
        }

    def _rows_in(self, record: Record, table: Table) -> list[Values]:
        return [record.row] if table is self._family.root else record.children.get(str(table), [])
