"""What the sinks for message brokers share: their settings, and how long they wait."""

import math
import re
import time
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import ClassVar

from sweeper.config.sinks import SinkSettings
from sweeper.errors import PassFailed
from sweeper.redaction import conceal
from sweeper.sinks.base import Labels, Producer, Rejection, SinkDriver
from sweeper.sinks.extras import require_extra
from sweeper.sinks.messages import Messages, Router, Template

POLL = 0.1  # seconds between looks for a reason to stop waiting
DOCTOR_TIMEOUT = 5
# How long a pass that must end still waits for acknowledgements, which spares duplicates.
_GRACE = 3
_USUAL_LIMIT = 1_000_000  # bytes. Both brokers take a message of about this size by default
_SERVER = re.compile(r"([\w.-]+|\[[0-9a-fA-F:.]+\])(?::(\d{1,5}))?")
_SECRET = re.compile(r"password|passphrase|secret|token$|key\.pem|\.config$|extensions$")


class BrokerDriver(SinkDriver):
    """The base of drivers that publish to topics. The client library is an extra."""

    keys = frozenset({"options", "topic", "key", "value"})
    keeps_order = True
    library: ClassVar[str]
    default_port: ClassVar[int]

    def __init__(self, name: str, settings: SinkSettings, config_folder: Path) -> None:
        for option, value in settings.options.items():
            if _SECRET.search(option) and isinstance(value, str):
                conceal(value)
        super().__init__(name, settings, config_folder)
        require_extra(settings.scheme, self.library, "url")
        if settings.format != "ndjson":
            raise ValueError(f"`format` does not apply to {self.description} sinks")
        if settings.topic is None:
            raise ValueError('`topic` is required, as in topic = "events.{type}"')
        self.servers = self._servers()
        self.config_folder = config_folder
        key = Template("key", settings.key) if settings.key else None
        self.router = Router(Template("topic", settings.topic), key, settings.value)
        if not self.is_topic(self.router.topic.filled_with("x")):
            raise ValueError(f"`topic` is not a name that {self.description} can publish to")

    @staticmethod
    @abstractmethod
    def is_topic(name: str) -> bool:
        """Whether the name is valid, and neither a wildcard nor one of the broker's own."""

    def _servers(self) -> list[str]:
        servers = []
        for server in self.settings.url.partition("://")[2].removesuffix("/").split(","):
            found = _SERVER.fullmatch(server.strip())
            if not found or not 0 < int(found[2] or self.default_port) < 1 << 16:
                raise ValueError(
                    f"`url` must look like {self.settings.scheme}://host:{self.default_port},"
                    " with commas between servers; credentials belong in `options`"
                )
            servers.append(f"{found[1]}:{found[2] or self.default_port}")
        return servers


class BrokerSink(ABC):
    """Makes messages of events, and rejects those with no valid topic. A subclass publishes."""

    batch_bytes = 4 << 20
    unverified: PassFailed | None = None  # an acknowledgement is proof

    def __init__(self, driver: BrokerDriver, producer: Producer) -> None:
        self._driver = driver
        self._producer = producer
        self._timeout = driver.settings.timeout.total_seconds()
        self._heard_at = time.monotonic()
        self._acknowledged = 0
        self._ends_at = math.inf

    def send(
        self, lines: list[bytes], labels: Iterable[Labels]
    ) -> Iterator[Sequence[int] | Rejection]:
        if not lines:
            return
        self._producer.sweep.confirm()
        self._heard_at, self._acknowledged = time.monotonic(), 0
        try:
            messages = self._driver.router.messages(lines, self._producer.shape)
            valid = {name for name in set(messages.topics) if name and self._driver.is_topic(name)}
            positions = []
            for position, topic in enumerate(messages.topics):
                if topic in valid:
                    positions.append(position)
                else:
                    yield Rejection([position], "invalid topic", certain=True)
            if positions:
                yield from self.publish(messages, positions)
        except PassFailed as error:
            raise PassFailed(f"the sink {self._driver.name} cannot take events: {error}") from None

    @abstractmethod
    def publish(
        self, messages: Messages, positions: list[int]
    ) -> Iterator[Sequence[int] | Rejection]:
        """Publish the messages at these positions. Yield what arrived, even before raising."""

    @staticmethod
    def too_large(messages: Messages, positions: list[int], status: str) -> Rejection:
        """Certain only past the usual limit, since one that is set too low rejects everything."""
        certain = len(messages.values[positions[0]]) > _USUAL_LIMIT
        return Rejection(positions, status, certain)

    def keep_waiting(self, acknowledged: int, last_error: object = None) -> None:
        """Call while waiting. Raises once the broker has long been silent, or the pass must end."""
        sweep, now = self._producer.sweep, time.monotonic()
        sweep.confirm()
        if acknowledged != self._acknowledged:
            self._heard_at, self._acknowledged = now, acknowledged
        if sweep.retry.shutdown.is_set() or now > sweep.retry.deadline:
            self._ends_at = min(self._ends_at, now + _GRACE)
        overtime, silence = now > self._ends_at, now - self._heard_at
        if overtime:
            self._producer.stop_on_shutdown()
        # A broker that has answered nothing is an outage, which must not pass for a spent budget.
        if silence > (min(_GRACE, self._timeout) if overtime else self._timeout):
            cause = f": {last_error}" if last_error else ""
            raise PassFailed(f"no acknowledgement in {silence:.0f}s{cause}")
        if overtime and acknowledged and silence < POLL:
            sweep.checkpoint()
