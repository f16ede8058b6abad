"""Tenants, legal holds and the audit."""

from datetime import timedelta
from typing import Annotated, Literal

import msgspec
from msgspec import Meta
from starlette.responses import Response

from sweeper.console.pages.days import Days
from sweeper.console.pages.overview import PAGE
from sweeper.console.routing import ConsoleRoute
from sweeper.console.visit import Visit
from sweeper.server.routing import Csv
from sweeper.server.schemas import Id, LongId
from sweeper.service import audit, jobs, legal_holds, tenants

Reason = Annotated[str, Meta(max_length=1000)]

_PATIENCE = timedelta(seconds=20)  # for the batches that began before a hold


class TenantQuery(msgspec.Struct):
    id: LongId | None = None


class Hold(msgspec.Struct):
    on: Literal["tenant", "scope"]
    id: Id
    reason: Reason


class Release(msgspec.Struct):
    reason: Reason | None = None


class AuditQuery(Days):
    tenant: LongId | None = None
    scope: Id | None = None
    job: Id | None = None
    table: Id | None = None
    after: str | None = None

    def query(self) -> audit.Query:
        return audit.Query(self.tenant, self.scope, self.job, self.table, self.since, self.until)


def tenant(visit: Visit, given: TenantQuery) -> Response:
    if given.id:
        return visit.render("tenant", tenant=tenants.describe(visit.session, given.id, PAGE))
    lines = audit.newest(visit.session, audit.Query(), None, 4 * PAGE).lines
    return visit.render("tenants", lines=lines, holds=legal_holds.history(visit.session, False))


def list_holds(visit: Visit) -> Response:
    return visit.render("legal_holds", holds=legal_holds.history(visit.session, True)[::-1])


def add_hold(visit: Visit, given: Hold) -> Response | None:
    tenant, scope = (given.id, None) if given.on == "tenant" else (None, given.id)
    hold = legal_holds.add(visit.session, tenant, scope, given.reason)
    hold = legal_holds.wait(visit.session, hold, _PATIENCE, visit.process.shutdown)
    if hold.binding and not hold.warnings:
        return None
    return visit.render("hold_placed", 200 if hold.binding else 409, hold=hold)


def release_hold(visit: Visit, hold_id: str, given: Release) -> Response | None:
    if not visit.is_confirmed:
        return visit.render("ask/release", hold=legal_holds.find(visit.session, hold_id))
    legal_holds.release(visit.session, hold_id, given.reason)
    return None


def list_audit(visit: Visit, given: AuditQuery) -> Response:
    page = audit.newest(visit.session, given.query(), given.after, PAGE)
    return visit.render("audit", page=page, jobs=jobs.outlines(visit.session))


def audit_csv(visit: Visit, given: AuditQuery) -> Response:
    return Csv("audit.csv", audit.as_csv(audit.lines(visit.session, given.query())))


ROUTES = [
    ConsoleRoute("tenants", tenant),
    ConsoleRoute("legal-holds", list_holds),
    ConsoleRoute("legal-holds/add", add_hold, "operator"),
    ConsoleRoute("legal-holds/{hold_id}/release", release_hold, "operator"),
    ConsoleRoute("audit", list_audit),
    ConsoleRoute("audit.csv", audit_csv),
]
