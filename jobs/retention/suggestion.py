"""The retention job that `sweeper init` proposes for a table."""

import re
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta

import sqlalchemy as sa

from sweeper import (
    Rows,
    Suggestion,
    Table,
    Tables,
    relations,
    samples,
    sql,
)

from . import dependents, purposes
from .purposes import Purpose
from .survey import require_key

_RETAIN = timedelta(days=365)
# Of the other epochs in use the nearest is GPS's, which reads ten years too old as Unix time.
_SURELY_UNIX = timedelta(days=9 * 365)
_SECONDS_BEFORE_2001 = 978_307_200
# Seconds since 2001 are `apple_s`. These finer units have no such format, and need a sum.
_PER_SECOND = {"epoch_ms": 10**3, "epoch_us": 10**6, "epoch_ns": 10**9}
# An earlier time is more likely a stand-in for "never" or "not yet".
_FIRST_REAL_YEAR = 1990
_SUCCESS = re.compile(r"success(ful)?|succeeded|completed?|done|finished", re.I)


def suggest(tables: Tables, table: Table) -> Suggestion | None:
    sample = samples.Sample(tables.database, table)
    times = sample.time_columns()
    purpose = purposes.of(table, times)
    if purpose is None:
        return None
    require_key(table)
    name, column = tables.spelling(table), purpose.time.column.name
    when = "has passed" if purpose.expires else "is a year old"
    job = Suggestion(f"Deletes the rows of {name} whose {column} {when}.")
    job.questions += purpose.questions
    job.set("every", "1h")
    shift = _set_time(job, purpose)
    _ask_for_zone(job, table, purpose)
    finished, statuses = _succeeded(job, sample, purpose)
    _add_evidence(job, sample, purpose, shift, finished, times)
    family = dependents.propose(job, tables, table)
    for link in family.links:  # raise now if a plan could not read one of them
        Rows(tables.database, link.child, sa.true()).count(0)
    for member in family.members:
        for trigger in relations.delete_triggers(tables.database, member.info):
            job.ask(f"Should the trigger {trigger} fire for rows that only grew old?")
    spared = dependents.spared(family)
    reasons = ["rows that did not succeed"] if statuses else []
    if spared:
        reasons.append("rows whose deletion would change other tables")
    job.set("where", " AND ".join([*statuses, *spared]), f"Spares {', and '.join(reasons)}.")
    return job


def _set_time(job: Suggestion, purpose: Purpose) -> timedelta:
    """Set the keys that say when a row goes. Returns how much later they read it than Unix time."""
    time, now = purpose.time, datetime.now(UTC)
    name, time_format = time.column.name, time.time_format
    shift = timedelta()
    if time_format == "apple_s":
        unix = max(time.known) - timedelta(seconds=_SECONDS_BEFORE_2001)
        job.ask(
            f"Do the numbers in {name} count from 2001, as in Apple's frameworks? As Unix time,"
            f" which is `epoch_s`, the newest is from {unix.year}."
        )
    elif time_format and time_format.startswith("epoch") and max(time.known) < now - _SURELY_UNIX:
        job.ask(
            f"What do the numbers in {name} count from? As Unix time the newest is from"
            f" {max(time.known).year}, but Apple's frameworks, for one, count from 2001."
        )
        if time_format in _PER_SECOND and max(time.known).year < now.year - 20:
            shift = timedelta(seconds=_SECONDS_BEFORE_2001)
    if shift:
        offset = _SECONDS_BEFORE_2001 * _PER_SECOND[time_format or ""]
        number = f"CAST({sql.quoted(name)} AS numeric)"
        comment = "Counts from 2001. For Unix time, take the sum out."
        job.set("age_sql", f"nullif({number}, 0) + {offset}", comment)
    else:
        job.set("expires_column" if purpose.expires else "age_column", name)
    if not purpose.expires:
        job.set("retain", f"{_RETAIN.days}d", "How long a row is kept. Only you can know.")
    elif shift:
        job.set("retain", "1s")
    if not time.known and time.column.family not in ("timestamptz", "timestamp", "date"):
        job.ask(f"How is {name} written? No row shows it yet. Numbers need a `time_format`.")
    job.set("time_format", time_format, "The unit in which its numbers read as times.")
    return shift


def _ask_for_zone(job: Suggestion, table: Table, purpose: Purpose) -> None:
    """Ask where a pass would refuse to guess, and for an expiry, which has no margin for error."""
    name = purpose.time.column.name
    if purpose.time.zoneless and (purpose.expires or table.time(name).doubt):
        job.ask(
            f"In which zone does your app write {name}? Its times name none, and in the wrong one"
            " rows go hours early. Set `time_zone`."
        )


def _succeeded(
    job: Suggestion, sample: samples.Sample, purpose: Purpose
) -> tuple[list[bool], list[str]]:
    """Whether each sampled row's statuses say that it succeeded, and that test as SQL."""
    finished, conditions = [True] * sample.size, []
    for column in purposes.status_columns(sample.table):
        values = sample[column]
        seen = sorted({str(value) for value in values if value is not None})
        if seen and all(re.fullmatch(r"[1-5]\d\d", value) for value in seen):  # HTTP status codes
            continue
        good = [value for value in seen if _SUCCESS.fullmatch(value)]
        if good:
            finished = [ok and value in good for ok, value in zip(finished, values, strict=True)]
            conditions.append(f"{sql.quoted(column)} IN ({', '.join(map(repr, good))})")
        else:
            job.ask(
                f"Which values of {column} mean that a row is no longer needed? Spare the others"
                " with `where`."
            )
    return finished, conditions


def _add_evidence(
    job: Suggestion,
    sample: samples.Sample,
    purpose: Purpose,
    shift: timedelta,
    finished: Sequence[bool],
    times: Sequence[samples.Times],
) -> None:
    """Note the range of the sampled times, and ask about any that make the job look wrong."""
    time, now = purpose.time, datetime.now(UTC)
    name, reason = time.column.name, f"{purpose.reason} " if purpose.reason else ""
    if not time.known:
        job.note(f"{reason}No sampled row has its {name} set, so none would go.")
        return
    cutoff = now if purpose.expires else now - _RETAIN
    going = [n for n, at in enumerate(time.moments) if at and at < cutoff - shift and finished[n]]
    oldest, newest = (f"{end(time.known) + shift:%Y-%m-%d %H:%M}" for end in (min, max))
    job.note(
        f"{reason}In {sample.extent}, {name} runs from {oldest} to {newest} UTC, and up to"
        f" {len(going)} ({len(going) / sample.size:.0%}) would go."
    )
    stored = sample.table.time(name)
    if time.zoneless and not stored.doubt:
        job.note(f"Its times name no zone, and are read as {stored.zone}.")
    if min(time.known).year < _FIRST_REAL_YEAR and not shift:
        job.ask(f'Does {oldest} in {name} stand for "never"? Spare such rows with `where`.')
    for other in times:
        if any((at := other.moments[n]) and at > cutoff for n in going):
            job.ask(
                f"Is {name} the time to go by? In some rows that would go,"
                f" {other.column.name} is not as old."
            )
