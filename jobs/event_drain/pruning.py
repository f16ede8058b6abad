"""Removing the rows that were shipped and stamped longer ago than `prune_after`."""

from datetime import timedelta

from sweeper import Pass, Rows, Store, TableSettings, delete, instant, visit

from .settings import Drained

_BATCH = 5000  # the drain's own `batch` is what one scope ships at a time


def prune(
    sweep: Pass, stores: list[Store], mapping: TableSettings, age: timedelta, report: Drained
) -> None:
    """Count in every store, then delete. A shared store falls to one shard, like any unit."""
    cutoff = sweep.started_at - age
    laden: dict[str, Rows] = {}

    def count(store: Store) -> None:
        table = store.tables.get("outbox", mapping)
        stamped = sweep.time(table, "drained_at").before(cutoff)
        rows = Rows(store.database, table, stamped).where(sweep.within(store, table))
        if found := rows.count():
            laden[store.id] = rows
            report.add("prunable", found)

    def remove(store: Store) -> None:
        for gone in delete(sweep, laden[store.id], batch=_BATCH):
            report.add("pruned", gone)

    visit(sweep, stores, count)
    if sweep.plan:
        sweep.note(f"rows stamped before {instant(cutoff)} would be pruned")
    elif laden and not sweep.stopped and sweep.may_destroy():
        visit(sweep, [store for store in stores if store.id in laden], remove)
