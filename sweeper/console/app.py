"""The console as an application, in front of the worker's other routes."""

from functools import partial
from pathlib import Path

from anyio import CapacityLimiter
from starlette.applications import Starlette
from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import BaseRoute, Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from sweeper.console import signing_in
from sweeper.console.access import FailedSignIns
from sweeper.console.pages import (
    approvals,
    archives,
    erasures,
    jobs,
    overview,
    quarantine,
    runs,
    tenants,
)
from sweeper.console.routing import begin, error_page
from sweeper.console.visit import ROOT
from sweeper.service.worker import WorkerProcess

_PAGES = overview, jobs, runs, approvals, quarantine, archives, tenants, erasures, signing_in
ROUTES = [route for module in _PAGES for route in module.ROUTES]

_STATIC = f"{ROOT}static"
_THREADS = 8  # apart from the API's, so that people cannot crowd out deploys
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self';"
        " connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
}


class Console:
    """Serves `/` and `/ui/`, with or without the path prefix, and leaves the rest to `others`."""

    def __init__(self, process: WorkerProcess, others: ASGIApp) -> None:
        self._process = process
        self._others = others
        self._pages = Starlette(
            routes=_routes(process), exception_handlers={HTTPException: self._refuse}
        )
        self._pages.router.redirect_slashes = False  # it would drop the prefix

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        prefix = self._process.console.prefix
        # Some proxies take the prefix off, and some leave it on.
        for path in (scope["path"].removeprefix(prefix), scope["path"]):
            if path.startswith(ROOT):
                await self._pages({**scope, "path": path}, receive, partial(_send, send, path))
                return
            if path in ("", "/", ROOT.rstrip("/")):
                await RedirectResponse(prefix + ROOT, 302)(scope, receive, send)
                return
        await self._others(scope, receive, send)

    def _refuse(self, request: Request, error: Exception) -> Response:
        unknown = HTTPException(getattr(error, "status_code", 404), "there is no such page")
        return error_page(begin(self._process, request), unknown)


def _routes(process: WorkerProcess) -> list[BaseRoute]:
    threads = CapacityLimiter(_THREADS)
    sign_in = partial(signing_in.sign_in, process, FailedSignIns())
    return [
        Mount(_STATIC, StaticFiles(directory=Path(__file__).with_name("static"))),
        Route(f"{ROOT}sign-in", sign_in, methods=["GET", "POST"]),
        *(
            Route(ROOT + it.path, partial(it.respond, process, threads), methods=[it.method])
            for it in ROUTES
        ),
    ]


async def _send(send: Send, path: str, message: Message) -> None:
    if message["type"] == "http.response.start":
        caching = "no-cache" if path.startswith(_STATIC) else "no-store"
        MutableHeaders(scope=message).update(_HEADERS | {"Cache-Control": caching})
    await send(message)
