"""Sends lines to the sink, and then has their outboxes acknowledge them."""

import threading
from collections import defaultdict, deque
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Protocol

from sweeper import (
    EventSink,
    Lines,
    Pass,
    PassFailed,
    Rejection,
    Store,
    SweeperError,
    as_text,
    cached_property,
    unguarded,
)

from . import verified
from .fields import Fields
from .queries import Position
from .settings import Drained, Settings

_IN_FLIGHT = 2


class Origin(Protocol):
    """Where events came from, such as an `Outbox`."""

    store: Store

    def affected(self, keys: Sequence[Position]) -> Lines:
        """For the audit, the most that `acknowledge` could delete."""

    def acknowledge(self, keys: Sequence[Position]) -> int:
        """Record that the sink has these events. Returns how many are no longer pending."""


@dataclass
class _Shipment:
    """The events of one `send`, in three lists of one length."""

    lines: list[bytes] = field(default_factory=list)
    origins: list[Origin] = field(default_factory=list)
    keys: list[Position] = field(default_factory=list)
    size: int = 0


class Shipper:
    """Gathers many scopes' events into shipments. Reading, sending and acknowledging overlap."""

    def __init__(self, sweep: Pass, settings: Settings, report: Drained) -> None:
        self._sweep = sweep
        self._settings = settings
        columns = settings.mapping(sweep.fleet.settings, "outbox").columns
        self._fields = Fields(settings.envelope, columns, settings.payload_format)
        self.verified = True  # whether the sink is known to have all that it took
        self._report = report
        self._shipment = _Shipment()
        self._lock = threading.Lock()
        # One thread each, so objects are written in the order in which their events were read.
        self._sender = ThreadPoolExecutor(1)
        self._acknowledger = ThreadPoolExecutor(1)
        self._in_flight: deque[Future[None]] = deque()
        self._broken = False
        self._too_large: dict[Origin, SweeperError] = {}

    @cached_property
    def _sink(self) -> EventSink:
        return self._sweep.event_sink(self._settings.sink, self._fields.to_parquet)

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
        self.flush()
        self._sender.shutdown()
        self._acknowledger.shutdown()
        # Only now, so that the events behind one that is too large have shipped.
        for origin, error in self._too_large.items():
            self._sweep.fail(origin.store, error)

    def _dispatch(self, leave: int) -> None:
        """Start on what has been gathered, and wait until at most `leave` are in flight."""
        shipment, self._shipment = self._shipment, _Shipment()
        if shipment.lines:
            sent = self._sender.submit(self._send, shipment)
            self._in_flight.append(self._acknowledger.submit(self._acknowledge, sent))
        while len(self._in_flight) > leave:
            self._in_flight.popleft().result()

    def _send(self, shipment: _Shipment) -> dict[Origin, list[Position]]:
        """Return the keys of what the sink took. After a failure nothing is sent, to keep order."""
        taken: set[int] = set()
        try:
            if not self._broken:
                scopes = (origin.store.scope for origin in shipment.origins)
                labels = map(self._fields.labels, shipment.lines, scopes)
                for positions in self._sink.send(shipment.lines, labels):
                    self._check_verified()
                    if not isinstance(positions, Rejection):
                        taken.update(positions)
        except BaseException as error:
            self._broken = True
            self._sweep.abort(error)
        shipped = defaultdict(list)
        for position, (origin, key) in enumerate(zip(shipment.origins, shipment.keys, strict=True)):
            if position in taken:
                shipped[origin].append(key)
            elif not self._broken:
                self._too_large.setdefault(origin, _too_large(key[0], shipment.lines[position]))
        return shipped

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

    def _acknowledge(self, sent: Future[dict[Origin, list[Position]]]) -> None:
        shipped = sent.result()
        if not shipped or self._settings.after_ship == "stamp":
            self._tell_origins(shipped)
            return
        try:  # one block for all the stores, since each block costs two commits in the state
            with unguarded(self._sweep, "the sink has just taken these events", obeys_holds=True):
                self._expect_deletes(shipped)
                self._tell_origins(shipped)
        except BaseException as error:
            self._sweep.abort(error)

    def _expect_deletes(self, shipped: dict[Origin, list[Position]]) -> None:
        most = Lines()
        for origin, keys in shipped.items():
            with suppress(SweeperError):  # its delete reports the error
                most.update(origin.affected(keys))
        self._sweep.audit.expect(most)

    def _tell_origins(self, shipped: dict[Origin, list[Position]]) -> None:
        for origin, keys in shipped.items():
            try:
                self._sweep.confirm()
                self._report.add("shipped", origin.acknowledge(keys))
            except BaseException as error:
                self._sweep.fail(origin.store, error)


def _too_large(event_id: object, line: bytes) -> SweeperError:
    return SweeperError(
        f"the sink answered 413 to the event {as_text(event_id)} alone, of {len(line)} bytes,"
        " which stays pending; raise the sink's limit, or lower `max_event_bytes` to quarantine"
        " such events"
    )
