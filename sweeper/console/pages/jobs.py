"""One job's page, and the forms that steer a job or all of them."""

from typing import Annotated

import msgspec
from msgspec import Meta
from starlette.responses import Response

from sweeper.config.duration import period
from sweeper.console.routing import ConsoleRoute
from sweeper.console.visit import Visit
from sweeper.errors import Mistake
from sweeper.server.schemas import Id, Time
from sweeper.service import jobs, requests, runs, status, steering

_CHARTED_RUNS = 60
_LISTED = 10


class Owner(msgspec.Struct):
    scope: Id | None = None
    tenant: Id | None = None


class Target(Owner):
    job: Id | None = None
    deletes: bool = False
    all: bool = False
    reason: Annotated[str, Meta(max_length=1000)] | None = None
    length: Time | None = None

    def subject(self) -> steering.Subject:
        return steering.subject(self.job, self.scope, self.tenant, self.deletes, self.all)


class Listed(Target):
    """A listed pause comes as JSON, since a form changes the white space in an id."""

    pause: str | None = None

    def subject(self) -> steering.Subject:
        if self.pause is None:
            return super().subject()
        try:
            return msgspec.json.decode(self.pause, type=steering.Subject)
        except msgspec.DecodeError:
            raise Mistake("the form names no pause") from None


def job(visit: Visit, name: str) -> Response:
    session = visit.session
    return visit.render(
        "job",
        name=name,
        job=jobs.describe(session, name),
        points=jobs.trends(session, name, _CHARTED_RUNS)[name],
        page=runs.history(session, job=name, limit=_LISTED, summary=True),
    )


def failing(visit: Visit, name: str) -> Response:
    return visit.render(
        "failing", name=name, failing=status.failing_units(visit.session, name, 1000)
    )


def preview(visit: Visit, name: str, given: Owner) -> None:
    requests.submit(
        visit.session, name, requests.PassOptions(True, given.scope, given.tenant), None
    )


def run(visit: Visit, name: str, given: Owner) -> Response | None:
    if not visit.is_confirmed:
        detail = jobs.describe(visit.session, name)
        return visit.render("ask/run", name=name, job=detail, given=given)
    options = requests.PassOptions(False, given.scope, given.tenant)
    requests.submit(visit.session, name, options, None)
    return None


def retry(visit: Visit, name: str, given: Owner) -> None:
    steering.retry(visit.session, name, given.scope, given.tenant)


def pause(visit: Visit, given: Target) -> Response | None:
    if not visit.is_confirmed:
        return visit.render("ask/pause", subject=given.subject())
    length = period("length", given.length) if given.length else None
    steering.pause(visit.session, given.subject(), given.reason, length)
    return None


def resume(visit: Visit, given: Listed) -> None:
    steering.resume(visit.session, given.subject())


ROUTES = [
    ConsoleRoute("jobs/{name}", job),
    ConsoleRoute("jobs/{name}/failing", failing),
    ConsoleRoute("jobs/{name}/preview", preview, "operator"),
    ConsoleRoute("jobs/{name}/run", run, "operator"),
    ConsoleRoute("jobs/{name}/retry", retry, "operator"),
    ConsoleRoute("pause", pause, "operator"),
    ConsoleRoute("resume", resume, "operator"),
]
