"""What each job does, how it is set, and how its last runs went."""

from datetime import datetime

import msgspec

from sweeper.engine import report
from sweeper.engine.job import Job
from sweeper.service import shown_settings
from sweeper.service.session import Session
from sweeper.service.shown_settings import Setting
from sweeper.state import jobs, overview, runs
from sweeper.state.overview import JobStatus
from sweeper.state.pauses import Pause
from sweeper.state.runs import Outcome, Run


class Outline(msgspec.Struct, kw_only=True):
    """What a job is for, and what may be asked of it."""

    job: str
    summary: str
    destroys: bool
    archive: str | None  # the sink from which it can restore
    keep_archive: str | None  # for how long, unless for ever
    command: str | None  # such as "erase", if it works on request
    by_scope: bool  # a pass can be narrowed to a scope
    by_tenant: bool


class JobDetail(msgspec.Struct):
    """One job. A part is null if this config, or the workers' state, does not have the job."""

    outline: Outline | None
    settings: list[Setting] | None
    status: JobStatus | None
    pauses: list[Pause]  # those that stop it, or a part of it


class Point(msgspec.Struct):
    """One run on a chart. A figure is null if the run says nothing of the whole job's."""

    run_id: str
    at: datetime
    outcome: Outcome
    done: int | None = None
    backlog: int | None = None


def outlines(session: Session) -> list[Outline]:
    return [_outline(job) for job in session.jobs().values()]


def describe(session: Session, name: str) -> JobDetail:
    session.require_job(name)
    view = overview.overview(session.state)
    status = next((it for it in view.jobs if it.job == name), None)
    job = session.jobs().get(name)
    destroys = job is None or job.settings.destroys
    pauses = [it for it in view.pauses if it.stops(name, destroys, *it.narrowing)]
    if job is None:
        return JobDetail(None, None, status, pauses)
    return JobDetail(_outline(job), shown_settings.of(session.file, job), status, pauses)


def trends(session: Session, job: str | None, limit: int) -> dict[str, list[Point]]:
    """The last `limit` runs of one job or of each, oldest first."""
    configured = session.jobs()
    with session.read(job) as tx:
        names = [job] if job else [each.name for each in jobs.current(tx)]
        last = {name: runs.history(tx, job=name, limit=limit) for name in names}
    return {name: _points(configured.get(name), last[name][::-1]) for name in names}


def _outline(job: Job) -> Outline:
    return Outline(
        job=job.name,
        summary=job.describe(job.settings) if job.describe else f"Runs {job.settings.kind}.",
        destroys=job.settings.destroys,
        archive=job.archive,
        keep_archive=job.keep_archive,
        command=job.command,
        by_scope=job.filters_by_scope,
        by_tenant=job.filters_by_tenant,
    )


def _points(job: Job | None, oldest_first: list[Run]) -> list[Point]:
    points = []
    backlogs: dict[tuple[int, int], int] = {}  # the last of each shard
    for run in oldest_first:
        points.append(point := Point(run.id, run.started_at or run.requested_at, run.outcome))
        if job is None or run.report is None or run.restores or not run.finished:
            continue
        done, backlog = report.stored_figures(job.report, run.report)
        point.done = None if run.plan else done
        if backlog is not None and not run.narrowed and (run.automatic or not run.plan):
            backlogs[run.shards, run.shard] = backlog
            parts = [left for (shards, _), left in backlogs.items() if shards == run.shards]
            point.backlog = sum(parts) if len(parts) == run.shards else None
    return points
