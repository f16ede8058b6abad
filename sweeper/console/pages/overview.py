"""The first page, and the records of incidents and of who did what."""

import msgspec
from starlette.responses import Response

from sweeper.console.routing import ConsoleRoute
from sweeper.console.visit import Visit
from sweeper.server.schemas import Id
from sweeper.service import actions, incidents, jobs, status

PAGE = 50
_RECENT_RUNS = 12


class OfJob(msgspec.Struct):
    job: Id | None = None
    before: Id | None = None


def overview(visit: Visit) -> Response:
    session = visit.session
    trends = jobs.trends(session, None, _RECENT_RUNS)
    return visit.render("overview", view=status.overview(session), trends=trends)


def list_incidents(visit: Visit, given: OfJob) -> Response:
    found = incidents.history(visit.session, given.job, PAGE)
    return visit.render("incidents", incidents=found, jobs=jobs.outlines(visit.session))


def end_incident(visit: Visit, incident_id: str) -> None:
    incidents.end(visit.session, incident_id)


def activity(visit: Visit, given: OfJob) -> Response:
    page = actions.history(visit.session, given.job, given.before, PAGE)
    return visit.render("activity", page=page, jobs=jobs.outlines(visit.session))


ROUTES = [
    ConsoleRoute("", overview),
    ConsoleRoute("incidents", list_incidents),
    ConsoleRoute("incidents/{incident_id}/end", end_incident, "operator"),
    ConsoleRoute("activity", activity),
]
