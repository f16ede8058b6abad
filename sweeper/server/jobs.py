"""The API's routes for jobs, their failing units and their refused events."""

from typing import Annotated

import msgspec
from msgspec import Meta

from sweeper.server.routing import ApiRoute, Call
from sweeper.server.schemas import Id, Input, Limit, LongId
from sweeper.service import jobs, quarantine, status, steering


class TrendQuery(Input):
    job: Id | None = None
    limit: Annotated[int, Meta(ge=1, le=200)] = 20


class FailingQuery(Input):
    job: Id | None = None
    limit: Limit = 50


class QuarantineQuery(FailingQuery):
    scope: Id | None = None
    search: Id | None = None
    discarded: bool = False
    offset: Annotated[int, Meta(ge=0, le=10**9)] = 0


class UnitsWanted(Input):
    scope: Id | None = None
    tenant: Id | None = None


class EventsWanted(Input):
    scope: Id | None = None
    event: LongId | None = None


class EventWanted(Input):
    event: LongId
    scope: Id | None = None


class Outlines(msgspec.Struct):
    jobs: list[jobs.Outline]


class Trends(msgspec.Struct):
    trends: dict[str, list[jobs.Point]]


class Counted(msgspec.Struct):
    count: int


async def list_jobs(call: Call) -> Outlines:
    """What each job in this worker's config does."""
    return Outlines(await call.run(jobs.outlines))


async def get_job(call: Call, name: str) -> jobs.JobDetail:
    """One job: what it does, its settings with secrets masked, and its status."""
    return await call.run(jobs.describe, name)


async def get_trends(call: Call, query: TrendQuery) -> Trends:
    """The outcome, work and backlog of each job's last runs, oldest first."""
    return Trends(await call.run(jobs.trends, query.job, query.limit))


async def list_failing(call: Call, query: FailingQuery) -> status.FailingUnits:
    """The units whose last try did not succeed."""
    return await call.run(status.failing_units, query.job, query.limit)


async def retry_units(call: Call, name: str, body: UnitsWanted) -> Counted:
    """Clear the backoff of failing units, so that the next pass tries them."""
    return Counted(await call.run(steering.retry, name, body.scope, body.tenant))


async def list_quarantine(call: Call, query: QuarantineQuery) -> quarantine.RefusedEvents:
    """The refused events, without their values."""
    return await call.run(quarantine.events, **msgspec.structs.asdict(query))


async def retry_events(call: Call, name: str, body: EventsWanted) -> Counted:
    """Have the next pass check refused events again: one, a scope's, or all."""
    return Counted(await call.run(quarantine.retry, name, body.scope, body.event))


async def discard_event(call: Call, name: str, body: EventWanted) -> Counted:
    """Stop reporting a refused event. It is never shipped."""
    return Counted(await call.run(quarantine.discard, name, body.scope, body.event))


ENDPOINTS = [
    ApiRoute("GET", "/api/jobs", list_jobs, "read-only"),
    ApiRoute("GET", "/api/jobs/{name}", get_job, "read-only"),
    ApiRoute("GET", "/api/trends", get_trends, "read-only"),
    ApiRoute("GET", "/api/failing", list_failing, "read-only"),
    ApiRoute("POST", "/api/jobs/{name}/retry", retry_units, "operator"),
    ApiRoute("GET", "/api/quarantine", list_quarantine, "read-only"),
    ApiRoute("POST", "/api/jobs/{name}/quarantine/retry", retry_events, "operator"),
    ApiRoute("POST", "/api/jobs/{name}/quarantine/discard", discard_event, "operator"),
]
