"""The status of every job, as `sweeper status`, the API and the metrics show it."""

from collections.abc import Callable
from datetime import datetime, timedelta
from functools import partial
from typing import Any

import msgspec

from sweeper.state import (
    approvals,
    health,
    holds,
    incidents,
    jobs,
    leases,
    notifications,
    pauses,
    quarantine,
    runs,
    slots,
    unit_failures,
    workers,
)
from sweeper.state.approvals import Approval
from sweeper.state.database import State, Tx
from sweeper.state.holds import Hold
from sweeper.state.incidents import Incident
from sweeper.state.shards import Shard


class JobStatus(health.Health, kw_only=True):
    """One job's health, schedule and holds."""

    job: str
    kind: str
    mode: str
    schedule: str | None
    shards: int
    budget_seconds: float
    holds: list[Hold]
    paused_since: datetime | None  # when the oldest open-ended pause on it began
    running: list[str]
    under_way: list[runs.Run]  # those runs, each with its report so far
    progress: runs.Progress | None  # theirs together
    last_run: runs.Run | None
    last_pass_failed: bool | None  # plans and narrowed passes by hand do not count
    next_due_at: datetime | None
    success_due_at: datetime | None  # by when its own schedule should have brought a success
    failing_units: int
    failing_since: datetime | None
    quarantined_events: int
    last_quarantined_at: datetime | None
    approvals: list[Approval]  # the live ones
    incidents: list[Incident]  # the open ones


class Overview(msgspec.Struct):
    """The workers, pauses and jobs at one moment."""

    state: str
    now: datetime
    workers: list[workers.Presence]
    pauses: list[pauses.Pause]
    jobs: list[JobStatus]
    notifications: dict[str, dict[str, int]]  # of the last hour, by channel and status


def overview(state: State) -> Overview:
    with state.read() as tx:
        paused = pauses.in_force(tx)
        statuses = [_status(tx, job, paused) for job in jobs.current(tx)]
        return Overview(
            str(state), tx.now, workers.alive(tx), paused, statuses, notifications.tally(tx)
        )


def _status(tx: Tx, job: jobs.JobRecord, paused: list[pauses.Pause]) -> JobStatus:
    measured = health.read(tx, job.name)
    due = slots.first_due(tx, job)
    open_ended = [
        p.since for p in paused if not p.until and p.stops(job.name, job.destroys, p.scope)
    ]
    failing, failing_since = unit_failures.count(tx, job.name)
    quarantined, last_quarantined_at = quarantine.count(tx, job.name)
    last_real = _last_run(tx, job.name, for_health=True)
    running = [lease.run_id for lease in leases.live(tx, job.name)]
    under_way = [run for id in running if (run := runs.get(tx, id))]
    return JobStatus(
        **msgspec.structs.asdict(measured),
        job=job.name,
        kind=job.kind,
        mode=job.mode,
        schedule=job.timing,
        shards=job.shards,
        budget_seconds=job.budget,
        holds=holds.from_state(tx, job, paused) + holds.measured(tx, job.name),
        paused_since=min(open_ended, default=None),
        running=running,
        under_way=under_way,
        progress=_together([run.progress or runs.Progress() for run in under_way]),
        last_run=_last_run(tx, job.name, for_health=False),
        last_pass_failed=last_real.outcome in ("failed", "lost") if last_real else None,
        next_due_at=job.free_from(due, tx.now) if due and job.mode != "off" else None,
        success_due_at=_success_due(tx, job, measured.last_success_at),
        failing_units=failing,
        failing_since=failing_since,
        quarantined_events=quarantined,
        last_quarantined_at=last_quarantined_at,
        approvals=approvals.live(tx, job.name),
        incidents=incidents.current(tx, job.name),
    )


def _together(shards: list[runs.Progress]) -> runs.Progress | None:
    """A figure is known only if it is for each of the passes."""

    def combined(name: str, combine: Callable[[list[Any]], Any]) -> Any:
        values = [getattr(progress, name) for progress in shards]
        return None if None in values else combine(values)

    if not shards:
        return None
    sums = {name: combined(name, sum) for name in ("done", "total", "per_second")}
    return runs.Progress(**sums, finish_at=combined("finish_at", max))


def _last_run(tx: Tx, job: str, for_health: bool) -> runs.Run | None:
    """The newest pass, or else another shard's last pass if that one did not succeed."""
    last = partial(runs.last_pass, tx, job, for_health=for_health)
    newest = last()
    if newest is None or newest.shards == 1:
        return newest
    passes = [newest, *map(last, Shard.every(newest.shards))]
    return next((run for run in passes if run and run.outcome not in ("ok", "planned")), newest)


def _success_due(tx: Tx, job: jobs.JobRecord, last_success: datetime | None) -> datetime | None:
    if job.mode != "on" or job.since is None:
        return None
    since = max(job.since, last_success or job.since)
    if job.follows:
        due = runs.first_followed(tx, job.name, since)
    else:
        due = job.schedule.after(since) if job.schedule else None
    if due is None:
        return None
    start, budget = job.free_from(due, due), timedelta(seconds=job.budget)
    if job.hours and start + budget > (closes := job.hours.closes(start)):
        start = job.hours.opens(closes)  # the pass may be stopped, and end in the next window
    return start + budget
