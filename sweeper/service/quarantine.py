"""Listing, retrying and discarding the events that a drain refused."""

from datetime import datetime

import msgspec

from sweeper.errors import Mistake
from sweeper.service.session import Session
from sweeper.state import quarantine
from sweeper.state.database import Tx


class RefusedEvent(msgspec.Struct):
    """What an operator is shown of a refusal. The digests of the row and the rules are left out."""

    job: str
    tenant_id: str | None
    scope_id: str
    event_id: str
    field: str
    rule: str
    since: datetime
    recheck_at: datetime
    discarded_by: str | None


class RefusedEvents(msgspec.Struct):
    """The count includes the events past the limit."""

    count: int
    events: list[RefusedEvent]


def events(
    session: Session,
    job: str | None,
    scope: str | None,
    discarded: bool,
    limit: int,
    search: str | None = None,
    offset: int = 0,
) -> RefusedEvents:
    """`search` is looked for in the ids, the field and the rule."""
    with session.read(job) as tx:
        count, _ = quarantine.count(tx, job, scope, discarded=discarded, search=search)
        found = quarantine.entries(
            tx, job, scope, discarded=discarded, search=search, limit=limit, offset=offset
        )
    return RefusedEvents(count, msgspec.convert(found, list[RefusedEvent], from_attributes=True))


def find(session: Session, job: str, scope: str | None, event_id: str) -> RefusedEvent:
    with session.read(job) as tx:
        return _find(tx, job, scope, event_id)


def retry(session: Session, job: str, scope: str | None, event_id: str | None) -> int:
    """Have the next pass check events again, and return how many."""
    with session.write(job) as tx:
        if event_id is not None:
            scope = _find(tx, job, scope, event_id).scope_id
        count = quarantine.retry(tx, job, scope, event_id)
        if scope and not count:
            raise Mistake(f"{job} has no quarantined event of the scope {scope!r}")
        which = f"the refused events ({count})" if event_id is None else f"the event {event_id}"
        session.record(tx, f"had the next pass of {job} check {which} again", job)
    return count


def discard(session: Session, job: str, scope: str | None, event_id: str) -> int:
    """Stop reporting an event. Return 0 if it was discarded already, and otherwise 1."""
    with session.write(job) as tx:
        scope = _find(tx, job, scope, event_id).scope_id
        session.record(tx, f"discarded the event {event_id} of {job}", job)
        return quarantine.discard(tx, job, scope, event_id, session.actor)


def _find(tx: Tx, job: str, scope: str | None, event_id: str) -> RefusedEvent:
    found = quarantine.entries(tx, job, scope, event_id, discarded=None, limit=2)
    if len(found) > 1:
        raise Mistake(f"more than one scope has an event {event_id!r}; choose with --scope")
    if not found:
        raise Mistake(f"{job} has no quarantined event {event_id!r}")
    return msgspec.convert(found[0], RefusedEvent, from_attributes=True)
