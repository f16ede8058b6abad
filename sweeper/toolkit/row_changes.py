"""Guarded changes to the rows of a table."""

from abc import abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime

import sqlalchemy as sa

from sweeper.db import obstacles
from sweeper.db.table import Key
from sweeper.engine.approvals.tally import Tally
from sweeper.engine.audit import Changes, Lines
from sweeper.engine.context import Pass
from sweeper.engine.report import Backlog, Done, Level, Report
from sweeper.errors import Rejected, SweeperError
from sweeper.fleet.stores import Store
from sweeper.fleet.units import Unit
from sweeper.state.audit import Line
from sweeper.toolkit.accounting import RowAudit, line_of
from sweeper.toolkit.batches import Batches, Errors, in_batches
from sweeper.toolkit.census import census
from sweeper.toolkit.graph.deletion import Deleter
from sweeper.toolkit.guarded import Change, guarded
from sweeper.toolkit.row_tallies import tally_rows
from sweeper.toolkit.rows import Chosen, Rows


@dataclass
class RowBatches(Batches[Key]):
    """The rows of one table, in batches that each repeat the whole condition."""

    sweep: Pass
    rows: Rows
    apply: Callable[[Chosen], int]
    what: str = "rows"
    size: int = 0  # by default the job's `batch`
    narrow: Callable[[Chosen], Chosen] = lambda batch: batch  # a condition too costly to page by
    isolated: Errors = (Rejected,)
    action: str = "deleted"
    deleter: Deleter | None = None  # the one that `apply` uses, so that whole families are audited

    def __post_init__(self) -> None:
        self.obeys_holds = self.rows.store is not None
        self.rows = self.rows.covered(self.sweep)
        self.size = self.size or self.sweep.job.settings.batch

    def __str__(self) -> str:
        return self.rows.table.info.name

    def with_keyless(self) -> Iterator["RowBatches"]:
        """These batches, and then those of the rows whose key is NULL."""
        yield self
        rows = self.rows
        if rows.table.has_null_keys:
            keyless = rows.where(sa.or_(*(part.is_(None) for part in rows.table.of(rows.key))))
            yield replace(self, rows=replace(keyless, by_address=True))

    def page(self, after: Key | None, size: int) -> tuple[Sequence[Key], Key | None]:
        return self.rows.page(after, size)

    def prepare(self, keys: Sequence[Key]) -> Sequence[Key]:
        """Also leaves out the rows that have been paused or held since the pass began."""
        rows = self.rows.among(keys)
        if rows.store and self.sweep.spares_any:
            rows = rows.where(self.sweep.within(rows.store, rows.table))
            keys = rows.page(None, len(keys))[0] if rows.count() < len(keys) else keys
        chosen = Chosen(
            rows.database,
            rows.table,
            rows.condition if rows.recheck is None else rows.recheck,
            store=rows.store,
            by_address=rows.by_address,
            keys=keys,
        )
        self._batch = self.narrow(chosen)
        return self._batch.keys

    def change(self, keys: Sequence[Key]) -> int:
        is_whole = len(keys) == len(self._batch.keys)
        return self.apply(self._batch if is_whole else self._batch.only(keys))

    def count_unchanged(self, keys: Sequence[Key]) -> int:
        return self._batch.only(keys).count()

    def report_failure(self, key: Key, error: Exception) -> None:
        self.sweep.units.add_error(self.rows.describe(key), error)

    def line(self, unit: Unit | None) -> Line:
        store, table = self.rows.store, self.rows.table
        return line_of(unit, store.tables.shown(table) if store else str(table), self.action)

    def affected(self, unit: Unit | None, keys: Sequence[Key]) -> Lines:
        if self.deleter:
            return self.deleter.affected(keys)
        rows, self._owners = self.rows, {}
        if rows.store:
            audit = RowAudit(self.sweep, rows.store, rows.table, self.action)
            self._owners = audit.by_key(rows, keys)
        return self._lines(unit, keys)

    def settle(
        self, changes: Changes, unit: Unit | None, keys: Sequence[Key], changed: int | None
    ) -> None:
        """Of a part of a batch, the rows that no longer meet the condition say whose it was."""
        if self.deleter:
            return
        if not self._owners:
            super().settle(changes, unit, keys, changed)
            return
        if changes.in_doubt:
            changes.record(self._lines(unit, keys), exact=False)
            return
        gone = keys
        if changed is None or 0 < changed < len(keys):
            with suppress(SweeperError):
                left = set(self._batch.only(keys).page(None, len(keys))[0])
                if len(keys) - len(left) >= (changed or 0):
                    gone = [key for key in keys if key not in left]
        lines = self._lines(unit, gone)
        if changed is not None and len(lines) == 1:
            changes.record(Counter(dict.fromkeys(lines, changed)))
        elif changed != 0:
            changes.record(lines, exact=changed == len(gone))

    def _lines(self, unit: Unit | None, keys: Sequence[Key]) -> Lines:
        line = self.line(unit)
        if not self._owners:
            return Counter({line: len(keys)})
        return Counter(self._owners.get(key, line) for key in keys)


class _OtherVerb(RowBatches):
    """Batches of a verb other than "delete". Their rows count as masked, unless they are gone."""

    def affected(self, unit: Unit | None, keys: Sequence[Key]) -> Lines:
        masked = super().affected(unit, keys)
        return masked + _as_deleted(masked)

    def settle(
        self, changes: Changes, unit: Unit | None, keys: Sequence[Key], changed: int | None
    ) -> None:
        masked = Changes(changes.most, store_most=lambda _: None)
        masked.in_doubt = changes.in_doubt
        super().settle(masked, unit, keys, changed)
        exact, bounds = masked.exact, masked.bounds
        try:
            exact = _as_deleted(exact) if self._are_gone(keys, exact.total()) else exact
        except SweeperError:
            exact, bounds = Counter(), exact + bounds
        changes.record(exact)
        changes.record(bounds + _as_deleted(bounds), exact=False)

    def _are_gone(self, keys: Sequence[Key], changed: int) -> bool:
        rows = self.rows
        if not changed or rows.key == [rows.table.address]:  # an update may move a row
            return False
        there = Rows(rows.database, rows.table, sa.true()).among(keys).count()
        return there <= len(keys) - changed


def _as_deleted(lines: Lines) -> Lines:
    return Counter({line._replace(action="deleted"): count for line, count in lines.items()})


class RowChange(Change[Store]):
    """A change to the rows that meet a condition, in each store."""

    verb = "change"  # for whoever is asked to approve it
    batch_size = 0  # by default the job's `batch`

    def __init__(self, sweep: Pass, cutoff: datetime, stores: Iterable[Store]) -> None:
        super().__init__(sweep, cutoff)
        self.stores = list(stores)

    @abstractmethod
    def find(self, store: Store) -> Rows:
        """The rows to change. A row that has been changed must no longer be among them."""

    @abstractmethod
    def apply(self, batch: Chosen) -> int:
        """Change one batch, and return how many rows that changed."""

    @property
    def eligible(self) -> int | None:
        """How many rows were found in this pass's stores. None if none could be counted."""
        own = self._found.own
        return sum(count for _, count in own.values()) if own or self._found.complete else None

    def backlog(self, changed: int) -> int | None:
        """How many are left after `changed` of them. None unless every store was counted."""
        return max(0, (self.eligible or 0) - changed) if self._found.complete else None

    def count(self) -> list[Tally]:
        def find_and_count(store: Store) -> tuple[Rows, int]:
            rows = self.find(store)
            return rows, rows.count()

        self._found = census(self.sweep, self.stores, find_and_count)
        return [replace(tally_rows(self.sweep, self._found.all), verb=self.verb)]

    def units(self) -> list[Store]:
        return [store for store in self._found.units if self._found.own[store.id][1]]

    def batches(self, unit: Store) -> Iterable[RowBatches]:
        sort, action = (RowBatches, "deleted") if self.verb == "delete" else (_OtherVerb, "masked")
        batches = sort(
            self.sweep, self.rows_in(unit), self.apply, size=self.batch_size, action=action
        )
        return batches.with_keyless()

    def rows_in(self, store: Store) -> Rows:
        """What `find` gave for the store when it was counted."""
        return self._found.own[store.id][0]


class Purged(Report):
    """The report of `purge`."""

    cutoff: datetime | None = None
    eligible: Level = None
    deleted: Done = 0
    backlog: Backlog = None


def purge(
    sweep: Pass,
    stores: Iterable[Store],
    choose: Callable[[Store], Rows],
    report: Purged,
    batch: int = 0,
) -> None:
    """Delete the rows chosen in each store, as a guarded change."""

    class Purge(RowChange):
        verb = "delete"
        batch_size = batch

        def find(self, store: Store) -> Rows:
            rows = choose(store)
            obstacles.require_deletable(rows.database, rows.table)
            return rows

        def apply(self, batch: Chosen) -> int:
            audit = RowAudit(sweep, batch.store, batch.table) if batch.store else None
            report.add("deleted", deleted := audit.remove(batch) if audit else batch.remove())
            return deleted

    change = Purge(sweep, report.cutoff or sweep.guard.as_of, stores)
    guarded(sweep, change)
    report.eligible, report.backlog = change.eligible, change.backlog(report.deleted)


def delete(
    sweep: Pass,
    rows: Rows,
    remove: Callable[[Chosen], int] = Chosen.remove,
    *,
    what: str = "rows",
    narrow: Callable[[Chosen], Chosen] = lambda batch: batch,
    batch: int = 0,
) -> Iterator[int]:
    """Delete rows that the guard has passed, or that are `unguarded`, yielding each batch's count.

    The first error ends it. A `remove` of your own is never given a row whose key is NULL.
    """
    keyed = RowBatches(sweep, rows, remove, what, batch, narrow, isolated=())
    for batches in keyed.with_keyless() if remove is Chosen.remove else [keyed]:
        yield from in_batches(sweep, rows.store, batches)
