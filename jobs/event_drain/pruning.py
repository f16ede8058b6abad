"""Removing the rows that were shipped and stamped longer ago than `prune_after`."""

from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial

import sqlalchemy as sa

from sweeper import (
    Chosen,
    Pass,
    RetentionPeriod,
    Rows,
    Store,
    SweeperError,
    as_text,
    census,
    delete,
    instant,
    refuse_cascades,
    sql,
    tally_rows,
    visit,
)

from .payloads import Refused
from .queries import Position, Queries
from .reader import Reader
from .removal import Remover
from .settings import Drained, Settings
from .shipper import Shipper
from .trust import Trust

_BATCH = 5000  # the drain's own `batch` is what one scope ships at a time


@dataclass(eq=False)
class _Reshipped:
    """Collects the receipts of the events that the sink takes."""

    store: Store
    receipts: list[Position] = field(default_factory=list)

    def acknowledge(self, keys: Sequence[Position]) -> int:
        self.receipts += keys
        return len(keys)


class Pruner:
    def __init__(
        self, sweep: Pass, settings: Settings, report: Drained, queries: Callable[[Store], Queries]
    ) -> None:
        self._sweep = sweep
        self._settings = settings
        self._report = report
        self._find_queries = queries
        self._found: dict[str, Queries] = {}
        self._trust = Trust(sweep, not sweep.job.sinks[settings.sink].holds_objects)

    def prune(self, stores: list[Store], age: RetentionPeriod) -> None:
        """A shared store falls to one shard, like any unit."""
        sweep, cutoff = self._sweep, age.before(self._sweep.guard.as_of)

        def count(store: Store) -> tuple[Rows, int]:
            queries = self._queries(store)
            table = queries.table
            refuse_cascades(store.database, table)
            stamp = sweep.time(table, "drained_at")
            rows = Rows.within(sweep, store, table).older_than(stamp, cutoff)
            rows = rows.where(queries.removable)
            return rows, rows.count()

        if sweep.plan:
            sweep.note(f"rows stamped before {instant(cutoff)} would be pruned")
        elif not sweep.may_destroy():
            return
        found = census(sweep, stores, count)
        if found.complete or found.own:
            self._report.prunable = sum(eligible for _, eligible in found.own.values())
        sweep.guard.check(cutoff, tally_rows(sweep, found.all))
        due = [store for store in found.units if found.own[store.id][1]]
        visit(sweep, due, lambda store: self._clear(store, found.own[store.id][0]))

    def _queries(self, store: Store) -> Queries:
        """Found once, so that each batch confirms the shape that the count saw."""
        if store.id not in self._found:
            self._found[store.id] = self._find_queries(store)
        return self._found[store.id]

    def _clear(self, store: Store, rows: Rows) -> None:
        remover = Remover(store.database, rows.table)
        if self._sweep.plan and rows.where(~self._proven(store)).count(limit=1):
            self._sweep.note("rows whose stamps this drain cannot vouch for would ship again first")
        remove = partial(self._remove, store, remover)
        for gone in delete(self._sweep, rows, remove, batch=_BATCH):
            self._report.add("pruned", gone)

    def _remove(self, store: Store, remover: Remover, batch: Chosen) -> int:
        """Delete a batch, having shipped those of its rows whose stamps prove nothing."""
        proven, doubtful = batch.where(self._proven(store)), batch.where(~self._proven(store))
        reader = Reader(self._sweep.job.name, store, self._queries(store), doubtful.condition)
        receipts = self._reship(store, reader, doubtful)

        def transaction(connection: sa.Connection) -> int:
            going = [proven.condition]
            if receipts:
                going.append(reader.unchanged(connection, receipts)[0])
            gone = 0
            for condition in going:
                gone += remover.delete(connection, condition)
                if connection.scalar(batch.where(condition).select(sa.literal(1)).limit(1)):
                    raise SweeperError(f"a trigger or policy on {batch.table} kept pruned rows")
            batch.database.confirm_unchanged(connection, batch.table)
            return gone

        return batch.database.write(transaction)

    def _reship(self, store: Store, reader: Reader, rows: Rows) -> list[Position]:
        sweep, columns = self._sweep, self._queries(store).key_columns
        keys = rows.database.tuples(rows.select(*columns).order_by(*columns))
        if not keys:
            return []
        taken, refused = _Reshipped(store), []
        with closing(Shipper(sweep, self._settings, Drained())) as shipper:
            for key, row in zip(keys, reader.read(keys), strict=True):
                try:
                    if row:
                        line = reader.encode(key, row, None)
                        shipper.add(taken, [reader.receipt(key, row)], [line])
                except Refused as why:
                    refused.append(f"{as_text(key[0])}: {why.field} {why.rule}")
        if refused:
            problem = SweeperError(
                f"{len(refused)} stamped rows are not pruned, as they may never have shipped and"
                f" cannot now ({refused[0]}); repair them, or remove them with a retention job"
            )
            sweep.units.add_error(store.id, problem)
        self._report.add("reshipped", len(taken.receipts))
        sweep.confirm()
        return taken.receipts

    def _proven(self, store: Store) -> sql.Condition:
        table, scope = self._queries(store).table, store.scope
        proven = self._trust.covers(table.time("drained_at"))
        if scope and scope.forked and "scope_id" in table:  # its source ships what it copied
            proven |= table["scope_id"] != sql.bind(scope.key_in(table))
        return sa.func.coalesce(proven, sa.false(), type_=sa.Boolean)
