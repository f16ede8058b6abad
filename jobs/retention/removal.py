"""Removes one batch: archives it if asked, then deletes the families that have not changed."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from functools import partial

import sqlalchemy as sa

from sweeper import (
    Archive,
    Chosen,
    Entry,
    Key,
    Pass,
    Rejected,
    Store,
    SweeperError,
    Table,
    Transient,
    cached_property,
    isolate,
    side_effects,
)

from . import records
from .copying import Copier
from .family import Family
from .live import compare
from .records import Header, Record, Version
from .restorable import nothing_else_lost
from .settings import Retained

# Before compression. Wide rows make a batch into several objects, which is what bounds memory.
_OBJECT_BYTES = 16 << 20
_FIRST_READ = 16

Lines = dict[Key, bytes]


class Removal:
    """The function that removes one batch of a store's rows, and returns how many went."""

    def __init__(
        self, sweep: Pass, store: Store, family: Family, archive: Archive | None, report: Retained
    ) -> None:
        self._sweep = sweep
        self._store = store
        self._family = family
        self._archive = archive
        self._report = report
        self._unheard = 0  # commits of this object's rows that were sent, and never answered

    def __call__(self, batch: Chosen) -> int:
        if self._archive:
            return sum(self._move(self._archive, batch, *each) for each in self._objects(batch))
        if self._family.links:
            return len(self._commit(batch, None))
        gone = batch.remove()
        self._report.add("deleted", gone)
        return gone

    @cached_property
    def _copier(self) -> Copier:
        return Copier(self._store.database, self._family)

    @cached_property
    def _has_triggers(self) -> bool:
        infos = [table.info for table in self._family.members]
        return side_effects.possible(self._store.database, infos)

    def _objects(self, batch: Chosen) -> Iterator[tuple[Lines, Version]]:
        """The batch as the lines of one object after another, each with the version they need."""
        lines: Lines = {}
        version: Version = 1
        read = partial(self._copier.read, batch=batch, room=_OBJECT_BYTES)
        waiting, size, step = list(batch.keys), 0, _FIRST_READ
        while waiting:
            copies = batch.database.read(partial(read, keys=waiting[:step]))
            self._leave(batch, copies.refused)
            new = {key: records.encode(record) for key, record in copies.records.items()}
            lines |= new
            version = max([version, *(record.version for record in copies.records.values())])
            size += (weight := sum(map(len, new.values())))
            fitting = step * _OBJECT_BYTES // (4 * weight + 1)  # rows to a quarter of an object
            waiting, step = copies.unread + waiting[step:], max(1, min(8 * step, fitting))
            if size >= _OBJECT_BYTES:
                yield lines, version
                lines, size, version = {}, 0, 1
        if lines:
            yield lines, version

    def _leave(self, batch: Chosen, refused: dict[Key, str]) -> None:
        """Report the families that stay because they could not be put back."""
        for key, reason in refused.items():
            self._sweep.units.add_error(batch.describe(key), SweeperError(reason))
        self._count_kept("unrestorable", len(refused))

    def _count_kept(self, reason: str, rows: int) -> None:
        if rows:
            with self._sweep.lock:
                self._report.kept[reason] = self._report.kept.get(reason, 0) + rows

    def _move(self, archive: Archive, batch: Chosen, lines: Lines, version: Version) -> int:
        """Store one object, delete its rows, and record in the catalog which of them stayed."""
        entry = self._store_object(archive, lines, version)
        gone: set[Key] = set()
        rejected: list[Key] = []
        self._unheard = 0

        def delete(keys: Sequence[Key]) -> int:
            went = self._commit(batch, {key: lines[key] for key in keys})
            gone.update(went)
            self._report.add("archived", len(went))
            return len(went)

        def reject(key: Key, error: Exception) -> None:
            rejected.append(key)
            self._sweep.units.add_error(batch.describe(key), error)
            self._sweep.checkpoint()

        def settle() -> None:
            if self._unheard:
                settle_by_looking(archive, entry, self._store, self._family.root)
            else:
                archive.write_receipt(entry, (n for n, key in enumerate(lines) if key not in gone))

        try:
            # Isolated here and not by the batches, so that each half does not make an object.
            if may_delete := self._sweep.may_destroy():
                isolate(list(lines), delete, (Rejected,), reject)
        except BaseException:
            with suppress(SweeperError):  # or else the next pass does it
                settle()
            raise
        settle()
        if may_delete and (changed := len(lines) - len(gone) - len(rejected)):
            self._sweep.more = True
            self._count_kept("changed", changed)
        return len(gone)

    def _store_object(self, archive: Archive, lines: Lines, version: Version) -> Entry:
        store, root, layouts = self._store, self._family.root, self._copier.layouts
        header = Header(
            sweeper_archive=version,
            job=self._sweep.job.name,
            run_id=self._sweep.run.id,
            store=store.names[0],
            scope_id=store.scope_id,
            dialect=root.info.dialect,
            rows=len(lines),
            table=layouts[root],
            children={str(child): layouts[child] for child in self._family.children},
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

    def _commit(self, batch: Chosen, archived: Lines | None) -> list[Key]:
        """Delete the batch's families, or those that are still as `archived`. Return their keys."""

        def transaction(connection: sa.Connection) -> tuple[list[Key], int]:
            self._family.lock(connection, batch.keys if archived is None else list(archived))
            if archived is None:
                query = batch.select(*batch.table.of(batch.table.key))
                keys = list(map(tuple, connection.execute(query)))
                deleted = self._delete(connection, keys)
            else:
                now = self._copier.read(connection, batch, list(archived)).records
                same = {key: r for key, r in now.items() if archived.get(key) == records.encode(r)}
                keys, deleted = list(same), self._delete_archived(connection, same)
            batch.database.confirm_unchanged(connection, *self._family.members)
            self._unheard += 1
            return keys, deleted.total() - len(keys)

        keys, children = batch.database.write(transaction)
        self._unheard -= 1
        self._report.add("deleted", len(keys))
        self._report.add("children_deleted", children)
        return keys

    def _delete_archived(
        self, connection: sa.Connection, copies: dict[Key, Record]
    ) -> Counter[Table]:
        """Delete these families, and raise if anything else would go with them."""
        family = self._family
        deleted: Counter[Table] = Counter()
        objects = {number for record in copies.values() for number in record.large_objects}
        with ExitStack() as stack:
            if copies and self._has_triggers:
                stack.enter_context(nothing_else_lost(connection, family, deleted, objects))
            deleted.update(self._delete(connection, list(copies)))
        children = sum(len(rows) for record in copies.values() for rows in record.children.values())
        if deleted.total() != len(copies) + children:  # no lock holds off one with no foreign key
            raise Transient(f"the children of {family.root} changed while they were being deleted")
        return deleted

    def _delete(self, connection: sa.Connection, keys: list[Key]) -> Counter[Table]:
        """Delete locked families, whose whole condition this transaction has just checked."""
        family = self._family
        deleted: Counter[Table] = Counter()
        if not keys:
            return deleted
        for table in reversed(family.members):
            statement = sa.delete(table.sql).where(family.rows_of(table, keys))
            deleted[table] = connection.execute(statement).rowcount
        if deleted[family.root] != len(keys):
            raise SweeperError(f"a trigger or policy on {family.root} changed what was deleted")
        return deleted


def settle_by_looking(archive: Archive, entry: Entry, store: Store, table: Table) -> None:
    """Settle an object whose delete was not seen to end. Rows that are there as archived stayed.

    One that differs may have been updated, or deleted and its key reused, so its copy is kept.
    """
    if not entry.verified:
        archive.write_receipt(entry, range(entry.items or 0))
        return
    header, archived = records.read(archive.read(entry))
    comparable = all(name in table for name in header.table.columns)
    equal = compare(store.database, table, header.table, archived) if comparable else []
    archive.write_receipt(entry, (n for n, stayed in enumerate(equal) if stayed))
