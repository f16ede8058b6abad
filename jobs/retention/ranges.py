"""Deletes rows that nothing depends on by ranges, without reading their keys."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress

import sqlalchemy as sa

from sweeper import Key, Lines, Pass, Rejected, Rows, Unit

from .batches import OldRows
from .removal import Removal, Rollback
from .survey import Survey


class Ranges(OldRows):
    """Batches that are each one DELETE between two places in the table's order.

    A range that does not hold exactly the rows that the guard gave, or that has a row which the
    database refuses, is rolled back and goes by its keys, as does the last and shorter batch.
    """

    def __init__(self, sweep: Pass, survey: Survey, remove: Removal) -> None:
        super().__init__(sweep, survey, remove)
        self._removal = remove
        self._audit = survey.deleter.audit
        self._range: Rows | None = None

    def page(self, after: Key | None, size: int) -> tuple[Sequence[Key], Key | None]:
        """For a range, `size` empty keys stand in for its rows."""
        self._range = None
        if last := self.rows.end_of_page(after, size):
            self._range, self._size = self.rows.between(after, last), size
            return [()] * size, last
        return super().page(after, size)

    def prepare(self, keys: Sequence[Key]) -> Sequence[Key]:
        return keys if self._range else super().prepare(keys)

    def change(self, keys: Sequence[Key]) -> int:
        if not (rows := self._range):
            return super().change(keys)
        if len(keys) == self._size and not self.sweep.spares_any:
            with suppress(Rollback, Rejected):
                rows.database.write(lambda connection: self._delete(connection, rows, len(keys)))
                return self._removal.count_roots(len(keys))
        keys = super().prepare(rows.page(None, len(keys))[0])
        return super().change(keys) if keys else 0

    def affected(self, unit: Unit | None, keys: Sequence[Key]) -> Lines:
        if not self._range:
            return super().affected(unit, keys)
        if self._audit.ids:
            return self._audit.count(self._range.condition)
        return Counter({self._audit.line: len(keys)})

    def count_unchanged(self, keys: Sequence[Key]) -> int:
        if self._range:  # of which the guard may have given only some
            return max(0, self._range.count() - (self._size - len(keys)))
        return super().count_unchanged(keys)

    def _delete(self, connection: sa.Connection, rows: Rows, expected: int) -> None:
        if self._audit.delete(connection, rows.delete()) != expected:
            raise Rollback
        rows.database.confirm_unchanged(connection, rows.table)
