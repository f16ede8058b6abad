"""Sends lines to the sink, and then has their outboxes acknowledge them."""

import threading
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress

from sweeper import (
    EventSink,
    Lines,
    Pass,
    PassFailed,
    Rejection,
    SweeperError,
    cached_property,
    unguarded,
)

from . import verified
from .delivery import Batch, Delivery, Origin, Outcome
from .fields import Fields
from .queries import Position
from .refusals import Refusals
from .settings import Drained, Settings

_IN_FLIGHT = 2


class Shipper:
    """Gathers many scopes' events into shipments. Reading, sending and acknowledging overlap."""

    def __init__(
        self, sweep: Pass, settings: Settings, report: Drained, refusals: Refusals | None = None
    ) -> None:
        self._sweep = sweep
        self._settings = settings
        columns = settings.mapping(sweep.fleet.settings, "outbox").columns
        self._fields = Fields(settings.envelope, columns, settings.payload_format)
        self.verified = True  # whether the sink is known to have all that it took
        self._report = report
        self._shipment = Batch()
        self._lock = threading.Lock()
        # One thread each, so objects are written in the order in which their events were read.
        self._sender = ThreadPoolExecutor(1)
        self._acknowledger = ThreadPoolExecutor(1)
        self._in_flight: deque[Future[None]] = deque()
        self._broken = False
        self._refusals = refusals
        self._in_order = settings.keeps_order(sweep)
        sent_again = refusals.sent_again if refusals else ()
        self._delivery = Delivery(sweep, self._send, sent_again, in_order=self._in_order)
        self._behind: set[Origin] = set()  # those that failed to acknowledge what the sink took

    @cached_property
    def _sink(self) -> EventSink:
        fields = self._fields
        return self._sweep.event_sink(self._settings.sink, fields.to_parquet, fields.shape())

    def add(self, origin: Origin, keys: list[Position], lines: list[bytes]) -> None:
        self._report.add("eligible", len(keys))
        if self._sweep.plan or not keys:
            return
        with self._lock:
            self._shipment.lines += lines
            self._shipment.origins += [origin] * len(keys)
            self._shipment.keys += keys
            self._shipment.size += sum(map(len, lines))
            if self._shipment.size >= self._sink.batch_bytes:
                self._dispatch(leave=_IN_FLIGHT)

    def flush(self) -> None:
        """Send and acknowledge all that has been added."""
        with self._lock:
            self._dispatch(leave=0)

    def close(self) -> None:
        with self._lock:
            self._dispatch(leave=0, last=True)
        self._sender.shutdown()
        self._acknowledger.shutdown()

    def _dispatch(self, leave: int, *, last: bool = False) -> None:
        """Start on what has been gathered, and wait until at most `leave` are in flight."""
        shipment, self._shipment = self._shipment, Batch()
        if shipment.lines or last:
            sent = self._sender.submit(self._deliver, shipment, last)
            self._in_flight.append(self._acknowledger.submit(self._record, sent))
        while len(self._in_flight) > leave:
            self._in_flight.popleft().result()

    def _deliver(self, shipment: Batch, last: bool) -> Outcome:
        """After a failure nothing is sent, to keep order."""
        try:
            if not self._broken:
                self._delivery.deliver(shipment, last=last)
        except BaseException as error:
            self._broken = True
            self._sweep.abort(error)
        return self._delivery.take_outcome()

    def _send(self, batch: Batch) -> Iterator[Sequence[int] | Rejection]:
        """The sink's answers, none of them empty, which must cover the batch."""
        scopes = (origin.store.scope for origin in batch.origins)
        answered = 0
        for answer in self._sink.send(batch.lines, map(self._fields.labels, batch.lines, scopes)):
            self._check_verified()
            if positions := answer.positions if isinstance(answer, Rejection) else answer:
                answered += len(positions)
                yield answer
        if answered != len(batch.lines):
            name = self._settings.sink
            raise PassFailed(
                f"the sink {name} answered for {answered} of {len(batch.lines)} events"
            )

    def _check_verified(self) -> None:
        """Keys that may only write are enough for a drain that removes no rows."""
        if not self._sink.unverified or not self.verified:
            return
        if self._settings.removes_rows:
            raise PassFailed(
                f"{self._sink.unverified}; a drain that removes rows reads each object back first,"
                " so let its keys read, or stamp the rows and keep them"
            )
        verified.forget(self._sweep)
        self.verified = False

    def _record(self, sent: Future[Outcome]) -> None:
        outcome, shipped = sent.result(), defaultdict(list)
        for batch in outcome.taken:
            for origin, key in zip(batch.origins, batch.keys, strict=True):
                shipped[origin].append(key)
        self._acknowledge(shipped)
        if outcome.rejected or (self._refusals and self._refusals.sent_again):
            self._update_quarantine(outcome)

    def _update_quarantine(self, outcome: Outcome) -> None:
        rejected = defaultdict(list)
        for event in outcome.rejected:
            rejected[event.origin].append(event)
        for origin, events in rejected.items():
            try:
                origin.reject(events)
            except BaseException as error:
                self._sweep.fail(origin.store, error)
        if self._refusals:
            self._refusals.release_taken(line for batch in outcome.taken for line in batch.lines)

    def _acknowledge(self, shipped: dict[Origin, list[Position]]) -> None:
        if not shipped or self._settings.after_ship == "stamp":
            self._tell_origins(shipped)
            return
        try:  # one block for all the stores, since each block costs two commits in the state
            with unguarded(self._sweep, "the sink has just taken these events", obeys_holds=True):
                self._expect_deletes(shipped)
                self._tell_origins(shipped)
        except BaseException as error:
            self._behind.update(shipped)
            self._sweep.abort(error)

    def _expect_deletes(self, shipped: dict[Origin, list[Position]]) -> None:
        most = Lines()
        for origin, keys in shipped.items():
            with suppress(SweeperError):  # its delete reports the error
                most.update(origin.affected(keys))
        self._sweep.audit.expect(most)

    def _tell_origins(self, shipped: dict[Origin, list[Position]]) -> None:
        for origin, keys in shipped.items():
            # Earlier events will ship again. Unless these follow them, a key ends on an old one.
            if self._in_order and origin in self._behind:
                continue
            try:
                self._sweep.confirm()
                self._report.add("shipped", origin.acknowledge(keys))
            except BaseException as error:
                self._behind.add(origin)
                self._sweep.fail(origin.store, error)
