"""One pass of a drain: read, validate, ship, stamp, in rounds so that no scope starves another."""

import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import closing, suppress
from datetime import datetime
from functools import partial
from typing import Any

from sweeper import Pass, Refusal, Store, SweeperError, as_text, visit

from . import verified
from .app_outbox import AppOutbox
from .outbox import Context, Cursor, Outbox, ScopeBatch
from .payloads import Refused
from .pruning import Pruner
from .queries import Position
from .settings import Drained, Settings
from .shipper import Shipper
from .table_outbox import TableOutbox

_ROWS_AT_A_TIME = 2000
_BYTES_AT_A_TIME = 8 << 20
# One event may take a second to check, so after this long a chunk looks for a stop between events.
_CHUNK_TIME = 1
# How long a pass that had to stop may spend on counting what it leaves.
_COUNTING_TIME = 5

Chunk = list[tuple[Cursor, Position]]
Read = Callable[[], Iterator[Any]]


class Drain:
    """Ships what is pending, reports what is left, and then prunes."""

    def __init__(self, sweep: Pass, settings: Settings, report: Drained) -> None:
        self._sweep = sweep
        self._settings = settings
        self._report = report
        self._context = Context(sweep, settings, report)
        self._refusals = self._context.refusals
        self._shipper = Shipper(sweep, settings, report, self._refusals)
        self._scopes_with_events: set[str] = set()
        self._with_bad_ids: set[Outbox] = set()

    def run(self) -> None:
        sweep = self._sweep
        outboxes = {outbox.store.id: outbox for outbox in self._outboxes()}
        self._forget_released(outbox.store for outbox in outboxes.values())
        sweep.progress.expect(None)  # a store has as many turns as it needs
        with closing(self._shipper):
            self._rounds(outboxes)
        if self._report.shipped and self._shipper.verified:
            verified.extend(sweep)
        self._summarise(list(outboxes.values()))
        if self._settings.prune_after and not sweep.must_stop():
            stores = [outbox.store for outbox in outboxes.values()]
            Pruner(sweep, self._settings, self._report, self._context.queries, stores).run()

    def _outboxes(self) -> Iterator[Outbox]:
        sweep, settings = self._sweep, self._settings
        if settings.source:
            directory = sweep.fleet.directory
            if directory.has(directory.migration_failed, sweep.narrowing):
                sweep.warn("the events of scopes whose migration has failed wait in their apps")
            for scope in directory.select(~directory.migration_failed):
                if scope.has_storage and sweep.selects(scope):
                    yield AppOutbox(self._context, scope)
        else:
            for store in sweep.fleet.stores():
                if sweep.selects(store, any_shard=store.scope is None):
                    yield TableOutbox(self._context, store)

    def _forget_released(self, stores: Iterable[Store]) -> None:
        held = self._context.held
        for store in stores:
            if held and held.ids(store):
                with suppress(SweeperError), store.connected():  # its visit reports the error
                    held.forget_released(store, self._context.queries(store))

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
        try:
            with closing(outbox.round()) as batches, ThreadPoolExecutor(1) as reader:
                for chunk, read in self._read_ahead(outbox, _chunks(batches), reader):
                    outbox.check_can_acknowledge()
                    self._ship(outbox, chunk, read())
        except BaseException:
            outbox.incomplete = True  # it is `finished` once its last keys are found, not shipped
            raise

    def _read_ahead(
        self, outbox: Outbox, chunks: Iterable[Chunk], reader: Executor
    ) -> Iterator[tuple[Chunk, Read]]:
        """Each chunk and a function for its rows, which are read while the one before is checked.

        A stop comes after all that has been read, since the next pass starts behind its scopes.
        """
        waiting: list[tuple[Chunk, Read]] = []
        stopped = False
        for chunk in chunks:
            read: Read = partial(outbox.read, [key for _, key in chunk])
            # A file keeps no thread waiting, so a second would only contend for Python's lock.
            if waiting and outbox.waits_for_a_server:
                read = reader.submit(read).result
            waiting.append((chunk, read))
            if len(waiting) > 1:
                yield waiting.pop(0)
            if stopped := len(chunk) == _ROWS_AT_A_TIME and self._sweep.must_stop():
                break
        yield from waiting
        if stopped:
            self._sweep.checkpoint()

    def _ship(self, outbox: Outbox, chunk: Chunk, rows: Iterator[Any]) -> None:
        """Give the valid rows to the shipper, and quarantine the others."""
        keys: list[Position] = []
        lines, size = [], 0
        refused: list[Refusal] = []
        slow_after, cut_short = time.monotonic() + _CHUNK_TIME, False
        for (cursor, key), row in zip(chunk, rows, strict=True):
            if (keys or refused) and time.monotonic() > slow_after and self._sweep.must_stop():
                cut_short = True
                break
            if row is None:
                if as_text(key[0]) != str(key[0]) or None in key:
                    self._report_bad_id(outbox)
                continue
            try:
                if cursor.quarantined:
                    encode = partial(outbox.encode, key, row, cursor.scope)
                    line = self._refusals.recheck(cursor.unit, as_text(key[0]), row, encode)
                else:
                    line = outbox.encode(key, row, cursor.scope)
            except Refused as why:
                refused.append(self._refusals.refuse(cursor.unit, as_text(key[0]), row, why))
                continue
            keys.append(outbox.ack_key(key, row))
            lines.append(line)
            self._scopes_with_events.add(cursor.unit.id)
            if (size := size + len(line)) >= _BYTES_AT_A_TIME:
                self._shipper.add(outbox, keys, lines)
                keys, lines, size = [], [], 0
        self._shipper.add(outbox, keys, lines)
        self._sweep.quarantine.put(refused)
        self._sweep.advanced |= bool(refused)
        if cut_short:  # only now, so that the next pass does not check the same events again
            self._sweep.checkpoint()

    def _report_bad_id(self, outbox: Outbox) -> None:
        """Add an error to the run. Failing the store would hold up its other rows."""
        if outbox not in self._with_bad_ids:
            self._with_bad_ids.add(outbox)
            problem = "it has pending rows whose id or key is NULL or not UTF-8; give each another"
            self._sweep.units.add_error(outbox.store.id, SweeperError(problem))

    def _summarise(self, outboxes: list[Outbox]) -> None:
        sweep, report = self._sweep, self._report
        left = [o for o in outboxes if not o.finished or o.incomplete or sweep.has_failed(o.store)]
        report.scopes = len(self._scopes_with_events)
        if not sweep.stopped and all(outbox.store.scope for outbox in left):
            unread = {outbox.store.id for outbox in left} | set(sweep.paused_scopes)
            self._refusals.release_vanished(unread)
        self._refusals.summarise()
        self._note_missing_schemas()
        if self._settings.status:
            self._count_other_status(outboxes)
        if sweep.plan:
            report.incomplete = report.scopes
        elif not sweep.retry.shutdown.is_set():
            self._count_backlog(list(dict.fromkeys([*left, *self._with_bad_ids])))
            if report.backlog is not None:
                report.backlog += sum(outbox.orphans for outbox in outboxes)

    def _count_other_status(self, outboxes: list[Outbox]) -> None:
        """The count stays unknown if the pass must stop, or a store cannot be read."""
        count = 0
        with suppress(SweeperError):
            for outbox in outboxes:
                if self._sweep.must_stop() or self._sweep.has_failed(outbox.store):
                    return
                count += outbox.count_other_status()
            self._report.other_status = count

    def _note_missing_schemas(self) -> None:
        if self._settings.schemas:
            fate = "are not checked" if self._settings.unknown_types == "ship" else "are refused"
            for file in self._context.payloads.schemas.missing():
                self._sweep.note(f"there is no schema {file}, so events of that type {fate}")

    def _count_backlog(self, left: list[Outbox]) -> None:
        """A store that cannot be read leaves the counts unknown. The others still give the age."""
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


def _chunks(batches: Iterable[ScopeBatch]) -> Iterator[Chunk]:
    """Regroup the batches' keys into chunks, so that small scopes share a query."""
    chunk: Chunk = []
    for cursor, keys in batches:
        chunk += [(cursor, key) for key in keys]
        while len(chunk) >= _ROWS_AT_A_TIME:
            yield chunk[:_ROWS_AT_A_TIME]
            chunk = chunk[_ROWS_AT_A_TIME:]
    if chunk:
        yield chunk
