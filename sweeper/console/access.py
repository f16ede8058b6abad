"""Who is using the console: by a cookie that a token signed in to, or by a proxy's headers.

Nothing is stored. All is signed with the token or the proxy's secret, so it holds on every replica,
and ends when that secret is changed.
"""

import base64
import hashlib
import secrets
import time
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any

from itsdangerous import BadData, URLSafeTimedSerializer
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException

from sweeper.config.api import ROLES, ApiToken, Callers, Role
from sweeper.config.console import SignInProxy
from sweeper.server.routing import matches_secret

COOKIE = "sweeper_session"
SECRET_HEADER = "Sweeper-Proxy-Secret"
LIFETIME = timedelta(hours=12)

_LONGEST_NAME = 200
_FAILURES_AN_ADDRESS = 10
_FAILURES_IN_ALL = 100  # for a guesser with many addresses
_FAILURES_COUNT_FOR = 300  # seconds


@dataclass(frozen=True)
class Person:
    """Someone who is signed in."""

    name: str
    role: Role
    secret: str = field(repr=False)
    sign_in: str | None = None  # tells one sign-in with a token from another

    def sign(self, purpose: str, value: object) -> str:
        return self._signer(purpose).dumps(value)

    def read(self, purpose: str, signed: str) -> Any:
        """What `sign` was given in this sign-in and for this purpose, or else None."""
        return _read(self._signer(purpose), signed)

    def _signer(self, purpose: str) -> URLSafeTimedSerializer:
        return _signer(self.secret, repr((purpose, self.name, self.sign_in)))


def new_cookie(token: ApiToken) -> str:
    return _signer(token.token, COOKIE).dumps(secrets.token_urlsafe(16))


def by_cookie(callers: Callers, cookie: str) -> Person | None:
    for name, token in callers.tokens.items():
        if sign_in := _read(_signer(token.token, COOKIE), cookie):
            return Person(name, token.role, token.token, sign_in)
    return None


def by_proxy(proxy: SignInProxy | None, headers: Headers) -> Person | None:
    """None unless the request has the proxy's secret. It raises if the person has no role."""
    if proxy is None or not matches_secret(_secret_in(headers), proxy.secret):
        return None
    names = _texts(headers, proxy.user_header)
    if len(names) != 1 or not (0 < len(names[0]) <= _LONGEST_NAME and names[0].isprintable()):
        raise HTTPException(403, f"the proxy must send one name in {proxy.user_header}")
    groups = ",".join(_texts(headers, proxy.groups_header)).split(",")
    roles = [role for group in groups if (role := proxy.roles.get(group.strip()))]
    if not roles:
        raise HTTPException(403, f"{names[0]} is in no group that [console] proxy.roles lists")
    return Person(names[0], max(roles, key=ROLES.index), proxy.secret)


class FailedSignIns:
    """Limits the guessing of tokens at one worker. Use it from one thread."""

    def __init__(self) -> None:
        self._last: deque[tuple[float, str]] = deque(maxlen=_FAILURES_IN_ALL)

    def add(self, address: str) -> None:
        self._last.append((time.monotonic(), address))

    def check(self, address: str) -> None:
        """Raise if the address must wait. A right token waits too, or guessing would go on."""
        since = time.monotonic() - _FAILURES_COUNT_FOR
        recent = [who for at, who in self._last if at > since]
        if len(recent) == _FAILURES_IN_ALL or recent.count(address) >= _FAILURES_AN_ADDRESS:
            wait = {"Retry-After": str(_FAILURES_COUNT_FOR)}
            raise HTTPException(429, "too many sign-ins have failed; wait five minutes", wait)


def _signer(secret: str, purpose: str) -> URLSafeTimedSerializer:
    options = {"key_derivation": "hmac", "digest_method": hashlib.sha256}
    return URLSafeTimedSerializer(secret, purpose, signer_kwargs=options)


def _read(signer: URLSafeTimedSerializer, signed: str) -> Any:
    """Its age is judged here, since the library refuses one from a replica whose clock is ahead."""
    with suppress(BadData):
        value, signed_at = signer.loads(signed, return_timestamp=True)
        if time.time() - signed_at.timestamp() <= LIFETIME.total_seconds():
            return value
    return None


def _secret_in(headers: Headers) -> str:
    """The secret's own header, or else the password of a basic login, as oauth2-proxy sends."""
    scheme, _, login = headers.get("authorization", "").partition(" ")
    if SECRET_HEADER not in headers and scheme.lower() == "basic":
        with suppress(ValueError):
            return base64.b64decode(login).decode().partition(":")[2]
    return headers.get(SECRET_HEADER, "")


def _texts(headers: Headers, name: str) -> list[str]:
    """Starlette reads headers as Latin-1, and proxies write UTF-8."""
    return [it.encode("latin-1").decode(errors="replace").strip() for it in headers.getlist(name)]
