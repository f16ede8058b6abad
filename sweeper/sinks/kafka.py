"""Kafka as a sink, through confluent-kafka and its librdkafka."""

import logging
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sweeper.config.sinks import SinkSettings
from sweeper.errors import PassFailed
from sweeper.redaction import redact
from sweeper.retry import Retry
from sweeper.sinks.base import Diagnosis, EventSink, Producer, Rejection
from sweeper.sinks.broker import DOCTOR_TIMEOUT, POLL, BrokerDriver, BrokerSink
from sweeper.sinks.messages import UNIQUE_ID, Messages

if TYPE_CHECKING:
    import confluent_kafka

_DEFAULTS: dict[str, Any] = {
    "client.id": "sweeper",
    "partitioner": "murmur2_random",  # Java's, and so Debezium's; librdkafka's own differs
    "message.max.bytes": 1_000_000_000,  # so that the topic's own limit decides
    "batch.size": 1_000_000,
    "socket.nagle.disable": True,
}
_GUARANTEES = {
    "acks": "all",
    "enable.idempotence": True,
    # Only `flush` and `batch.size` end a batch, which `_rounds` relies on.
    "linger.ms": 600_000,
    "batch.num.messages": 1_000_000,
    "queue.buffering.max.messages": 1_000_000,
    "message.timeout.ms": 0,  # the sink keeps the time
    "enable.metrics.push": False,
}
_OPEN_OPTIONS = re.compile(
    r"(enable\.)?(security|ssl|sasl|https|socket|client|compression)\..+"
    r"|partitioner|batch\.size|message\.max\.bytes|broker\.address\.family|debug"
)
_PATH_OPTIONS = re.compile(r".+\.location|sasl\.kerberos\.keytab")
_SIZES = ("batch.size", "message.max.bytes")
_TOPIC = re.compile(r"(?!\.\.?$|__)[a-zA-Z0-9._-]{1,249}")
_TOO_LARGE = ("MSG_SIZE_TOO_LARGE", "RECORD_LIST_TOO_LARGE")
# The answers that are about a message. Any other is about the cluster or our rights.
_FOR_GOOD = (*_TOO_LARGE, "INVALID_RECORD")
# The most bytes that the protocol adds to a message, and to a batch.
_MESSAGE_OVERHEAD, _BATCH_OVERHEAD = 64, 1024


def _mask(record: logging.LogRecord) -> bool:
    record.msg, record.args = redact(record.getMessage()), None
    return True


_log = logging.getLogger("librdkafka")
_log.addFilter(_mask)


class KafkaDriver(BrokerDriver):
    """A `kafka://` URL."""

    description = "Kafka"
    library = "confluent_kafka"
    default_port = 9092

    def __init__(self, name: str, settings: SinkSettings, config_folder: Path) -> None:
        super().__init__(name, settings, config_folder)
        for option in settings.options:
            if not _OPEN_OPTIONS.fullmatch(option):
                raise ValueError(
                    f"`options` cannot set {option}; it takes librdkafka's settings for security,"
                    " the connection and batching, and the sink sets those for delivery"
                )
        for option in _SIZES:
            if not str(settings.options.get(option, 0)).isdecimal():
                raise ValueError(f'`options` must give {option} in bytes, as in "100000"')
        protocol = str(settings.options.get("security.protocol", "")).lower()
        for layer in ("ssl", "sasl"):
            if layer not in protocol and any(o.startswith(f"{layer}.") for o in settings.options):
                raise ValueError(
                    f"`options` has {layer}.* settings, which Kafka's client ignores unless"
                    f' "security.protocol" names {layer.upper()}, as "SASL_SSL" does'
                )

    @staticmethod
    def is_topic(name: str) -> bool:
        return _TOPIC.fullmatch(name) is not None

    def open_events(self, producer: Producer) -> EventSink:
        return KafkaSink(self, producer)

    def diagnose(self, job: str, retry: Retry, *, must_read: bool) -> Diagnosis:
        try:
            topics = _Client(self).topics()
        except PassFailed as error:
            return Diagnosis(
                "problem", str(error), "correct its `url` and `options`, or start Kafka"
            )
        pattern = re.escape(self.router.topic.filled_with("\0")).replace("\0", ".+")
        if not any(re.fullmatch(pattern, topic) for topic in topics):
            text = f"Kafka shows no topic like {self.settings.topic}"
            return Diagnosis("warning", text, "create it, unless the cluster does so on first use")
        return Diagnosis("ok", f"Kafka has a topic like {self.settings.topic}; nothing was sent")


class _Client:
    """A librdkafka producer, which disconnects once nothing refers to it."""

    def __init__(self, driver: BrokerDriver) -> None:
        from confluent_kafka import KafkaException, Producer

        self.errors: list[confluent_kafka.KafkaError] = []
        config: dict[str, Any] = _DEFAULTS | driver.settings.options | _GUARANTEES
        for option, value in driver.settings.options.items():
            if _PATH_OPTIONS.fullmatch(option) and value != "probe":
                config[option] = str(driver.config_folder / str(value))
        config |= {"bootstrap.servers": ",".join(driver.servers), "error_cb": self.errors.append}
        try:
            self.producer = Producer(config | {"logger": _log})
        except KafkaException as error:
            raise PassFailed(f"Kafka's client refuses `options`: {error.args[0].str()}") from None

    def topics(self) -> list[str]:
        """The names of all topics. Asking for one by name could create it."""
        from confluent_kafka import KafkaException

        try:
            return list(self.producer.list_topics(timeout=DOCTOR_TIMEOUT).topics)
        except KafkaException as error:
            self.producer.poll(0)
            cause = self.last_error() or error.args[0].str()
            raise PassFailed(f"Kafka cannot be reached: {cause}") from None

    def last_error(self) -> str | None:
        telling = (e.str() for e in reversed(self.errors) if e.name() != "_ALL_BROKERS_DOWN")
        return next(telling, None)


class KafkaSink(BrokerSink):
    """Produces messages a round at a time, and trusts only their delivery reports."""

    def __init__(self, driver: BrokerDriver, producer: Producer) -> None:
        super().__init__(driver, producer)
        self._client: _Client | None = None
        self._known_topics: set[str | None] = set()
        options = _DEFAULTS | driver.settings.options
        self._round_bytes = min(int(options[name]) for name in _SIZES) - _BATCH_OVERHEAD
        producer.sweep.at_end.callback(self._disconnect)

    def publish(
        self, messages: Messages, positions: list[int]
    ) -> Iterator[Sequence[int] | Rejection]:
        taken: list[int] = []
        errors: dict[int, confluent_kafka.KafkaError] = {}
        interruption = None
        try:
            for part in self._rounds(messages, positions):
                self._deliver(messages, part, taken, errors)
                if errors:
                    break
                self._known_topics.update(map(messages.topics.__getitem__, part))
        except BaseException as error:
            interruption = error
        if taken:
            yield sorted(taken)
        if interruption:
            self._disconnect()
            raise interruption
        for position, cause in errors.items():
            if cause.name() not in _FOR_GOOD:
                raise PassFailed(f"{messages.topics[position]}: {cause.str()}")
        if errors:
            status, rest = errors[min(errors)].name(), sorted({*positions} - {*taken})
            if status in _TOO_LARGE:
                yield self.too_large(messages, rest, status)
            else:
                yield Rejection(rest, status)

    def _rounds(self, messages: Messages, positions: list[int]) -> Iterator[list[int]]:
        """Split the messages so that each round makes at most one batch for each partition.

        Kafka takes or refuses a batch whole, but may take the next after refusing one, even from an
        idempotent producer. While the client learns a topic's partitions it may split a batch, so
        a topic's first round has no key twice.
        """
        _, topics, keys, values, ids, unique_ids = messages
        part: list[int] = []
        first_keys: set[tuple[str | None, str | None]] = set()
        size = 0
        for n in positions:
            text = f"{keys[n]}{ids[n]}{unique_ids[n]}"
            needed = len(values[n]) + len(text.encode()) + _MESSAGE_OVERHEAD
            is_new = topics[n] not in self._known_topics and keys[n] is not None
            repeats = is_new and (topics[n], keys[n]) in first_keys
            if part and (repeats or size + needed > self._round_bytes):
                yield part
                part, size, first_keys = [], 0, set()
            if is_new:
                first_keys.add((topics[n], keys[n]))
            part.append(n)
            size += needed
        yield part

    def _deliver(
        self, messages: Messages, part: list[int], taken: list[int], errors: dict[int, Any]
    ) -> None:
        """Produce the messages, and wait for their reports."""
        from confluent_kafka import KafkaException

        def report(position: int, error: object, message: object) -> None:
            if error is None:
                taken.append(position)
            else:
                errors[position] = error

        self.keep_waiting(len(taken))
        client = self._client = self._client or _Client(self._driver)
        client.errors.clear()
        _, topics, keys, values, ids, unique_ids = messages
        try:
            for n in part:
                headers: Any = [("id", ids[n])]
                if unique_ids[n]:
                    headers.append((UNIQUE_ID, unique_ids[n]))
                done = partial(report, n)
                client.producer.produce(
                    str(topics[n]), values[n], keys[n], on_delivery=done, headers=headers
                )
        except KafkaException as error:  # those before it are still sent, and those behind are not
            errors[n] = error.args[0]
        try:
            while client.producer.flush(POLL):
                if any(error.name() == "_AUTHENTICATION" for error in client.errors):
                    raise PassFailed(client.last_error())
                waiting = min({*part} - {*taken}, default=n)
                hint = f"check that the topic {topics[waiting]} exists"
                self.keep_waiting(len(taken), client.last_error() or hint)
        except KafkaException as error:
            raise PassFailed(error.args[0].str()) from None

    def _disconnect(self) -> None:
        """Drop whatever is unsent, and then the client."""
        from confluent_kafka import KafkaException

        client, self._client = self._client, None
        self._known_topics.clear()
        if client:
            producer = client.producer
            del client.producer  # an exception's traceback may still refer to `client`
            with suppress(KafkaException):
                producer.purge(blocking=False)
                producer.flush(POLL)
