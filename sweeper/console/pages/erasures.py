"""The requests for erasure. A subject's key is only ever in a form, never in an address."""

from typing import Annotated

import msgspec
from msgspec import Meta
from starlette.responses import Response

from sweeper.console.pages.overview import PAGE
from sweeper.console.routing import ConsoleRoute
from sweeper.console.visit import Visit
from sweeper.server.schemas import Id
from sweeper.service import erasures, jobs, tasks


class Wanted(msgspec.Struct):
    job: Id
    key: str  # COLUMN=VALUE, one on each line
    scope: Id | None = None
    rows: Annotated[int, Meta(ge=1, le=10**9)] = 1
    reference: str | None = None

    def subject(self) -> erasures.Subject:
        lines = [line.strip() for line in self.key.splitlines()]
        return erasures.Subject(erasures.parse_key(filter(None, lines)), self.scope, self.rows)


def list_erasures(visit: Visit) -> Response:
    erasers = [job for job in jobs.outlines(visit.session) if job.command == erasures.COMMAND]
    return visit.render("erasures", requests=tasks.history(visit.session, None, PAGE), jobs=erasers)


def erasure(visit: Visit, request_id: str) -> Response:
    return visit.render("erasure", request=tasks.find(visit.session, request_id))


def erase(visit: Visit, given: Wanted) -> Response | None:
    if not visit.is_confirmed:
        plan = erasures.plan(visit.session, given.job, given.subject())
        return visit.render("ask/erase", plan=plan, given=given)
    erasures.submit(visit.session, given.job, given.subject(), given.reference)
    return None


def cancel(visit: Visit, request_id: str) -> None:
    tasks.cancel(visit.session, request_id)


ROUTES = [
    ConsoleRoute("erasures", list_erasures),
    ConsoleRoute("erasures/add", erase, "operator"),
    ConsoleRoute("erasures/{request_id}", erasure),
    ConsoleRoute("erasures/{request_id}/cancel", cancel, "operator"),
]
