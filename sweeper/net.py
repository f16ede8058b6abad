"""HTTP with a bound on everything: time, size, and where the request may go."""

import ssl
import threading
import time
from collections.abc import Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from functools import cache
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

import msgspec

from sweeper.background import within
from sweeper.errors import SweeperError, TimedOut, Transient
from sweeper.redaction import redact

if TYPE_CHECKING:
    import httpx


LARGEST_ANSWER = 1 << 20
_TRY_AGAIN = {408, 429, 502, 503, 504}
_deadline: ContextVar[float] = ContextVar("deadline")  # of the request that this thread makes


class Unanswered(Transient):
    """The connection broke after it was made, so the request may have arrived."""


@dataclass(frozen=True)
class Answer:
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
    limit: int = LARGEST_ANSWER,
    connect: float | None = None,
) -> Answer:
    """One request, over within `timeout` seconds however slowly the server drips.

    A shorter time to `connect` tells a request that never left from one that got no answer.
    """
    import httpx

    host = urlsplit(url).netloc.rpartition("@")[2]  # paths and queries can hold secrets
    deadline = time.monotonic() + timeout
    waits = httpx.Timeout(timeout, connect=connect or timeout)

    def exchange() -> Answer:
        _deadline.set(deadline)
        try:
            with _client().stream(
                method,
                url,
                headers=headers,
                content=body,
                timeout=waits,
                extensions={"trace": _bound_reads},
            ) as r:
                answer = Answer(host, r.status_code, _read(r, host, limit))
        except (httpx.ConnectTimeout, httpx.ConnectError) as error:
            raise Transient(f"{host} is unreachable: {error}") from None
        except (httpx.NetworkError, httpx.RemoteProtocolError) as error:
            raise Unanswered(f"{host} is unreachable: {error}") from None
        except httpx.TimeoutException:
            raise TimedOut(f"{host} timed out after {timeout:g}s") from None
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            raise SweeperError(f"the request to {host} failed: {error}") from None
        if answer.status in _TRY_AGAIN:
            raise Transient(str(answer), _seconds(r.headers.get("retry-after", "0")))
        return answer

    return within(timeout, exchange, what=host)


def _bound_reads(event: str, info: Mapping[str, Any]) -> None:
    """httpx times each read alone, so endless headers would hold an abandoned thread for ever."""
    if event.endswith((".connect_tcp.complete", ".start_tls.complete")):
        stream = info["return_value"]
        read = stream.read

        def read_in_time(max_bytes: int, timeout: float | None = None) -> Any:
            import httpx

            if (left := _deadline.get() - time.monotonic()) <= 0:
                raise httpx.ReadTimeout("the deadline has passed")
            return read(max_bytes, left)

        stream.read = read_in_time


def _read(response: "httpx.Response", host: str, limit: int) -> bytes:
    body = bytearray()
    for chunk in response.iter_bytes():
        body += chunk
        if len(body) > limit:
            raise SweeperError(f"{host} answered with more than {limit} bytes")
    return bytes(body)


def _seconds(retry_after: str) -> float:
    if retry_after.isdecimal():
        return float(retry_after)
    try:
        return (parsedate_to_datetime(retry_after) - datetime.now(UTC)).total_seconds()
    except (TypeError, ValueError, OverflowError):
        return 0


_client_lock = threading.Lock()


def _client() -> "httpx.Client":
    with _client_lock:
        return _make_client()


@cache
def _make_client() -> "httpx.Client":
    from http.cookiejar import CookieJar, DefaultCookiePolicy

    import httpx

    return httpx.Client(
        verify=ssl.create_default_context(),
        follow_redirects=False,
        # One client serves every tenant, so it must not carry one's cookies to the next.
        cookies=CookieJar(DefaultCookiePolicy(allowed_domains=[])),
        headers={"user-agent": "sweeper", "accept-encoding": "identity"},
        # Each job's `concurrency` is the limit. A shared one would let a slow job stop another.
        limits=httpx.Limits(max_connections=None, max_keepalive_connections=32),
    )
