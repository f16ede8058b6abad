"""HTTP with a bound on everything: time, size, and where the request may go."""

import socket
import ssl
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from functools import cache
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

import msgspec

from sweeper.background import within
from sweeper.errors import Stopped, SweeperError, TimedOut, Transient
from sweeper.proxies import proxy_for
from sweeper.redaction import redact

if TYPE_CHECKING:
    import httpx


LARGEST_ANSWER = 1 << 20
_TRY_AGAIN = {408, 429, 502, 503, 504}
_KEPT_CONNECTIONS = 32


class Unanswered(Transient):
    """The connection broke after it was made, so the request may have arrived."""


@dataclass(frozen=True)
class Answer:
    """A whole HTTP response."""

    host: str
    status: int
    body: bytes

    def json(self) -> Any:
        """The body of a success. A page of HTML from some proxy is not one, whatever its status."""
        if not 200 <= self.status < 300:
            raise SweeperError(str(self))
        try:
            return None if self.status == 204 else msgspec.json.decode(self.body)
        except (msgspec.DecodeError, UnicodeError, RecursionError):
            raise SweeperError(
                f"{self.host} answered {self.status} with a body that is not JSON"
            ) from None

    def __str__(self) -> str:
        # Redact first: cutting first could leave the front half of an echoed secret.
        excerpt = redact(self.body.decode(errors="replace"))[:200].strip()
        return f"{self.host} answered {self.status}" + (f": {excerpt}" if excerpt else "")


def request(
    method: str,
    url: str,
    *,
    headers: Mapping[str, str],
    timeout: float,
    body: bytes | None = None,
    limit: int | None = LARGEST_ANSWER,
    connect: float | None = None,
    check: Callable[[], None] = lambda: None,
) -> Answer:
    """One request, over within `timeout` seconds however slowly the server drips.

    A shorter time to `connect` tells a request that never left from one that got no answer.
    With no `limit` the body is left unread, and any status is returned. `check` is called during
    the wait, and may raise `Stopped`.
    """
    import httpx

    host = _host(url)
    waits = httpx.Timeout(timeout, connect=connect or timeout)
    connection = _take_connection(f"{urlsplit(url).scheme}://{host}")

    def exchange() -> Answer:
        try:
            with connection.client.stream(
                method,
                url,
                headers=headers,
                content=body,
                timeout=waits,
                extensions={"trace": connection.note_socket},
            ) as r:
                if limit is None:
                    return Answer(host, r.status_code, b"")
                answer = Answer(host, r.status_code, _read(r, host, limit))
        except connection.connect_errors as error:
            raise Transient(f"{host} is unreachable{connection.route}: {error}") from None
        except (httpx.NetworkError, httpx.RemoteProtocolError) as error:
            raise Unanswered(f"{host} is unreachable: {error}") from None
        except httpx.TimeoutException:
            raise TimedOut(f"{host} timed out after {timeout:g}s") from None
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            raise SweeperError(f"the request to {host} failed: {error}") from None
        if answer.status in _TRY_AGAIN:
            raise Transient(str(answer), _seconds(r.headers.get("retry-after", "0")))
        return answer

    try:
        return within(timeout, exchange, what=host, check=check)
    except (TimedOut, Stopped, KeyboardInterrupt):
        connection.abort()
        raise
    finally:
        _keep_connection(connection)


def _host(url: str) -> str:
    """The host and port alone, since the rest of a URL can hold secrets."""
    return urlsplit(url).netloc.rpartition("@")[2]


def _read(response: "httpx.Response", host: str, limit: int) -> bytes:
    body = bytearray()
    for chunk in response.iter_bytes():
        body += chunk
        if len(body) > limit:
            if not response.is_success:  # its status counts, even if it echoes a large request
                break
            raise SweeperError(f"{host} answered with more than {limit} bytes")
    return bytes(body)


def _seconds(retry_after: str) -> float:
    if retry_after.isdecimal():
        return float(retry_after)
    try:
        return (parsedate_to_datetime(retry_after) - datetime.now(UTC)).total_seconds()
    except (TypeError, ValueError, OverflowError):
        return 0


class _OriginClient:
    """A client for one origin and one request at a time, so that its socket is known.

    httpx times each read alone, so a server that drips its answer would hold the abandoned thread
    for ever. Shutting the socket down ends it.
    """

    def __init__(self, origin: str) -> None:
        from http.cookiejar import CookieJar, DefaultCookiePolicy

        import httpx

        self.origin = origin
        self.aborted = False
        self._socket: socket.socket | None = None
        proxy = proxy_for(origin)
        self.route = f" through the proxy {_host(proxy)}" if proxy else ""
        self.connect_errors: tuple[type[Exception], ...]
        self.connect_errors = (httpx.ConnectTimeout, httpx.ConnectError, httpx.ProxyError)
        if proxy and proxy.lower().startswith("socks"):
            from socksio import SOCKSError

            self.connect_errors += (SOCKSError,)  # httpx lets it through
        self.client = httpx.Client(
            proxy=proxy,
            trust_env=False,
            verify=_tls_context(trusting=not origin.startswith("http://")),
            follow_redirects=False,
            # A connection may serve many tenants, so it must not carry one's cookies to the next.
            cookies=CookieJar(DefaultCookiePolicy(allowed_domains=[])),
            headers={"user-agent": "sweeper", "accept-encoding": "identity"},
        )

    def note_socket(self, event: str, info: Mapping[str, Any]) -> None:
        if event.endswith((".connect_tcp.complete", ".start_tls.complete")):
            self._socket = info["return_value"].get_extra_info("socket")
            if self.aborted:  # while it was connecting
                self.abort()

    def abort(self) -> None:
        self.aborted = True
        if self._socket:
            with suppress(OSError):
                # SSLSocket's own method would first drop the encryption under a sending thread.
                socket.socket.shutdown(self._socket, socket.SHUT_RDWR)


_idle: list[_OriginClient] = []  # the most recently used is last
_idle_lock = threading.Lock()


def _take_connection(origin: str) -> _OriginClient:
    """There is no limit but each job's `concurrency`, so that a slow job cannot stop another."""
    with _idle_lock:
        for connection in reversed(_idle):
            if connection.origin == origin:
                _idle.remove(connection)
                return connection
        return _OriginClient(origin)


def _keep_connection(connection: _OriginClient) -> None:
    if connection.aborted:  # its own thread closes it, as the request fails
        return
    with _idle_lock:
        _idle.append(connection)
        if len(_idle) > _KEPT_CONNECTIONS:
            _idle.pop(0).client.close()


@cache
def _tls_context(*, trusting: bool) -> ssl.SSLContext:
    """Loading the system's certificates is slow, so plain HTTP gets a context that trusts none."""
    return ssl.create_default_context() if trusting else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
