"""Decides and ends approvals, always under the job's lock.

One transaction records the decision, ends its incident and queues the run that continues the work.
Workers act on those rows afterwards, so a crash in between loses nothing.
"""

import re
from datetime import datetime
from typing import Final

import msgspec

from sweeper.engine.job import Job
from sweeper.engine.requests import Request, check_key
from sweeper.errors import Mistake
from sweeper.ids import ulid
from sweeper.plain import instant
from sweeper.redaction import redact
from sweeper.state import approvals, incidents, jobs, runs, workers
from sweeper.state.approvals import Answer, Approval, Attempt, Result, Status
from sweeper.state.database import Tx
from sweeper.state.runs import Run

INCIDENT: Final = "blocked"
LONGEST_COMMENT = 1000
_PAST: dict[Answer, Status] = {"approve": "approved", "reject": "rejected"}


class Reply(msgspec.Struct, kw_only=True, frozen=True):
    """A person's answer. With a `digest` it counts only for the plan that they read."""

    answer: Answer
    actor: str
    channel: str
    comment: str | None = None
    digest: str | None = None
    idempotency_key: str | None = None

    def __post_init__(self) -> None:
        check_key(self.idempotency_key)
        comment = self.comment or ""
        if len(comment) > LONGEST_COMMENT or re.search("[\0\ud800-\udfff]", comment):
            raise Mistake(
                f"a comment is at most {LONGEST_COMMENT} characters of UTF-8, without NUL"
            )
        if self.digest is not None and not re.fullmatch("[0-9a-f]{1,64}", self.digest):
            raise Mistake("a digest is lower-case hex, as `sweeper approvals ID` shows it")


class Answered(msgspec.Struct):
    """The result of an attempt to answer a request."""

    attempt: Attempt
    approval: Approval
    waiting: bool  # its continuation has yet to start
    served: bool  # some live worker serves the job
    held_until: datetime | None = None  # when the job's `hours` next let a worker start it


def answer(tx: Tx, abbreviation: str, reply: Reply) -> Answered:
    """Record an answer. The first one wins; a later one is logged too, and does not raise."""
    found = approvals.find(tx, abbreviation)
    job = jobs.lock(tx, found.job)
    approval = approvals.lock(tx, found.id)
    reply = msgspec.structs.replace(reply, comment=reply.comment and redact(reply.comment))
    ignored = _why_ignored(tx, approval, reply)
    if ignored is None:
        _decide(tx, approval, reply.answer, reply.actor, reply.channel, reply.comment)
    result, message = ignored or ("accepted", decision(approval))
    attempt = Attempt(
        **msgspec.structs.asdict(reply),
        id=ulid(tx.now),
        approval_id=approval.id,
        job=approval.job,
        at=tx.now,
        result=result,
        message=message,
    )
    approvals.log(tx, attempt)
    served = any(approval.job in worker.jobs for worker in workers.alive(tx))
    waiting, start = bool(_queued_continuation(tx, approval)), job.free_from(tx.now, tx.now)
    return Answered(attempt, approval, waiting, served, start if start > tx.now else None)


def decision(approval: Approval) -> str:
    """Say who decided the request, how and when."""
    assert approval.answer and approval.decided_at
    who = f"by {approval.decided_by}" if approval.decided_by else "by default"
    return f"{_PAST[approval.answer]} {who} ({approval.channel}) at {instant(approval.decided_at)}"


def should_expire(approval: Approval, job: Job, now: datetime) -> bool:
    overdue = approval.status == "open" and approval.deadline <= now
    return overdue or approval.settings != job.digest


def expire(tx: Tx, job: Job) -> None:
    """End or decide requests that are overdue or whose settings changed. Needs the job's lease."""
    for seen in approvals.live(tx, job.name):
        # Lock only those that expire. A finishing pass locks an approval and then its queued run,
        # which our caller may have locked already, and that would deadlock.
        if not should_expire(seen, job, tx.now):
            continue
        approval = approvals.lock(tx, seen.id)
        if approval.status not in approvals.LIVE:
            continue
        if approval.settings != job.digest:
            end(tx, approval, "cancelled", "the job's settings changed")
        elif approval.default:
            _decide(tx, approval, approval.default, None, "timeout", None)
        else:
            end(tx, approval, "expired", "nobody answered by its deadline")


def end(tx: Tx, approval: Approval, status: Status, why: str) -> None:
    """End a request, with its incident and any run that it has queued."""
    approval.status, approval.ended_at, approval.ending = status, tx.now, why
    approvals.save(tx, approval)
    incidents.end(
        tx, approval.job, INCIDENT, approval.id, f"approval {approval.id} is {status}: {why}"
    )
    if waiting := _queued_continuation(tx, approval):
        runs.end(tx, waiting, "interrupted", f"its approval is {status}: {why}")


def withdraw(tx: Tx, abbreviation: str, why: str) -> bool:
    """Take back a request or its answer. A pass that works under it gets no further batch."""
    found = approvals.find(tx, abbreviation)
    jobs.lock(tx, found.job)
    approval = approvals.lock(tx, found.id)
    if in_force := approval.status in (*approvals.LIVE, "rejected"):
        was_approved = approval.status == "approved"
        end(tx, approval, "withdrawn", why)
        if was_approved:
            _cancel_overlapping(tx, approval)
    return in_force


def continuation(tx: Tx, run: Run) -> Run:
    """Link a run to the approval in force. A manual run takes over that approval's queued run."""
    approval = approvals.latest(tx, run.job, run.scope, run.tenant)
    if approval is None or approval.status != "approved":
        return run
    if run.trigger == "manual" and (waiting := _queued_continuation(tx, approval)):
        return msgspec.structs.replace(
            waiting, shard=run.shard, shards=run.shards, parent=run.parent
        )
    # Whoever requested a run through the queue has its root key already, so that must stay.
    if run.trigger in ("manual", "schedule") and run.root_request_key == run.id:
        run.root_request_key, run.caused_by = approval.root_request_key, approval.run_id
    return run


def _why_ignored(tx: Tx, approval: Approval, reply: Reply) -> tuple[Result, str] | None:
    """Why the reply decides nothing, or None if it does."""
    key = reply.idempotency_key
    bound = approvals.bound_to(tx, approval.job, key) if key else None
    if bound and (bound.approval_id, bound.answer) != (approval.id, reply.answer):
        said = f"{bound.actor}'s answer to {bound.answer} {bound.approval_id}"
        return "conflict", f"the idempotency key already stands for {said}"
    if reply.digest not in (None, approval.digest):
        return "refused", f"the digest is stale; this request's is {approval.digest}"
    if approval.status in ("cancelled", "expired", "withdrawn"):
        return "refused", f"it is {approval.status}: {approval.ending}"
    if approval.decided_by:
        result: Result = "adopted" if approval.answer == reply.answer else "conflict"
        return result, f"it was already {decision(approval)}"
    if approval.answer or approval.deadline <= tx.now:
        since = f", and it was {decision(approval)}" if approval.answer else ""
        return "refused", f"its deadline passed at {instant(approval.deadline)}{since}"
    return None


def _decide(
    tx: Tx, approval: Approval, answer: Answer, actor: str | None, channel: str, comment: str | None
) -> None:
    approval.status, approval.answer, approval.comment = _PAST[answer], answer, comment
    approval.decided_by, approval.decided_at, approval.channel = actor, tx.now, channel
    if answer == "reject":
        end(tx, approval, "rejected", decision(approval))
        if actor:
            _cancel_overlapping(tx, approval)
        return
    request = Request(
        trigger="approval",
        actor=actor or channel,
        scope=approval.scope,
        tenant=approval.tenant,
        root_request_key=approval.root_request_key,
        caused_by=approval.run_id,
    )
    approval.continuation = runs.add(tx, request.run(jobs.lock(tx, approval.job), tx.now)).id
    approvals.save(tx, approval)
    said = f"approval {approval.id} was {decision(approval)}"
    incidents.end(tx, approval.job, INCIDENT, approval.id, said)


def _cancel_overlapping(tx: Tx, veto: Approval) -> None:
    """Cancel the requests with another `--scope` or `--tenant` that may cover the same rows."""
    for seen in approvals.live(tx, veto.job):
        pairs = (seen.scope, veto.scope), (seen.tenant, veto.tenant)
        if all(None in pair or pair[0] == pair[1] for pair in pairs):
            approval = approvals.lock(tx, seen.id)
            if approval.status in approvals.LIVE:
                end(tx, approval, "cancelled", f"the answer to {veto.id} was no")


def _queued_continuation(tx: Tx, approval: Approval) -> Run | None:
    run = runs.get(tx, approval.continuation, lock=True) if approval.continuation else None
    return run if run and run.outcome == "queued" else None
