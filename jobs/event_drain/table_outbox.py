"""One store's outbox: finding its pending rows, reading and stamping them, counting the rest."""

from collections.abc import Callable, Generator, Iterator, Sequence
from datetime import datetime
from itertools import groupby
from operator import itemgetter
from typing import Any, Literal, Protocol

import sqlalchemy as sa

from sweeper import Pass, Scope, Store, SweeperError, as_text, cached_property, sql

from . import stamps
from .lanes import Lane
from .queries import Position, Queries
from .reader import Reader
from .refusals import Refusals
from .removal import Remover
from .settings import Settings

# Positions read at a time when looking over a shared store, or when stepping over refused rows.
_PAGE = 2000
_LONGEST_STEP = 20_000

Offer = tuple[Lane, list[Position]]


class Encoder(Protocol):
    def encode(self, key: Position, row: Any, scope: Scope | None) -> bytes:
        """Raises `Refused` for a row that may not ship."""

    def receipt(self, key: Position, row: Any) -> Position:
        """What `settle` takes for a row that has just been read. It begins with the row's id."""


class Outbox(Protocol):
    """What the drain needs of pending events, whether a store or an app holds them."""

    store: Store
    left_out: bool  # it is finished, but not all of it was read, or settled
    stranded: int  # pending rows that belong to no known scope

    @property
    def finished(self) -> bool: ...

    @property
    def reader(self) -> Encoder: ...

    def round(self) -> Generator[Offer, None, None]: ...

    def read(self, keys: Sequence[Position]) -> Iterator[Any]: ...

    def check_settling(self) -> None: ...

    def settle(self, keys: Sequence[Position]) -> int: ...

    def backlog(self) -> Iterator[tuple[int, datetime | None]] | None:
        """None if it cannot be told."""


class StoreOutbox:
    def __init__(
        self,
        sweep: Pass,
        settings: Settings,
        store: Store,
        queries: Callable[[Store], Queries],
        refusals: Refusals,
    ) -> None:
        self.store = store
        self.left_out = False  # some of its scopes are paused, or rows changed as they shipped
        self.stranded = 0
        self._sweep = sweep
        self._settings = settings
        self._find_queries = queries
        self._refusals = refusals
        self._lanes: list[Lane] | None = None
        self._unchecked = True

    @cached_property
    def queries(self) -> Queries:
        return self._find_queries(self.store)

    @cached_property
    def reader(self) -> Reader:
        return Reader(self._sweep.job.name, self.store, self.queries, self.queries.still_pending)

    @cached_property
    def _remover(self) -> Remover:
        return Remover(self.store.database, self.queries.table)

    @property
    def finished(self) -> bool:
        return self._lanes == []

    def narrowed_to(self, scope: Scope, rows: str) -> "StoreOutbox":
        """Offer only this scope's `rows`, as `Queries.page` names them."""
        holder = None if self._settings.database else scope
        self._lanes = [self._lane(holder, rows, scope.key_in(self.queries.table))]
        return self

    def round(self) -> Generator[Offer, None, None]:
        """One batch from each scope that has pending rows."""
        if self._unchecked and self._check_stamps() == "idle":
            self._lanes = []
            return
        if self._lanes is None and self._is_shared:
            offers = self._survey()
        else:
            offers = map(self._next_batch, self._lanes or self._whole_table())
        unfinished = []
        for lane, keys in offers:
            if lane.unit.id in self._sweep.paused_scopes:
                self.left_out = True
                continue
            if not lane.finished:
                unfinished.append(lane)
            yield lane, keys
        self._lanes = unfinished

    def read(self, keys: Sequence[Position]) -> Iterator[tuple[Any, ...] | None]:
        """The rows in the order of their keys, and None for one that is no longer pending."""
        return self.reader.read(keys)

    def settle(self, keys: Sequence[Position]) -> int:
        """Stamp or delete exactly these rows. A range would take in rows that committed late.

        One that has changed since it was read stays pending, and ships again.
        """
        table, database = self.queries.table, self.store.database

        def transaction(connection: sa.Connection) -> int:
            chosen, changed = self.reader.unchanged(connection, keys)
            if self._settings.after_ship == "delete":
                done = self._remover.delete(connection, chosen)
            else:
                update = sa.update(table.sql).values({table["drained_at"]: self._stamp()})
                done = connection.execute(update.where(chosen)).rowcount
            kept = sa.select(sa.literal(1)).select_from(table.sql).where(chosen).limit(1)
            if done + changed < len(keys) and connection.scalar(kept):
                raise SweeperError(f"a trigger or policy on {table} kept shipped events pending")
            database.confirm_unchanged(connection, table)
            return done

        done = database.write(transaction)
        self.left_out |= done < len(keys)
        return done

    def check_settling(self) -> None:
        """Fail before shipping if the rows could not be settled, or each pass would ship again."""
        if self._settings.after_ship == "stamp":
            self._stamp()
        else:
            _ = self._remover

    def backlog(self) -> Iterator[tuple[int, datetime | None]]:
        """For each scope with shippable rows left: how many, and the time of the oldest."""
        table = self.queries.table
        time = table.time("occurred_at" if "occurred_at" in table else self._settings.order_by)
        query = sa.select(sa.func.count(), sa.func.min(time.instant)).select_from(table.sql)
        query = query.where(self.queries.pending)
        counted: dict[Any, Sequence[Any]] = {}
        if self._is_shared:
            by_scope = query.add_columns(table["scope_id"]).group_by(table["scope_id"])
            counted = {row[2]: row[:2] for row in self.store.database.rows(by_scope)}
        lanes = self._shared_lanes(list(counted))[0] if self._is_shared else self._whole_table()
        for lane in lanes:
            figures, entries = counted.get(lane.stored_id), self._refusals.of(lane.unit.id)
            if figures is None or entries:
                own = query.where(self.queries.of_scope(lane.rows))
                own = own.where(~table.text_among("id", entries.all)) if entries else own
                figures = self.store.database.rows(own, {"scope": lane.stored_id})[0]
            if figures[0]:
                yield figures[0], time.read_instant(figures[1])

    def _check_stamps(self) -> Literal["idle", "unknown"]:
        """Raises if the last rows hold flags. The same look shows if a scope's file is idle."""
        table, query = self.queries.table, self.queries.last_stamps
        self._unchecked = False
        if query is None:
            return "unknown"
        found = [stamp for (stamp,) in self.store.database.tuples(query)]
        stamps.check_values(table, found)
        own_file = self.store.scope is not None and table.info.dialect == "sqlite"
        return "idle" if own_file and None not in found else "unknown"

    def _stamp(self) -> object:
        return self.queries.table.time("drained_at").write(self._sweep.now(), self._earlier_stamp)

    @cached_property
    def _earlier_stamp(self) -> object:
        """A stamp from among the first rows, to write ours in the same form."""
        table = self.queries.table
        first = self.store.database.tuples(sa.select(table["drained_at"]).limit(100))
        found = [stamp for (stamp,) in first if stamp is not None]
        stamps.check_values(table, found)
        return next(iter(found), None)

    @property
    def _is_shared(self) -> bool:
        in_fleet = self.store.scope is None and self._settings.database is None
        return in_fleet and "scope_id" in self.queries.table

    def _whole_table(self) -> list[Lane]:
        scope = self.store.scope
        if scope is None:
            self._sweep.within(self.store, self.queries.table)  # refuses a narrowed pass
            return [self._lane(None, "any", None)] if self._sweep.run.part.owns("") else []
        # A fork begins as a copy of its source, events and all.
        copies = scope.forked and "scope_id" in self.queries.table
        return [self._lane(scope, "own" if copies else "any", scope.key_in(self.queries.table))]

    def _lane(self, scope: Scope | None, rows: str, stored_id: object) -> Lane:
        return Lane(scope, rows, stored_id, self._refusals.of(scope.id if scope else ""))

    def _next_batch(self, lane: Lane) -> Offer:
        ahead = len(lane.entries.all) - len(lane.entries.met) if lane.entries else 0
        limit = self._settings.batch + min(max(ahead, 0), _LONGEST_STEP) + 1
        values = {f"at{n}": value for n, value in enumerate(lane.cursor or ())}
        values |= {"scope": lane.stored_id, "limit": limit}
        rows = self.store.database.tuples(self.queries.page(lane.rows, lane.cursor), values)
        return self._offer(lane, rows, last=len(rows) < limit)

    def _offer(self, lane: Lane, page: Sequence[Any], last: bool) -> Offer:
        return lane, lane.take(page, last, self._settings.batch, len(self.queries.key))

    def _survey(self) -> Iterator[Offer]:
        """The first round in a shared store. It reads pending rows only, many scopes at a time,
        and starts after the scope at which an earlier pass had to stop."""
        table, memo = self.queries.table, self._sweep.memo("survey")
        self._report_stranded(table["scope_id"].is_(None), "have no scope_id; give them one")
        place = f"{self.store.id} {self._sweep.run.part}"
        start = memo.get(place) if self._sweep.run.whole else None
        reached = None
        try:
            for lane, keys in self._scopes_after(start):
                yield lane, keys
                reached = lane.stored_id
            reached = None
        finally:
            if self._sweep.run.whole and reached != start and isinstance(reached, str | int | None):
                memo.put({place: reached})

    def _scopes_after(self, start: object) -> Iterator[Offer]:
        after, until, limit = start, None, _PAGE
        while True:
            rows = self.store.database.tuples(self.queries.survey(after, until, limit))
            pages = {
                scope: [row[1:] for row in group] for scope, group in groupby(rows, itemgetter(0))
            }
            after = rows[-1][0] if len(rows) == limit else None
            # Where one scope fills a page, the next is likely to, and only its batch is wanted.
            limit = min(_PAGE, self._settings.batch + 1) if after and len(pages) == 1 else _PAGE
            lanes, unknown = self._shared_lanes(list(pages))
            for key in unknown:
                self._report_stranded(
                    self.queries.table["scope_id"] == sql.bind(key),
                    f"are of the scope {as_text(key)}, which is not in the directory; add it",
                )
            for lane in lanes:
                yield self._offer(lane, pages[lane.stored_id], last=lane.stored_id != after)
            if after is None:
                if start is None or until is not None:
                    return
                until = start

    def _shared_lanes(self, stored_ids: list[Any]) -> tuple[list[Lane], list[Any]]:
        """The lanes of the scopes that this pass drains, and the ids that name no scope."""
        sweep, named = self._sweep, [key for key in stored_ids if key is not None]
        scopes = sweep.fleet.directory.lookup(named) if named else {}
        lanes, unknown = [], []
        for key in named:
            scope = scopes.get(as_text(key))
            if scope is None:
                unknown.append(key)
            elif (
                scope.has_storage
                and sweep.selects(scope)
                and sweep.fleet.store_of(scope) is self.store
            ):
                lanes.append(self._lane(scope, "only", key))
        return lanes, unknown

    def _report_stranded(self, condition: sql.Condition, fault: str) -> None:
        """Rows that no scope's lane reaches are an error of one shard, and hold up no others."""
        sweep, table = self._sweep, self.queries.table
        if sweep.run.narrowed or not sweep.run.part.owns(""):
            return
        query = sa.select(sa.func.count()).select_from(table.sql)
        if count := self.store.database.value(query.where(self.queries.pending, condition)):
            self.stranded += count
            problem = SweeperError(f"{count} pending rows of {table} {fault}, or remove the rows")
            sweep.units.add_error(self.store.id, problem)
