"""Gathers many scopes' events into objects. Reading, writing and stamping overlap."""

import gzip
import threading
from collections import defaultdict, deque
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any, Protocol

from sweeper import Pass, Store, ulid

from .settings import Drained, Settings

# Before compression. With two in flight and one filling, this is what bounds the drain's memory.
OBJECT_BYTES = 8 << 20
_IN_FLIGHT = 2
# Within a tenth of the default level's size on events, in under half its time.
_COMPRESSION = 3


class Origin(Protocol):
    store: Store

    def settle(self, keys: Sequence[Any]) -> None:
        """Record that these events are in the sink."""


@dataclass
class _Parcel:
    lines: list[bytes] = field(default_factory=list)
    keys: dict[Origin, list[Any]] = field(default_factory=lambda: defaultdict(list))
    size: int = 0


class Shipper:
    def __init__(self, sweep: Pass, settings: Settings, report: Drained) -> None:
        self._sweep = sweep
        self._settings = settings
        self._report = report
        self._parcel = _Parcel()
        self._lock = threading.Lock()
        # One thread each, so objects are written in the order in which their events were read.
        self._writer = ThreadPoolExecutor(1)
        self._stamper = ThreadPoolExecutor(1)
        self._in_flight: deque[Future[None]] = deque()
        self._broken = False

    def add(self, origin: Origin, keys: list[Any], lines: list[bytes]) -> None:
        self._report.add("eligible", len(keys))
        if self._sweep.plan or not keys:
            return
        with self._lock:
            self._parcel.lines += lines
            self._parcel.keys[origin] += keys
            self._parcel.size += sum(map(len, lines))
            if self._parcel.size >= OBJECT_BYTES:
                self._dispatch(leave=_IN_FLIGHT)

    def flush(self) -> None:
        """Ship and stamp all that has been read."""
        with self._lock:
            self._dispatch(leave=0)

    def close(self) -> None:
        self.flush()
        self._writer.shutdown()
        self._stamper.shutdown()

    def _dispatch(self, leave: int) -> None:
        parcel, self._parcel = self._parcel, _Parcel()
        if parcel.lines:
            written = self._writer.submit(self._write, parcel.lines)
            self._in_flight.append(self._stamper.submit(self._settle, parcel.keys, written))
        while len(self._in_flight) > leave:
            self._in_flight.popleft().result()

    def _write(self, lines: list[bytes]) -> bool:
        """Whether the sink has them. After one failure nothing later is written, to keep order."""
        sweep = self._sweep
        try:
            if not self._broken:
                data = gzip.compress(b"\n".join([*lines, b""]), _COMPRESSION, mtime=0)
                now = sweep.now()
                sweep.confirm()
                name = f"{sweep.job.name}/dt={now.date()}/{ulid(now)}.ndjson.gz"
                sweep.sink(self._settings.sink).put(name, data)
        except BaseException as error:
            self._broken = True
            sweep.abort(error)
        return not self._broken

    def _settle(self, keys: dict[Origin, list[Any]], written: Future[bool]) -> None:
        for origin, shipped in keys.items() if written.result() else ():
            try:
                self._sweep.confirm()
                origin.settle(shipped)
                self._report.add("shipped", len(shipped))
            except BaseException as error:
                self._sweep.fail(origin.store, error)
