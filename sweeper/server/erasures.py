"""The API's handlers for erasure. A subject's key is only ever in a body, which is not logged."""

from typing import Annotated

import msgspec
from msgspec import Meta

from sweeper.server.routing import ApiRoute, Call
from sweeper.server.schemas import Id, Input, Limit
from sweeper.service import erasures, tasks
from sweeper.service.tasks import Task
from sweeper.service.types import Run


class ErasureWanted(Input):
    key: dict[str, str | int]
    scope: Id | None = None
    rows: Annotated[int, Meta(ge=1, le=10**9)] = 1
    reference: str | None = None
    dry_run: bool = False


class ErasureAccepted(msgspec.Struct):
    request: Task | None  # a dry run stores none
    run: Run | None


class ErasureQuery(Input):
    job: Id | None = None
    limit: Limit = 50


class Erasures(msgspec.Struct):
    erasures: list[Task]


async def erase(call: Call, name: str, body: ErasureWanted) -> ErasureAccepted:
    """Store a request to erase a subject, with the status 202. A dry run gives its plan and 200."""
    key = {column: str(value) for column, value in body.key.items()}
    subject = erasures.Subject(key, body.scope, body.rows)
    if body.dry_run:
        return ErasureAccepted(None, await call.run(erasures.plan, name, subject))
    submitted = await call.run(erasures.submit, name, subject, body.reference)
    call.status = 202
    return ErasureAccepted(submitted.request, submitted.run)


async def list_erasures(call: Call, query: ErasureQuery) -> Erasures:
    """The pending requests for erasure, and then the others, newest first."""
    return Erasures(await call.run(tasks.history, query.job, query.limit))


async def get_erasure(call: Call, request_id: str) -> Task:
    """One request for erasure, with its receipt."""
    return await call.run(tasks.find, request_id)


async def cancel_erasure(call: Call, request_id: str) -> Task:
    """End a pending request. What it has erased stays erased."""
    return await call.run(tasks.cancel, request_id)


ENDPOINTS = [
    ApiRoute("POST", "/api/jobs/{name}/erasures", erase, "operator", (200, 202)),
    ApiRoute("GET", "/api/erasures", list_erasures, "read-only"),
    ApiRoute("GET", "/api/erasures/{request_id}", get_erasure, "read-only"),
    ApiRoute("POST", "/api/erasures/{request_id}/cancel", cancel_erasure, "operator"),
]
