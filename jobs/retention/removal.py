"""Removing one batch: archive it if asked, then delete the families that have not changed."""

import itertools
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial

import sqlalchemy as sa

from sweeper import (
    Archive,
    Chosen,
    Database,
    Entry,
    Key,
    Pass,
    Rows,
    Store,
    SweeperError,
    Table,
    Transient,
    sql,
)

from . import records
from .family import Family
from .records import Header, Layout, Record, Values
from .settings import Retained

# Before compression. Wide rows make a batch into several objects, which is what bounds memory.
_OBJECT_BYTES = 16 << 20
_FIRST_READ = 16

Lines = dict[Key, bytes]


class Removal:
    def __init__(
        self, sweep: Pass, store: Store, family: Family, archive: Archive | None, report: Retained
    ) -> None:
        self._sweep = sweep
        self._store = store
        self._family = family
        self._archive = archive
        self._report = report

    def __call__(self, batch: Chosen) -> int:
        if self._archive:
            return sum(self._move(self._archive, batch, lines) for lines in self._objects(batch))
        if self._family.links:
            return len(self._commit(batch, None)[0])
        gone = batch.remove()
        self._report.add("deleted", gone)
        return gone

    def _objects(self, batch: Chosen) -> Iterator[Lines]:
        lines: Lines = {}
        size, start, step = 0, 0, _FIRST_READ
        while keys := batch.keys[start : start + step]:
            read, _ = batch.database.read(partial(self._read, batch=batch, keys=keys))
            lines |= read
            size += (weight := sum(map(len, read.values())))
            fitting = step * _OBJECT_BYTES // (4 * weight + 1)  # rows to a quarter of an object
            start, step = start + step, max(1, min(8 * step, fitting))
            if size >= _OBJECT_BYTES:
                yield lines
                lines, size = {}, 0
        if lines:
            yield lines

    def _move(self, archive: Archive, batch: Chosen, lines: Lines) -> int:
        entry = self._store_object(archive, lines)
        try:
            allowed = self._sweep.may_destroy()
        except BaseException:
            with suppress(SweeperError):
                archive.settle(entry, range(len(lines)))
            raise
        if not allowed:
            archive.settle(entry, range(len(lines)))
            return 0
        try:
            gone, certain = self._commit(batch, lines)
        except BaseException:
            with suppress(SweeperError):  # or else the next pass does it
                settle_by_looking(archive, entry, self._store, self._family.root)
            raise
        self._report.add("archived", len(gone))
        if not certain:
            settle_by_looking(archive, entry, self._store, self._family.root)
        else:
            archive.settle(entry, (n for n, key in enumerate(lines) if key not in gone))
        if changed := len(lines) - len(gone):
            self._sweep.more = True
            with self._sweep.lock:
                self._report.kept["changed"] = self._report.kept.get("changed", 0) + changed
        return len(gone)

    def _store_object(self, archive: Archive, lines: Lines) -> Entry:
        store, root = self._store, self._family.root
        header = Header(
            sweeper_archive=1,
            job=self._sweep.job.name,
            run_id=self._sweep.run.id,
            store=store.names[0],
            scope_id=store.scope_id,
            dialect=root.shape.dialect,
            rows=len(lines),
            table=Layout.of(root),
            children={str(child): Layout.of(child) for child in self._family.children},
            scope_column=root.column("scope_id").name if "scope_id" in root else None,
        )
        return archive.store(
            records.write(header, lines.values()),
            records.SUFFIX,
            items=len(lines),
            store=header.store,
            scope_id=store.scope_id,
            labels={"@table": str(root)},
        )

    def _commit(self, batch: Chosen, archived: Lines | None) -> tuple[set[Key], bool]:
        """The keys that went. They are not certain if an earlier try may have committed unheard."""
        tries = itertools.count()

        def transaction(connection: sa.Connection) -> tuple[list[Key], int, bool]:
            first, wanted = next(tries) == 0, batch.keys if archived is None else list(archived)
            self._family.lock(connection, wanted)
            if archived is None:
                query = batch.select(*batch.table.of(batch.table.key))
                keys, expected = list(map(tuple, connection.execute(query))), None
            else:
                now, sizes = self._read(connection, batch, wanted)
                keys = [key for key, line in now.items() if archived.get(key) == line]
                expected = sum(sizes[key] for key in keys)
            children = self._delete(connection, keys, expected)
            batch.database.confirm_shape(connection, *self._family.members)
            return keys, children, first

        keys, children, certain = batch.database.write(transaction)
        self._report.add("deleted", len(keys))
        self._report.add("children_deleted", children)
        return set(keys), certain

    def _delete(self, connection: sa.Connection, keys: list[Key], expected: int | None) -> int:
        """Delete locked families, whose whole condition this transaction has just checked."""
        family = self._family
        if not keys:
            return 0
        *children, gone = (
            connection.execute(sa.delete(table.sql).where(family.rows_of(table, keys))).rowcount
            for table in reversed(family.members)
        )
        if gone != len(keys):
            raise SweeperError(f"a trigger or policy on {family.root} changed what was deleted")
        if expected not in (None, sum(children)):  # no lock holds off a child with no foreign key
            raise Transient(f"the children of {family.root} changed while they were being deleted")
        return sum(children)

    def _read(
        self, connection: sa.Connection, batch: Rows, keys: Sequence[Key]
    ) -> tuple[Lines, dict[Key, int]]:
        """Each family that is still eligible as a line, and how many children it has.

        The user's condition is judged in the database's zone, and the values are read in UTC.
        """
        root = self._family.root
        eligible = list(
            map(tuple, connection.execute(batch.among(keys).select(*root.of(root.key))))
        )
        with batch.database.utc_block(connection):
            found = _read_families(connection, self._family, eligible) if eligible else {}
        sizes = {parent: sum(map(len, r.children.values())) for parent, r in found.items()}
        return {parent: records.encode(record) for parent, record in found.items()}, sizes


def live_rows(
    database: Database, table: Table, layout: Layout, archived: Sequence[Record]
) -> list[Values | None]:
    """For each archived row, what now has its key, in the columns that were archived."""
    table.require(*layout.columns)
    key, keys = [table.column(name) for name in layout.key], [layout.key_of(r) for r in archived]
    query = sa.select(*(table[name].label(f"c{n}") for n, name in enumerate(layout.columns)))
    rows = database.in_utc().rows(query.where(table.among(key, keys)))
    found = [Record(records.packed(list(layout.columns), row)) for row in rows]
    live = {layout.key_of(record): record.row for record in found}
    return [live.get(key) for key in keys]


def settle_by_looking(archive: Archive, entry: Entry, store: Store, table: Table) -> None:
    """Settle an object whose delete was not seen to end. Rows that are there as archived stayed.

    One that differs may have been updated, or deleted and its key reused, so its copy is kept.
    """
    if not entry.verified:
        return archive.settle(entry, range(entry.items or 0))
    header, archived = records.read(archive.read(entry))
    live = live_rows(store.database, table, header.table, archived)
    return archive.settle(entry, (n for n, r in enumerate(archived) if live[n] == r.row))


def _read_families(
    connection: sa.Connection, family: Family, keys: Sequence[Key]
) -> dict[Key, Record]:
    root = family.root
    key = root.of(root.key)
    found = {
        parent: Record(values)
        for parent, values in _read_rows(connection, key, root, family.rows_of(root, keys))
    }
    for child in family.children if found else ():
        theirs = sa.and_(*family.path(child), family.rows_of(root, list(found)))
        for parent, values in _read_rows(connection, key, child, theirs):
            found[parent].children.setdefault(str(child), []).append(values)
    return found


def _read_rows(
    connection: sa.Connection, key: list[sql.Expression], table: Table, condition: sql.Condition
) -> Iterator[tuple[Key, Values]]:
    columns = [*key, *table.of(table.shape.columns)]
    query = sa.select(*(column.label(f"c{n}") for n, column in enumerate(columns)))
    names = [column.name for column in table.shape.columns]
    for row in connection.execute(query.where(condition).order_by(*table.of(table.key))):
        yield tuple(row[: len(key)]), records.packed(names, row[len(key) :])
