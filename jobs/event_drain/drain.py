"""One pass of a drain: read, validate, ship, stamp, in rounds so that no scope starves another."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, suppress
from datetime import datetime

from sweeper import Pass, Refusal, Scope, Store, SweeperError, Table, Unit, as_text, visit

from . import trust
from .envelopes import Served
from .lanes import Lane
from .outbox import Offer, Outbox, StoreOutbox
from .payloads import Payloads, Refused
from .pruning import Pruner
from .queries import Position, Queries
from .refusals import Refusals
from .settings import Drained, Settings
from .shipper import Shipper
from .source import AppOutbox

_ROWS_AT_A_TIME = 2000
_BYTES_AT_A_TIME = 8 << 20
# One event may take a second to judge, so a chunk that lasts longer heeds a stop between events.
_CHUNK_TIME = 1
# How long a pass that had to stop may spend on counting what it leaves.
_COUNTING_TIME = 5
_DISCARDED = Refused("event", "was discarded")


class Drain:
    def __init__(self, sweep: Pass, settings: Settings, report: Drained) -> None:
        self._sweep = sweep
        self._settings = settings
        self._report = report
        self._mapping = settings.mapping(sweep.fleet.settings, "outbox")
        self._payloads = Payloads(settings)
        checks = (
            settings.envelope,
            settings.formats,
            settings.unknown_types,
            settings.max_event_bytes,
        )
        self.refusals = Refusals(sweep, report, (self._payloads.schemas.digest, checks))
        self._shipper = Shipper(sweep, settings, report)
        self._queries: dict[Table, Queries] = {}
        self._shipping: set[str] = set()
        self._with_bad_ids: set[Outbox] = set()

    def run(self) -> None:
        sweep = self._sweep
        outboxes = {outbox.store.id: outbox for outbox in self._outboxes()}
        with closing(self._shipper):
            self._rounds(outboxes)
        if self._report.shipped and self._shipper.verified:
            trust.extend(sweep)
        left = [
            outbox
            for outbox in outboxes.values()
            if not outbox.finished or outbox.left_out or sweep.has_failed(outbox.store)
        ]
        self._report.scopes = len(self._shipping)
        if not sweep.stopped:
            self.refusals.release_vanished(self._was_read_through([o.store for o in left]))
        self.refusals.summarise()
        self._remark_on_schemas()
        if sweep.plan:
            self._report.incomplete = len(self._shipping)
        elif not sweep.retry.shutdown.is_set():
            self._measure(list(dict.fromkeys([*left, *self._with_bad_ids])))
            if self._report.backlog is not None:
                self._report.backlog += sum(outbox.stranded for outbox in outboxes.values())
        if (age := self._settings.prune_after) and not sweep.must_stop():
            stores = [outbox.store for outbox in outboxes.values()]
            pruner = Pruner(sweep, self._settings, self._report, self._queries_for)
            pruner.prune(stores, age)

    def store_outbox(self, store: Store) -> StoreOutbox:
        return StoreOutbox(self._sweep, self._settings, store, self._queries_for, self.refusals)

    def app_outbox(self, scope: Scope) -> AppOutbox:
        return AppOutbox(self._sweep, self._settings, scope, Served(self._payloads), self.refusals)

    def _outboxes(self) -> Iterator[Outbox]:
        sweep, settings = self._sweep, self._settings
        if settings.source:
            directory = sweep.fleet.directory
            if directory.has(directory.migration_failed, sweep.narrowing):
                sweep.warn("the events of scopes whose migration has failed wait in their apps")
            for scope in directory.select(~directory.migration_failed):
                if scope.has_storage and sweep.selects(scope):
                    yield self.app_outbox(scope)
        else:
            for store in sweep.fleet.stores():
                if sweep.selects(store, any_shard=store.scope is None):
                    yield self.store_outbox(store)

    def _rounds(self, outboxes: dict[str, Outbox]) -> None:
        stores = [outbox.store for outbox in outboxes.values()]
        while stores:
            visited = visit(
                self._sweep,
                stores,
                lambda store: self._round(outboxes[store.id]),
                every_shard=lambda store: store.scope is None,
            )
            self._report.unsupported += len(visited.unsupported)
            if self._settings.source:  # an app serves again whatever has not been marked
                self._shipper.flush()
            stores = [store for store in visited.done if not outboxes[store.id].finished]
            if stores and self._sweep.must_stop():
                return

    def _round(self, outbox: Outbox) -> None:
        with closing(outbox.round()) as offers:
            for number, chunk in enumerate(_chunks(offers)):
                if number:
                    self._sweep.checkpoint()
                outbox.check_settling()
                self._ship(outbox, chunk)

    def _ship(self, outbox: Outbox, chunk: list[tuple[Lane, Position]]) -> None:
        encode, receipt = outbox.reader.encode, outbox.reader.receipt
        keys: list[Position] = []
        lines, size = [], 0
        refused: list[Refusal] = []
        slow_after, cut_short = time.monotonic() + _CHUNK_TIME, False
        for (lane, key), row in zip(chunk, outbox.read([key for _, key in chunk]), strict=True):
            if (keys or refused) and time.monotonic() > slow_after and self._sweep.must_stop():
                outbox.left_out = cut_short = True
                break
            if row is None:
                if as_text(key[0]) != str(key[0]) or None in key:
                    self._report_bad_id(outbox)
                continue
            try:
                line = (
                    self._recheck(outbox, lane, key, row)
                    if lane.entries
                    else encode(key, row, lane.scope)
                )
            except Refused as why:
                refused.append(self.refusals.refuse(lane.unit, as_text(key[0]), row, why))
                continue
            keys.append(receipt(key, row))
            lines.append(line)
            self._shipping.add(lane.unit.id)
            if (size := size + len(line)) >= _BYTES_AT_A_TIME:
                self._shipper.add(outbox, keys, lines)
                keys, lines, size = [], [], 0
        self._shipper.add(outbox, keys, lines)
        self._sweep.quarantine.put(refused)
        self._sweep.advanced |= bool(refused)
        if cut_short:  # only now, so that the next pass does not judge the same events again
            self._sweep.checkpoint()

    def _report_bad_id(self, outbox: Outbox) -> None:
        """An error for the run. Failing the store would hold up its other rows."""
        if outbox not in self._with_bad_ids:
            self._with_bad_ids.add(outbox)
            problem = "it has pending rows whose id or key is NULL or not UTF-8; give each another"
            self._sweep.units.add_error(outbox.store.id, SweeperError(problem))

    def _recheck(self, outbox: Outbox, lane: Lane, key: Position, row: object) -> bytes:
        event_id = as_text(key[0])
        if self.refusals.stays_discarded(lane.unit, event_id, row):
            raise _DISCARDED
        line = outbox.reader.encode(key, row, lane.scope)
        if lane.entries and event_id in lane.entries.all:
            self.refusals.release(lane.unit.id, [event_id])
        return line

    def _queries_for(self, store: Store) -> Queries:
        table = store.tables.get("outbox", self._mapping)
        if table not in self._queries:  # threads may race to make it, and any one will do
            self._sweep.time(table, "occurred_at")  # a plan says how it is read
            self._queries[table] = Queries(store.database, table, self._settings, self._payloads)
        return self._queries[table]

    def _was_read_through(self, left: list[Store]) -> Callable[[Unit], bool]:
        unread = {store.id for store in left} | set(self._sweep.paused_scopes)
        shared_unread = any(store.scope is None for store in left)
        return lambda unit: not shared_unread and unit.id not in unread

    def _remark_on_schemas(self) -> None:
        schemas = self._payloads.schemas
        fate = "are not checked" if self._settings.unknown_types == "ship" else "are refused"
        for file in schemas.missing() if self._settings.schemas else ():
            self._sweep.note(f"there is no schema {file}, so events of that type {fate}")

    def _measure(self, left: list[Outbox]) -> None:
        """A store that cannot be read leaves the counts unknown, but hides no other's age."""
        deadline = time.monotonic() + _COUNTING_TIME
        scopes: list[tuple[int, datetime | None]] = []
        counted = 0
        for outbox in left:
            if time.monotonic() > deadline:
                return
            with suppress(SweeperError):
                if (backlog := outbox.backlog()) is None:
                    return
                scopes += backlog
                counted += 1
        self._report.oldest_pending_at = min((t for _, t in scopes if t), default=None)
        if counted == len(left):
            self._report.incomplete = len(scopes)
            self._report.backlog = sum(count for count, _ in scopes)


def _chunks(offers: Iterable[Offer]) -> Iterator[list[tuple[Lane, Position]]]:
    """The offered rows, several scopes' together, so that small scopes share a query."""
    chunk: list[tuple[Lane, Position]] = []
    for lane, keys in offers:
        chunk += [(lane, key) for key in keys]
        while len(chunk) >= _ROWS_AT_A_TIME:
            yield chunk[:_ROWS_AT_A_TIME]
            chunk = chunk[_ROWS_AT_A_TIME:]
    if chunk:
        yield chunk
