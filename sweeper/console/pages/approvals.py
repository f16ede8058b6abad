"""The requests for approval, and the form that answers one."""

import msgspec
from starlette.responses import Response

from sweeper.console.pages.overview import PAGE, OfJob
from sweeper.console.routing import ConsoleRoute
from sweeper.console.visit import Visit
from sweeper.service import approvals, jobs
from sweeper.service.types import Answer


class Reply(msgspec.Struct):
    answer: Answer
    digest: str  # of the request that the page showed
    comment: str | None = None


def list_approvals(visit: Visit, given: OfJob) -> Response:
    live = approvals.history(visit.session, given.job, False, 1000)
    last = approvals.history(visit.session, given.job, True, PAGE)
    return visit.render("approvals", live=live, ended=[it for it in last if it.ended_at])


def approval(visit: Visit, approval_id: str) -> Response:
    record = approvals.find(visit.session, approval_id)
    is_overdue = record.approval.deadline <= visit.session.now()
    job = next((it for it in jobs.outlines(visit.session) if it.job == record.approval.job), None)
    return visit.render("approval", record=record, is_overdue=is_overdue, job=job)


def answer(visit: Visit, approval_id: str, given: Reply) -> None:
    approvals.answer(visit.session, approval_id, given.answer, given.comment, given.digest, None)


def withdraw(visit: Visit, approval_id: str) -> None:
    approvals.withdraw(visit.session, approval_id)


ROUTES = [
    ConsoleRoute("approvals", list_approvals),
    ConsoleRoute("approvals/{approval_id}", approval),
    ConsoleRoute("approvals/{approval_id}/answer", answer, "approver"),
    ConsoleRoute("approvals/{approval_id}/withdraw", withdraw, "operator"),
]
