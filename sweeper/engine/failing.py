"""The `failing` and `units` incidents: a job that keeps failing, is lost or is overdue."""

from datetime import datetime, timedelta
from itertools import takewhile

from sweeper.plain import instant
from sweeper.state import (
    holds,
    incidents,
    jobs,
    leases,
    memos,
    pauses,
    runs,
    slots,
    unit_failures,
    workers,
)
from sweeper.state.database import State, Tx
from sweeper.state.jobs import JobRecord
from sweeper.state.runs import Run
from sweeper.state.shards import Shard

_TRIES = 3  # failures in a row that begin an incident
_BLIP = timedelta(seconds=20)  # scheduled passes must also have failed for this long
_SOON = timedelta(minutes=10)  # a next slot that is further off is not waited for
_SELDOM = timedelta(hours=2)  # nor, with no schedule, is a job whose runs are this far apart
_LOOK_BACK = 200  # passes
_NAMED = 3  # units that a message names
_GRACE = timedelta(minutes=1)  # on top of two budgets, before a job is overdue
_OVERDUE = "overdue"  # a cause of the incident. The others are shards
# Nobody chose when these hold a job, so it can become overdue under them.
_UNPLANNED = ("cpu_throttled", "loop_lag", "replica_lag")
_GOOD, _BAD = ("ok", "planned", "blocked"), ("failed", "lost", "partial")


def after_pass(tx: Tx, run: Run, *, cut_short: bool) -> None:
    """Begin or end the incidents, given a pass that is no restore and no preview."""
    job = jobs.get(tx, run.job)
    if job is None or run.narrowed or run.outcome not in _GOOD + _BAD:
        if not run.plan:
            _watch_units(tx, run, _TRIES)
        return
    is_open = bool(incidents.current(tx, job.name, "failing"))
    is_bad = run.outcome in _BAD
    by_units = not (cut_short or run.plan) and unit_failures.count(tx, job.name)[0] > 0
    if is_bad and not by_units:
        if _stopped_by(tx, job) is None and (is_open or _is_news(tx, job, run, cut_short)):
            incidents.add_cause(tx, job.name, "failing", str(run.part), _message(run), run.id)
    elif is_open:
        _recover(tx, run)
    if is_open and not _lateness(tx, job):
        incidents.remove_cause(tx, job.name, "failing", _OVERDUE, "the job is running again")
    if not run.plan:
        at_once = is_bad and by_units and _cannot_wait(tx, job, run)
        _watch_units(tx, run, 1 if at_once else _TRIES)


def watch(state: State) -> None:
    """Find the jobs that are overdue, and end the incidents of those that someone has stopped."""
    with state.read() as tx:
        failing = {incident.job for incident in incidents.current(tx, topic="failing")}
        busy = {lease.job for lease in leases.live(tx)}
        watched = [j for j in jobs.current(tx) if j.served or j.name in failing | busy]
    for job in watched:
        with state.read() as tx:
            is_held = _is_held(tx, job)
            late = None if is_held else _lateness(tx, job)
        if is_held or late or job.name in failing:
            with state.write() as tx:
                _update(tx, job, is_held)


def _update(tx: Tx, job: JobRecord, is_held: bool) -> None:
    if is_held:  # so that the job is not overdue at the moment when the hold ends
        memos.put(tx, job.name, _OVERDUE, {"held_at": instant(tx.now)})
    if reason := _stopped_by(tx, job):
        incidents.end(tx, job.name, "failing", None, reason)
    elif is_held:
        incidents.remove_cause(tx, job.name, "failing", _OVERDUE, "the job is held on purpose")
    elif late := _lateness(tx, job):
        incidents.add_cause(tx, job.name, "failing", _OVERDUE, late)
    elif not _waits_across_hours(tx, job):
        incidents.remove_cause(tx, job.name, "failing", _OVERDUE, "the job is running again")


def _waits_across_hours(tx: Tx, job: JobRecord) -> bool:
    """Whether a job with `hours` still owes a pass. The end of its window is no recovery."""
    due = _due(tx, job) if job.hours and not leases.live(tx, job.name) else None
    return due is not None and due <= tx.now


def _recover(tx: Tx, run: Run) -> None:
    """Remove the causes that this pass disproves: its shard's, and those of other shardings."""
    message = f"run {run.id} ended {run.outcome}"
    for incident in incidents.current(tx, run.job, "failing"):
        for cause in incident.causes.keys() - {_OVERDUE}:
            if Shard(*map(int, cause.split("/"))).overlaps(run.part):
                incidents.remove_cause(tx, run.job, "failing", cause, message)


def _message(run: Run) -> str:
    errors = "".join(f"; {error.unit}: {error.error}" for error in run.errors[:_NAMED])
    return f"run {run.id} ended {run.outcome}: {run.reason}{errors}"


def _is_news(tx: Tx, job: JobRecord, run: Run, cut_short: bool) -> bool:
    """Whether the failure should be told of, and no incident on another topic does that."""
    streak = _streak(tx, run)
    began = streak[-1].requested_at
    if any(it.began_at >= began or not cut_short for it in incidents.current(tx, job.name)):
        return False
    return run.outcome == "lost" or _runs_seldom(tx, job, run) or _has_lasted(tx, streak)


def _cannot_wait(tx: Tx, job: JobRecord, run: Run) -> bool:
    """Whether to tell of failing units before any has failed `_TRIES` times."""
    if any(incident.topic != "units" for incident in incidents.current(tx, job.name)):
        return False
    has_lasted = run.outcome == "failed" and _has_lasted(tx, _streak(tx, run))
    return has_lasted or _runs_seldom(tx, job, run)


def _streak(tx: Tx, run: Run) -> list[Run]:
    """This pass and those just before it that went as badly, newest first."""
    bad = _BAD if run.outcome == "partial" else ("failed", "lost")
    alike = (
        other
        for other in _earlier(tx, run, _LOOK_BACK)
        if other.plan == run.plan
        and other.outcome in _GOOD + _BAD
        and not (other.narrowed or other.restores)
    )
    return [run, *takewhile(lambda other: other.outcome in bad, alike)]


def _has_lasted(tx: Tx, streak: list[Run]) -> bool:
    is_blip = streak[0].automatic and tx.now - streak[-1].requested_at < _BLIP
    return len(streak) > _LOOK_BACK or (len(streak) >= _TRIES and not is_blip)


def _runs_seldom(tx: Tx, job: JobRecord, run: Run) -> bool:
    leader = jobs.get(tx, job.follows) if job.follows else None
    if schedule := (leader or job).schedule:
        return schedule.after(run.requested_at) - schedule.latest(run.requested_at) > _SOON
    last = _earlier(tx, run, 1)
    return bool(last) and run.requested_at - last[0].requested_at > _SELDOM


def _earlier(tx: Tx, run: Run, limit: int) -> list[Run]:
    return runs.history(tx, job=run.job, shard=run.part, before=run.id, limit=limit, summary=True)


def _watch_units(tx: Tx, run: Run, tries: int) -> None:
    count, some = unit_failures.persistent(tx, run.job, _TRIES, _NAMED)
    which = f"units that have failed {_TRIES} times running"
    if not some and tries < _TRIES:
        count, some = unit_failures.persistent(tx, run.job, tries, _NAMED)
        which = "units that are failing"
    if some and not incidents.current(tx, run.job, "failing"):
        named = "; ".join(f"{failure.unit}: {failure.error}" for failure in some)
        incidents.begin(tx, run.job, "units", "", f"{which}: {count}. {named}", run.id)
    elif not some:
        for incident in incidents.current(tx, run.job, "units"):
            _, since = unit_failures.count(tx, run.job)
            if since is None or since > incident.began_at:
                incidents.end(tx, run.job, "units", "", "no unit keeps failing any more")


def _stopped_by(tx: Tx, job: JobRecord) -> str | None:
    found = holds.from_state(tx, job, pauses.in_force(tx))
    return next((hold.reason for hold in found if hold.name in ("off", "paused")), None)


def _is_held(tx: Tx, job: JobRecord) -> bool:
    """Whether it is held on purpose, other than by `hours`, which `_lateness` allows for."""
    found = holds.from_state(tx, job, pauses.in_force(tx)) + holds.measured(tx, job.name)
    return any(hold.name not in (*_UNPLANNED, "hours") for hold in found)


def _lateness(tx: Tx, job: JobRecord) -> str | None:
    """Why the job is overdue: a pass has not ended, or a slot's pass has not started."""
    patience = 2 * timedelta(seconds=job.budget) + _GRACE
    running = [run for lease in leases.live(tx, job.name) if (run := runs.get(tx, lease.run_id))]
    running = [run for run in running if not run.finished]
    for run in running:
        if run.started_at and run.started_at < tx.now - patience and not run.restores:
            return f"overdue: run {run.id} has been going since {instant(run.started_at)}"
    due = None if running else _due(tx, job)
    if due is None or (due := job.free_from(due, tx.now)) > tx.now:
        return None
    if job.hours:  # or a short window would always end first
        patience = min(patience, max(_GRACE, (job.hours.closes(due) - due) / 2))
    if tx.now - due <= patience:
        return None
    return "; ".join([f"overdue: the pass for {instant(due)} has not started", *_causes(tx, job)])


def _causes(tx: Tx, job: JobRecord) -> list[str]:
    """What may keep a due pass from starting."""
    held = [hold.reason for hold in holds.measured(tx, job.name)]
    if not any(job.name in worker.jobs for worker in workers.alive(tx)):
        return [*held, "no worker serves it"]
    busy = sorted({lease.job for lease in leases.live(tx)})
    if held or not busy:
        return held
    return [f"`max_passes` may be used up; running: {', '.join(busy)}"]


def _due(tx: Tx, job: JobRecord) -> datetime | None:
    """Since when a pass has been called for, with a worker and no hold but `hours`."""
    if not (job.served and job.since):
        return None
    started = [worker.started_at for worker in workers.alive(tx) if job.name in worker.jobs]
    newest = runs.last_pass(tx, job.name)
    if not started and newest and newest.trigger == "manual":  # it has moved to a CronJob
        return None
    passes = [runs.last_pass(tx, job.name, s, for_health=True) for s in Shard.every(job.shards)]
    ran = min((run and run.finished_at) or job.since for run in passes)
    held = map(datetime.fromisoformat, memos.read(tx, job.name, _OVERDUE).values())
    free_since = max(job.since, ran, min(started, default=ran), *held)
    if job.schedule:  # a slot stays due through a hold. Slots outlast the history of runs
        untaken = min(slots.next_due(tx, job).values())
        return max(untaken, job.schedule.after(max(job.since, ran)), free_since)
    queued = runs.queued_since(tx, job.name).get(job.name) if job.follows else None
    return queued and max(queued, free_since)
