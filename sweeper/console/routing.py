"""Turns typed handlers into the console's routes, and whatever goes wrong into a page.

A handler runs on a thread. It takes the `Visit`, the parts of its path, and as `given` a struct for
its query or its form. One that acts may return None, and the person is then shown what was done.
"""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, get_type_hints
from urllib.parse import parse_qsl

import msgspec
from anyio import CapacityLimiter, to_thread
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from sweeper.caching import cached_property
from sweeper.config.api import Role
from sweeper.console import access
from sweeper.console.visit import Visit, place, with_query
from sweeper.errors import Conflict, Mistake, NotFound
from sweeper.server.routing import LARGEST_BODY, explain, read_body
from sweeper.service import actions
from sweeper.service.worker import WorkerProcess


@dataclass(frozen=True)
class ConsoleRoute:
    """A page, or with a `role` the target of a form."""

    path: str
    handler: Callable[..., Response | None]
    role: Role | None = None

    @property
    def method(self) -> str:
        return "POST" if self.role else "GET"

    @cached_property
    def given(self) -> Any:
        return get_type_hints(self.handler).get("given")

    async def respond(
        self, process: WorkerProcess, threads: CapacityLimiter, request: Request
    ) -> Response:
        visit = begin(process, request)
        try:
            visit.fields = await read_fields(request)
            if not identify(visit):
                return visit.go_to(place("sign-in", back=visit.here))
            work = partial(self._act if self.role else self._call, visit)
            response = await to_thread.run_sync(work, limiter=threads, abandon_on_cancel=True)
            assert response
        except Exception as error:
            return error_page(visit, error)
        return response

    def _call(self, visit: Visit) -> Response | None:
        arguments = dict(visit.request.path_params)
        if not all(part.isprintable() for part in arguments.values()):
            raise NotFound("the path holds a character that no name has")
        if self.given:
            try:
                arguments["given"] = msgspec.convert(visit.fields, self.given, strict=False)
            except msgspec.ValidationError as error:
                raise Mistake(f"a field is missing or wrong: {error}") from None
        return self.handler(visit, **arguments)

    def _act(self, visit: Visit) -> Response:
        assert self.role
        require_our_form(visit)
        visit.session.require(self.role)  # as its operation will, but before asking to confirm
        key = _key_of_sending(visit)
        visit.session = replace(visit.session, key=key)
        try:
            if response := self._call(visit):
                return response
        except (Conflict, Mistake):  # which a second sending may well meet
            if actions.with_key(visit.session, key) is None:
                raise
        action = actions.with_key(visit.session, key)
        if action and action.run_id:
            return visit.go_to(place("runs", action.run_id))
        return visit.go_to(with_query(visit.here, done=key))


def begin(process: WorkerProcess, request: Request) -> Visit:
    session = replace(process.session, actor="", interface="console", role="read-only")
    return Visit(process, request, session)


def identify(visit: Visit) -> bool:
    """Give the visit its person, and say whether there is one. Raise if the console is off."""
    callers, proxy, request = visit.process.callers, visit.process.console.proxy, visit.request
    if not (callers.tokens or proxy):
        raise NotFound("the console is off, as the config has no [api.tokens] or [console] proxy")
    cookie = request.cookies.get(access.COOKIE, "")
    if person := access.by_proxy(proxy, request.headers) or access.by_cookie(callers, cookie):
        visit.person = person
        visit.session = replace(visit.session, actor=person.name, role=person.role)
    return person is not None


async def read_fields(request: Request) -> dict[str, str]:
    """The fields that are not blank, without the spaces that phones and pasting add."""
    text = request.url.query
    if request.method == "POST":
        text = (await read_body(request, LARGEST_BODY)).decode(errors="replace")
    return {name: value.strip() for name, value in parse_qsl(text) if value.strip()}


def require_our_form(visit: Visit) -> None:
    if not (visit.person and visit.person.read("form", visit.fields.get("form", ""))):
        raise HTTPException(403, "this form has expired, or is not ours; load its page again")


def error_page(visit: Visit, error: Exception) -> Response:
    status, message = explain(visit.request, error)
    response = visit.render("error", status, status=status, message=message)
    if isinstance(error, HTTPException):
        response.headers.update(error.headers or {})
    return response


def _key_of_sending(visit: Visit) -> str:
    """The same for a form that is sent twice, and not for one that is filled in again."""
    sent = [visit.request.scope["path"], visit.fields]
    return hashlib.sha256(msgspec.json.encode(sent, order="sorted")).hexdigest()[:32]
