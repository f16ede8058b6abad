"""Holds: why a job may not run now. Some follow from the state; the rest are measured."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta

import msgspec

from sweeper.plain import instant
from sweeper.state import health, legal_holds, workers
from sweeper.state.database import Tx, matching
from sweeper.state.jobs import JobRecord
from sweeper.state.legal_holds import LegalHold
from sweeper.state.pauses import Pause
from sweeper.state.tables import holds

LOADS = ("cpu_throttled", "loop_lag", "replica_lag", "sql")
HOLDS = ("off", "paused", "after", "start_delay", "disk", *LOADS, "hours", "legal_hold")
# How long a measured hold lasts once its observer has stopped confirming it.
SHELF_LIFE = timedelta(seconds=15)


class Hold(msgspec.Struct, frozen=True):
    """One reason for which a job must wait."""

    name: str  # one of `HOLDS`, so that it can be a metric's label
    reason: str


def from_state(
    tx: Tx,
    job: JobRecord,
    paused: list[Pause],
    scope: str | None = None,
    worker: str | None = None,
    tenant: str | None = None,
) -> list[Hold]:
    """The holds that the state alone decides, for one worker or else for the job's oldest."""
    completed = health.first_completed(tx, job.after) if job.after else {}
    alive = [w for w in workers.alive(tx) if worker in (None, w.id)] if job.start_delay else []
    stopping = _stopping(
        job, paused, legal_holds.in_force(tx) if job.ownerless else [], scope, tenant
    )
    return stopping + _waiting(tx, job, completed, alive) + _hours(tx, job)


def by_job(tx: Tx, jobs: Sequence[JobRecord], paused: list[Pause]) -> dict[str, list[Hold]]:
    """All the holds on each of the jobs, whether decided or measured."""
    completed, alive, found = health.first_completed(tx), workers.alive(tx), _measured(tx, None)
    legal = legal_holds.in_force(tx)
    return {
        job.name: [
            *_stopping(job, paused, legal, None, None),
            *_waiting(tx, job, completed, alive),
            *_hours(tx, job),
            *found.get(job.name, []),
        ]
        for job in jobs
    }


def _stopping(
    job: JobRecord,
    paused: list[Pause],
    legal: list[LegalHold],
    scope: str | None,
    tenant: str | None,
) -> list[Hold]:
    found = [Hold("off", f'{job.name} has mode = "off"')] if job.mode == "off" else []
    destroys = job.destroys and job.mode == "on"
    found += [Hold("paused", str(p)) for p in paused if p.stops(job.name, destroys, scope, tenant)]
    if destroys and job.ownerless and legal:
        cause = "this job cannot tell whose data it has"
        found.append(Hold("legal_hold", legal_holds.why_held(legal[0], cause)))
    return found


def _hours(tx: Tx, job: JobRecord) -> list[Hold]:
    if job.hours is None or tx.now in job.hours:
        return []
    return [Hold("hours", f"hours: outside {job.hours} until {instant(job.hours.opens(tx.now))}")]


def _waiting(
    tx: Tx, job: JobRecord, completed: Mapping[str, datetime], alive: list[workers.Presence]
) -> list[Hold]:
    met = completed.get(job.after) if job.after else None
    if job.after and not met:
        return [Hold("after", f"after: {job.after} has not completed a pass yet")]
    if not job.start_delay:
        return []
    started = min((w.started_at for w in alive if job.name in w.jobs), default=None)
    since = max(filter(None, (met, started)), default=None)
    if since and (until := since + timedelta(seconds=job.start_delay)) > tx.now:
        return [Hold("start_delay", f"start_delay: no scheduled pass until {instant(until)}")]
    return []


def record(tx: Tx, job: str, observer: str, found: Sequence[Hold]) -> None:
    """Replace what `observer` last measured of the job."""
    tx.execute(holds.delete().where(matching(holds, job=job, observer=observer)))
    common = {"job": job, "observer": observer, "expires_at": tx.now + SHELF_LIFE}
    tx.put(holds, [common | msgspec.structs.asdict(hold) for hold in found])


def measured(tx: Tx, job: str) -> list[Hold]:
    """The newest record of each hold that anyone measures on the job."""
    return _measured(tx, job).get(job, [])


def _measured(tx: Tx, job: str | None) -> dict[str, list[Hold]]:
    query = holds.select().where(matching(holds, job=job), holds.c.expires_at > tx.now)
    newest: dict[str, dict[str, Hold]] = defaultdict(dict)
    for row in tx.execute(query.order_by(holds.c.expires_at)):
        newest[row.job][row.name] = Hold(row.name, row.reason)
    return {of: [found[name] for name in HOLDS if name in found] for of, found in newest.items()}


def prune(tx: Tx) -> None:
    tx.execute(holds.delete().where(holds.c.expires_at <= tx.now))
