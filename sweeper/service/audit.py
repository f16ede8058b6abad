"""Reading the audit record."""

import base64
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

import msgspec

from sweeper.engine.owners import spellings
from sweeper.errors import Mistake
from sweeper.redaction import redact
from sweeper.service import spreadsheets
from sweeper.service.owners import checked_id
from sweeper.service.session import Session
from sweeper.state import audit_lines
from sweeper.state.audit_lines import AuditLine as AuditLine
from sweeper.state.audit_lines import Filter, Position


@dataclass(frozen=True)
class Query:
    """Which lines to read. The record is by day, so any day that touches the period counts."""

    tenant: str | None = None
    scope: str | None = None
    job: str | None = None
    table: str | None = None
    since: datetime | None = None
    until: datetime | None = None


class AuditPage(msgspec.Struct):
    """One page of lines. `after` asks for the next page, and is null on the last."""

    lines: list[AuditLine]
    after: str | None


def lines(session: Session, query: Query) -> Iterator[AuditLine]:
    """All the lines, oldest run first, read as they are needed."""
    return (line for line, _ in audit_lines.read(session.state, _filter(session, query)))


def page(session: Session, query: Query, after: str | None, limit: int) -> AuditPage:
    """About `limit` lines: a page does not end among the bounds of open batches."""
    found: list[AuditLine] = []
    end: Position | None = None
    for line, position in audit_lines.read(session.state, _filter(session, query), _decode(after)):
        if end and len(found) >= limit:
            return AuditPage(found, _encode(end))
        found.append(line)
        end = position
    return AuditPage(found, None)


def newest(session: Session, query: Query, after: str | None, limit: int) -> AuditPage:
    """A page of lines, newest run first. It takes bounded time, so any page may be short."""
    wanted = _filter(session, query)
    with session.read() as tx:
        found, end = audit_lines.newest(tx, wanted, _decode(after), limit)
    return AuditPage(found, _encode(end) if end else None)


def as_csv(found: Iterable[AuditLine]) -> Iterator[str]:
    """The lines as CSV, a row at a time, in which a spreadsheet reads every id as text."""
    yield spreadsheets.row(AuditLine.__struct_fields__)
    for it in found:
        names = it.job, it.table, it.tenant_id, it.scope_id, it.run_id, it.action
        texts = [spreadsheets.as_text(redact(name or "")) for name in names]
        yield spreadsheets.row([it.day, *texts, it.rows, "true" if it.exact else "false"])


def _encode(position: Position) -> str:
    return base64.urlsafe_b64encode(msgspec.json.encode(position)).decode()


def _decode(after: str | None) -> Position | None:
    if after is None:
        return None
    try:
        position: Position = msgspec.json.decode(base64.urlsafe_b64decode(after), type=Position)
    except (ValueError, msgspec.DecodeError):
        raise Mistake("after: give it as the page before had it") from None
    return position


def _filter(session: Session, query: Query) -> Filter:
    session.require_job(query.job)
    if query.since and query.until and query.since >= query.until:
        raise Mistake("the period ends before it begins")
    return Filter(
        tenants=_spellings(query.tenant),
        scopes=_spellings(query.scope),
        table=query.table and checked_id(query.table),
        job=query.job,
        first_day=_day(query.since) if query.since else Filter.first_day,
        last_day=_day(query.until, timedelta.resolution) if query.until else Filter.last_day,
    )


def _spellings(id: str | None) -> set[str] | None:
    return None if id is None else {*spellings(checked_id(id)), id.lower()}


def _day(moment: datetime, earlier_by: timedelta = timedelta()) -> str:
    try:
        return (moment - earlier_by).astimezone(UTC).date().isoformat()
    except OverflowError:
        raise Mistake(f"{moment} is out of range") from None
