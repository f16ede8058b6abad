"""Finds the partitions that lie before the cutoff, and whether a drop equals deleting the rows."""

from collections.abc import Iterator
from datetime import datetime

from sweeper import (
    Checkup,
    Family,
    Partition,
    Pass,
    Rows,
    Store,
    Table,
    TimeColumn,
    relations,
    side_effects,
    sql,
)

from .settings import Settings

_IN_ORDER_OF_TIME = ("timestamptz", "timestamp", "date", "integer", "number")


class OldPartitions:
    """The partitions of one store's table that lie wholly before the cutoff, oldest first."""

    def __init__(self, settings: Settings, store: Store, family: Family, cutoff: datetime) -> None:
        self.table = table = family.root
        self.partitioner = store.database.dialect.partitioner(store.database)
        self.pause = settings.batch_pause.total_seconds()
        self.found: list[Partition] = []
        self._settings, self._database, self._family = settings, store.database, family
        self._time = settings.time_in(table)
        self._newest: Partition | None = None  # if it must stay
        self.obstacle = next(self._obstacles(), None)  # to dropping any of them
        if self.partitioner and not self.obstacle:
            every = self.partitioner.partitions(table.qualified)
            ends = {each: end for each in every if (end := self._time.read(each.upper))}
            self.found = sorted((p for p in ends if ends[p] <= cutoff), key=lambda p: ends[p])
            is_last = all(each in self.found for each in every if not each.is_default)
            if self.found and is_last and self.partitioner.needs_newest():
                self._newest = self.found[-1]

    def why_kept(self, partition: Partition) -> str | None:
        """Why it cannot be dropped, whatever rows it holds."""
        if partition is self._newest:
            return "it is the newest, from which pg_partman works out the next"
        return partition.obstacle

    def rows_in(self, partition: Partition, rows: Rows) -> Rows:
        """Those of the rows that lie in its range."""
        stored = self._time.stored
        if partition.lower is not None:
            rows = rows.where(stored >= sql.bind(partition.lower))
        return rows.where(stored < sql.bind(partition.upper))

    def _obstacles(self) -> Iterator[str]:
        settings, table, database = self._settings, self.table, self._database
        column = self.partitioner and self.partitioner.range_column(table.qualified)
        if not (self.partitioner and column):
            yield "it is not partitioned by the ranges of one column"
            return
        if settings.where or settings.age_sql:
            yield f"`{'where' if settings.where else 'age_sql'}` judges each row by itself"
        if column != self._time.column.name:
            yield f"it is partitioned by {column}, and not by {settings.column}"
        yield from _unordered(self._time)
        for link in self._family.links:
            yield f"{link.child} refers to it"
        for trigger in relations.delete_triggers(database, table.info):
            yield f"a drop would not fire the trigger {trigger}"
        if side_effects.possible(database, [table.info]):
            yield "a drop would not fire its rules and triggers"
        for text, _ in self.partitioner.lacks(table.qualified):
            yield text


def _unordered(time: TimeColumn) -> Iterator[str]:
    """Why the column's bounds cannot be taken for times."""
    if time.column.family not in _IN_ORDER_OF_TIME:
        yield f"{time.column.name} is of the type {time.column.type}, which does not sort by time"
    if time.doubt and time.column.family in ("timestamp", "date"):
        yield time.doubt


def by_row(table: Table | str, reason: str) -> str:
    return f"the old rows of {table} are deleted by row, with no drop: {reason}"


def is_narrowed(sweep: Pass, store: Store) -> bool:
    """Whether the pass is for only some of the scopes that share the store."""
    return sweep.run.narrowed and not store.scope


def check_partitions(
    checkup: Checkup, settings: Settings, store: Store, family: Family, cutoff: datetime
) -> None:
    """For `sweeper doctor`: what would keep partitions from being dropped."""
    old = OldPartitions(settings, store, family, cutoff)
    name, otherwise = old.table.qualified, 'change that, or set partitions = "keep"'
    is_partitioned = old.partitioner and old.partitioner.range_column(name)
    lacks = list(old.partitioner.lacks(name)) if old.partitioner and is_partitioned else []
    for text, fix in lacks:
        checkup.problem(f"{text}, which dropping partitions needs", fix)
    if old.obstacle and old.obstacle not in dict(lacks):
        checkup.warn(by_row(old.table, old.obstacle), otherwise)
    for partition in old.found:
        if reason := old.why_kept(partition):
            checkup.warn(by_row(partition.name, reason), otherwise)
