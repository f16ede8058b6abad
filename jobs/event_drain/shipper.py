"""Gathers many scopes' events into parcels. Reading, writing and stamping overlap."""

import threading
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any, Protocol

from sweeper import Pass, PassFailed, Store, SweeperError, as_text, cached_property

from . import trust
from .fields import Fields
from .settings import Drained, Settings

_IN_FLIGHT = 2


class Origin(Protocol):
    store: Store

    def settle(self, keys: Sequence[Any]) -> int:
        """Record that these events are in the sink. Returns how many are no longer pending."""


@dataclass
class _Parcel:
    lines: list[bytes] = field(default_factory=list)
    runs: list[tuple[Origin, list[Any]]] = field(default_factory=list)  # the keys, in line order
    size: int = 0

    def events(self) -> Iterator[tuple[Origin, Any]]:
        return ((origin, key) for origin, keys in self.runs for key in keys)


class Shipper:
    def __init__(self, sweep: Pass, settings: Settings, report: Drained) -> None:
        self._sweep = sweep
        self._settings = settings
        columns = settings.mapping(sweep.fleet.settings, "outbox").columns
        self._fields = Fields(settings.envelope, columns)
        self.verified = True  # whether the sink is known to have all that it took
        self._report = report
        self._parcel = _Parcel()
        self._lock = threading.Lock()
        # One thread each, so objects are written in the order in which their events were read.
        self._writer = ThreadPoolExecutor(1)
        self._stamper = ThreadPoolExecutor(1)
        self._in_flight: deque[Future[None]] = deque()
        self._broken = False
        self._too_large: dict[Origin, SweeperError] = {}

    @cached_property
    def _sink(self) -> Any:
        return self._sweep.event_sink(self._settings.sink, self._fields.to_parquet)

    def add(self, origin: Origin, keys: list[Any], lines: list[bytes]) -> None:
        self._report.add("eligible", len(keys))
        if self._sweep.plan or not keys:
            return
        with self._lock:
            self._parcel.lines += lines
            self._parcel.runs.append((origin, keys))
            self._parcel.size += sum(map(len, lines))
            if self._parcel.size >= self._sink.batch_bytes:
                self._dispatch(leave=_IN_FLIGHT)

    def flush(self) -> None:
        """Ship and stamp all that has been read."""
        with self._lock:
            self._dispatch(leave=0)

    def close(self) -> None:
        self.flush()
        self._writer.shutdown()
        self._stamper.shutdown()
        # Only now, so that the events behind one that is too large have shipped.
        for origin, error in self._too_large.items():
            self._sweep.fail(origin.store, error)

    def _dispatch(self, leave: int) -> None:
        parcel, self._parcel = self._parcel, _Parcel()
        if parcel.lines:
            written = self._writer.submit(self._write, parcel)
            self._in_flight.append(self._stamper.submit(self._settle, written))
        while len(self._in_flight) > leave:
            self._in_flight.popleft().result()

    def _write(self, parcel: _Parcel) -> list[tuple[Origin, list[Any]]]:
        """The keys of what the sink has. After a failure nothing is written, to keep order."""
        taken: list[Sequence[int]] = []
        try:
            if not self._broken:
                scopes = (origin.store.scope for origin, _ in parcel.events())
                labels = map(self._fields.labels, parcel.lines, scopes)
                for positions in self._sink.send(parcel.lines, labels):
                    self._check_verified()
                    taken.append(positions)
        except BaseException as error:
            self._broken = True
            self._sweep.abort(error)
        if sum(map(len, taken)) == len(parcel.lines):
            return parcel.runs
        shipped, runs = set().union(*taken), []
        for position, (origin, key) in enumerate(parcel.events()):
            if position in shipped:
                runs.append((origin, [key]))
            elif not self._broken:
                self._too_large.setdefault(origin, _too_large(key, parcel.lines[position]))
        return runs

    def _check_verified(self) -> None:
        """Keys that may only write are enough for a drain that removes no rows."""
        if not self._sink.unverified or not self.verified:
            return
        if self._settings.removes_rows:
            raise PassFailed(
                f"{self._sink.unverified}; a drain that removes rows reads each object back first,"
                " so let its keys read, or stamp the rows and keep them"
            )
        trust.withdraw(self._sweep)
        self.verified = False

    def _settle(self, written: Future[list[tuple[Origin, list[Any]]]]) -> None:
        keys: dict[Origin, list[Any]] = defaultdict(list)
        for origin, run in written.result():
            keys[origin] += run
        for origin, shipped in keys.items():
            try:
                self._sweep.confirm()
                self._report.add("shipped", origin.settle(shipped))
            except BaseException as error:
                self._sweep.fail(origin.store, error)


def _too_large(key: Any, line: bytes) -> SweeperError:
    event_id = as_text(key[0] if isinstance(key, tuple) else key)
    return SweeperError(
        f"the sink answered 413 to the event {event_id} alone, of {len(line)} bytes, which stays"
        " pending; raise the sink's limit, or lower `max_event_bytes` to quarantine such events"
    )
