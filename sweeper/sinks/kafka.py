"""Kafka as a sink, through confluent-kafka and its librdkafka."""

import logging
import re
from collections.abc import Iterator, Sequence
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

_DEFAULTS = {
    "client.id": "sweeper",
    "partitioner": "murmur2_random",  # Java's, and so Debezium's; librdkafka's own differs
    "message.max.bytes": 1_000_000_000,  # so that the topic's own limit decides
    "socket.nagle.disable": True,
}
_GUARANTEES = {
    "acks": "all",
    "enable.idempotence": True,
    # After a message has failed, none that is behind it may be sent.
    "enable.gapless.guarantee": True,
    "max.in.flight": 1,
    "message.timeout.ms": 0,  # one that timed out would leave a gap, so the sink keeps the time
    # The size of a send bounds the queue.
    "queue.buffering.max.messages": 10_000_000,
    "queue.buffering.max.kbytes": 2_000_000,
    "enable.metrics.push": False,
}
_OPEN_OPTIONS = re.compile(
    r"(enable\.)?(security|ssl|sasl|https|socket|client|compression|batch)\..+"
    r"|partitioner|linger\.ms|message\.max\.bytes|broker\.address\.family|debug"
)
_PATH_OPTIONS = re.compile(r".+\.location|sasl\.kerberos\.keytab")
_TOPIC = re.compile(r"(?!\.\.?$|__)[a-zA-Z0-9._-]{1,249}")
_TOO_LARGE = ("MSG_SIZE_TOO_LARGE", "RECORD_LIST_TOO_LARGE")
# The answers that are about a message. Any other is about the cluster or our rights.
_FOR_GOOD = (*_TOO_LARGE, "INVALID_RECORD")
_CONSEQUENCES = ("_PURGE_QUEUE", "_PURGE_INFLIGHT", "_FATAL", "_GAPLESS_GUARANTEE")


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
    """Produces a batch, and trusts only its delivery reports."""

    def __init__(self, driver: BrokerDriver, producer: Producer) -> None:
        super().__init__(driver, producer)
        self._client: _Client | None = None
        producer.sweep.at_end.callback(self._disconnect)

    def publish(
        self, messages: Messages, positions: list[int]
    ) -> Iterator[Sequence[int] | Rejection]:
        reports: dict[int, confluent_kafka.KafkaError | None] = {}
        interruption = None
        try:
            self._produce(messages, positions, reports)
        except BaseException as error:
            interruption = error
        if len(reports) == len(positions) and not any(reports.values()):
            yield positions
            return
        self._disconnect()
        taken, rest = _up_to_each_gap(messages, positions, reports)
        if taken:
            yield taken
        causes = {n: e for n, e in reports.items() if e and e.name() not in _CONSEQUENCES}
        for position, cause in causes.items():
            if cause.name() not in _FOR_GOOD:
                raise PassFailed(f"{messages.topics[position]}: {cause.str()}")
        if not causes:
            raise interruption or PassFailed("Kafka's client gave up")
        if interruption and not isinstance(interruption, PassFailed):
            raise interruption
        status = causes[min(causes)].name()
        yield Rejection(rest, status, certain=status in _TOO_LARGE)

    def _produce(self, messages: Messages, positions: list[int], reports: dict[int, Any]) -> None:
        """Return once each message has its report, which is None if it was delivered."""
        from confluent_kafka import KafkaException

        def report(position: int, error: object, message: object) -> None:
            reports[position] = error

        client = self._client = self._client or _Client(self._driver)
        client.errors.clear()
        produce = client.producer.produce
        _, topics, keys, values, ids, unique_ids = messages
        try:
            for n in positions:
                headers: Any = [("id", ids[n])]
                if unique_ids[n]:
                    headers.append((UNIQUE_ID, unique_ids[n]))
                produce(
                    topics[n], values[n], keys[n], on_delivery=partial(report, n), headers=headers
                )
        except (
            KafkaException
        ) as error:  # what is before it is still sent, and what is behind is not
            reports[n] = error.args[0]
        try:
            while client.producer.flush(POLL):
                if any(error.name() == "_AUTHENTICATION" for error in client.errors):
                    raise PassFailed(client.last_error())
                self.keep_waiting(
                    len(reports), client.last_error() or _waiting(messages, positions, reports)
                )
        except KafkaException as error:
            raise PassFailed(error.args[0].str()) from None

    def _disconnect(self) -> None:
        """Drop what is unsent. A client that has failed once cannot be used again."""
        from confluent_kafka import KafkaException

        client, self._client = self._client, None
        if client:
            producer = client.producer
            del client.producer  # an exception's traceback may still refer to `client`
            producer.purge(blocking=False)
            for _ in range(10):
                try:
                    if not producer.flush(POLL):
                        return
                except KafkaException:  # the failure itself, ahead of the reports behind it
                    continue


def _waiting(messages: Messages, positions: list[int], reports: dict[int, Any]) -> str | None:
    topic = next((messages.topics[n] for n in positions if n not in reports), None)
    return topic and f"check that the topic {topic} exists"


def _up_to_each_gap(
    messages: Messages, positions: list[int], reports: dict[int, Any]
) -> tuple[list[int], list[int]]:
    """What was delivered, and the rest. One behind a failure of its key must follow it again."""
    taken, rest, broken = [], [], set()
    for n in positions:
        lane = messages.topics[n], n if messages.keys[n] is None else messages.keys[n]
        if n in reports and reports[n] is None and lane not in broken:
            taken.append(n)
        else:
            broken.add(lane)
            rest.append(n)
    return taken, rest
