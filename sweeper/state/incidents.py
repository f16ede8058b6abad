"""Incidents: what a person should hear of. Each change queues its notification with it."""

from datetime import datetime, timedelta
from typing import Any, Literal

import msgspec
import sqlalchemy as sa

from sweeper.errors import abridged
from sweeper.ids import ulid
from sweeper.redaction import redact
from sweeper.state.database import Tx, matching
from sweeper.state.tables import dispatches, incidents, notifications

Event = Literal["began", "reminder", "ended"]

# The topics that any job can have. A kind may add its own.
TOPICS = ("blocked", "verification", "disk", "restore", "failing", "units", "paused")
REMIND_EVERY = timedelta(hours=6)
_LONGEST_MESSAGE = 2000
_PRUNE_BATCH = 500


class Incident(msgspec.Struct, kw_only=True):
    """One trouble of a job, from when it began until it ends."""

    id: str
    job: str
    topic: str
    key: str  # tells it from the job's other incidents on this topic
    message: str  # the newest
    causes: dict[str, str]  # what keeps it open, where that can be several things
    run_id: str | None
    began_at: datetime
    ended_at: datetime | None = None
    ending: str | None = None

    @property
    def page(self) -> str:
        """Where in the console a person can deal with it."""
        if self.topic == "blocked":
            return f"approvals/{self.key}"
        if self.topic in ("verification", "restore"):
            return f"jobs/{self.job}/archive"
        return f"jobs/{self.job}"


def begin(tx: Tx, job: str, topic: str, key: str, message: str, run_id: str | None = None) -> None:
    """Open the incident. One that is open takes the new message, and nobody is told."""
    if not _insert(tx, job, topic, key, message, run_id):
        tx.execute(incidents.update().where(_open(job, topic, key)).values(message=_fit(message)))


def end(tx: Tx, job: str, topic: str | None, key: str | None, message: str) -> None:
    """End the incident, if it is open. None matches any topic or key."""
    ending = incidents.update().where(_open(job, topic, key))
    ending = ending.values(open=None, ended_at=tx.now, ending=_fit(message))
    for incident in tx.execute(ending.returning(incidents.c.id)).scalars().all():
        _notify(tx, incident, "ended", message)


def add_cause(
    tx: Tx, job: str, topic: str, cause: str, message: str, run_id: str | None = None
) -> None:
    """Causes on one topic share an incident, which lasts until the last of them is removed."""
    cause = redact(cause)
    while not (incident := _locked(tx, job, topic)):
        _insert(tx, job, topic, "", message, run_id)
    _set_causes(tx, incident, incident.causes | {cause: _fit(message)})


def remove_cause(tx: Tx, job: str, topic: str, cause: str | None, message: str) -> None:
    """Remove a cause, or with None all of them. The incident ends with its last."""
    if incident := _locked(tx, job, topic):
        gone = incident.causes if cause is None else [redact(cause)]
        if left := {name: text for name, text in incident.causes.items() if name not in gone}:
            _set_causes(tx, incident, left)
        else:
            end(tx, job, topic, "", message)


def remind(tx: Tx) -> None:
    due = incidents.update().where(_reminder_due(tx)).values(told_at=tx.now)
    for incident, message in tx.execute(due.returning(incidents.c.id, incidents.c.message)).all():
        _notify(tx, incident, "reminder", message)


def needs_reminder(tx: Tx) -> bool:
    return bool(tx.scalar(sa.select(sa.exists().where(_reminder_due(tx)))))


def current(tx: Tx, job: str | None = None, topic: str | None = None) -> list[Incident]:
    return tx.all(incidents.select().where(_open(job, topic)).order_by(incidents.c.id), Incident)


def history(tx: Tx, job: str | None, limit: int) -> list[Incident]:
    """The open ones and then the rest, each newest first."""
    order = incidents.c.open.is_(None), incidents.c.id.desc()
    query = incidents.select().where(matching(incidents, job=job)).order_by(*order)
    return tx.all(query.limit(limit), Incident)


def prune(tx: Tx, before: datetime) -> int:
    query = sa.select(incidents.c.id).where(incidents.c.ended_at < before)
    old = tx.execute(query.limit(_PRUNE_BATCH)).scalars().all()
    for column in (dispatches.c.incident_id, notifications.c.incident_id, incidents.c.id):
        tx.remove(column.table, [{column.name: incident} for incident in old])
    return len(old)


def _open(job: str | None, topic: str | None, key: str | None = None) -> sa.ColumnElement[bool]:
    return matching(incidents, open=True, job=job, topic=topic, key=key)


def _reminder_due(tx: Tx) -> sa.ColumnElement[bool]:
    return _open(None, None) & (incidents.c.told_at <= tx.now - REMIND_EVERY)


def _notify(tx: Tx, incident: str, event: Event, message: str) -> None:
    """The caller holds the incident's row, so the numbers give the order whatever the clocks."""
    count = sa.select(sa.func.count()).where(notifications.c.incident_id == incident)
    earlier = tx.execute(count).scalar_one()
    row = {"incident_id": incident, "number": earlier + 1, "event": event, "at": tx.now}
    tx.add(notifications, row | {"message": _fit(message), "routed": False})


def _fit(message: str) -> str:
    return abridged(redact(message), _LONGEST_MESSAGE)


def _locked(tx: Tx, job: str, topic: str) -> Incident | None:
    return tx.first(incidents.select().where(_open(job, topic, "")).with_for_update(), Incident)


def _set_causes(tx: Tx, incident: Incident, causes: dict[str, str]) -> None:
    first, *others = causes.values()
    message = first + (f" (and {len(others)} more)" if others else "")
    this = incidents.update().where(incidents.c.id == incident.id)
    tx.execute(this.values(causes=causes, message=message))


def _insert(tx: Tx, job: str, topic: str, key: str, message: str, run_id: str | None) -> bool:
    incident = ulid(tx.now)
    row: dict[str, Any] = {
        "id": incident,
        "job": job,
        "topic": topic,
        "key": key,
        "run_id": run_id,
        "open": True,
        "message": _fit(message),
        "causes": {},
        "began_at": tx.now,
        "told_at": tx.now,
    }
    if added := tx.add(incidents, row):
        _notify(tx, incident, "began", message)
    return added
