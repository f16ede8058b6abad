"""The API: its handlers, and the table from which its routes and its document are made."""

from contextlib import suppress
from datetime import timedelta
from typing import Any

import anyio
import msgspec

from sweeper.config.duration import period
from sweeper.server import archives, erasures, jobs, openapi, schemas, tenants, webhooks
from sweeper.server.routing import ApiRoute, Call, require_api
from sweeper.server.schemas import KeyHeader, Remarks, WaitQuery
from sweeper.service import actions, approvals, incidents, requests, runs, status, steering
from sweeper.service.types import (
    Answer,
    Answered,
    Attached,
    Incident,
    Overview,
    Record,
    Run,
    StateDown,
    Tree,
)

_POLL_SECONDS = 0.2


async def get_status(call: Call) -> Overview:
    """Each job's health, schedule and holds."""
    return await call.run(status.overview)


async def list_runs(call: Call, query: schemas.RunQuery) -> runs.Page:
    """Runs, newest first."""
    return await call.run(runs.history, **msgspec.structs.asdict(query))


async def get_run(call: Call, run_id: str, query: WaitQuery) -> Run:
    """One run. With `wait`, once it has ended or the time is up."""
    timeout = query.timeout()
    return await _wait(call, await call.run(runs.find, run_id), timeout)


async def trigger(
    call: Call,
    name: str,
    query: WaitQuery,
    headers: schemas.TriggerHeaders,
    body: schemas.PassWanted,
) -> schemas.Triggered:
    """Ask the workers for a pass. The status is 200 if its run has ended, and 202 if not."""
    timeout = query.timeout()
    lineages = [body.lineage, headers.lineage]
    options = requests.PassOptions(body.dry_run, body.scope, body.tenant, lineages)
    receipt = await call.run(requests.submit, name, options, headers.key)
    run = await _wait(call, receipt.run, timeout)
    url = f"/api/runs/{run.id}"
    call.status = 200 if run.finished else 202
    return schemas.Triggered(run, receipt.repeat, receipt.served, url, requests.describe(run, url))


async def cancel(call: Call, run_id: str, query: WaitQuery) -> Run:
    """Stop one run at its next batch. A queued one ends at once."""
    timeout = query.timeout()
    return await _wait(call, await call.run(steering.cancel, run_id), timeout)


async def pause(call: Call, body: schemas.PauseWanted) -> steering.Paused:
    """Stop work at its next batch, and keep it from starting."""
    length = None if body.length is None else period("for", body.length)
    what = steering.subject(body.job, body.scope, body.tenant, body.deletes, body.all)
    return await call.run(steering.pause, what, body.reason, length)


async def resume(call: Call, body: schemas.Target) -> steering.Resumed:
    """Lift the pause that was set with the same target."""
    what = steering.subject(body.job, body.scope, body.tenant, body.deletes, body.all)
    return await call.run(steering.resume, what)


async def get_lineage(call: Call, query: schemas.TreeQuery) -> Tree:
    """The tree with this run, root request key, approval, archive object, delivery or reference."""
    return await call.run(runs.tree, query.id, query.limit)


async def attach(call: Call, run_id: str, body: schemas.Reference) -> Attached:
    """Attach a reference of your own to a run. Attaching it again changes nothing."""
    return await call.run(runs.attach, run_id, body.reference)


async def list_incidents(call: Call, query: schemas.IncidentQuery) -> schemas.Incidents:
    """Incidents, the open ones first, and what became of their notifications."""
    return schemas.Incidents(await call.run(incidents.history, query.job, query.limit))


async def end_incident(call: Call, incident_id: str) -> Incident:
    """End an incident by hand. It opens again if its cause comes back."""
    return await call.run(incidents.end, incident_id)


async def list_actions(call: Call, query: schemas.ActionQuery) -> actions.Actions:
    """Who did what, newest first."""
    return await call.run(actions.history, query.job, query.before, query.limit)


async def list_approvals(call: Call, query: schemas.ApprovalQuery) -> schemas.Approvals:
    """The live approvals, newest first. With `all`, those that have ended too."""
    return schemas.Approvals(await call.run(approvals.history, query.job, query.all, query.limit))


async def get_approval(call: Call, approval_id: str) -> Record:
    """One approval, with what it is for in detail and every attempt to answer it."""
    return await call.run(approvals.find, approval_id)


async def approve(call: Call, approval_id: str, headers: KeyHeader, body: Remarks) -> Answered:
    """Let a blocked deletion go ahead. The status is 409 for a conflict or a refusal."""
    return await _answer(call, approval_id, "approve", headers.key, body)


async def reject(call: Call, approval_id: str, headers: KeyHeader, body: Remarks) -> Answered:
    """Turn down a blocked deletion. The status is 409 for a conflict or a refusal."""
    return await _answer(call, approval_id, "reject", headers.key, body)


async def withdraw(call: Call, approval_id: str) -> Record:
    """Take back a request for approval, or the answer to it."""
    await call.run(approvals.withdraw, approval_id)
    return await call.run(approvals.find, approval_id)


async def get_document(call: Call) -> dict[str, Any]:
    """This document."""
    require_api(call.server.process.callers)
    return openapi.document(ENDPOINTS)


async def _answer(
    call: Call, approval_id: str, answer: Answer, key: str | None, body: Remarks
) -> Answered:
    answered = await call.run(approvals.answer, approval_id, answer, body.comment, body.digest, key)
    call.status = 200 if answered.attempt.stands else 409
    return answered


async def _wait(call: Call, run: Run, timeout: timedelta) -> Run:
    """Poll until the run ends or time runs out, and return it as last seen.

    No thread is held between polls, and the caller gets an answer even if the state goes down.
    """
    with anyio.move_on_after(timeout.total_seconds()):
        while not (run.finished or call.server.process.shutdown.is_set()):
            await anyio.sleep(_POLL_SECONDS)
            if await call.request.is_disconnected():
                break
            with suppress(StateDown):
                run = await call.run_at_low_priority(runs.find, run.id)
    return run


ENDPOINTS = [
    ApiRoute("GET", "/api/openapi.json", get_document, None),
    ApiRoute("GET", "/api/status", get_status, "read-only"),
    ApiRoute("GET", "/api/runs", list_runs, "read-only"),
    ApiRoute("GET", "/api/runs/{run_id}", get_run, "read-only"),
    ApiRoute("POST", "/api/runs/{run_id}/cancel", cancel, "operator"),
    ApiRoute("POST", "/api/runs/{run_id}/references", attach, "operator"),
    ApiRoute("GET", "/api/lineage", get_lineage, "read-only"),
    ApiRoute("POST", "/api/jobs/{name}/runs", trigger, "operator", (200, 202)),
    ApiRoute("GET", "/api/incidents", list_incidents, "read-only"),
    ApiRoute("GET", "/api/approvals", list_approvals, "read-only"),
    ApiRoute("GET", "/api/approvals/{approval_id}", get_approval, "read-only"),
    ApiRoute("POST", "/api/approvals/{approval_id}/approve", approve, "approver", (200, 409)),
    ApiRoute("POST", "/api/approvals/{approval_id}/reject", reject, "approver", (200, 409)),
    ApiRoute("POST", "/api/approvals/{approval_id}/withdraw", withdraw, "operator"),
    ApiRoute("POST", "/api/incidents/{incident_id}/end", end_incident, "operator"),
    ApiRoute("GET", "/api/actions", list_actions, "read-only"),
    *jobs.ENDPOINTS,
    *erasures.ENDPOINTS,
    ApiRoute("POST", "/api/pause", pause, "operator"),
    ApiRoute("POST", "/api/resume", resume, "operator"),
    *tenants.ENDPOINTS,
    *archives.ENDPOINTS,
    ApiRoute("POST", "/hooks/{name}", webhooks.deliver, None, (200, 202)),
]
