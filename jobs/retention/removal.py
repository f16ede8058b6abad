"""Removes a batch of rows with their families. A row that the database refuses stays alone."""

from collections import Counter
from collections.abc import Callable, Sequence

import sqlalchemy as sa

from sweeper import Chosen, Deleter, Key, Pass, Rejected, Removed, SweeperError, Table, isolate

from .settings import Retained

Group = list[Key]


class Rollback(Exception):
    """Undoes the transaction that it is raised in."""


class Removal:
    """Deletes a store's batches with no archive."""

    def __init__(self, sweep: Pass, deleter: Deleter, report: Retained) -> None:
        self._sweep = sweep
        self._deleter = deleter
        self._family = deleter.family
        self._report = report
        self.deleted: Counter[Table] = Counter()

    def __call__(self, batch: Chosen) -> int:
        """Remove the batch, and return how many of its rows went."""

        def delete(keys: list[Key]) -> int:
            if self._family.links:
                removed = self._deleter.write(lambda db: self._delete(db, batch, keys))
                return self._count(removed)
            chosen = batch if len(keys) == len(batch.keys) else batch.only(keys)
            return self.count_roots(self._deleter.audit.remove(chosen))

        return self._isolating(batch, self._groups(batch), delete)

    def count_roots(self, gone: int) -> int:
        """Report rows that went with nothing else, and return how many."""
        self._count_table(self._family.root, gone)
        return gone

    def finish(self) -> None:
        """Call after the store's last batch."""

    def count_dropped(self, rows: int) -> None:
        """Count rows that went with their partition, and so left no free space in the table."""
        self._count_table(self._family.root, rows)
        self.deleted[self._family.root] -= rows

    def _groups(self, batch: Chosen) -> list[Group]:
        if not self._family.internal:
            return [[key] for key in batch.keys]
        return batch.database.read(lambda db: self._deleter.deletable(db, batch, batch.keys))

    def _deletable(self, connection: sa.Connection, batch: Chosen, keys: list[Key]) -> list[Key]:
        return [key for group in self._deleter.deletable(connection, batch, keys) for key in group]

    def _delete(self, connection: sa.Connection, batch: Chosen, keys: list[Key]) -> Removed:
        self._deleter.lock(connection, keys)
        removed = Removed(self._deletable(connection, batch, keys))
        if removed.keys:
            removed.unlinked = self._deleter.unlink(connection, removed.keys)
            removed.deleted = self._deleter.delete(connection, removed.keys)
        batch.database.confirm_unchanged(connection, *self._family.members)
        return removed

    def _isolating(
        self, batch: Chosen, groups: Sequence[Group], delete: Callable[[list[Key]], int]
    ) -> int:
        """Delete the groups, and report those that the database refuses."""

        def delete_groups(some: Sequence[Group]) -> int:
            return delete([key for group in some for key in group])

        def refuse(group: Group, error: Exception) -> None:
            self._refuse(batch, group, error)

        return isolate(groups, delete_groups, (Rejected,), refuse) if groups else 0

    def _refuse(self, batch: Chosen, group: Group, error: Exception) -> None:
        self._sweep.units.add_error(batch.describe(group[0]), error)
        self._count_kept("refused", len(group))
        # A single refusal must not use up a short budget, or no pass would get past it.
        self._sweep.stopping.check(budget=self._report.kept["refused"] > len(group))

    def _leave(self, batch: Chosen, unrestorable: dict[Key, str]) -> None:
        for key, reason in unrestorable.items():
            self._sweep.units.add_error(batch.describe(key), SweeperError(reason))
        self._count_kept("unrestorable", len(unrestorable))

    def _count(self, removed: Removed) -> int:
        for table in removed.deleted | removed.unlinked:
            self._count_table(table, removed.deleted[table], removed.unlinked[table])
        return len(removed.keys)

    def _count_table(self, table: Table, deleted: int, unlinked: int = 0) -> None:
        self._report.add("deleted" if table is self._family.root else "children_deleted", deleted)
        self.deleted[table] += deleted
        with self._sweep.lock:
            counts = self._report.table(self._family.name(table))
            counts.deleted += deleted
            counts.unlinked += unlinked

    def _count_kept(self, reason: str, rows: int) -> None:
        if rows:
            with self._sweep.lock:
                self._report.kept[reason] = self._report.kept.get(reason, 0) + rows
