"""The list of runs, and one run's page."""

import msgspec
from starlette.responses import Response

from sweeper.console.pages.archives import previewed, restorable
from sweeper.console.pages.overview import PAGE, OfJob
from sweeper.console.routing import ConsoleRoute
from sweeper.console.visit import Visit
from sweeper.service import jobs, runs, steering
from sweeper.service.types import Outcome

_TREE = 100  # runs


class RunQuery(OfJob):
    outcome: Outcome | None = None


def list_runs(visit: Visit, given: RunQuery) -> Response:
    page = runs.history(visit.session, **msgspec.structs.asdict(given), limit=PAGE, summary=True)
    outlines = jobs.outlines(visit.session)
    return visit.render("runs", page=page, jobs=outlines, outcomes=runs.OUTCOMES)


def run(visit: Visit, run_id: str) -> Response:
    found = runs.find(visit.session, run_id)
    tree = runs.tree(visit.session, found.id, _TREE)
    restore = previewed(visit, found.id)
    return visit.render("run", run=found, tree=tree, restore=restore, count=restorable(found))


def cancel(visit: Visit, run_id: str) -> None:
    steering.cancel(visit.session, run_id)


ROUTES = [
    ConsoleRoute("runs", list_runs),
    ConsoleRoute("runs/{run_id}", run),
    ConsoleRoute("runs/{run_id}/cancel", cancel, "operator"),
]
