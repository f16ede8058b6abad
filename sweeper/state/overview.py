"""The status of every job, as `sweeper status`, the API and the metrics show it."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from datetime import datetime, timedelta
from typing import Any, TypeVar

import msgspec

from sweeper.state import (
    approvals,
    health,
    holds,
    incidents,
    jobs,
    legal_holds,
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
from sweeper.state.legal_holds import LegalHold

_OfJob = TypeVar("_OfJob", runs.Run, Approval, Incident)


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
    legal_holds: list[LegalHold]  # those in force


def overview(state: State) -> Overview:
    with state.read() as tx:
        paused = pauses.in_force(tx)
        statuses = list(_statuses(tx, paused))
        sent, held = notifications.tally(tx), legal_holds.in_force(tx)
        return Overview(str(state), tx.now, workers.alive(tx), paused, statuses, sent, held)


def _statuses(tx: Tx, paused: list[pauses.Pause]) -> Iterator[JobStatus]:
    """Each fact is read for all jobs at once, since a scrape must be quick with hundreds."""
    current = jobs.current(tx)
    healths = health.by_job(tx)
    dues = slots.first_due(tx, current)
    held = holds.by_job(tx, current, paused)
    failures = unit_failures.count_by_job(tx, [job.name for job in current])
    refusals = quarantine.count_by_job(tx)
    under_way = _by_job(runs.under_way(tx))
    passes = _by_job(runs.last_passes(tx, for_health=False))
    real_passes = _by_job(runs.last_passes(tx, for_health=True))
    live_approvals = _by_job(approvals.live(tx))
    open_incidents = _by_job(incidents.current(tx))
    for job in current:
        measured = healths.get(job.name, health.Health())
        due = dues[job.name]
        open_ended = [
            p.since for p in paused if not p.until and p.stops(job.name, job.destroys, *p.narrowing)
        ]
        failing, failing_since = failures.get(job.name, (0, None))
        quarantined, last_quarantined_at = refusals.get(job.name, (0, None))
        last_real = _last_run(real_passes[job.name])
        running = under_way[job.name]
        yield JobStatus(
            **msgspec.structs.asdict(measured),
            job=job.name,
            kind=job.kind,
            mode=job.mode,
            schedule=job.timing,
            shards=job.shards,
            budget_seconds=job.budget,
            holds=held[job.name],
            paused_since=min(open_ended, default=None),
            running=[run.id for run in running],
            under_way=running,
            progress=_together([run.progress or runs.Progress() for run in running]),
            last_run=_last_run(passes[job.name]),
            last_pass_failed=last_real.outcome in ("failed", "lost") if last_real else None,
            next_due_at=job.free_from(due, tx.now) if due and job.mode != "off" else None,
            success_due_at=_success_due(tx, job, measured.last_success_at),
            failing_units=failing,
            failing_since=failing_since,
            quarantined_events=quarantined,
            last_quarantined_at=last_quarantined_at,
            approvals=live_approvals[job.name],
            incidents=open_incidents[job.name],
        )


def _by_job(records: list[_OfJob]) -> defaultdict[str, list[_OfJob]]:
    grouped = defaultdict(list)
    for record in records:
        grouped[record.job].append(record)
    return grouped


def _together(shards: list[runs.Progress]) -> runs.Progress | None:
    """A figure is known only if it is for each of the passes."""

    def combined(name: str, combine: Callable[[list[Any]], Any]) -> Any:
        values = [getattr(progress, name) for progress in shards]
        return None if None in values else combine(values)

    if not shards:
        return None
    sums = {name: combined(name, sum) for name in ("done", "total", "per_second")}
    return runs.Progress(**sums, finish_at=combined("finish_at", max))


def _last_run(newest_first: list[runs.Run]) -> runs.Run | None:
    """The newest pass, or else another shard's last pass if that one did not succeed."""
    unsuccessful = [run for run in newest_first if run.outcome not in ("ok", "planned")]
    return next(iter(unsuccessful or newest_first), None)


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
