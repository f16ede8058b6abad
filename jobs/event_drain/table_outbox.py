"""An outbox in a table: finding its pending rows, stamping them, and counting what is left."""

from collections import Counter
from collections.abc import Generator, Iterator, Sequence
from datetime import datetime
from itertools import groupby
from operator import itemgetter
from typing import Any, Self

import sqlalchemy as sa

from sweeper import Lines, RowAudit, Scope, Store, SweeperError, Unit, as_text, cached_property, sql

from . import rivals, stamps
from .outbox import Context, Cursor, Outbox, ScopeBatch
from .queries import Position, Queries, Query, ScopeFilter
from .reader import Reader
from .removal import Remover

# Positions read at a time when scanning a shared store, and at most to skip quarantined rows.
_PAGE = 2000
_LONGEST_SKIP = 20_000
# How many positions a job's only store may keep for later rounds, and for how many rounds.
_MOST_AHEAD = 100_000
_MOST_ROUNDS = 10
_BATCH_ALONE = 10_000


class TableOutbox(Outbox):
    """The outbox table of one store, which one scope may own or many may share."""

    def __init__(self, context: Context, store: Store) -> None:
        super().__init__(context, store)
        self._cursors: list[Cursor] = []  # of the scopes that need another round
        self._only: list[Cursor] | None = None
        self._started = False
        self._tried_status = False
        self._horizon: sql.Condition | None = None

    @cached_property
    def queries(self) -> Queries:
        return self._context.queries(self.store)

    @cached_property
    def _reader(self) -> Reader:
        return Reader(self._sweep.job.name, self.store, self.queries, self.queries.still_pending)

    @cached_property
    def _audit(self) -> RowAudit:
        return RowAudit(self._sweep, self.store, self.queries.table)

    @cached_property
    def _remover(self) -> Remover:
        return Remover(self.store.database, self.queries.table)

    @property
    def waits_for_a_server(self) -> bool:
        return not self.queries.table.dialect.is_file

    def only(self, scope: Scope, *, shared: bool) -> Self:
        """Limit the outbox to one scope's rows, in a table that is its own or is `shared`."""
        owner = None if self._settings.database else scope
        rows: ScopeFilter = "only" if shared else self._own_rows(scope)
        self._only = self._cursors = [self._cursor(owner, rows, scope.key_in(self.queries.table))]
        return self

    def round(self) -> Generator[ScopeBatch, None, None]:
        if not self._started and (self._is_idle_at_a_glance() or self._check_last_stamps()):
            self.finished = True
            return
        if not self._started and self._only is None and self._settings.keeps_order(self._sweep):
            # A row may commit behind the cursor, and wait for the next pass. So must every row
            # that is written after it, and those are past the horizon.
            self._horizon = self.queries.pending_so_far(self.store.database)
        self._started = True
        if self._is_shared and not self._cursors:
            batches = self._scan()
        else:
            batches = map(self._next_batch, self._cursors or self._whole_table())
        unfinished, held = [], self._context.held
        for cursor, keys in batches:
            if cursor.unit.id in self._sweep.paused_scopes:
                self.incomplete = True
                continue
            if not cursor.finished:
                unfinished.append(cursor)
            yield cursor, held.unshipped(self.store, keys) if held else keys
        self._cursors, self.finished = unfinished, not unfinished

    def read(self, keys: Sequence[Position]) -> Iterator[tuple[Any, ...] | None]:
        rows, queries = self._reader.read(keys), self.queries
        if not self._settings.where:
            return rows
        # Asked after the read, since a row may have changed since its key was found.
        others = rivals.conditions(self._sweep, self._settings)
        own = rivals.own_keys(self.store.database, queries, keys, others)
        return (row if key in own else None for key, row in zip(keys, rows, strict=True))

    def encode(self, key: Position, row: Any, scope: Scope | None) -> bytes:
        return self._reader.encode(key, row, scope)

    def ack_key(self, key: Position, row: Any) -> Position:
        return self._reader.ack_key(key, row)

    def affected(self, keys: Sequence[Position]) -> Lines:
        audit, key = self._audit, self.queries.key
        if not audit.ids:
            return Counter({audit.line: len(keys)})
        return audit.count(self.queries.table.among(key, [each[: len(key)] for each in keys]))

    def acknowledge(self, keys: Sequence[Position]) -> int:
        """Stamp or delete exactly these rows. A range would take in rows that committed late.

        One that has changed since it was read stays pending, and ships again. One that is under a
        legal hold is not deleted, and is remembered as shipped.
        """
        table, database, held = self.queries.table, self.store.database, self._context.held
        stays = held.condition(self.store, table) if held else None

        def transaction(connection: sa.Connection) -> tuple[int, Sequence[Position]]:
            chosen, changed = self._reader.unchanged(connection, keys)
            spared: Sequence[Position] = ()
            if stays is not None:
                query = sa.select(*self.queries.key_columns).where(chosen, stays)
                spared, chosen = database.tuples_on(connection, query), chosen & ~stays
            if self._settings.after_ship == "delete":
                done = self._remover.delete(connection, chosen, self._audit) + len(spared)
            else:
                update = sa.update(table.sql).values(self._marks())
                done = connection.execute(update.where(chosen)).rowcount
            kept = sa.select(sa.literal(1)).select_from(table.sql).where(chosen).limit(1)
            if done + changed < len(keys) and connection.scalar(kept):
                raise SweeperError(f"a trigger or policy on {table} kept shipped events pending")
            database.confirm_unchanged(connection, table)
            return done, spared

        done, spared = database.write(transaction)
        if held:
            held.remember(self.store, spared)
        self.incomplete |= done < len(keys)
        return done

    def check_can_acknowledge(self) -> None:
        if self._settings.after_ship == "delete":
            _ = self._remover
            return
        marks, status = self._marks(), self.queries.status
        if status and not self._tried_status and not self._sweep.plan:
            status.try_change(self.store.database, self.queries.pending, marks)
            self._tried_status = True

    def count_other_status(self) -> int:
        queries, database = self.queries, self.store.database
        if queries.status is None:
            return 0
        query = sa.select(sa.func.count()).where(queries.status.other, queries.covered)
        if self._is_shared and self._only is None:
            scope = queries.table["scope_id"]
            counts = dict(
                database.tuples(query.with_only_columns(scope, sa.func.count()).group_by(scope))
            )
            return sum(counts[c.stored_id] for c in self._shared_cursors(list(counts))[0])
        return sum(
            database.rows(query.where(queries.of_scope(c.filter)), {"scope": c.stored_id})[0][0]
            for c in self._only or self._whole_table()
        )

    def backlog(self) -> Iterator[tuple[int, datetime | None]]:
        table = self.queries.table
        time = table.time("occurred_at" if "occurred_at" in table else self._settings.order_by)
        query = sa.select(sa.func.count(), sa.func.min(time.instant)).select_from(table.sql)
        query = query.where(self.queries.pending)
        if self._context.held and (shipped := self._context.held.ids(self.store)):
            query = query.where(~table.text_among("id", shipped))
        counted: dict[Any, Sequence[Any]] = {}
        if self._is_shared:
            by_scope = query.add_columns(table["scope_id"]).group_by(table["scope_id"])
            counted = {row[2]: row[:2] for row in self.store.database.rows(by_scope)}
        cursors = self._shared_cursors(list(counted))[0] if self._is_shared else self._whole_table()
        for cursor in cursors:
            figures, quarantined = counted.get(cursor.stored_id), self._refusals.of(cursor.unit.id)
            if figures is None or quarantined:
                own = query.where(self.queries.of_scope(cursor.filter))
                own = own.where(~table.text_among("id", quarantined.all)) if quarantined else own
                figures = self.store.database.rows(own, {"scope": cursor.stored_id})[0]
            if figures[0]:
                yield figures[0], time.read_instant(figures[1])

    def _is_idle_at_a_glance(self) -> bool:
        """Whether this is an idle file like the one before, as most in a large fleet are."""
        like = self._context.last_idle
        if like is None or like.last_stamps is None or self.store.scope is None:
            return False
        found = self.store.database.glance(like.table, like.last_stamps)
        return found is not None and all(stamps.is_time(stamp) for (stamp,) in found)

    def _check_last_stamps(self) -> bool:
        """Raise if the last rows hold flags. Return True if that query shows nothing pending."""
        table, query = self.queries.table, self.queries.last_stamps
        if query is None:
            return False
        found = stamps.read(self.store.database, table, query)
        own_file = self.store.scope is not None and table.dialect.is_file
        is_idle = own_file and None not in found
        self._context.last_idle = self.queries if is_idle else None
        return is_idle

    def _marks(self) -> dict[sql.Expression, object]:
        """What a shipped row is given: its status, its stamp, or both."""
        table, status = self.queries.table, self.queries.status
        marks = dict(status.change) if status else {}
        if "drained_at" in table:
            stamp = table.time("drained_at").write(self._sweep.now(), self._earlier_stamp)
            marks[table["drained_at"]] = stamp
        return marks

    @cached_property
    def _earlier_stamp(self) -> object:
        """A stamp from among the first rows, to write ours in the same form."""
        table = self.queries.table
        query = stamps.first_stamps(table, 100)
        if self.queries.status:  # a pending row may then hold anything
            return next(
                (s for (s,) in self.store.database.tuples(query) if stamps.is_time(s)), None
            )
        found = stamps.read(self.store.database, table, query)
        return next((stamp for stamp in found if stamp is not None), None)

    @property
    def _is_shared(self) -> bool:
        in_fleet = self.store.scope is None and self._settings.database is None
        return in_fleet and "scope_id" in self.queries.table

    def _owner(self, key: Position) -> Unit | None:
        if not self._is_shared:
            return super()._owner(key)
        table, columns = self.queries.table, self.queries.key
        query = sa.select(table["scope_id"]).where(table.among(columns, [key[: len(columns)]]))
        cursors, _ = self._shared_cursors([row[0] for row in self.store.database.rows(query)])
        return cursors[0].unit if cursors else None

    def _whole_table(self) -> list[Cursor]:
        scope = self.store.scope
        if scope is None:
            self._sweep.within(self.store, self.queries.table)  # refuses a narrowed pass
            return [self._cursor(None, "any", None)] if self._sweep.run.part.owns("") else []
        return [self._cursor(scope, self._own_rows(scope), scope.key_in(self.queries.table))]

    def _own_rows(self, scope: Scope) -> ScopeFilter:
        # A fork begins as a copy of its source, events and all.
        return "own" if scope.forked and "scope_id" in self.queries.table else "any"

    def _cursor(self, scope: Scope | None, rows: ScopeFilter, stored_id: object) -> Cursor:
        return Cursor(scope, self._refusals.of(scope.id if scope else ""), rows, stored_id)

    @property
    def _batch(self) -> int:
        """A job's last scope has nobody to take turns with, so it takes many rounds' at once."""
        is_alone = self.store.sole and len(self._cursors) == 1
        return max(self._settings.batch, _BATCH_ALONE) if is_alone else self._settings.batch

    def _next_batch(self, cursor: Cursor) -> ScopeBatch:
        batch = self._batch
        page, last = (cursor.ahead, False) if len(cursor.ahead) > batch else self._page(cursor)
        cursor.ahead = () if cursor.quarantined else page[batch:]
        return self._take(cursor, page, last)

    def _page(self, cursor: Cursor) -> tuple[Sequence[Position], bool]:
        """The positions after the cursor's, and whether they are the last."""
        limit = self._batch + self._margin(cursor) + 1
        values = {f"at{n}": value for n, value in enumerate(cursor.position or ())}
        values |= {"scope": cursor.stored_id, "limit": limit}
        rows = self._find(self.queries.page(cursor.filter, cursor.position), values)
        return rows, len(rows) < limit

    def _find(self, query: Query, values: dict[str, Any] | None = None) -> list[Any]:
        if self._horizon is not None:
            query = query.where(self._horizon)
        return self.store.database.tuples(query, values)

    def _margin(self, cursor: Cursor) -> int:
        """How far to look past a batch: over quarantined rows, or to spare later rounds a query."""
        if quarantined := cursor.quarantined:
            return min(max(len(quarantined.all) - len(quarantined.met), 0), _LONGEST_SKIP)
        if not self.store.sole or not self._cursors or self.queries.ids_repeat:
            return 0
        return min(_MOST_AHEAD // len(self._cursors), _MOST_ROUNDS * self._settings.batch)

    def _take(self, cursor: Cursor, page: Sequence[Any], last: bool) -> ScopeBatch:
        return cursor, cursor.take(page, last, self._batch, len(self.queries.key))

    def _scan(self) -> Iterator[ScopeBatch]:
        """The first round in a shared store, which reads many scopes' pending keys at a time.

        It starts after the scope at which an earlier pass had to stop.
        """
        table, memo = self.queries.table, self._sweep.memo("survey")
        self._report_orphans(table["scope_id"].is_(None), "have no scope_id; give them one")
        place = f"{self.store.id} {self._sweep.run.part}"
        start = memo.get(place) if self._sweep.run.whole else None
        reached = None
        try:
            for cursor, keys in self._scopes_after(start):
                yield cursor, keys
                reached = cursor.stored_id
            reached = None
        finally:
            if self._sweep.run.whole and reached != start and isinstance(reached, str | int | None):
                memo.put({place: reached})

    def _scopes_after(self, start: object) -> Iterator[ScopeBatch]:
        """A batch for each scope after `start`, and then for those up to it."""
        after, until, limit = start, None, _PAGE
        while True:
            rows = self._find(self.queries.scan(after, until, limit))
            pages = {
                scope: [row[1:] for row in group] for scope, group in groupby(rows, itemgetter(0))
            }
            after = rows[-1][0] if len(rows) == limit else None
            # Where one scope fills a page, the next is likely to, and only its batch is wanted.
            limit = min(_PAGE, self._settings.batch + 1) if after and len(pages) == 1 else _PAGE
            cursors, unknown = self._shared_cursors(list(pages))
            for key in unknown:
                self._report_orphans(
                    self.queries.table["scope_id"] == sql.bind(key),
                    f"are of the scope {as_text(key)}, which is not in the directory; add it",
                )
            for cursor in cursors:
                yield self._take(cursor, pages[cursor.stored_id], last=cursor.stored_id != after)
            if after is None:
                if start is None or until is not None:
                    return
                until = start

    def _shared_cursors(self, stored_ids: list[Any]) -> tuple[list[Cursor], list[Any]]:
        """The cursors of the scopes that this pass drains, and the ids that name no scope."""
        sweep, named = self._sweep, [key for key in stored_ids if key is not None]
        scopes = sweep.fleet.directory.lookup(named) if named else {}
        cursors, unknown = [], []
        for key in named:
            scope = scopes.get(as_text(key))
            if scope is None:
                unknown.append(key)
            elif (
                scope.has_storage
                and sweep.selects(scope)
                and sweep.fleet.store_of(scope) is self.store
            ):
                cursors.append(self._cursor(scope, "only", key))
        return cursors, unknown

    def _report_orphans(self, condition: sql.Condition, fault: str) -> None:
        """Report rows that belong to no known scope, from one shard only. The others still ship."""
        sweep, table = self._sweep, self.queries.table
        if sweep.run.narrowed or not sweep.run.part.owns(""):
            return
        query = sa.select(sa.func.count()).select_from(table.sql)
        if count := self.store.database.value(query.where(self.queries.pending, condition)):
            self.orphans += count
            problem = SweeperError(f"{count} pending rows of {table} {fault}, or remove the rows")
            sweep.units.add_error(self.store.id, problem)
