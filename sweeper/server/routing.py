"""Turns typed handlers into routes, and whatever goes wrong into JSON.

A handler's signature is its contract: after the `Call` come the parts of its path, then any of
`query`, `headers` and `body`, each a struct. It returns a struct.
"""

import hashlib
import hmac
from collections.abc import Awaitable, Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from typing import Any, Concatenate, ParamSpec, TypeVar, get_type_hints

import msgspec
from anyio import CapacityLimiter, to_thread
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response, StreamingResponse

from sweeper.caching import cached_property
from sweeper.config.api import ApiToken, Callers, Role
from sweeper.errors import Conflict, Mistake, NotFound, SweeperError, describe
from sweeper.plain import plain, redacted
from sweeper.server.schemas import Input, Problem
from sweeper.service import Session
from sweeper.service.requests import QueueFull
from sweeper.service.session import Forbidden
from sweeper.service.types import StateDown
from sweeper.service.worker import WorkerProcess
from sweeper.telemetry.logs import log

P = ParamSpec("P")
T = TypeVar("T")

LARGEST_BODY = 64 * 1024
_STATUSES = {
    NotFound: 404,
    Mistake: 400,
    ClientDisconnect: 400,
    Forbidden: 403,
    Conflict: 409,
    QueueFull: 429,
    StateDown: 503,
    SweeperError: 502,  # of a sink, or of the user's database
}
_CSV_CHUNK = 1000  # rows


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


async def read_body(request: Request, limit: int) -> bytes:
    content = bytearray()
    async for chunk in request.stream():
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
            session = replace(server.process.session, actor="", interface="api")
            if self.role:
                name, token = _authenticate(server.process.callers, request)
                session = replace(session, actor=name, role=token.role)
                session.require(self.role)  # as its operation will, but before reading the body
            call = Call(server, request, session)
            result = await self.handler(call, **await self._arguments(call))
            if isinstance(result, Csv):
                return result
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
            arguments["body"] = _decode(await read_body(request, LARGEST_BODY), self.types["body"])
        return arguments


class Csv(StreamingResponse):
    """A file to download, sent as its rows are read."""

    media_type = "text/csv"

    def __init__(self, name: str, rows: Iterator[str]) -> None:
        chunks = iter(lambda: "".join(islice(rows, _CSV_CHUNK)), "")
        super().__init__(chunks, headers={"Content-Disposition": f'attachment; filename="{name}"'})


def error_response(request: Request, error: Exception) -> Response:
    status, message = explain(request, error)
    headers = error.headers if isinstance(error, HTTPException) else None
    return JSONResponse(plain(Problem(message)), status, headers)


def explain(request: Request, error: Exception) -> tuple[int, str]:
    """The status and the message for an error. One that is a bug goes in the log."""
    if isinstance(error, HTTPException):
        return error.status_code, error.detail
    for kind, status in _STATUSES.items():
        if isinstance(error, kind):
            return status, describe(error)
    log.exception("api.crashed", path=request.url.path)
    return 500, "the worker has a bug; its log has the details"


def require_api(callers: Callers) -> None:
    if not callers.tokens:
        raise NotFound("the API is off, because the config has no [api.tokens]")


def matches_secret(given: str, secret: str) -> bool:
    """Compare in constant time. Comparing digests hides the secret's length too."""
    return hmac.compare_digest(
        *(hashlib.sha256(text.encode()).digest() for text in (given, secret))
    )


def token_named(callers: Callers, given: str) -> str | None:
    """The name of the token with this text, if there is one."""
    names = [name for name, it in callers.tokens.items() if matches_secret(given.strip(), it.token)]
    return names[0] if names else None


def _authenticate(callers: Callers, request: Request) -> tuple[str, ApiToken]:
    """Return the request's token with its name. Raise unless it is known."""
    require_api(callers)
    scheme, _, given = request.headers.get("authorization", "").partition(" ")
    name = token_named(callers, given)
    if scheme.lower() != "bearer" or name is None:
        wanted = "send a known token, as in `Authorization: Bearer TOKEN`"
        raise HTTPException(401, wanted, {"WWW-Authenticate": "Bearer"})
    return name, callers.tokens[name]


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
