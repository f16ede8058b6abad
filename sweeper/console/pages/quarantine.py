"""The refused events, and the forms that retry and discard them."""

from typing import Annotated

import msgspec
from msgspec import Meta
from starlette.responses import Response

from sweeper.console.pages.overview import PAGE
from sweeper.console.routing import ConsoleRoute
from sweeper.console.visit import Visit
from sweeper.errors import Mistake
from sweeper.server.schemas import Id
from sweeper.service import jobs, quarantine


class Search(msgspec.Struct):
    job: Id | None = None
    search: Id | None = None
    discarded: bool = False
    offset: Annotated[int, Meta(ge=0, le=10**9)] = 0


class Event(msgspec.Struct):
    """Its scope and its id come as JSON, since a form changes the white space in a text."""

    event: str | None = None

    def key(self) -> tuple[str, str]:
        try:
            return msgspec.json.decode(self.event or "", type=tuple[str, str])
        except msgspec.DecodeError:
            raise Mistake("the form names no event") from None


def list_events(visit: Visit, given: Search) -> Response:
    query = msgspec.structs.asdict(given)
    found = quarantine.events(visit.session, scope=None, limit=PAGE, **query)
    return visit.render("quarantine", found=found, given=given, jobs=jobs.outlines(visit.session))


def retry(visit: Visit, name: str, given: Event) -> None:
    scope, event = given.key() if given.event else (None, None)
    quarantine.retry(visit.session, name, scope, event)


def discard(visit: Visit, name: str, given: Event) -> Response | None:
    if not visit.is_confirmed:
        return visit.render("ask/discard", event=quarantine.find(visit.session, name, *given.key()))
    quarantine.discard(visit.session, name, *given.key())
    return None


ROUTES = [
    ConsoleRoute("quarantine", list_events),
    ConsoleRoute("jobs/{name}/quarantine/retry", retry, "operator"),
    ConsoleRoute("jobs/{name}/quarantine/discard", discard, "operator"),
]
