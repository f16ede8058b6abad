"""The interfaces of sinks: an object store, a sink of events, and the driver that opens them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any, ClassVar, Literal, NamedTuple, Protocol

from sweeper.config.sinks import SinkSettings
from sweeper.errors import PassFailed
from sweeper.retry import Retry

CHUNK = 8 << 20

# An event's "tenant", "scope" and "type", by which a sink may partition or route it.
Labels = Mapping[str, str | None]


class MissingObject(PassFailed):
    """The sink answered, and has no object of that name."""


class NameTaken(PassFailed):
    """The name belongs to an object that differs, or that we may not read to find out."""


class Sink(Protocol):
    """An object store, such as a folder or a bucket. Whatever goes wrong is a `PassFailed`."""

    def put(self, name: str, data: bytes | Path) -> None:
        """Store an object durably. It never replaces one, but may be repeated."""

    def read(self, name: str) -> Iterator[bytes]:
        """The object, in chunks."""

    def names(self, prefix: str) -> Iterator[str]:
        """The names that begin with `prefix`, in no promised order."""

    def has(self, name: str) -> bool:
        """Whether there is an object of that name."""

    def folders(self, parent: str) -> list[str]:
        """The folders directly in `parent`. Each name, like `parent`, is whole and ends in /."""

    def delete(self, name: str) -> None:
        """Return only once there is no such object. It may be repeated."""


@dataclass(frozen=True)
class Rejection:
    """The receiver took none of these lines, and rejects at least one of them for good.

    It is for an answer about the events, such as "too large" or "invalid". One about credentials,
    load or an outage is a `PassFailed`.
    """

    positions: Sequence[int]
    status: str  # a code such as "422". It is stored, so it never holds the answer's text
    certain: bool = False  # no outage could cause it, so the receiver need not be tested


class EventSink(Protocol):
    """Takes events, each a line of JSON. Whatever goes wrong is a `PassFailed`."""

    batch_bytes: int  # how much to gather for one `send`
    unverified: PassFailed | None  # set once it could not check that what it sent has arrived

    def send(
        self, lines: list[bytes], labels: Iterable[Labels]
    ) -> Iterator[Sequence[int] | Rejection]:
        """Send the lines. Yield each position once: when its line is durable, or in a `Rejection`.

        The caller reads to the end, halves a rejection of several lines, and tells a bad event
        from a receiver that rejects everything. `labels` has one item a line, and may be lazy: a
        sink that does not need them does not read them.
        """


class SendingPass(Protocol):
    """What an `EventSink` uses of a `Pass`."""

    @property
    def retry(self) -> Retry: ...

    @property
    def at_end(self) -> ExitStack: ...

    def now(self) -> datetime: ...

    def confirm(self) -> None: ...

    def checkpoint(self) -> None: ...

    def memo(self, topic: str) -> Any: ...


@dataclass(frozen=True)
class EventShape:
    """Which fields of a job's events mean what, for a sink that makes messages of them."""

    id: str = "id"
    payload: str = "payload"
    payload_format: Literal["json", "text", "base64"] = "json"
    value: Literal["payload", "event"] = "event"  # of a message, unless the sink's config says
    optional: tuple[str, ...] = ()  # the fields that only some events have


@dataclass(frozen=True)
class Producer:
    """The job that sends events."""

    job: str
    sweep: SendingPass
    to_parquet: Callable[[list[bytes]], bytes]  # only the job knows its events' columns
    shape: EventShape
    digest: str  # of the job's settings, which tell it from a namesake on other data

    def stop_on_shutdown(self) -> None:
        """Call between requests. One `send` may make thousands, and a shutdown cannot wait."""
        if self.sweep.retry.shutdown.is_set():
            self.sweep.checkpoint()


class Diagnosis(NamedTuple):
    """What `sweeper doctor` says of a sink."""

    level: Literal["ok", "warning", "problem"]
    text: str
    fix: str | None = None


class SinkDriver(ABC):
    """One `[sinks.NAME]` section. Each URL scheme has a subclass, which validates and opens it."""

    description: ClassVar[str]  # as in "HTTP sinks"
    keys: ClassVar[frozenset[str]]  # the config keys that it takes, beside those of every sink
    holds_objects: ClassVar[bool] = False
    keeps_order: ClassVar[bool] = False  # its readers rely on it, so no event may overtake another
    folder: Path | None = None  # where it writes on this machine, if it does

    def __init__(self, name: str, settings: SinkSettings, config_folder: Path) -> None:
        """Raises ValueError for settings that it cannot use. It connects to nothing."""
        self.name = name
        self.settings = settings
        for key in settings.specific_keys():
            if key not in self.keys:
                raise ValueError(f"`{key}` does not apply to {self.description} sinks")

    def open_objects(self, retry: Retry) -> Sink:
        raise PassFailed(f"the sink {self.name} takes only events, and cannot hold objects")

    @abstractmethod
    def open_events(self, producer: Producer) -> EventSink: ...

    @abstractmethod
    def diagnose(self, job: str, retry: Retry, *, must_read: bool) -> Diagnosis:
        """Check that the job could use the sink. Write nothing: a sink cannot take it back."""
