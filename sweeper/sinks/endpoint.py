"""An HTTP endpoint as a sink. It takes batches of events, and gives nothing back."""

import hashlib
import math
import socket
from collections.abc import Container, Iterable, Iterator, Sequence
from datetime import datetime, timedelta
from pathlib import Path
from urllib.parse import urlsplit

from sweeper import net
from sweeper.config.sinks import SinkSettings
from sweeper.config.urls import check_http_url
from sweeper.errors import PassFailed, SweeperError, Transient
from sweeper.plain import instant
from sweeper.proxies import proxy_for
from sweeper.retry import Retry
from sweeper.sinks.base import Diagnosis, EventSink, Labels, Producer, Rejection, SinkDriver

# Collectors often answer with one of these rather than with JSON.
_PLAIN_YES = (b"", b"ok", b"accepted")
_TOO_LARGE = 413
# These blame what was sent. Any other status blames the sink's address, its keys or its health.
_REJECTIONS = (400, _TOO_LARGE, 422)
_LONGEST_REST = 3600
_CONNECT_TIMEOUT = 5


class Overloaded(PassFailed):
    """The endpoint's Retry-After, which is in `rest`, is longer than a pass waits."""

    def __init__(self, message: str, rest: timedelta) -> None:
        super().__init__(message)
        self.rest = rest


class HttpDriver(SinkDriver):
    """An `http://` or `https://` URL."""

    description = "HTTP"
    keys = frozenset({"headers"})

    def __init__(self, name: str, settings: SinkSettings, config_folder: Path) -> None:
        super().__init__(name, settings, config_folder)
        check_http_url(settings.url)
        if settings.format != "ndjson":
            raise ValueError('`format` must be "ndjson" for HTTP sinks')

    def open_events(self, producer: Producer) -> EventSink:
        return HttpEventSink(self, producer)

    def diagnose(self, job: str, retry: Retry, *, must_read: bool) -> Diagnosis:
        url = urlsplit(self.settings.url)
        port = url.port or (443 if url.scheme == "https" else 80)
        place = f"{url.hostname}:{port}"
        try:
            proxied = proxy_for(self.settings.url) is not None
        except SweeperError as error:
            return Diagnosis("problem", str(error), "correct the worker's environment")
        try:
            socket.create_connection((url.hostname, port), _CONNECT_TIMEOUT).close()
        except (OSError, UnicodeError) as error:
            # A pass may still get there, through a proxy.
            return Diagnosis(
                "warning" if proxied else "problem",
                f"{place} cannot be reached: {error}",
                "correct the sink's `url`, or start what listens there",
            )
        return Diagnosis("ok", f"{place} takes connections; nothing was sent")


class HttpEventSink:
    """Posts batches, and obeys Retry-After across passes."""

    batch_bytes = 1 << 20
    unverified: PassFailed | None = None  # a 2xx is proof

    def __init__(self, driver: SinkDriver, producer: Producer) -> None:
        self._name = driver.name
        self._sweep = producer.sweep
        self._endpoint = Endpoint(driver.settings, producer.job, self._sweep.retry)
        self._too_large = math.inf  # the smallest batch that it has refused, in bytes
        self._resting_until = self._sweep.memo("rest").get(self._name)

    def send(
        self, lines: list[bytes], labels: Iterable[Labels]
    ) -> Iterator[Sequence[int] | Rejection]:
        until = self._resting_until
        if until and datetime.fromisoformat(until) > self._sweep.now():
            raise PassFailed(f"the sink {self._name} asked for no events until {until}")
        try:
            status = self._post(lines)
        except Overloaded as error:
            self._sweep.memo("rest").put({self._name: instant(self._sweep.now() + error.rest)})
            raise
        positions = range(len(lines))
        yield Rejection(positions, str(status)) if status else positions

    def _post(self, lines: list[bytes]) -> int | None:
        size = sum(map(len, lines)) + len(lines)
        if size >= self._too_large and len(lines) > 1:
            return _TOO_LARGE
        self._sweep.confirm()
        status = self._endpoint.offer(lines, _REJECTIONS)
        if status == _TOO_LARGE:
            self._too_large = min(self._too_large, size)
        return status


class Endpoint:
    """Posts lines of JSON to an HTTP sink."""

    def __init__(self, settings: SinkSettings, job: str, retry: Retry) -> None:
        self._settings = settings
        self._job = job
        self._retry = retry

    def post(self, lines: Sequence[bytes]) -> bool:
        """True once the endpoint has the lines, and False if they are too large for it."""
        return self.offer(lines, [_TOO_LARGE]) is None

    def offer(self, lines: Sequence[bytes], rejections: Container[int]) -> int | None:
        """None once the endpoint has the lines, or its status if that is among `rejections`."""
        # Sorted, because stores are read side by side and so arrive in any order.
        key = hashlib.sha256(b"\n".join([self._job.encode(), *sorted(lines)])).hexdigest()
        headers = {"content-type": "application/x-ndjson"} | self._settings.headers
        try:
            answer = self._retry(
                lambda: net.request(
                    "POST",
                    self._settings.url,
                    headers=headers | {"idempotency-key": key},
                    timeout=self._settings.timeout.total_seconds(),
                    body=b"\n".join([*lines, b""]),
                )
            )
            if answer.status in rejections:
                return answer.status
            if answer.status // 100 != 2 or answer.body.strip(b" .\r\n").lower() not in _PLAIN_YES:
                answer.json()
        except SweeperError as error:
            message = f"the sink cannot take events: {error}"
            if isinstance(error, Transient) and error.retry_after > 0:
                rest = timedelta(seconds=min(error.retry_after, _LONGEST_REST))
                raise Overloaded(message, rest) from None
            raise PassFailed(message) from None
        return None
