"""The archives, and the forms that verify one and restore from it."""

from concurrent.futures import wait
from dataclasses import replace
from functools import partial

import msgspec
from starlette.responses import Response

from sweeper import background
from sweeper.console.pages.days import Days
from sweeper.console.pages.overview import PAGE
from sweeper.console.routing import ConsoleRoute
from sweeper.console.visit import Visit, place
from sweeper.errors import Mistake
from sweeper.server.schemas import Id, LongId
from sweeper.service import archives, jobs, restores, runs
from sweeper.service.archives import Selection
from sweeper.service.types import Run

_PATIENCE = 20  # seconds, after which a verification goes on without the person


class Choice(Days):
    run: Id | None = None
    scope: Id | None = None
    tenant: Id | None = None
    keys: LongId | None = None  # COLUMN=VALUE, one on each line
    all: bool = False
    before: LongId | None = None

    def selection(self) -> Selection:
        lines = [line.strip() for line in (self.keys or "").splitlines()]
        keys, run = archives.parse_keys(filter(None, lines)), self.run and self.run.upper()
        return Selection(run, keys, self.scope, self.since, self.until, tenant=self.tenant)


def list_archives(visit: Visit) -> Response:
    session = visit.session
    newest = [
        (job, archives.recorded(session, job.job, Selection(), None, 1).objects)
        for job in jobs.outlines(session)
        if job.archive
    ]
    return visit.render("archives", archives=newest)


def archive(visit: Visit, name: str, given: Choice) -> Response:
    page = archives.recorded(visit.session, name, given.selection(), given.before, PAGE)
    return visit.render(
        "archive",
        name=name,
        job=jobs.describe(visit.session, name),
        page=page,
        owners_label=archives.OWNERS,
    )


def verify(visit: Visit, name: str) -> Response | None:
    verifying = background.start(partial(archives.verify, visit.session, name, Selection()))
    if not wait([verifying], _PATIENCE).done:
        return visit.render("verifying", 202, name=name)
    verifying.result()
    return None


def preview(visit: Visit, name: str, given: Choice) -> Response:
    """The choice goes to the preview's page signed, so that a restore is of what that shows."""
    assert visit.person
    selection = given.selection()
    if given.all != (selection == Selection()):
        raise Mistake("say which items to restore, or else choose the whole archive; not both")
    run = _start(visit, name, selection, plan=True)
    signed = visit.person.sign(f"restore {run.id}", msgspec.to_builtins(given))
    return visit.go_to(place("runs", run.id, choice=signed))


def previewed(visit: Visit, run_id: str) -> Choice | None:
    """What this person chose for the preview with this id, if the request says."""
    assert visit.person
    choice = visit.person.read(f"restore {run_id}", visit.fields.get("choice", ""))
    return msgspec.convert(choice, Choice) if choice else None


def restorable(plan: Run) -> int | None:
    """How many items a preview found, or None unless it looked at all that were selected."""
    is_whole = plan.outcome in ("planned", "partial") and not plan.more
    return (plan.report or {}).get("restorable") if is_whole else None


def restore(visit: Visit, run_id: str) -> None:
    plan, choice = runs.find(visit.session, run_id), previewed(visit, run_id)
    if choice is None or not restorable(plan):
        raise Mistake("a restore needs a finished preview of your own; make one again")
    _start(visit, plan.job, _as_of(visit, plan, choice.selection()), plan=False)


def _as_of(visit: Visit, plan: Run, selection: Selection) -> Selection:
    """The selection, without what has been archived since its preview."""
    newest = archives.recorded(visit.session, plan.job, selection, None, 1).objects
    if newest and plan.finished_at and newest[0].archived_at > plan.finished_at:
        return replace(selection, until=plan.finished_at)
    return selection


def _start(visit: Visit, job: str, selection: Selection, plan: bool) -> Run:
    process = visit.process
    return restores.start(visit.session, job, selection, plan, process.restores, process.shutdown)


ROUTES = [
    ConsoleRoute("archives", list_archives),
    ConsoleRoute("jobs/{name}/archive", archive),
    ConsoleRoute("jobs/{name}/archive/verify", verify, "operator"),
    ConsoleRoute("jobs/{name}/archive/preview", preview, "operator"),
    ConsoleRoute("runs/{run_id}/restore", restore, "operator"),
]
