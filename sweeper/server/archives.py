"""The API's routes for a job's archive."""

from dataclasses import replace

import msgspec

from sweeper.server.routing import ApiRoute, Call
from sweeper.server.schemas import Id, Input, KeyHeader, Limit, LongId, Moment
from sweeper.service import archives, restores
from sweeper.service.archives import Audit, Objects, Protection, Selection
from sweeper.service.requests import check_key
from sweeper.service.types import Run


class ObjectFilter(Input):
    run: Id | None = None
    scope: Id | None = None
    since: Moment | None = None
    until: Moment | None = None

    def selection(self) -> Selection:
        run = self.run and self.run.strip().upper()
        return Selection(run, {}, self.scope, self.since, self.until)


class ObjectQuery(ObjectFilter):
    before: LongId | None = None
    limit: Limit = 50


class ItemFilter(ObjectFilter):
    keys: dict[str, list[str]] = msgspec.field(default_factory=dict)

    def selection(self) -> Selection:
        return replace(super().selection(), keys=self.keys)


class ForgetWanted(ItemFilter):
    missing: bool = False
    dry_run: bool = False


class RestoreWanted(ItemFilter):
    tenant: Id | None = None
    all: bool = False
    dry_run: bool = False


class Protections(msgspec.Struct):
    protections: list[Protection]


async def list_objects(call: Call, name: str, query: ObjectQuery) -> Objects:
    """The archive's objects as the state has them, newest first. Any page may be short."""
    return await call.run(archives.recorded, name, query.selection(), query.before, query.limit)


async def verify(call: Call, name: str, body: ItemFilter) -> Audit:
    """Read objects and manifests again. The status is 409 if any is damaged or missing."""
    audit = await call.run(archives.verify, name, body.selection())
    call.status = 409 if audit.error_count else 200
    return audit


async def restore(call: Call, name: str, headers: KeyHeader, body: RestoreWanted) -> Run:
    """Start a restore in this worker. The status is 200 if its run has ended, and 202 if not."""
    selection, process = replace(body.selection(), tenant=body.tenant), call.server.process
    archives.require_choice(selection, body.all)
    check_key(headers.key)
    call.session = replace(call.session, key=headers.key and f"restore {name} {headers.key}")
    run = await call.run(
        restores.start, name, selection, body.dry_run, process.restores, process.shutdown
    )
    call.status = 200 if run.finished else 202
    return run


async def forget(call: Call, name: str, body: ForgetWanted) -> Run:
    """Stop expecting objects that are gone. The status is 409 if the run did not succeed."""
    selection, shutdown = body.selection(), call.server.process.shutdown
    run = await call.run(archives.forget, name, selection, body.missing, body.dry_run, shutdown)
    call.status = 200 if run.outcome in ("ok", "planned") else 409
    return run


async def list_protected(call: Call, name: str) -> Protections:
    """What restores have shielded from the job, and until when."""
    return Protections(await call.run(archives.protected, name))


async def clear_protected(call: Call, name: str, body: Input) -> Protections:
    """Let the job take restored items again. It gives the protections that it ended."""
    return Protections(await call.run(archives.clear_protected, name))


ENDPOINTS = [
    ApiRoute("GET", "/api/jobs/{name}/archive", list_objects, "read-only"),
    ApiRoute("POST", "/api/jobs/{name}/archive/verify", verify, "operator", (200, 409)),
    ApiRoute("POST", "/api/jobs/{name}/archive/restore", restore, "operator", (200, 202)),
    ApiRoute("POST", "/api/jobs/{name}/archive/forget", forget, "operator", (200, 409)),
    ApiRoute("GET", "/api/jobs/{name}/archive/protected", list_protected, "read-only"),
    ApiRoute("POST", "/api/jobs/{name}/archive/protected/clear", clear_protected, "operator"),
]
