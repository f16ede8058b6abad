"""Turns typed handlers into routes, and whatever goes wrong into JSON.

A handler's signature is its contract: after the `Call` come the parts of its path, then any of
`query`, `headers` and `body`, each a struct. It returns a struct.
"""

import hashlib
import hmac
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Concatenate, ParamSpec, TypeVar, get_type_hints

import msgspec
from anyio import CapacityLimiter, to_thread
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response

from sweeper.caching import cached_property
from sweeper.config.api import Callers, Role
from sweeper.errors import Mistake, NotFound, describe
from sweeper.plain import plain, redacted
from sweeper.server.schemas import Input, Problem
from sweeper.service import Session
from sweeper.service.requests import QueueFull
from sweeper.service.types import StateDown
from sweeper.service.worker import WorkerProcess
from sweeper.telemetry.logs import log

P = ParamSpec("P")
T = TypeVar("T")

LARGEST_BODY = 64 * 1024
_STATUSES = {NotFound: 404, Mistake: 400, ClientDisconnect: 400, QueueFull: 429, StateDown: 503}


@dataclass(frozen=True)
class Server:
    """What all calls share. Their threads are counted apart from those that serve `/metrics`."""

    process: WorkerProcess
    threads: CapacityLimiter = field(default_factory=lambda: CapacityLimiter(4))
    low_priority_thread: CapacityLimiter = field(default_factory=lambda: CapacityLimiter(1))


@dataclass
class Call:
    """One HTTP request. Its handler may set the `status` of the response."""

    server: Server
    request: Request
    session: Session
    status: int = 200

    async def run(
        self, operation: Callable[Concatenate[Session, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Call an operation of the service on a thread, with the caller's session."""
        work = partial(operation, self.session, *args, **kwargs)
        return await to_thread.run_sync(work, limiter=self.server.threads, abandon_on_cancel=True)

    async def run_at_low_priority(
        self, operation: Callable[Concatenate[Session, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """As `run`, for work that could crowd out the rest: polling, and logging refusals."""
        work = partial(operation, self.session, *args, **kwargs)
        limiter = self.server.low_priority_thread
        return await to_thread.run_sync(work, limiter=limiter, abandon_on_cancel=True)

    async def read_body(self, limit: int) -> bytes:
        content = bytearray()
        async for chunk in self.request.stream():
            content += chunk
            if len(content) > limit:
                raise HTTPException(413, f"the body is larger than the limit of {limit} bytes")
        return bytes(content)


@dataclass(frozen=True)
class ApiRoute:
    """A route of the API, with the role that it needs and the statuses that it may return."""

    method: str
    path: str
    handler: Callable[..., Awaitable[object]]
    role: Role | None  # None asks for no token
    statuses: tuple[int, ...] = (200,)

    @cached_property
    def types(self) -> dict[str, Any]:
        return get_type_hints(self.handler)

    async def respond(self, server: Server, request: Request) -> Response:
        try:
            actor = _authenticate(server.process.callers, request, self.role) if self.role else ""
            session = replace(server.process.session, actor=actor, interface="api")
            call = Call(server, request, session)
            result = await self.handler(call, **await self._arguments(call))
            return JSONResponse(redacted(plain(result)), call.status)
        except Exception as error:
            return error_response(request, error)

    async def _arguments(self, call: Call) -> dict[str, Any]:
        request, arguments = call.request, dict(call.request.path_params)
        if not all(part.isprintable() for part in arguments.values()):
            raise NotFound("the path holds a character that no name has")
        given = {
            "query": dict(request.query_params),
            "headers": {name.title(): value for name, value in request.headers.items()},
        }
        # A handler that takes no query must still refuse one, such as `?dry_run=true`.
        _convert("query", given["query"], self.types.get("query", Input))
        for part in given.keys() & self.types.keys():
            arguments[part] = _convert(part, given[part], self.types[part])
        if "body" in self.types:
            arguments["body"] = _decode(await call.read_body(LARGEST_BODY), self.types["body"])
        return arguments


def error_response(request: Request, error: Exception) -> Response:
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


def matches_secret(given: str, secret: str) -> bool:
    """Compare in constant time. Comparing digests hides the secret's length too."""
    return hmac.compare_digest(
        *(hashlib.sha256(text.encode()).digest() for text in (given, secret))
    )


def _authenticate(callers: Callers, request: Request, role: Role) -> str:
    """Return the name of the request's token. Raise unless it is known and has the role."""
    require_api(callers)
    scheme, _, given = request.headers.get("authorization", "").partition(" ")
    names = [
        name for name, known in callers.tokens.items() if matches_secret(given.strip(), known.token)
    ]
    if scheme.lower() != "bearer" or not names:
        wanted = "send a known token, as in `Authorization: Bearer TOKEN`"
        raise HTTPException(401, wanted, {"WWW-Authenticate": "Bearer"})
    if callers.tokens[names[0]].role not in (role, "operator"):
        raise HTTPException(403, f"the token {names[0]} is read-only")
    return names[0]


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
