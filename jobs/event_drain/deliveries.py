"""How a parcel's lines reach a sink: as objects, or as HTTP batches."""

import gzip
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from typing import Protocol

from sweeper import (
    Endpoint,
    MissingObject,
    NameTaken,
    Overloaded,
    Pass,
    PassFailed,
    Scope,
    Sink,
    cached_property,
    instant,
    ulid,
)

from . import trust
from .partitions import Partitions
from .settings import Settings

# Before compression. With two in flight and one filling, this is what bounds the drain's memory.
OBJECT_BYTES = 8 << 20
# Within a tenth of the default level's size on events, in under half its time.
_COMPRESSION = 3


class Delivery(Protocol):
    parcel_bytes: int
    is_sure: bool  # false once an object could not be read back

    def send(self, lines: list[bytes], scopes: Iterable[Scope | None]) -> Iterator[Sequence[int]]:
        """The positions of the lines, as the sink takes them. Any left out are too large for it."""


def delivery(sweep: Pass, settings: Settings) -> Delivery:
    over_http = sweep.job.sinks[settings.sink].sort == "HTTP"
    return _Batches(sweep, settings) if over_http else _Objects(sweep, settings)


class _Objects:
    parcel_bytes = OBJECT_BYTES
    is_sure = True

    def __init__(self, sweep: Pass, settings: Settings) -> None:
        self._sweep = sweep
        self._settings = settings
        self._layout = sweep.job.sinks[settings.sink]
        self._columns = settings.mapping(sweep.fleet.settings, "outbox").columns

    @cached_property
    def _sink(self) -> Sink:
        return self._sweep.sink(self._settings.sink)

    def send(self, lines: list[bytes], scopes: Iterable[Scope | None]) -> Iterator[Sequence[int]]:
        if not self._layout.partition_by:
            self._put("", lines)
            yield range(len(lines))
            return
        partitions = Partitions(self._layout.partition_by, self._settings.envelope, self._columns)
        folders = defaultdict(list)
        for position, (line, scope) in enumerate(zip(lines, scopes, strict=True)):
            folders[partitions.folder(line, scope)].append(position)
        for folder, positions in folders.items():
            _heed_shutdown(self._sweep)
            self._put(folder, [lines[position] for position in positions])
            yield positions

    def _put(self, folder: str, lines: list[bytes]) -> None:
        suffix, data = self._encode(lines)

        def put() -> str:
            now = self._sweep.now()
            self._sweep.confirm()
            name = f"{self._sweep.job.name}/dt={now.date()}/{folder}{ulid(now)}.{suffix}"
            self._sink.put(name, data)
            return name

        try:
            name = put()
        except NameTaken:  # an answer was lost, and we may not read: a duplicate is the safe side
            name = put()
        if self.is_sure:
            self._read_back(name, data)

    def _read_back(self, name: str, data: bytes) -> None:
        """Keys that may only write are enough for a drain that removes no rows."""
        try:
            found = b"".join(self._sink.read(name))
        except MissingObject:
            found = None
        except PassFailed as error:
            if self._settings.removes_rows:
                raise PassFailed(
                    f"{error}; a drain that removes rows reads each object back first, so let its"
                    " keys read, or stamp the rows and keep them"
                ) from None
            trust.withdraw(self._sweep)
            self.is_sure = False
            return
        if found != data:
            fault = "does not have it" if found is None else "gives back other bytes"
            raise PassFailed(f"the sink {self._settings.sink} took {name}, but {fault}")

    def _encode(self, lines: list[bytes]) -> tuple[str, bytes]:
        if self._layout.format == "ndjson":
            return "ndjson.gz", gzip.compress(b"\n".join([*lines, b""]), _COMPRESSION, mtime=0)
        from . import parquet

        if self._settings.envelope == "platform":
            return "parquet", parquet.platform(lines)
        return "parquet", parquet.plain(lines, self._columns.get("payload", "payload"))


class _Batches:
    parcel_bytes = 1 << 20
    is_sure = True

    def __init__(self, sweep: Pass, settings: Settings) -> None:
        self._sweep = sweep
        self._name = settings.sink
        self._too_large = math.inf  # the smallest batch that it has refused, in bytes

    @cached_property
    def _endpoint(self) -> Endpoint:
        until = self._sweep.memo("rest").get(self._name)
        if until and datetime.fromisoformat(until) > self._sweep.now():
            raise PassFailed(f"the sink {self._name} asked for no events until {until}")
        return self._sweep.endpoint(self._name)

    def send(self, lines: list[bytes], scopes: Iterable[Scope | None]) -> Iterator[Sequence[int]]:
        try:
            yield from self._post(lines, range(len(lines)))
        except Overloaded as error:
            self._sweep.memo("rest").put({self._name: instant(self._sweep.now() + error.rest)})
            raise

    def _post(self, lines: list[bytes], span: range) -> Iterator[Sequence[int]]:
        batch = lines[span.start : span.stop]
        size = sum(map(len, batch)) + len(batch)
        if size < self._too_large or len(batch) == 1:
            self._sweep.confirm()
            if self._endpoint.post(batch):
                yield span
                return
            self._too_large = min(self._too_large, size)
        if half := len(span) // 2:
            for part in (span[:half], span[half:]):
                _heed_shutdown(self._sweep)
                yield from self._post(lines, part)


def _heed_shutdown(sweep: Pass) -> None:
    """A parcel may take thousands of calls, which a worker that was told to stop cannot await."""
    if sweep.retry.shutdown.is_set():
        sweep.checkpoint()
