"""Checks when a job runs, and whether it ever can."""

from contextlib import suppress
from datetime import UTC, datetime, timedelta

from sweeper.config.hours import Hours
from sweeper.config.schedule import Schedule
from sweeper.config.urls import DatabaseUrl
from sweeper.db.database import ConnectionOptions, Database
from sweeper.engine.job import Job
from sweeper.errors import SweeperError
from sweeper.state import health
from sweeper.state.database import Tx
from sweeper.toolkit.checkup import ONE_TRY
from sweeper.toolkit.findings import Findings, Severity

_A_YEAR = timedelta(days=366)

Obstacle = tuple[Severity, str, str]  # how bad it is, what it is, and the fix


def show_schedule(findings: Findings, job: Job) -> None:
    settings, record = job.settings, job.record()
    schedule, hours = record.schedule, record.hours
    facts = f'mode = "{settings.mode}"' + (f", {record.timing}" if record.timing else "")
    if schedule is None:
        asked = "; with no `every`, `cron` or `follows`, it runs only when asked"
        findings.add("ok", facts if settings.follows else facts + asked)
        return
    moment = now = datetime.now(UTC)
    starts = [moment := record.free_from(schedule.after(moment), now) for _ in range(3)]
    shown = ", ".join(
        f"{start.astimezone(settings.timezone):%Y-%m-%d %H:%M:%S %Z}" for start in starts
    )
    findings.add("ok", f"{facts}; next at {shown}").next = starts
    if hours and settings.cron and not _ever_within(schedule, hours, now):
        text = f"it never runs on time: no slot of {schedule} is within its hours, {hours}"
        findings.add("warning", text, "move `cron` or `hours`; each slot now waits for the hours")


def _ever_within(schedule: Schedule, hours: Hours, now: datetime) -> bool:
    slot = schedule.after(now)
    end = slot + _A_YEAR
    while slot not in hours and slot < end:
        slot = schedule.after(hours.opens(slot) - timedelta(seconds=1))
    return slot in hours


def check_can_run(findings: Findings, job: Job, state: DatabaseUrl | None) -> None:
    if obstacle := _obstacle(job, state):
        level, cause, fix = obstacle
        findings.add(level, f"it can never run on its own: it {cause}", fix)


def _obstacle(job: Job, state: DatabaseUrl | None) -> Obstacle | None:
    """The first job that this one waits for, directly or not, which never makes a real pass."""
    for key, name in job.waits_for.items():
        if key == "after" and state and _has_completed(state, name):
            continue
        other = job.configured[name]
        if found := _why_idle(other) or _obstacle(other, state):
            level, cause, fix = found
            return level, f"{'comes after' if key == 'after' else key} {name}, which {cause}", fix
    return None


def _why_idle(job: Job) -> Obstacle | None:
    settings, switch_on = job.settings, f'set mode = "on" in [jobs.{job.name}]'
    if settings.mode == "off":
        return "problem", "is off", switch_on
    if settings.mode == "plan":
        return "warning", "only plans", switch_on
    if not (settings.schedule or settings.follows):
        fix = f"give {job.name} an `every` or a `cron`, unless you run or trigger it yourself"
        return "warning", "runs only when asked", fix
    return None


def _has_completed(state: DatabaseUrl, job: str) -> bool:
    if state.is_missing_file:
        return False
    options = ConnectionOptions(read_only=True, own=True, retry=ONE_TRY)
    database = Database(state, options, pooled=False)
    # A state that is not set up has no record, and one that is down is reported on its own.
    with suppress(SweeperError), database.transaction(write=False) as connection:
        return job in health.first_completed(Tx(connection), job)
    return False
