"""Removing the rows that were shipped and stamped longer ago than `prune_after`."""

from sweeper import (
    Pass,
    Purged,
    RetentionPeriod,
    Rows,
    Store,
    TableSettings,
    instant,
    purge,
    refuse_cascades,
)

from .settings import Drained

_BATCH = 5000  # the drain's own `batch` is what one scope ships at a time


def prune(
    sweep: Pass, stores: list[Store], mapping: TableSettings, age: RetentionPeriod, report: Drained
) -> None:
    """A shared store falls to one shard, like any unit."""
    purged = Purged(cutoff=(cutoff := age.before(sweep.guard.as_of)))

    def stamped(store: Store) -> Rows:
        table = store.tables.get("outbox", mapping)
        refuse_cascades(store.database, table)
        return Rows.within(sweep, store, table).where(
            sweep.time(table, "drained_at").before(cutoff)
        )

    if sweep.plan:
        sweep.note(f"rows stamped before {instant(cutoff)} would be pruned")
    if sweep.plan or sweep.may_destroy():
        purge(sweep, stores, stamped, purged, _BATCH)
    report.prunable, report.pruned = purged.eligible, purged.deleted
