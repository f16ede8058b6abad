"""The API: its handlers, and the table from which its routes and its document are made."""

from contextlib import suppress
from datetime import datetime, timedelta
from typing import Annotated, Any

import anyio
import msgspec
from msgspec import Meta, field

from sweeper.config.duration import Duration, period
from sweeper.engine import requests, steering
from sweeper.engine.lineage import presented
from sweeper.engine.requests import Receipt, Request
from sweeper.engine.steering import Paused, Resumed
from sweeper.errors import Mistake
from sweeper.server import approvals, lineage, openapi, webhooks
from sweeper.server.routing import Call, Endpoint, Id, Input, Keyed, require_api
from sweeper.state import runs
from sweeper.state.database import StateDown, Tx
from sweeper.state.notifications import Account, accounts
from sweeper.state.overview import Overview, overview
from sweeper.state.pauses import Subject
from sweeper.state.runs import Outcome, Run

LONGEST_WAIT = Duration(minutes=5)
_POLL = 0.2

Time = Annotated[str, Meta(max_length=50, description="A duration, such as 30s or 2h.")]


class Waiting(Input):
    wait: Time | None = None

    @property
    def patience(self) -> timedelta:
        patience = timedelta() if self.wait is None else period("wait", self.wait)
        if patience > LONGEST_WAIT:
            raise Mistake(f"wait: the limit is {LONGEST_WAIT}; ask again to wait longer")
        return patience


class TriggerHeaders(Keyed):
    inherited: str | None = field(default=None, name="Sweeper-Lineage")


class PassWanted(Input):
    """Each field but `lineage` becomes the `Request`'s of the same name."""

    lineage: msgspec.Raw = field(default_factory=msgspec.Raw)  # a malformed one is no error
    plan: bool = field(default=False, name="dry_run")
    scope: Id | None = None
    tenant: Id | None = None


class RunFilter(Input):
    job: Id | None = None
    outcome: Outcome | None = None
    since: Annotated[datetime, Meta(tz=True)] | None = None
    before: Id | None = None
    limit: Annotated[int, Meta(ge=1, le=1000)] = 50


class IncidentFilter(Input):
    job: Id | None = None
    limit: Annotated[int, Meta(ge=1, le=1000)] = 50


class Incidents(msgspec.Struct):
    incidents: list[Account]


class Target(Input):
    job: Id | None = None
    scope: Id | None = None
    deletes: bool = False
    all: bool = False

    def subject(self, tx: Tx) -> Subject:
        steering.check_job(tx, self.job)
        return steering.subject(self.job, self.scope, self.deletes, self.all)


class PauseWanted(Target):
    reason: Annotated[str, Meta(max_length=1000)] | None = None
    span: Time | None = field(default=None, name="for")


class Triggered(Receipt):
    url: str
    message: str


class Page(msgspec.Struct):
    runs: list[Run]
    before: str | None  # asks for the next page


async def get_status(call: Call) -> Overview:
    """Each job's health, schedule and holds."""
    return await call.on_thread(overview)


async def list_runs(call: Call, query: RunFilter) -> Page:
    """Runs, newest first."""

    def page(tx: Tx) -> list[Run]:
        steering.check_job(tx, query.job)
        before = query.before and runs.find(tx, query.before).id
        wanted = msgspec.structs.asdict(query)
        wanted.update(before=before, limit=query.limit + 1)
        return runs.history(tx, **wanted)

    found = await call.read(page)
    shown = found[: query.limit]
    return Page(shown, shown[-1].id if len(found) > len(shown) else None)


async def get_run(call: Call, run_id: str, query: Waiting) -> Run:
    """One run. With `wait`, once it has ended or the time is up."""
    patience = query.patience
    return await _wait(call, await call.read(lambda tx: runs.find(tx, run_id)), patience)


async def trigger(
    call: Call, name: str, query: Waiting, headers: TriggerHeaders, body: PassWanted
) -> Triggered:
    """Ask the workers for a pass. The status is 200 if its run has ended, and 202 if not."""
    patience, wanted = query.patience, msgspec.structs.asdict(body)
    joins = presented(wanted.pop("lineage"), headers.inherited)
    request = Request(trigger="api", actor=call.actor, idempotency_key=headers.key, **wanted)
    receipt = await call.write(lambda tx: requests.submit(tx, name, request.within(joins)))
    run = await _wait(call, receipt.run, patience)
    url = f"/api/runs/{run.id}"
    call.status = 200 if run.finished else 202
    return Triggered(run, receipt.repeat, receipt.served, url, requests.standing(run, url))


async def cancel(call: Call, run_id: str, query: Waiting) -> Run:
    """Stop one run at its next batch. A queued one ends at once."""
    patience = query.patience
    run = await call.write(lambda tx: steering.cancel(tx, run_id, call.actor))
    return await _wait(call, run, patience)


async def pause(call: Call, body: PauseWanted) -> Paused:
    """Stop work at its next batch, and keep it from starting."""
    span = None if body.span is None else period("for", body.span)
    made = await call.write(
        lambda tx: steering.pause(tx, body.subject(tx), call.actor, body.reason, span)
    )
    return Paused(made, sorted(await call.read(lambda tx: steering.passes_under(tx, made))))


async def resume(call: Call, body: Target) -> Resumed:
    """Lift the pause that was set in the same words."""
    return await call.write(lambda tx: steering.resume(tx, body.subject(tx)))


async def list_incidents(call: Call, query: IncidentFilter) -> Incidents:
    """Incidents, the open ones first, and what became of their notifications."""
    await call.read(lambda tx: steering.check_job(tx, query.job))
    return Incidents(await call.read(lambda tx: accounts(tx, query.job, query.limit)))


async def get_document(call: Call) -> dict[str, Any]:
    """This document."""
    require_api(call.service.callers)
    return openapi.document(ENDPOINTS)


async def _wait(call: Call, run: Run, patience: timedelta) -> Run:
    """The run as last seen. No thread is held between looks, and an outage loses no answer."""
    run_id = run.id
    with anyio.move_on_after(patience.total_seconds()):
        while not (run.finished or call.service.shutdown.is_set()):
            await anyio.sleep(_POLL)
            if await call.request.is_disconnected():
                break
            with suppress(StateDown):
                run = await call.read(lambda tx: runs.find(tx, run_id), spare=True)
    return run


ENDPOINTS = [
    Endpoint("GET", "/api/openapi.json", get_document, None),
    Endpoint("GET", "/api/status", get_status, "read-only"),
    Endpoint("GET", "/api/runs", list_runs, "read-only"),
    Endpoint("GET", "/api/runs/{run_id}", get_run, "read-only"),
    Endpoint("POST", "/api/runs/{run_id}/cancel", cancel, "operator"),
    Endpoint("POST", "/api/runs/{run_id}/references", lineage.attach, "operator"),
    Endpoint("GET", "/api/lineage", lineage.get_lineage, "read-only"),
    Endpoint("POST", "/api/jobs/{name}/runs", trigger, "operator", (200, 202)),
    Endpoint("GET", "/api/incidents", list_incidents, "read-only"),
    Endpoint("GET", "/api/approvals", approvals.list_approvals, "read-only"),
    Endpoint("GET", "/api/approvals/{approval_id}", approvals.get_approval, "read-only"),
    Endpoint(
        "POST", "/api/approvals/{approval_id}/approve", approvals.approve, "operator", (200, 409)
    ),
    Endpoint(
        "POST", "/api/approvals/{approval_id}/reject", approvals.reject, "operator", (200, 409)
    ),
    Endpoint("POST", "/api/pause", pause, "operator"),
    Endpoint("POST", "/api/resume", resume, "operator"),
    Endpoint("POST", "/hooks/{name}", webhooks.deliver, None, (200, 202)),
]
