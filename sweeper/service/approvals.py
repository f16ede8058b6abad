"""Listing, answering and withdrawing approvals. An id may be cut to either end."""

from sweeper.engine.approvals import decisions
from sweeper.engine.approvals.decisions import Answered, Reply
from sweeper.engine.approvals.decisions import decision as decision
from sweeper.errors import Conflict
from sweeper.service.session import Session
from sweeper.state import approvals
from sweeper.state.approvals import Answer, Approval, Record


def history(session: Session, job: str | None, ended_too: bool, limit: int) -> list[Approval]:
    with session.read(job) as tx:
        return approvals.history(tx, job, ended_too, limit)


def find(session: Session, approval_id: str) -> Record:
    """One approval, with what it is for in detail and every attempt to answer it."""
    with session.read() as tx:
        return approvals.record(tx, approval_id)


def answer(
    session: Session,
    approval_id: str,
    answer: Answer,
    comment: str | None,
    digest: str | None,
    key: str | None,
) -> Answered:
    """Approve or reject. An answer that comes too late is recorded and returned, not raised."""
    reply = Reply(
        answer=answer,
        actor=session.actor,
        channel=session.interface,
        comment=comment,
        digest=digest,
        idempotency_key=key,
    )
    with session.write(role="approver") as tx:
        answered = decisions.answer(tx, approval_id, reply)
        approval, attempt = answered.approval, answered.attempt
        what = f"answered {answer} to request {approval.id} of {approval.job}"
        if attempt.result != "accepted":
            what += f", to no effect: {attempt.message}"
        session.record(tx, what, approval.job)
    return answered


def withdraw(session: Session, approval_id: str) -> None:
    """Take back a request for approval, or the answer to it."""
    with session.write() as tx:
        if not decisions.withdraw(tx, approval_id, f"withdrawn by {session.actor}"):
            status = approvals.find(tx, approval_id).status
            raise Conflict(f"it is {status} already, so nothing was withdrawn")
        approval = approvals.find(tx, approval_id)
        session.record(tx, f"withdrew request {approval.id} of {approval.job}", approval.job)
