"""Deleting rows: in paced batches, each of which repeats its whole condition."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime

import sqlalchemy as sa

from sweeper.config.jobs import DestructiveSettings
from sweeper.db import sql, unreadable
from sweeper.db.database import Database, Row
from sweeper.db.sql import Condition, Expression
from sweeper.db.table import Key, Table
from sweeper.db.table_info import Column
from sweeper.db.times import TimeColumn
from sweeper.engine.context import Pass
from sweeper.errors import SweeperError, TimedOut
from sweeper.fleet.stores import Store

_DEFAULT_PAUSE = DestructiveSettings().batch_pause
# The most rows in a batch, and the fewest seconds after one, while the pass is slowed.
_SLOW_BATCH, _SLOW_PAUSE = 100, 0.25

NO_SCOPE = "(no scope)"  # to the guard, the rows of a shared store whose scope_id is NULL


@dataclass(frozen=True)
class Rows:
    """The rows of a table that meet a condition."""

    database: Database
    table: Table
    condition: Condition
    # An indexed column that the condition bounds. Going by it, a pass reads only its candidates.
    order: Expression | None = None
    store: Store | None = None  # with it, `delete` spares a scope that is paused meanwhile
    # The condition as a batch repeats it, where another form suits rows that are known by key.
    recheck: Condition | None = None
    by_address: bool = False  # for rows whose key is NULL

    @staticmethod
    def within(sweep: Pass, store: Store, table: Table) -> "Rows":
        """The rows of a store's table that this pass may touch."""
        return Rows(store.database, table, sweep.within(store, table), store=store).covered(sweep)

    def covered(self, sweep: Pass) -> "Rows":
        """Without the scopes of a shared store that the guard keeps waiting."""
        store, table, waiting = self.store, self.table, sweep.guard.uncovered
        if not store or store.scope or "scope_id" not in table or not waiting:
            return self
        theirs = table.text_among("scope_id", waiting)
        return self.where(~sa.func.coalesce(theirs, NO_SCOPE in waiting, type_=sa.Boolean))

    def older_than(self, time: TimeColumn, cutoff: datetime) -> "Rows":
        """Those whose time is before the cutoff. Raises if no row's time can be read."""
        self.require_readable(time)
        return self.where(time.before(cutoff))

    def require_readable(self, time: TimeColumn) -> None:
        """Raise if the rows have times and none can be read, since none would ever be old."""
        if self.where(~time.unreadable).count(limit=1):
            return
        some = self.where(time.stored.is_not(None)).select(time.stored.label("value")).distinct()
        values = [value for (value,) in self.database.rows(some.limit(10))]
        if looks := unreadable.describe(values):
            raise SweeperError(f"no time in {self.table}.{time.column.name} can be read: {looks}")

    @property
    def key(self) -> list[Column]:
        return [self.table.address] if self.by_address else self.table.key

    def where(self, *conditions: Condition) -> "Rows":
        recheck = None if self.recheck is None else sa.and_(self.recheck, *conditions)
        return replace(self, condition=sa.and_(self.condition, *conditions), recheck=recheck)

    def among(self, keys: Sequence[Key]) -> "Rows":
        return self.where(self.table.among(self.key, keys))

    def select(self, *columns: Expression) -> sa.Select[*tuple[object, ...]]:
        return sa.select(*columns).select_from(self.table.sql).where(self.condition)

    def read(self, *columns: Expression) -> Sequence[Row]:
        return self.database.rows(self.select(*columns))

    def count(self, limit: int | None = None) -> int:
        if limit is None:
            return int(self.database.value(self.select(sa.func.count())))
        some = self.select(sa.literal(1)).limit(limit).subquery()
        return int(self.database.value(sa.select(sa.func.count()).select_from(some)))

    def whole(self, sweep: Pass) -> "Rows":
        """The table that they are part of, as far as this pass may touch it."""
        if self.store:
            return Rows.within(sweep, self.store, self.table)
        return Rows(self.database, self.table, sa.true())

    def delete(self) -> sa.Delete:
        return sa.delete(self.table.sql).where(self.condition)

    def page(self, after: Key | None, limit: int) -> tuple[list[Key], Key | None]:
        """The keys of the next rows, and where the page after them starts."""
        key = self.table.of(self.key)
        position = key if self.order is None else [self.order, *key]
        labelled = [part.label(f"p{n}") for n, part in enumerate(position)]
        query = self.select(*labelled).where(*(part.is_not(None) for part in key))
        if after is not None:
            query = query.where(sql.after(position, after))
        found = self.database.tuples(query.order_by(*position).limit(limit))
        last, start = found[-1] if len(found) == limit else None, len(position) - len(key)
        return [row[start:] for row in found], last


@dataclass(frozen=True)
class Chosen(Rows):
    """One batch. Its condition is the whole one, so a row that has changed since is left alone."""

    keys: Sequence[Key] = ()

    def only(self, keys: Sequence[Key]) -> "Chosen":
        return replace(self, condition=self.among(keys).condition, keys=keys)

    def remove(self) -> int:
        def transaction(connection: sa.Connection) -> int:
            gone = connection.execute(self.delete()).rowcount
            self.database.confirm_unchanged(connection, self.table)
            return gone

        return self.confirm(self.database.write(transaction))

    def confirm(self, gone: int) -> int:
        """Fewer than were chosen is fine only if the others no longer meet the condition."""
        if gone < len(self.keys) and self.count():
            raise SweeperError(f"a trigger or policy on {self.table} kept rows from being deleted")
        return gone


def delete(
    sweep: Pass,
    rows: Rows,
    remove: Callable[[Chosen], int] = Chosen.remove,
    *,
    what: str | None = "rows",
    narrow: Callable[[Chosen], Chosen] = lambda batch: batch,
    batch: int = 0,
) -> Iterator[int]:
    """Delete `rows`, yielding how many went in each batch. A plan deletes none.

    They are drawn from the guard's tally of `what`; None is for the rows of something that has
    passed it already. `remove` is for a batch that is more than one statement, `narrow` for a
    condition too costly to page by, and `batch` for a job whose setting of that name means
    something else. A batch that times out is tried again at half the size. A `remove` of your own
    is never given a row whose key is NULL.
    """
    if rows.store and not sweep.guard.covers(rows.store):
        return
    rows, size = rows.covered(sweep), batch or sweep.job.settings.batch
    yield from _batches(sweep, rows, remove, what, narrow, size)
    if remove is Chosen.remove and rows.table.has_null_keys:
        keyless = rows.where(sa.or_(*(part.is_(None) for part in rows.table.of(rows.key))))
        yield from _batches(sweep, replace(keyless, by_address=True), remove, what, narrow, size)


def _batches(
    sweep: Pass,
    rows: Rows,
    remove: Callable[[Chosen], int],
    what: str | None,
    narrow: Callable[[Chosen], Chosen],
    largest: int,
) -> Iterator[int]:
    pause = getattr(sweep.job.settings, "batch_pause", _DEFAULT_PAUSE).total_seconds()
    size, after = largest, None
    while not sweep.plan and (what is None or sweep.guard.left(what)):
        if after is not None or size < largest:
            # Short batches alone do not let SQLite's other writers in.
            sweep.sleep(max(pause, _SLOW_PAUSE) if sweep.slowed else pause)
            sweep.checkpoint()
        size = min(size, _SLOW_BATCH) if sweep.slowed else size
        try:
            keys, last = rows.page(after, size)
            if not (keys and sweep.may_destroy() and (chosen := _unpaused(sweep, rows, keys))):
                return
            chosen = narrow(chosen)
            gone = remove(chosen) if what is None else _within_guard(sweep, what, chosen, remove)
        except TimedOut:
            if size == 1:
                raise
            size //= 2
            sweep.note(f"batches on {rows.table.info.name} were made smaller after a timeout")
            continue
        if gone is None:
            return
        yield gone
        if last is None:
            return
        after, size = last, min(largest, size + size // 4 + 1)


def _unpaused(sweep: Pass, rows: Rows, keys: list[Key]) -> Chosen | None:
    """The batch, without the scopes that have been paused since the pass began."""
    chosen = rows.among(keys)
    if rows.store and sweep.paused_scopes:
        if rows.store.scope_id in sweep.paused_scopes:
            return None
        chosen = chosen.where(sweep.within(rows.store, rows.table))
    condition = chosen.condition if chosen.recheck is None else chosen.recheck
    return Chosen(rows.database, rows.table, condition, by_address=rows.by_address, keys=keys)


def _within_guard(
    sweep: Pass, what: str, batch: Chosen, remove: Callable[[Chosen], int]
) -> int | None:
    """Remove as much of the batch as the guard allows. None if that is nothing."""
    if not batch.keys:
        return 0
    if not (allowed := sweep.guard.take(what, len(batch.keys))):
        return None
    batch = batch if allowed == len(batch.keys) else batch.only(batch.keys[:allowed])
    try:
        gone = remove(batch)
    except BaseException:
        with suppress(SweeperError):  # part of it may have gone all the same
            table = batch.table
            stayed = Rows(batch.database, table, table.among(batch.key, batch.keys)).count()
            sweep.guard.give_back(what, min(allowed, stayed))
        raise
    sweep.guard.give_back(what, allowed - gone)
    return gone
