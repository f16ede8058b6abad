"""A change to rows that walks the table's key, and goes on where the last pass stopped."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

import msgspec
import sqlalchemy as sa

from sweeper.config.jobs import DestructiveSettings
from sweeper.db.sql import Condition, bind
from sweeper.db.table import Key, Table
from sweeper.db.table_info import Column
from sweeper.engine.approvals.tally import Tally
from sweeper.engine.context import Pass
from sweeper.errors import PassFailed, SweeperError
from sweeper.fleet.stores import Store
from sweeper.toolkit.census import census
from sweeper.toolkit.guarded import guarded
from sweeper.toolkit.row_changes import RowBatches, RowChange
from sweeper.toolkit.row_tallies import tally_rows
from sweeper.toolkit.rows import Chosen, Rows


class _Place(msgspec.Struct):
    """How far the walk of one store has got."""

    goal: str = ""  # the job's settings and the store's location, for which this holds
    count: int = 0  # the rows that are still to change
    failed: int = 0  # those of them that the walk has passed
    after: Key | None = None


def _span(rows: Rows, first: Key, last: Key) -> list[Condition]:
    """Bounds on single columns that hold all the keys between two.

    A planner cannot tell from a list or a comparison of composite keys how few rows they are.
    """
    bounds: list[Condition] = []
    for column, low, high in zip(rows.table.of(rows.key), first, last, strict=False):
        if low != high:
            return [*bounds, column >= bind(low), column <= bind(high)]
        bounds.append(column == bind(low))
    return bounds


def _within_span(batch: Chosen) -> Chosen:
    if not batch.keys:
        return batch
    span = _span(batch, batch.keys[0], batch.keys[-1])
    return replace(batch, condition=sa.and_(batch.condition, *span))


@dataclass
class _Windows(RowBatches):
    """Finds rows in one range of keys at a time.

    Asked for the next rows that meet a condition, a database may scan and sort the whole table.
    """

    place: _Place = field(default_factory=_Place)

    def page(self, after: Key | None, size: int) -> tuple[Sequence[Key], Key | None]:
        rows, after = self.rows, after or self.place.after
        every = replace(rows, condition=sa.true(), recheck=None)
        keys: list[Key] = []
        while last := every.end_of_page(after, size):
            window = rows.between(after, last).where(*_span(rows, after or (), last))
            found, _ = window.page(None, size)
            if keys and len(keys) + len(found) > size:
                return keys, after
            keys, after = keys + found, last
            if not keys:
                self.place.after = last
                self.sweep.checkpoint()
            elif len(keys) == size or self.sweep.must_stop():
                return keys, last
        found, following = rows.page(after, size)
        if len(keys) + len(found) > size:
            return keys, after
        return keys + found, following

    def change(self, keys: Sequence[Key]) -> int:
        changed = super().change(keys)
        self.place.count = max(0, self.place.count - changed)
        self.place.after = keys[-1]
        return changed

    def report_failure(self, key: Key, error: Exception) -> None:
        super().report_failure(key, error)
        self.place.failed += 1
        self.place.after = key


class RowWalk(RowChange):
    """A `RowChange` whose cost is linear with no index on its condition, over any number of passes.

    A pass that is stopped leaves its counts and its place to the next. One that is killed leaves
    nothing, so the next counts again.
    """

    action = "updated"  # in the audit
    detail = ""  # for whoever is asked to approve it

    def __init__(self, sweep: Pass, stores: Iterable[Store]) -> None:
        super().__init__(sweep, sweep.guard.as_of, stores)
        self._memo = sweep.memo("walk")
        self._saved = self._memo.all() if sweep.run.whole else {}
        self._places: dict[str, _Place] = {}
        self._resumed: set[str] = set()

    @staticmethod
    def key_of(table: Table) -> list[Column]:
        """The columns that the walk goes by, which the change must leave alone."""
        key = [table.address] if table.has_null_keys else table.key
        if key == [table.address] and not table.dialect.address_is_indexed:
            raise SweeperError(
                f"{table} has no key to walk; give it a primary key, or a unique index on columns"
                " that are NOT NULL"
            )
        return key

    @staticmethod
    def keyed(batch: Chosen) -> Rows:
        """The rows with a batch's keys, whether or not they still meet its condition."""
        return _within_span(replace(batch, condition=sa.true())).among(batch.keys)

    def run(self) -> int | None:
        """Make the change, guarded. Return how many rows are left, or None if that is unknown.

        Rows under a legal hold are among them. It is 0 only on a count that this pass has made.
        """
        sweep = self.sweep
        own = {store.id for store in self.stores if sweep.selects(store)}
        others = {store.id for store in self.stores} - own
        self._memo.remove(self._saved.keys() - others)
        guarded(sweep, self)
        places = {id: self._places[id] for id in self._found.own}
        if sweep.stopped:
            self._save(places)
        if not self._found.complete:
            return None
        left = sum(place.count for place in places.values())
        if sweep.stopped or sweep.guard.uncovered:
            return left or None
        try:
            with sweep.outside_budget():
                return sum(self._left_in(store) for store in self.stores if store.id in own)
        except PassFailed:
            raise
        except SweeperError as error:
            sweep.units.add_error("the last count", error)
            return None

    def reject(self, batch: Chosen, key: Key, problem: str) -> None:
        """In `apply`, name a row that cannot be changed in the run's errors."""
        assert batch.store
        self.sweep.units.add_error(batch.describe(key), SweeperError(problem))
        self._places[batch.store.id].failed += 1

    def count(self) -> list[Tally]:
        sweep, settings = self.sweep, self.sweep.job.settings
        self._found = found = census(sweep, self.stores, self._find_and_count)
        if isinstance(settings, DestructiveSettings) and settings.max_share == 1:
            # No share is judged, so the guard needs no count by owner, which would be a scan.
            tally = replace(
                tally_rows(sweep, []),
                eligible=sum(count for _, count in found.all),
                size=lambda: sum(rows.whole(sweep).count() for rows, _ in found.all),
            )
        else:
            tally = tally_rows(sweep, found.all)
        return [replace(tally, verb=self.verb, detail=self.detail, by_age=False)]

    def batches(self, unit: Store) -> Iterable[RowBatches]:
        rows, place = self.rows_in(unit), self._places[unit.id]
        yield _Windows(
            self.sweep,
            rows,
            self.apply,
            size=self.batch_size,
            narrow=_within_span,
            action=self.action,
            place=place,
        )

    def _find_and_count(self, store: Store) -> tuple[Rows, int]:
        rows = self.find(store)
        key = self.key_of(rows.table)
        goal = f"{self.sweep.job.digest} by {[part.name for part in key]} at {store.location}"
        saved = self._saved.get(store.id)
        place = msgspec.msgpack.decode(bytes.fromhex(saved), type=_Place) if saved else _Place()
        if place.goal == goal:
            self._resumed.add(store.id)
        else:
            place = _Place(goal, rows.count())
        self._places[store.id] = place
        return replace(rows, by_address=key == [rows.table.address]), place.count

    def _save(self, places: dict[str, _Place]) -> None:
        """As MessagePack, since a key may have bytes. A count that was blocked is not kept."""
        if not (self.sweep.run.whole and self.sweep.guard.allowed):
            return
        encoded = {id: msgspec.msgpack.encode(place).hex() for id, place in places.items()}
        with suppress(PassFailed):  # the next pass then counts again
            self._memo.put(encoded)
            self.sweep.advanced |= not encoded.items() <= self._saved.items()

    def _left_in(self, store: Store) -> int:
        """Count a store again, if its count may be out of date or leaves out held rows."""
        sweep, left = self.sweep, 0
        sweep.stopping.check(budget=False)
        _, counted = self._found.own.get(store.id, (None, 0))
        is_resumed = store.id in self._resumed
        if sweep.plan or store.id in sweep.units.failed:
            left = self._places[store.id].count if counted else 0
        elif counted or is_resumed:
            left = self.rows_in(store).count()
            # Rows have come in behind the walk. They are chased only while they get fewer.
            if left > self._places[store.id].failed and (is_resumed or left < counted):
                sweep.more = True
                sweep.advanced |= is_resumed
        if sweep.legal_holds.in_force:
            with sweep.legal_holds.binding(False):
                left = self.find(store).count()
        return left
