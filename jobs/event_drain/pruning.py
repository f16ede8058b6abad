"""Deletes the rows that were shipped and stamped longer ago than `prune_after`."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field

import sqlalchemy as sa

from sweeper import (
    Chosen,
    Lines,
    Pass,
    RowAudit,
    RowBatches,
    RowChange,
    Rows,
    Store,
    SweeperError,
    as_text,
    guarded,
    instant,
    refuse_cascades,
    sql,
)

from .delivery import RejectedEvent
from .held import warn_of_doubt
from .payloads import Refused
from .queries import Position, Queries
from .reader import Reader
from .removal import Remover
from .settings import Drained, Settings
from .shipper import Shipper
from .verified import VerifiedPeriod

_BATCH = 5000  # the drain's own `batch` is what one scope ships at a time


@dataclass(eq=False)
class _Reshipped:
    """Collects the keys of the events that the sink takes."""

    store: Store
    ack_keys: list[Position] = field(default_factory=list)
    refused: list[str] = field(default_factory=list)

    def affected(self, keys: Sequence[Position]) -> Lines:
        return Lines()

    def acknowledge(self, keys: Sequence[Position]) -> int:
        self.ack_keys += keys
        return len(keys)

    def reject(self, events: Sequence[RejectedEvent]) -> None:
        self.refused += [f"{as_text(e.key[0])}: the sink answers {e.status}" for e in events]


class Pruner(RowChange):
    """Deletes the rows that were stamped as shipped before the cutoff."""

    verb = "delete"

    def __init__(
        self,
        sweep: Pass,
        settings: Settings,
        report: Drained,
        queries: Callable[[Store], Queries],
        stores: list[Store],
    ) -> None:
        assert settings.prune_after
        super().__init__(sweep, settings.prune_after.before(sweep.guard.as_of), stores)
        self._settings = settings
        self._report = report
        self._find_queries = queries
        self._known: dict[str, Queries] = {}
        self._removers: dict[str, Remover] = {}
        self._verified = VerifiedPeriod(sweep, settings.sink)

    def run(self) -> None:
        if self.sweep.plan:
            self.sweep.note(f"rows stamped before {instant(self.cutoff)} would be pruned")
        if self.sweep.plan or self.sweep.may_destroy():
            guarded(self.sweep, self)
            self._report.prunable = self.eligible

    def find(self, store: Store) -> Rows:
        queries = self._queries(store)
        refuse_cascades(store.database, queries.table)
        if cause := self.sweep.legal_holds.doubt(store, queries.table):
            warn_of_doubt(self.sweep, cause)  # the pass is not held, since it has shipped
            return Rows(store.database, queries.table, sa.false())
        stamp = self.sweep.time(queries.table, "drained_at")
        old = Rows.within(self.sweep, store, queries.table).older_than(stamp, self.cutoff)
        shipped = queries.status.shipped if queries.status else sa.true()
        if self._settings.keeps_order(self.sweep):  # an old event may not follow newer ones
            old = old.where(self._proven(store))
        return old.where(queries.removable, queries.covered, shipped)

    def batches(self, unit: Store) -> Iterator[RowBatches]:
        rows = self.rows_in(unit)
        if self.sweep.plan and rows.where(~self._proven(unit)).count(limit=1):
            self.sweep.note("rows whose stamps this drain cannot vouch for would ship again first")
        self._removers[unit.id] = Remover(unit.database, rows.table)
        yield RowBatches(self.sweep, rows, self.apply, size=_BATCH)

    def _queries(self, store: Store) -> Queries:
        """Found once, so that each batch confirms the shape that the count saw."""
        if store.id not in self._known:
            self._known[store.id] = self._find_queries(store)
        return self._known[store.id]

    def apply(self, batch: Chosen) -> int:
        """Delete a batch, having shipped those of its rows whose stamps prove nothing."""
        assert batch.store
        store, remover = batch.store, self._removers[batch.store.id]
        proven, doubtful = batch.where(self._proven(store)), batch.where(~self._proven(store))
        reader = Reader(self.sweep.job.name, store, self._queries(store), doubtful.condition)
        ack_keys = self._reship(store, reader, doubtful)
        audit = RowAudit(self.sweep, store, batch.table)

        def transaction(connection: sa.Connection) -> int:
            going = [proven.condition]
            if ack_keys:
                going.append(reader.unchanged(connection, ack_keys)[0])
            gone = 0
            for condition in going:
                gone += remover.delete(connection, condition, audit)
                if connection.scalar(batch.where(condition).select(sa.literal(1)).limit(1)):
                    raise SweeperError(f"a trigger or policy on {batch.table} kept pruned rows")
            batch.database.confirm_unchanged(connection, batch.table)
            return gone

        self._report.add("pruned", gone := batch.database.write(transaction))
        return gone

    def _reship(self, store: Store, reader: Reader, rows: Rows) -> list[Position]:
        sweep, columns = self.sweep, self._queries(store).key_columns
        keys = rows.database.tuples(rows.select(*columns).order_by(*columns))
        if not keys:
            return []
        taken = _Reshipped(store)
        refused = taken.refused
        with closing(Shipper(sweep, self._settings, Drained())) as shipper:
            for key, row in zip(keys, reader.read(keys), strict=True):
                try:
                    if row:
                        line = reader.encode(key, row, None)
                        shipper.add(taken, [reader.ack_key(key, row)], [line])
                except Refused as why:
                    refused.append(f"{as_text(key[0])}: {why.field} {why.rule}")
        if refused:
            problem = SweeperError(
                f"{len(refused)} stamped rows are not pruned, as they may never have shipped and"
                f" cannot now ({refused[0]}); repair them, or remove them with a retention job"
            )
            sweep.units.add_error(store.id, problem)
        self._report.add("reshipped", len(taken.ack_keys))
        sweep.confirm()
        return taken.ack_keys

    def _proven(self, store: Store) -> sql.Condition:
        table, scope = self._queries(store).table, store.scope
        proven = self._verified.covers(table.time("drained_at"))
        if scope and scope.forked and "scope_id" in table:  # its source ships what it copied
            proven |= table["scope_id"] != sql.bind(scope.key_in(table))
        return sa.func.coalesce(proven, sa.false(), type_=sa.Boolean)
