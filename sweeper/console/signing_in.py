"""The pages that sign in with a token, and out again."""

import secrets
from typing import Any

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from sweeper.console import access
from sweeper.console.routing import ConsoleRoute, begin, error_page, identify, read_fields
from sweeper.console.visit import Visit, place
from sweeper.server.routing import matches_secret, token_named
from sweeper.service.worker import WorkerProcess
from sweeper.telemetry.logs import log

# The form repeats this cookie, which another site cannot read, and so cannot sign anyone in.
_FORM_COOKIE = "sweeper_sign_in"


async def sign_in(
    process: WorkerProcess, failures: access.FailedSignIns, request: Request
) -> Response:
    visit = begin(process, request)
    try:
        visit.fields = await read_fields(request)
        is_known = identify(visit)
        if request.method == "POST":
            return _check_token(visit, failures)
        if is_known:
            return visit.go_to(visit.fields.get("back", ""))
        if not process.callers.tokens:
            raise HTTPException(403, "open the console through its sign-in proxy")
        return _form(visit)
    except Exception as error:
        return error_page(visit, error)


def sign_out(visit: Visit) -> Response:
    response = visit.go_to(place("sign-in"))
    response.delete_cookie(access.COOKIE, **_cookie_options(visit))
    return response


def _check_token(visit: Visit, failures: access.FailedSignIns) -> Response:
    request, callers = visit.request, visit.process.callers
    address = request.client.host if request.client else ""
    failures.check(address)
    expected = request.cookies.get(_FORM_COOKIE)
    if not (expected and matches_secret(visit.fields.get("form", ""), expected)):
        return _form(visit, 403, "The form had expired, or cookies are blocked. Try again.")
    name = token_named(callers, visit.fields.get("token", ""))
    if name is None:
        failures.add(address)
        log.warning("console.sign_in_failed", address=address)
        return _form(visit, 403, "That is not one of this worker's tokens.")
    log.info("console.signed_in", actor=name, address=address)
    response = visit.go_to(visit.fields.get("back", ""))
    cookie, seconds = access.new_cookie(callers.tokens[name]), access.LIFETIME.total_seconds()
    response.set_cookie(access.COOKIE, cookie, int(seconds), **_cookie_options(visit))
    return response


def _form(visit: Visit, status: int = 200, problem: str | None = None) -> Response:
    form = visit.request.cookies.get(_FORM_COOKIE) or secrets.token_urlsafe(16)
    response = visit.render("sign_in", status, form=form, problem=problem)
    response.set_cookie(_FORM_COOKIE, form, **_cookie_options(visit))
    return response


def _cookie_options(visit: Visit) -> dict[str, Any]:
    """`Lax`, so that a link in a notification opens signed in."""
    request, url = visit.request, visit.process.console.root or ""
    is_https = url.startswith("https:") or "https" in request.headers.get("x-forwarded-proto", "")
    return {"path": visit.root, "secure": is_https, "httponly": True, "samesite": "lax"}


ROUTES = [ConsoleRoute("sign-out", sign_out, "read-only")]
