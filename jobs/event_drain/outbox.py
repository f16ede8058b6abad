"""One store's outbox: finding its pending rows, reading and stamping them, counting the rest."""

from collections.abc import Callable, Generator, Iterator, Sequence
from datetime import datetime
from itertools import groupby
from operator import itemgetter
from typing import Any, Protocol

import sqlalchemy as sa

from sweeper import Pass, Scope, Store, SweeperError, as_text, cached_property, refuse_cascades

from .envelopes import Envelope
from .lanes import Lane
from .queries import INLINE, Position, Queries
from .refusals import Refusals
from .settings import Settings

# Positions read at a time when looking over a shared store, or when stepping over refused rows.
_PAGE = 2000
_LONGEST_STEP = 20_000

Offer = tuple[Lane, list[Position]]


class Outbox(Protocol):
    """What the drain needs of pending events, whether a store or an app holds them."""

    store: Store
    left_out: bool  # it is finished, but not all of it was read

    @property
    def finished(self) -> bool: ...

    @property
    def envelope(self) -> Envelope: ...

    def round(self) -> Generator[Offer, None, None]: ...

    def read(self, keys: Sequence[Position]) -> Iterator[Any]: ...

    def check_settling(self) -> None: ...

    def settle(self, keys: Sequence[Position]) -> None: ...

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
        self.left_out = False  # some of its scopes are paused
        self._sweep = sweep
        self._settings = settings
        self._find_queries = queries
        self._refusals = refusals
        self._lanes: list[Lane] | None = None

    @cached_property
    def queries(self) -> Queries:
        return self._find_queries(self.store)

    @property
    def envelope(self) -> Envelope:
        return self.queries.envelope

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
        width, database = len(self.queries.key), self.store.database
        rows = database.in_utc().tuples(self.queries.rows(keys))
        found = {row[:width]: row[width:] for row in rows}
        if len(found) < len(rows):  # as in tables that inherit, which no key spans
            raise SweeperError(f"pending rows of {self.queries.table} cannot be told apart by id")
        for key in keys:
            row = found.get(key)
            if row and row[-1] is not None and len(row[-1]) == INLINE:
                whole = database.rows(self.queries.whole_payload(key))
                row = (*row[:-1], whole[0][0]) if whole else None
            yield row

    def settle(self, keys: Sequence[Position]) -> None:
        """Stamp or delete exactly these rows. A range would take in rows that committed late."""
        table, database, chosen = self.queries.table, self.store.database, self.queries.chosen(keys)
        if self._settings.after_ship == "delete":
            changed = database.change(sa.delete(table.sql).where(chosen))
        else:
            stamp = table.time("drained_at").write(self._sweep.now(), self._earlier_stamp)
            changed = database.change(
                sa.update(table.sql).where(chosen).values({table["drained_at"]: stamp})
            )
        if changed < len(keys) and database.rows(sa.select(table["id"]).where(chosen).limit(1)):
            raise SweeperError(f"a trigger or policy on {table} kept shipped events pending")

    def check_settling(self) -> None:
        """Fail before shipping if the rows could not be settled, or each pass would ship again."""
        if self._settings.after_ship == "stamp":
            self.queries.table.time("drained_at").write(self._sweep.now(), self._earlier_stamp)
        else:
            refuse_cascades(self.store.database, self.queries.table)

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
        for lane in self._shared_lanes(list(counted)) if self._is_shared else self._whole_table():
            figures, entries = counted.get(lane.stored_id), self._refusals.of(lane.unit.id)
            if figures is None or entries:
                own = query.where(self.queries.of_scope(lane.rows))
                own = own.where(~table.text_among("id", entries.all)) if entries else own
                figures = self.store.database.rows(own, {"scope": lane.stored_id})[0]
            if figures[0]:
                yield figures[0], time.read_instant(figures[1])

    @cached_property
    def _earlier_stamp(self) -> object:
        """A stamp from among the first rows, to write ours in the same form."""
        first = sa.select(self.queries.table["drained_at"].label("stamp")).limit(100).subquery()
        return self.store.database.value(
            sa.select(first.c.stamp).where(first.c.stamp.is_not(None)).limit(1)
        )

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
        if self.store.database.rows(
            sa.select(table["id"]).where(self.queries.pending, table["scope_id"].is_(None)).limit(1)
        ):
            self._sweep.warn(f"{table} has pending rows with no scope_id, which are not drained")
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
            for lane in self._shared_lanes(list(pages)):
                yield self._offer(lane, pages[lane.stored_id], last=lane.stored_id != after)
            if after is None:
                if start is None or until is not None:
                    return
                until = start

    def _shared_lanes(self, stored_ids: list[Any]) -> Iterator[Lane]:
        sweep, known = self._sweep, [key for key in stored_ids if key is not None]
        scopes = sweep.fleet.directory.lookup(known) if known else {}
        for key in known:
            scope = scopes.get(as_text(key))
            if scope is None:
                sweep.warn(
                    f"the scope {as_text(key)} has pending events but is not in the directory"
                )
            elif (
                scope.has_storage
                and sweep.selects(scope)
                and sweep.fleet.store_of(scope) is self.store
            ):
                yield self._lane(scope, "only", key)
