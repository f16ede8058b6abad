"""The incidents that every job can have, whatever its kind, and `pause_after`."""

from collections.abc import Collection

from sweeper.engine import failing
from sweeper.errors import NotFound
from sweeper.state import holds, incidents, jobs, leases, pauses, streaks, workers
from sweeper.state.database import Tx
from sweeper.state.incidents import Incident
from sweeper.state.pauses import Pause
from sweeper.state.runs import Run


def after_pass(tx: Tx, run: Run, *, cut_short: bool = True) -> None:
    """Update the job's failure streak and incidents, in the transaction that ends a pass."""
    # Units back off by themselves, and a pause for their sake would stop the healthy ones too.
    if run.whole and cut_short and run.outcome in ("failed", "lost"):
        _count_failure(tx, run)
    elif run.whole and run.outcome in ("ok", "partial", "failed", "blocked"):
        streaks.forget(tx, run.job, run.part)
    if not run.restores and (run.automatic or not run.plan):
        failing.after_pass(tx, run, cut_short=cut_short)


def watch_disk(tx: Tx, job: str) -> bool:
    """Begin or end the incident for the `disk` hold. Return whether the hold is in force."""
    low = next((hold for hold in holds.measured(tx, job) if hold.name == "disk"), None)
    if low:
        incidents.add_cause(tx, job, "disk", "headroom", low.reason)
    else:
        incidents.remove_cause(tx, job, "disk", "headroom", "the disk no longer holds the job")
    return low is not None


def watch_pauses(tx: Tx) -> None:
    for incident in incidents.current(tx, topic="paused"):
        if not _pause_of(tx, incident.job):
            incidents.end(tx, incident.job, "paused", None, "the job is no longer paused")


def dismiss(tx: Tx, job: str) -> None:
    incidents.end(tx, job, None, None, "the job has left the config")


def dismiss_all_but(tx: Tx, configured: Collection[str]) -> None:
    """End the incidents of other jobs, unless workers are alive, whose config counts."""
    if not workers.alive(tx):
        for job in {incident.job for incident in incidents.current(tx)} - set(configured):
            if not leases.live(tx, job):
                dismiss(tx, job)


def end_by_hand(tx: Tx, incident_id: str, actor: str) -> Incident:
    for incident in incidents.current(tx):
        if incident.id == incident_id.strip().upper():
            incidents.end(tx, incident.job, incident.topic, incident.key, f"ended by {actor}")
            return incident
    raise NotFound(f"there is no open incident {incident_id!r}; `sweeper incidents` lists them")


def _count_failure(tx: Tx, run: Run) -> None:
    job = jobs.get(tx, run.job)
    if not (job and job.pause_after):
        return
    length, paused = streaks.lengthen(tx, run.job, run.part), _pause_of(tx, run.job)
    if length < job.pause_after or (paused and not paused.until):
        return
    reason = f"failed or lost runs in a row: {length}; the last was {run.id}: {run.reason}"
    pause = Pause(
        "job", run.job, actor="pause_after", reason=reason, since=tx.now, until=None, run_id=run.id
    )
    pauses.put(tx, pause)
    streaks.forget(tx, run.job, run.part)
    incidents.end(tx, run.job, "failing", None, "pause_after has paused the job")
    incidents.begin(tx, run.job, "paused", "", str(pause), run.id)


def _pause_of(tx: Tx, job: str) -> Pause | None:
    return next((p for p in pauses.in_force(tx) if (p.target, p.job) == ("job", job)), None)
