"""Records the drop that is under way in each store, and undoes one that was left unfinished."""

import msgspec

from sweeper import NOBODY, Archive, Partition, Pass, Store, SweeperError, unguarded


class Attempt(msgspec.Struct):
    """A drop that has begun."""

    partition: Partition
    run_id: str | None  # the run whose objects without a receipt are copies of its rows
    may_be_detached: bool


class Journal:
    """An attempt is written before its first step, and removed once its receipts are written."""

    def __init__(self, sweep: Pass, archive: Archive | None) -> None:
        self._sweep = sweep
        self._archive = archive
        self._memo = sweep.memo("dropping")
        self._open = msgspec.convert(self._memo.all(), dict[str, Attempt])

    def __contains__(self, store: Store) -> bool:
        return store.id in self._open

    @property
    def has_attempts(self) -> bool:
        return bool(self._open)

    def record(self, store: Store, partition: Partition, *, may_be_detached: bool) -> None:
        self._put(store, Attempt(partition, self._sweep.run.id, may_be_detached))

    def adopt(self, store: Store, partition: Partition) -> None:
        """Take over a partition that someone else left half detached, and attach it again."""
        self._put(store, Attempt(partition, None, may_be_detached=True))
        self.recover(store)

    def _put(self, store: Store, attempt: Attempt) -> None:
        self._memo.put({store.id: msgspec.to_builtins(attempt)})
        self._open[store.id] = attempt

    def close(self, store: Store) -> None:
        self._memo.remove([store.id])
        del self._open[store.id]

    def recover(self, store: Store) -> None:
        """Undo what an earlier pass left. If that fails, the pass goes on and reports an error."""
        if store not in self:
            return
        if self._sweep.plan:
            name = self._open[store.id].partition.name
            self._sweep.note(f"the drop of {name} is unfinished, so its rows may not be counted")
            return
        try:
            with unguarded(self._sweep, "attaching a partition destroys nothing", NOBODY):
                self.undo(store)
        except SweeperError as error:  # deleting by row may clear its range in a default partition
            self._sweep.units.add_error(store.id, error)

    def undo(self, store: Store) -> None:
        """Unless the partition was dropped, attach it again and record that its rows stayed."""
        attempt = self._open[store.id]
        partitioner = store.database.dialect.partitioner(store.database)
        partition = attempt.partition
        if partitioner and attempt.may_be_detached and partitioner.state(partition) == "detached":
            try:
                partitioner.attach(partition)
            except SweeperError as error:
                statement = partitioner.attach_statement(partition)
                self._sweep.note(f"to attach {partition.name} by hand: {statement}")
                raise SweeperError(
                    f"{partition.name} is detached, with all its rows, and each pass will try to"
                    f" attach it again: {error}"
                ) from None
            self._sweep.note(f"{partition.name} was attached again")
        if self._archive and attempt.run_id and partitioner and partitioner.exists(partition):
            for entry in self._archive.without_receipt():
                if entry.run_id == attempt.run_id and entry.store in store.names:
                    self._archive.write_receipt(entry, range(entry.items or 0))
        self.close(store)
