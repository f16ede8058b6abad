"""Archives a batch, and then deletes the families that have not changed since they were copied."""

import shutil
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path

import sqlalchemy as sa

from sweeper import (
    Archive,
    Chosen,
    Deleter,
    Descendants,
    Entry,
    Key,
    Pass,
    Removed,
    Store,
    SweeperError,
    Table,
    Transient,
    cached_property,
)

from . import layouts, records
from .copying import Copier, Copy, checksum
from .live import compare
from .owners import Owners
from .records import Header
from .removal import Group, Removal, Rollback
from .restorable import nothing_else_lost
from .settings import Retained
from .weighing import Portion, is_within_share, portions

# Before compression. A larger batch makes several objects, which is what bounds memory.
_OBJECT_BYTES = 8 << 20


class ArchivingRemoval(Removal):
    """Deletes a store's batches, each once the archive has it."""

    def __init__(
        self, sweep: Pass, deleter: Deleter, report: Retained, store: Store, archive: Archive
    ) -> None:
        super().__init__(sweep, deleter, report)
        self._store = store
        self._archive = archive
        self._failing = sweep.memo("failing")  # the stores in which a delete failed after its copy
        self._was_failing = self._failing.get(store.id) is not None
        self._has_failed = False
        self._refused: set[Key] = set()
        self.ahead: Copy | None = None  # the next batch, if it has been read already
        self._seem_narrow = not self._family.links  # until a batch has a wide row
        self._commits_in_doubt = 0  # of the object at hand: sent, and never answered

    def __call__(self, batch: Chosen) -> int:
        groups = self._groups(batch)
        if self._was_failing or self._has_failed:
            groups = self._rehearse(batch, groups)
        if not groups:
            return 0
        ahead, self.ahead = self.ahead, None
        is_ahead = ahead and ahead.checksums.keys() == {group[0] for group in groups}
        if copy := ahead if is_ahead else self.read_if_narrow(groups):
            return self._move(batch, Portion(groups), copy)
        return sum(
            self._move(batch, each) for each in portions(self._family, groups, _OBJECT_BYTES)
        )

    def copy(self, keys: list[Key]) -> Iterator[Entry]:
        """Archive rows of a table with no children, and delete none. The caller writes receipts.

        It gives up at a row that names a large object, which can change while the row does not.
        """
        for portion in portions(self._family, [[key] for key in keys], _OBJECT_BYTES):
            read = partial(self._copier.read, groups=portion.groups, room=1)
            copy = self._store.database.in_utc().read(read)
            if any(record.large_objects for record in copy.records.values()):
                return
            if copy.records:
                yield self._store_object(copy)

    def finish(self) -> None:
        if self._was_failing and not self._has_failed:
            self._failing.remove([self._store.id])

    @cached_property
    def _copier(self) -> Copier:
        return Copier(self._family)

    def _rehearse(self, batch: Chosen, groups: list[Group]) -> list[Group]:
        """Delete and roll back, so that what fails each time is not archived each time."""

        def transaction(keys: list[Key], connection: sa.Connection) -> None:
            self._deleter.lock(connection, keys)
            if keys := self._deletable(connection, batch, keys):
                self._delete_only(connection, keys, None)
                batch.database.dialect.check_deferred(connection)
            raise Rollback

        def delete(keys: list[Key]) -> int:
            with suppress(Rollback):
                self._deleter.write(partial(transaction, keys))
            return 0

        with self._noting_failure():
            self._isolating(batch, groups, delete)
        keys = [key for key in batch.keys if key not in self._refused]
        return self._groups(batch.only(keys)) if keys else []

    def read_if_narrow(self, groups: list[Group]) -> Copy | None:
        """Copy a batch without weighing it first, unless a row is over its share of an object."""
        if not self._seem_narrow:
            return None
        narrow = is_within_share(self._family.root, len(groups), _OBJECT_BYTES)
        copy = self._store.database.in_utc().read(
            lambda db: self._copier.read(db, groups, _OBJECT_BYTES, narrow)
        )
        self._seem_narrow = len(copy.checksums) == len(groups)
        return copy if self._seem_narrow else None

    def _move(self, batch: Chosen, portion: Portion, first: Copy | None = None) -> int:
        """Copy, store and delete one portion. Its large objects may make it several objects."""
        database, groups, gone = batch.database.in_utc(), portion.groups, 0
        while groups:
            with ExitStack() as stack:
                read = partial(self._copier.read, groups=groups, room=_OBJECT_BYTES)
                if portion.step:
                    spool = stack.enter_context(tempfile.TemporaryFile())
                    read = partial(
                        self._copier.spool, group=groups[0], spool=spool, step=portion.step
                    )
                copy, first = first or database.read(read), None
                self._leave(batch, copy.refused)
                entry = self._store_object(copy) if copy.records else None
            if entry:
                if len(copy.records) < sum(map(len, groups)):
                    groups = [group for group in groups if group[0] in copy.records]
                gone += self._delete_object(batch, entry, copy, groups, portion.step)
            groups = copy.unread
        return gone

    def _store_object(self, copy: Copy) -> Entry:
        store, family, copier = self._store, self._family, self._copier
        root = family.root
        header = Header(
            sweeper_archive=1,
            job=self._sweep.job.name,
            run_id=self._sweep.run.id,
            store=store.names[0],
            scope_id=store.scope_id,
            dialect=root.info.dialect,
            rows=len(copy.records),
            table=copier.layouts[root],
            children={str(child): copier.layouts[child] for child in family.children},
            scope_column=root.column("scope_id").name if "scope_id" in root else None,
            unlinked={str(link): layout for link, layout in copier.unlinked.items()},
            is_tangled=layouts.is_tangled(family, len(copy.records)),
            overflow=copy.overflow,
        )
        header.sweeper_archive = records.version(header, copy.records.values())
        owners = Owners(header, self._sweep.job.tenant_column).labels(copy.records.values())
        put = partial(
            self._archive.store,
            suffix=records.SUFFIX,
            items=header.rows,
            store=header.store,
            scope_id=store.scope_id,
            labels={"@table": str(root)} | owners,
        )
        data = records.compress([header, *copy.records.values()])
        if copy.spool is None:
            return put(data)
        with tempfile.NamedTemporaryFile() as file:
            file.write(data)
            copy.spool.seek(0)
            shutil.copyfileobj(copy.spool, file)
            file.flush()
            return put(Path(file.name))

    def _delete_object(
        self, batch: Chosen, entry: Entry, copy: Copy, groups: list[Group], step: int | None
    ) -> int:
        """Delete an object's families, and write the receipt that says which of them stayed."""
        gone: set[Key] = set()
        self._commits_in_doubt = 0

        def delete(keys: list[Key]) -> int:
            removed = self._commit(batch, copy, [key for key in keys if key in copy.records], step)
            gone.update(removed.keys)
            self._report.add("archived", len(removed.keys))
            return self._count(removed)

        def write_receipt() -> None:
            if self._commits_in_doubt:
                recover_receipt(self._archive, entry, self._store, self._family.root)
            elif len(gone) == len(copy.records):
                self._archive.write_receipt(entry, ())
            else:
                stayed = (n for n, key in enumerate(copy.records) if key not in gone)
                self._archive.write_receipt(entry, stayed)

        try:
            if may_delete := self._sweep.may_destroy():
                with self._noting_failure():
                    self._isolating(batch, groups, delete)
        except BaseException:
            with suppress(SweeperError):  # or else the next pass writes it
                write_receipt()
            raise
        write_receipt()
        if may_delete and len(gone) < len(copy.records):
            changed = copy.records.keys() - gone - self._refused
            self._sweep.more |= bool(changed)
            self._count_kept("changed", len(changed))
        return len(gone)

    def _commit(self, batch: Chosen, copy: Copy, keys: list[Key], step: int | None) -> Removed:
        def commit(delete: Callable[[sa.Connection], Removed]) -> Removed:
            def transaction(connection: sa.Connection) -> Removed:
                removed = delete(connection)
                batch.database.confirm_unchanged(connection, *self._family.members)
                self._commits_in_doubt += 1
                return removed

            removed = self._deleter.write(transaction)
            self._commits_in_doubt -= 1
            return removed

        root = self._family.root
        is_simple = not (self._family.links or copy.numbers or self._deleter.has_triggers)
        if is_simple and root.dialect.version(root):
            with suppress(Rollback):
                return commit(partial(self._delete_if_none_changed, batch, copy, keys))
        return commit(partial(self._delete_unchanged, batch, copy, keys, step))

    def _delete_if_none_changed(
        self, batch: Chosen, copy: Copy, keys: list[Key], connection: sa.Connection
    ) -> Removed:
        """The quick way, for rows that nothing depends on: delete first, and check what went."""
        root, audit = batch.table, self._deleter.audit
        rows = batch if len(keys) == len(batch.keys) else batch.only(keys)
        statement = rows.delete().returning(*root.dialect.version(root), *audit.ids)
        gone = batch.database.tuples_on(connection, statement)
        # One statement copied them all, so a row that has changed has a version that none had.
        copied = sum(map(copy.checksums.__getitem__, keys))
        if len(gone) != len(keys) or sum(checksum(row[0]) for row in gone) != copied:
            raise Rollback
        self._sweep.audit.record(audit.lines(Counter(row[1:] for row in gone).items()))
        return Removed(keys, Counter({root: len(keys)}))

    def _delete_unchanged(
        self, batch: Chosen, copy: Copy, keys: list[Key], step: int | None, db: sa.Connection
    ) -> Removed:
        """A child with no foreign key can arrive at any time, so those are counted first."""
        loose = {link.child for link in self._family.links if link.is_declared}
        going = Descendants.of_keys(self._family, keys)
        expected = {table: db.scalar(going.count(table)) for table in loose}
        same = self._deletable(db, batch, self._copier.unchanged(db, copy, keys, step))
        if not same:
            return Removed()
        if loose and len(same) < len(keys):
            return self._delete_unchanged(batch, copy, same, step, db)
        objects = {number for key in same for number in copy.records[key].large_objects}
        removed = self._delete_only(db, same, objects)
        if any(removed.deleted[table] != count for table, count in expected.items()):
            raise Transient(f"the children of {batch.table} changed while they were being deleted")
        return removed

    def _delete_only(self, db: sa.Connection, keys: list[Key], objects: set[int] | None) -> Removed:
        """Delete these families, and raise if anything else would go with them."""
        removed = Removed(keys)
        with ExitStack() as stack:
            if self._deleter.has_triggers or self._family.unlinks:
                stack.enter_context(nothing_else_lost(db, self._family, removed, objects))
            removed.unlinked.update(self._deleter.unlink(db, keys))
            removed.deleted.update(self._deleter.delete(db, keys))
        return removed

    def _refuse(self, batch: Chosen, group: Group, error: Exception) -> None:
        self._refused.update(group)
        self._note_failure()
        super()._refuse(batch, group, error)

    @contextmanager
    def _noting_failure(self) -> Iterator[None]:
        try:
            yield
        except SweeperError:
            with suppress(SweeperError):
                self._note_failure()
            raise

    def _note_failure(self) -> None:
        if not (self._has_failed or self._was_failing):
            self._failing.put({self._store.id: True})
        self._has_failed = True


def recover_receipt(archive: Archive, entry: Entry, store: Store, table: Table) -> None:
    """Write the receipt of an object whose delete was not seen to end, by looking at the table.

    A row that is there as archived stayed. One that differs may have been updated, or deleted and
    its key reused, so its copy remains restorable.
    """
    if not entry.verified:
        archive.write_receipt(entry, range(entry.items or 0))
        return
    header, archived = records.read(archive.read(entry))
    comparable = all(name in table for name in header.table.columns)
    equal = compare(store.database, table, header.table, archived) if comparable else []
    archive.write_receipt(entry, (n for n, stayed in enumerate(equal) if stayed))
