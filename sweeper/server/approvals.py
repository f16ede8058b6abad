"""The API's handlers for approvals."""

from typing import Annotated

import msgspec
from msgspec import Meta

from sweeper.engine import steering
from sweeper.engine.approvals import decisions
from sweeper.engine.approvals.decisions import Answered, Reply
from sweeper.server.routing import Call, Id, Input, Keyed
from sweeper.state import approvals
from sweeper.state.approvals import Answer, Approval, Record


class ApprovalFilter(Input):
    job: Id | None = None
    all: bool = False
    limit: Annotated[int, Meta(ge=1, le=1000)] = 50


class Approvals(msgspec.Struct):
    approvals: list[Approval]


class Remarks(Input):
    comment: str | None = None
    digest: str | None = None


async def list_approvals(call: Call, query: ApprovalFilter) -> Approvals:
    """The live approvals, newest first. With `all`, those that have ended too."""
    await call.read(lambda tx: steering.check_job(tx, query.job))
    found = await call.read(lambda tx: approvals.history(tx, query.job, query.all, query.limit))
    return Approvals(found)


async def get_approval(call: Call, approval_id: str) -> Record:
    """One approval, with every attempt to answer it."""
    return await call.read(lambda tx: approvals.record(tx, approval_id))


async def approve(call: Call, approval_id: str, headers: Keyed, body: Remarks) -> Answered:
    """Let a blocked deletion go ahead. The status is 409 for a conflict or a refusal."""
    return await _answer(call, approval_id, "approve", headers, body)


async def reject(call: Call, approval_id: str, headers: Keyed, body: Remarks) -> Answered:
    """Turn down a blocked deletion. The status is 409 for a conflict or a refusal."""
    return await _answer(call, approval_id, "reject", headers, body)


async def _answer(
    call: Call, approval_id: str, answer: Answer, headers: Keyed, body: Remarks
) -> Answered:
    reply = Reply(
        answer=answer,
        actor=call.actor,
        channel="api",
        comment=body.comment,
        digest=body.digest,
        idempotency_key=headers.key,
    )
    answered = await call.write(lambda tx: decisions.answer(tx, approval_id, reply))
    call.status = 200 if answered.attempt.stands else 409
    return answered
