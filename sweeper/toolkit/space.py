"""Gives back the space that deletes have freed, or says how to."""

from collections import Counter
from collections.abc import Sequence
from heapq import nlargest

from sweeper.config.size import Size
from sweeper.db.database import Database
from sweeper.db.table import Table
from sweeper.engine.context import Pass
from sweeper.errors import SweeperError
from sweeper.fleet.stores import Store
from sweeper.toolkit.batches import NOBODY, Batches, in_batches, unguarded
from sweeper.toolkit.visit import visit

_MEASURED_STORES = 3  # so that a large fleet fills neither the notes nor the time
_LITTLE, _MUCH = 1 << 20, 1 << 30  # between these, free space is worth a note from a tenth up


class Space:
    """The free space of a pass's stores. `watch` and `track` them, and `finish` at the end."""

    def __init__(self, sweep: Pass) -> None:
        self._sweep = sweep
        self._deleted: list[tuple[Store, Counter[Table]]] = []
        self._spare_pages: list[tuple[Store, int]] = []  # of the stores that can give them back
        self._released = 0

    def watch(self, store: Store) -> None:
        """Call for each store as it is counted, to find pages that an earlier pass left."""
        if (pages := store.database.dialect.storage.spare_pages(store.database)) is not None:
            self._spare_pages.append((store, pages))

    def track(self, store: Store, deleted: Counter[Table]) -> None:
        """The caller will count in `deleted` the rows that it deletes from the store."""
        self._deleted.append((store, deleted))

    def finish(self) -> None:
        """Give back what can be, and note what is still free in the stores that lost most rows."""
        if self._sweep.plan:
            return
        changed = [(store, deleted) for store, deleted in self._deleted if deleted.total()]
        ids = {store.id for store, _ in changed}
        if stores := [store for store, pages in self._spare_pages if pages or store.id in ids]:
            visit(self._sweep, stores, self._release)
        if self._released:
            size = Size(self._released)
            self._sweep.note(f"incremental vacuum gave {size} back to the file system")
        for store, deleted in nlargest(_MEASURED_STORES, changed, lambda each: each[1].total()):
            self._note_free(store, deleted)

    def _release(self, store: Store) -> None:
        sweep = self._sweep
        with unguarded(sweep, "free pages hold no rows", NOBODY):
            for released in in_batches(sweep, store, _SparePages(store.database)):
                with sweep.lock:
                    self._released += released
                    sweep.advanced |= bool(released)

    def _note_free(self, store: Store, deleted: Counter[Table]) -> None:
        database = store.database
        try:
            spaces = database.dialect.storage.free_space(database, deleted)
        except SweeperError as error:  # the deletes stand, so this is no failure
            self._sweep.note(f"free space could not be measured: {error}")
            return
        for space in spaces:
            if space.free >= min(_MUCH, max(_LITTLE, space.size // 10)):
                where = "" if store.sole else f" of {store.id}"
                amount = f"{'an estimated ' if space.is_estimate else ''}{Size(space.free)}"
                self._sweep.note(
                    f"{amount} of the {Size(space.size)} in {space.place}{where} is free."
                    f" {space.advice}"
                )


class _SparePages(Batches[int]):
    """A database's free pages, which need no keys. Each batch yields the bytes that it released."""

    what = "pages"
    size = 1000

    def __init__(self, database: Database) -> None:
        self._database = database
        self._storage = database.dialect.storage

    def __str__(self) -> str:
        return "free pages"

    def page(self, after: int | None, size: int) -> tuple[Sequence[int], int | None]:
        """`after` is how many are left of those first found, so that a busy app cannot add more."""
        left = after or self._storage.spare_pages(self._database) or 0
        return range(min(size, left)), left - size if left > size else None

    def change(self, keys: Sequence[int]) -> int:
        return self._storage.release(self._database, len(keys))

    def count_unchanged(self, keys: Sequence[int]) -> int:
        return len(keys)

    def report_failure(self, key: int, error: Exception) -> None:
        raise error
