"""The API's routes for an archive's lost objects and protected items."""

import msgspec

from sweeper.server.routing import ApiRoute, Call
from sweeper.server.schemas import Id, Input, Moment
from sweeper.service import archives
from sweeper.service.archives import Protection, Selection
from sweeper.service.types import Run


class ForgetWanted(Input):
    missing: bool = False
    run: Id | None = None
    keys: dict[str, list[str]] = msgspec.field(default_factory=dict)
    scope: Id | None = None
    since: Moment | None = None
    until: Moment | None = None
    dry_run: bool = False


class Protections(msgspec.Struct):
    protections: list[Protection]


async def forget(call: Call, name: str, body: ForgetWanted) -> Run:
    """Stop expecting objects that are gone. The status is 409 if the run did not succeed."""
    of_run = body.run and body.run.strip().upper()
    selection = Selection(of_run, body.keys, body.scope, body.since, body.until)
    shutdown = call.server.process.shutdown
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
    ApiRoute("POST", "/api/jobs/{name}/archive/forget", forget, "operator", (200, 409)),
    ApiRoute("GET", "/api/jobs/{name}/archive/protected", list_protected, "read-only"),
    ApiRoute("POST", "/api/jobs/{name}/archive/protected/clear", clear_protected, "operator"),
]
