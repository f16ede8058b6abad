"""Incidents: what a person should hear of. Each change queues its notification with it."""

from datetime import datetime, timedelta
from typing import Any, Literal, get_args

import msgspec
import sqlalchemy as sa

from sweeper.ids import ulid
from sweeper.redaction import redact
from sweeper.state.database import Tx, matching
from sweeper.state.tables import dispatches, incidents, notifications

Topic = Literal["blocked", "verification", "disk", "live_cap", "restore", "units", "paused"]
Event = Literal["began", "reminder", "ended"]

TOPICS: tuple[Topic, ...] = get_args(Topic)
REMIND_EVERY = timedelta(hours=6)
_LONGEST_MESSAGE = 2000
_PRUNE_BATCH = 500


class Incident(msgspec.Struct, kw_only=True):
    id: str
    job: str
    topic: Topic
    key: str  # tells it from the job's other incidents on this topic
    message: str  # the latest word on it
    facts: dict[str, Any]  # what its owner needs in order to tell when it is over
    run_id: str | None
    began_at: datetime
    ended_at: datetime | None = None
    ending: str | None = None


def begin(
    tx: Tx,
    job: str,
    topic: Topic,
    key: str,
    message: str,
    run_id: str | None = None,
    facts: dict[str, Any] | None = None,
) -> None:
    """Open the incident. One that is open takes the new message and facts, and nobody is told."""
    news = {"message": _fit(message), "facts": facts or {}}
    row = {"id": ulid(tx.now), "job": job, "topic": topic, "key": key, "run_id": run_id, **news}
    if tx.add(incidents, row | {"open": True, "began_at": tx.now, "told_at": tx.now}):
        _notify(tx, str(row["id"]), "began", message)
    else:
        tx.execute(incidents.update().where(_open(job, topic, key)).values(news))


def end(tx: Tx, job: str, topic: Topic | None, key: str | None, message: str) -> None:
    """End the incident, if it is open. None stands for any topic or key."""
    ending = incidents.update().where(_open(job, topic, key))
    ending = ending.values(open=None, ended_at=tx.now, ending=_fit(message))
    for incident in tx.execute(ending.returning(incidents.c.id)).scalars().all():
        _notify(tx, incident, "ended", message)


def remind(tx: Tx) -> None:
    due = incidents.update().where(_unheard(tx)).values(told_at=tx.now)
    for incident, message in tx.execute(due.returning(incidents.c.id, incidents.c.message)).all():
        _notify(tx, incident, "reminder", message)


def needs_reminder(tx: Tx) -> bool:
    return bool(tx.scalar(sa.select(sa.exists().where(_unheard(tx)))))


def current(tx: Tx, job: str | None = None, topic: Topic | None = None) -> list[Incident]:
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


def _open(job: str | None, topic: Topic | None, key: str | None = None) -> sa.ColumnElement[bool]:
    return matching(incidents, open=True, job=job, topic=topic, key=key)


def _unheard(tx: Tx) -> sa.ColumnElement[bool]:
    return _open(None, None) & (incidents.c.told_at <= tx.now - REMIND_EVERY)


def _notify(tx: Tx, incident: str, event: Event, message: str) -> None:
    """The caller holds the incident's row, so the numbers give the order whatever the clocks."""
    earlier = tx.scalar(sa.select(sa.func.count()).where(notifications.c.incident_id == incident))
    row = {"incident_id": incident, "number": earlier + 1, "event": event, "at": tx.now}
    tx.add(notifications, row | {"message": _fit(message), "routed": False})


def _fit(message: str) -> str:
    text = redact(message)
    return text if len(text) <= _LONGEST_MESSAGE else text[: _LONGEST_MESSAGE - 1] + "…"
