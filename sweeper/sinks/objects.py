"""Events in any object store: as compressed objects, in Hive-style folders."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from pathlib import Path
from urllib.parse import quote

from isal import igzip

from sweeper.config.sinks import SinkSettings
from sweeper.errors import PassFailed
from sweeper.ids import ulid
from sweeper.sinks.base import EventSink, Labels, MissingObject, NameTaken, Producer, SinkDriver
from sweeper.sinks.extras import require_extra

# Of isal's 0 to 3. On events, 3 takes three times as long and saves a hundredth of the size.
_COMPRESSION = 2
_NULL = "__HIVE_DEFAULT_PARTITION__"
_LONGEST_SEGMENT = 200  # a file system allows a name 255 bytes


class ObjectStoreDriver(SinkDriver):
    """The base of drivers that hold objects. A subclass only has to open the store."""

    holds_objects = True

    def __init__(self, name: str, settings: SinkSettings, config_folder: Path) -> None:
        super().__init__(name, settings, config_folder)
        if len(set(settings.partition_by)) < len(settings.partition_by):
            raise ValueError("`partition_by` names something twice")
        if settings.format == "parquet":
            require_extra("parquet", "pyarrow", "format")

    def open_events(self, producer: Producer) -> EventSink:
        return ObjectEventSink(self, producer)


class ObjectEventSink:
    """Writes one object for each partition of a batch, and reads it back."""

    # Before compression. With two in flight and one filling, this bounds a drain's memory.
    batch_bytes = 8 << 20

    def __init__(self, driver: SinkDriver, producer: Producer) -> None:
        self.unverified: PassFailed | None = None
        self._driver = driver
        self._producer = producer
        self._store = driver.open_objects(producer.sweep.retry)

    def send(self, lines: list[bytes], labels: Iterable[Labels]) -> Iterator[Sequence[int]]:
        keys = self._driver.settings.partition_by
        if not keys:
            self._write("", lines)
            yield range(len(lines))
            return
        folders = defaultdict(list)
        for position, values in enumerate(labels):
            folders["".join(f"{key}={_segment(values[key])}/" for key in keys)].append(position)
        for folder, positions in folders.items():
            self._producer.stop_on_shutdown()
            self._write(folder, [lines[position] for position in positions])
            yield positions

    def _write(self, folder: str, lines: list[bytes]) -> None:
        suffix, data = self._encode(lines)
        try:
            name = self._put(folder, suffix, data)
        except NameTaken:  # an answer was lost, and we may not read: a duplicate is the safe side
            name = self._put(folder, suffix, data)
        if not self.unverified:
            self._read_back(name, data)

    def _encode(self, lines: list[bytes]) -> tuple[str, bytes]:
        if self._driver.settings.format == "parquet":
            return "parquet", self._producer.to_parquet(lines)
        return "ndjson.gz", igzip.compress(b"\n".join([*lines, b""]), _COMPRESSION, mtime=0)

    def _put(self, folder: str, suffix: str, data: bytes) -> str:
        now = self._producer.sweep.now()
        self._producer.sweep.confirm()
        name = f"{self._producer.job}/dt={now.date()}/{folder}{ulid(now)}.{suffix}"
        self._store.put(name, data)
        return name

    def _read_back(self, name: str, data: bytes) -> None:
        try:
            found = b"".join(self._store.read(name))
        except MissingObject:
            found = None
        except PassFailed as error:  # keys that may only write are enough for some jobs
            self.unverified = error
            return
        if found != data:
            fault = "does not have it" if found is None else "gives back other bytes"
            raise PassFailed(f"the sink {self._driver.name} took {name}, but {fault}")


@lru_cache(maxsize=1024)
def _segment(value: str | None) -> str:
    """A partition's value as exactly one segment of a path."""
    if not value:
        return _NULL
    if value.upper() in ("NULL", _NULL):  # readers would take these for no value
        return f"%{ord(value[0]):02X}{value[1:]}"
    escaped = quote(value, safe="")
    if len(escaped) <= _LONGEST_SEGMENT:
        return escaped
    # A character takes up to 12 bytes when escaped.
    return f"{quote(value[:14], safe='')}-{hashlib.sha256(value.encode()).hexdigest()[:24]}"
