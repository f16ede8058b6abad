"""Holds: why a job may not run now. Some follow from the state; the rest are measured."""

from collections.abc import Sequence
from datetime import timedelta

import msgspec

from sweeper.plain import instant
from sweeper.state import health, workers
from sweeper.state.database import Tx, matching
from sweeper.state.jobs import JobRecord
from sweeper.state.pauses import Pause
from sweeper.state.tables import holds

LOADS = ("cpu_throttled", "loop_lag", "replica_lag", "sql")
HOLDS = ("off", "paused", "after", "start_delay", "disk", *LOADS, "hours")
# How long a measured hold lasts once its observer has stopped confirming it.
SHELF_LIFE = timedelta(seconds=15)


class Hold(msgspec.Struct, frozen=True):
    """One reason for which a job must wait."""

    name: str  # one of `HOLDS`, so that it can be a metric's label
    reason: str


def from_state(
    tx: Tx, job: JobRecord, paused: list[Pause], scope: str | None = None, worker: str | None = None
) -> list[Hold]:
    """The holds that the state alone decides, for one worker or else for the job's oldest."""
    off = [Hold("off", f'{job.name} has mode = "off"')] if job.mode == "off" else []
    destroys = job.destroys and job.mode == "on"
    stopping = [Hold("paused", str(p)) for p in paused if p.stops(job.name, destroys, scope)]
    return off + stopping + _waiting(tx, job, worker) + _outside_hours(tx, job)


def _outside_hours(tx: Tx, job: JobRecord) -> list[Hold]:
    if job.hours is None or tx.now in job.hours:
        return []
    return [Hold("hours", f"hours: outside {job.hours} until {instant(job.hours.opens(tx.now))}")]


def _waiting(tx: Tx, job: JobRecord, worker: str | None) -> list[Hold]:
    met = health.first_completed(tx, job.after) if job.after else None
    if job.after and not met:
        return [Hold("after", f"after: {job.after} has not completed a pass yet")]
    if not job.start_delay:
        return []
    serving = [w for w in workers.alive(tx) if job.name in w.jobs and worker in (None, w.id)]
    started = min((w.started_at for w in serving), default=None)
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
    query = holds.select().where(holds.c.job == job, holds.c.expires_at > tx.now)
    newest = {hold.name: hold for hold in tx.all(query.order_by(holds.c.expires_at), Hold)}
    return [newest[name] for name in HOLDS if name in newest]


def prune(tx: Tx) -> None:
    tx.execute(holds.delete().where(holds.c.expires_at <= tx.now))
