"""Turns typed handlers into routes, and whatever goes wrong into JSON.

A handler's signature is its contract: after the `Call` come the parts of its path, then any of
`query`, `headers` and `body`, each a struct. It returns a struct.
"""

import hashlib
import hmac
import threading
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any, TypeVar, get_type_hints

import msgspec
from anyio import CapacityLimiter, to_thread
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response

from sweeper.caching import cached_property
from sweeper.config.api import Callers, Role
from sweeper.engine.requests import QueueFull
from sweeper.errors import Mistake, NotFound, describe
from sweeper.plain import plain, redacted
from sweeper.state.database import State, StateDown, Tx
from sweeper.telemetry.logs import log

T = TypeVar("T")
Id = Annotated[str, msgspec.Meta(max_length=200, pattern=r"^[^\x00]*[^\x00\s][^\x00]*$")]

LARGEST_BODY = 64 * 1024
_STATUSES = {NotFound: 404, Mistake: 400, ClientDisconnect: 400, QueueFull: 429, StateDown: 503}


class Input(msgspec.Struct, kw_only=True, forbid_unknown_fields=True):
    """A misspelt `dry_run` must be refused, not taken for a real pass."""


class Keyed(msgspec.Struct):
    key: str | None = msgspec.field(default=None, name="Idempotency-Key")


class Problem(msgspec.Struct):
    error: str


@dataclass(frozen=True)
class Service:
    """What calls share. Its threads are counted apart from those that serve `/metrics`."""

    state: State
    callers: Callers
    shutdown: threading.Event
    threads: CapacityLimiter = field(default_factory=lambda: CapacityLimiter(4))
    # For work of which there may be any amount: waiters' polls, and logging strangers.
    spare_thread: CapacityLimiter = field(default_factory=lambda: CapacityLimiter(1))


@dataclass
class Call:
    service: Service
    request: Request
    actor: str
    status: int = 200

    async def read(self, work: Callable[[Tx], T], *, spare: bool = False) -> T:
        return await self.on_thread(lambda state: _within(state.read(), work), spare=spare)

    async def write(self, work: Callable[[Tx], T], *, spare: bool = False) -> T:
        return await self.on_thread(lambda state: _within(state.write(), work), spare=spare)

    async def on_thread(self, work: Callable[[State], T], *, spare: bool = False) -> T:
        limiter = self.service.spare_thread if spare else self.service.threads
        return await to_thread.run_sync(
            work, self.service.state, limiter=limiter, abandon_on_cancel=True
        )

    async def content(self, limit: int) -> bytes:
        content = bytearray()
        async for chunk in self.request.stream():
            content += chunk
            if len(content) > limit:
                raise HTTPException(413, f"the body is larger than the limit of {limit} bytes")
        return bytes(content)


@dataclass(frozen=True)
class Endpoint:
    method: str
    path: str
    handler: Callable[..., Awaitable[object]]
    role: Role | None  # None asks for no token
    statuses: tuple[int, ...] = (200,)

    @cached_property
    def types(self) -> dict[str, Any]:
        return get_type_hints(self.handler)

    async def answer(self, service: Service, request: Request) -> Response:
        try:
            actor = _actor(service.callers, request, self.role) if self.role else ""
            call = Call(service, request, actor)
            result = await self.handler(call, **await self._arguments(call))
            return JSONResponse(redacted(plain(result)), call.status)
        except Exception as error:
            return problem(request, error)

    async def _arguments(self, call: Call) -> dict[str, Any]:
        request, arguments = call.request, dict(call.request.path_params)
        if not all(part.isprintable() for part in arguments.values()):
            raise NotFound("the path holds a character that no name has")
        given = {
            "query": dict(request.query_params),
            "headers": {name.title(): value for name, value in request.headers.items()},
        }
        _convert("query", given["query"], self.types.get("query", Input))
        for part in given.keys() & self.types.keys():
            arguments[part] = _convert(part, given[part], self.types[part])
        if "body" in self.types:
            arguments["body"] = _decode(await call.content(LARGEST_BODY), self.types["body"])
        return arguments


def problem(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return JSONResponse(plain(Problem(error.detail)), error.status_code, error.headers)
    for kind, status in _STATUSES.items():
        if isinstance(error, kind):
            return JSONResponse(plain(Problem(describe(error))), status)
    log.exception("api.crashed", path=request.url.path)
    return JSONResponse(plain(Problem("the worker has a bug; its log has the details")), 500)


def require_api(callers: Callers) -> None:
    if not callers.tokens:
        raise NotFound("the API is off, because the config has no [api.tokens]")


def same(given: str, secret: str) -> bool:
    """In constant time. Comparing digests hides the secret's length too."""
    return hmac.compare_digest(
        *(hashlib.sha256(text.encode()).digest() for text in (given, secret))
    )


def _actor(callers: Callers, request: Request, role: Role) -> str:
    require_api(callers)
    scheme, _, given = request.headers.get("authorization", "").partition(" ")
    names = [name for name, known in callers.tokens.items() if same(given.strip(), known.token)]
    if scheme.lower() != "bearer" or not names:
        wanted = "send a known token, as in `Authorization: Bearer TOKEN`"
        raise HTTPException(401, wanted, {"WWW-Authenticate": "Bearer"})
    if callers.tokens[names[0]].role not in (role, "operator"):
        raise HTTPException(403, f"the token {names[0]} is read-only")
    return names[0]


def _within(transaction: Any, work: Callable[[Tx], T]) -> T:
    with transaction as tx:
        return work(tx)


def _convert(part: str, given: Mapping[str, str], wanted: type[T]) -> T:
    try:
        return msgspec.convert(given, wanted, strict=False)
    except msgspec.ValidationError as error:
        raise Mistake(f"{part}: {error}") from None


def _decode(content: bytes, wanted: type[T]) -> T:
    try:
        return msgspec.json.decode(content or b"{}", type=wanted)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise Mistake(f"body: {error}") from None
