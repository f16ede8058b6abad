"""The API's routes for legal holds, the audit and tenants."""

from typing import Annotated

import anyio
import msgspec
from msgspec import Meta

from sweeper.server.routing import ApiRoute, Call, Csv
from sweeper.server.schemas import Id, Input, Limit, Moment, Time, WaitQuery
from sweeper.service import audit, legal_holds, tenants
from sweeper.service.legal_holds import LegalHold, Placed

_POLL_SECONDS = 0.2

Reason = Annotated[str, Meta(max_length=1000)]


class HoldWait(WaitQuery):
    wait: Time | None = "30s"


class LegalHoldWanted(Input):
    reason: Reason
    tenant: Id | None = None
    scope: Id | None = None


class Release(Input):
    reason: Reason | None = None


class LegalHoldQuery(Input):
    all: bool = False


class LegalHolds(msgspec.Struct):
    legal_holds: list[LegalHold]


class AuditFilter(Input):
    tenant: Id | None = None
    scope: Id | None = None
    job: Id | None = None
    table: Id | None = None
    since: Moment | None = None
    until: Moment | None = None

    def query(self) -> audit.Query:
        return audit.Query(self.tenant, self.scope, self.job, self.table, self.since, self.until)


class AuditQuery(AuditFilter):
    newest_first: bool = False
    after: str | None = None
    limit: Limit = 1000


class TenantQuery(Input):
    id: Id  # not in the path: it may hold slashes
    limit: Limit = 50


async def add_legal_hold(call: Call, query: HoldWait, body: LegalHoldWanted) -> Placed:
    """Place a hold. The status is 200 once it binds. At 409 it is only stored: send this again."""
    timeout = query.timeout()
    hold = await call.run(legal_holds.add, body.tenant, body.scope, body.reason)
    batches = await call.run(legal_holds.open_batches)
    hold = await call.run(legal_holds.progress, hold, batches)
    with anyio.move_on_after(timeout.total_seconds()):
        while not (hold.binding or hold.ignored_by or call.server.process.shutdown.is_set()):
            await anyio.sleep(_POLL_SECONDS)
            hold = await call.run_at_low_priority(legal_holds.progress, hold, batches)
    call.status = 200 if hold.binding else 409
    return hold


async def list_legal_holds(call: Call, query: LegalHoldQuery) -> LegalHolds:
    """The legal holds in force, oldest first. With `all`, the released ones too."""
    return LegalHolds(await call.run(legal_holds.history, query.all))


async def release_legal_hold(call: Call, hold_id: str, body: Release) -> LegalHold:
    """End a legal hold. Its record stays."""
    return await call.run(legal_holds.release, hold_id, body.reason)


async def get_audit(call: Call, query: AuditQuery) -> audit.AuditPage:
    """What was destroyed or restored, oldest run first. Newest first, any page may be short."""
    read = audit.newest if query.newest_first else audit.page
    return await call.run(read, query.query(), query.after, query.limit)


async def get_audit_csv(call: Call, query: AuditFilter) -> Csv:
    """All those lines, as `sweeper audit --csv` prints them."""
    return Csv("audit.csv", audit.as_csv(await call.run(audit.lines, query.query())))


async def get_tenant(call: Call, query: TenantQuery) -> tenants.Tenant:
    """All that is stored about one tenant."""
    return await call.run(tenants.describe, query.id, query.limit)


ENDPOINTS = [
    ApiRoute("GET", "/api/legal-holds", list_legal_holds, "read-only"),
    ApiRoute("POST", "/api/legal-holds", add_legal_hold, "operator", (200, 409)),
    ApiRoute("POST", "/api/legal-holds/{hold_id}/release", release_legal_hold, "operator"),
    ApiRoute("GET", "/api/audit", get_audit, "read-only"),
    ApiRoute("GET", "/api/audit.csv", get_audit_csv, "read-only"),
    ApiRoute("GET", "/api/tenant", get_tenant, "read-only"),
]
