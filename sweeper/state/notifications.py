"""Notifications on their way: one dispatch for each channel, claimed before it is sent."""

from collections.abc import Collection
from datetime import datetime, timedelta
from typing import Literal, get_args

import msgspec
import sqlalchemy as sa

from sweeper.state import incidents, tables
from sweeper.state.database import Tx, matching
from sweeper.state.incidents import Event, Incident
from sweeper.state.tables import dispatches, notifications

Status = Literal["pending", "confirmed", "failed", "ambiguous"]

STATUSES: tuple[Status, ...] = get_args(Status)
RETRIES = [timedelta(seconds=s) for s in (5, 30, 120, 600, 1800)]
# How long a sender that has not reported holds back the incident's later notifications.
_IN_FLIGHT = timedelta(seconds=20)
# The first channel ever configured is not told the whole history.
_STALE = timedelta(days=1)


class Dispatch(msgspec.Struct):
    """The delivery of one notification to one channel."""

    incident_id: str
    number: int
    event: Event
    message: str
    at: datetime
    channel: str
    status: Status
    tries: int
    error: str | None
    tried_at: datetime | None


class Account(Incident, kw_only=True):
    """An incident with the deliveries of its notifications."""

    deliveries: list[Dispatch]


_same = [dispatches.c[name] == notifications.c[name] for name in ("incident_id", "number")]
_DISPATCHES = (
    sa.select(dispatches, notifications.c.event, notifications.c.message, notifications.c.at)
    .where(*_same)
    .order_by(notifications.c.at, dispatches.c.number, dispatches.c.channel)
)


def has_work(tx: Tx, channel: str) -> bool:
    unrouted = tx.scalar(sa.select(sa.exists().where(~notifications.c.routed)))
    return bool(unrouted or incidents.needs_reminder(tx) or _next(tx, channel))


def route(tx: Tx, channels: Collection[str]) -> None:
    """Make a dispatch to each channel for the notifications that are queued."""
    taking = notifications.update().where(~notifications.c.routed).values(routed=True)
    for taken in tx.execute(taking.returning(notifications)).all():
        if taken.at <= tx.now - _STALE:
            continue
        row = {"incident_id": taken.incident_id, "number": taken.number, "due_at": tx.now}
        for channel in channels:
            tx.add(dispatches, row | {"channel": channel, "status": "pending", "tries": 0})


def claim(tx: Tx, channel: str) -> tuple[Incident, Dispatch] | None:
    """Take the next to send. It is ambiguous until `record_result`, in case the sender dies."""
    while dispatch := _next(tx, channel):
        taking = (
            dispatches.update()
            .where(_this(dispatch))
            .values(
                status="ambiguous",
                error="its sender has not said how it went",
                tries=dispatch.tries + 1,
                tried_at=tx.now,
                due_at=tx.now + _IN_FLIGHT,
            )
        )
        if tx.execute(taking).rowcount:
            dispatch.tries += 1
            query = tables.incidents.select().where(tables.incidents.c.id == dispatch.incident_id)
            return tx.all(query, Incident)[0], dispatch
    return None


def record_result(tx: Tx, dispatch: Dispatch, status: Status, error: str | None) -> None:
    """Store how it went. Only a sure failure is retried, and never after a later one was sent."""
    later = matching(dispatches, incident_id=dispatch.incident_id, channel=dispatch.channel)
    later &= (dispatches.c.number > dispatch.number) & (dispatches.c.tries > 0)
    again = status == "failed" and dispatch.tries <= len(RETRIES)
    again = again and not tx.scalar(sa.select(sa.exists().where(later)))
    due_at = tx.now + RETRIES[dispatch.tries - 1] if again else None
    this = dispatches.update().where(_this(dispatch))
    tx.execute(this.values(status=status, error=error, due_at=due_at))


def accounts(tx: Tx, job: str | None, limit: int) -> list[Account]:
    """Incidents, each with what became of its notifications."""
    found = {
        incident.id: Account(**msgspec.structs.asdict(incident), deliveries=[])
        for incident in incidents.history(tx, job, limit)
    }
    for dispatch in tx.all(_DISPATCHES.where(dispatches.c.incident_id.in_(found)), Dispatch):
        found[dispatch.incident_id].deliveries.append(dispatch)
    return list(found.values())


def tally(tx: Tx) -> dict[str, dict[str, int]]:
    """By channel and status, the deliveries that were tried in the last hour or are yet to be."""
    columns = dispatches.c.channel, dispatches.c.status
    recent = dispatches.c.tried_at.is_(None) | (dispatches.c.tried_at > tx.now - timedelta(hours=1))
    counts: dict[str, dict[str, int]] = {}
    query = sa.select(*columns, sa.func.count()).where(recent).group_by(*columns)
    for channel, status, count in tx.execute(query):
        counts.setdefault(channel, dict.fromkeys(STATUSES, 0))[status] = count
    return counts


def _next(tx: Tx, channel: str) -> Dispatch | None:
    earlier = dispatches.alias()
    ahead = sa.exists().where(
        earlier.c.incident_id == dispatches.c.incident_id,
        earlier.c.channel == channel,
        earlier.c.number < dispatches.c.number,
        earlier.c.due_at.is_not(None),
        (earlier.c.status != "ambiguous") | (earlier.c.due_at > tx.now),
    )
    due = (dispatches.c.due_at <= tx.now) & (dispatches.c.status != "ambiguous")
    query = _DISPATCHES.where(dispatches.c.channel == channel, due, ~ahead)
    return tx.first(query.limit(1), Dispatch)


def _this(d: Dispatch) -> sa.ColumnElement[bool]:
    """The dispatch, unless someone else has tried it since."""
    return matching(
        dispatches, incident_id=d.incident_id, number=d.number, channel=d.channel, tries=d.tries
    )
