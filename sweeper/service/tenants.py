"""All that is stored about one tenant."""

from collections.abc import Iterable
from datetime import datetime
from functools import partial

import msgspec

from sweeper.engine.owners import spellings
from sweeper.errors import Mistake, SweeperError
from sweeper.service import owners
from sweeper.service.quarantine import RefusedEvent, RefusedEvents
from sweeper.service.session import Session
from sweeper.state import audit_lines, legal_holds, memos, pauses, tenants
from sweeper.state.archives import Entry
from sweeper.state.audit_lines import Sum
from sweeper.state.legal_holds import LegalHold
from sweeper.state.pauses import Pause
from sweeper.state.tasks import Task
from sweeper.state.unit_failures import UnitFailure
from sweeper.toolkit.archive.places import LABEL, places_in


class Deletions(msgspec.Struct):
    """The sum of a tenant's audit lines for one job, table and action."""

    job: str
    table: str
    action: str
    first_day: str
    last_day: str
    rows: int = 0
    at_most_more: int = 0  # the bounds of batches whose outcome is not known


class Archived(msgspec.Struct):
    """The objects of one job's archive that have a tenant's items, or may have."""

    job: str
    first_at: datetime
    last_at: datetime
    objects: int = 0
    shared: int = 0  # of those, the ones that are not known to be the tenant's alone


class Tenant(msgspec.Struct):
    """One tenant, as the passes have recorded it."""

    tenant_id: str
    scopes: list[str]
    periods: dict[str, dict[str, str]]  # by job, in its kind's own terms
    legal_holds: list[LegalHold]  # on it or its scopes, the released ones too
    pauses: list[Pause]  # all but those of other tenants and scopes
    failures: list[UnitFailure]
    refused: RefusedEvents
    deletions: list[Deletions]
    erasures: list[Task]
    archives: list[Archived]
    warnings: list[str]


def describe(session: Session, id: str, limit: int) -> Tenant:
    """Only the tenant's scopes are asked of the directory. `limit` bounds the refused events."""
    id = owners.checked_id(id)
    ids = spellings(id)
    listing, warnings = _look_up(session, id)
    try:
        periods = _periods(session, id)
    except Mistake as error:
        periods = {}
        warnings.append(f"its periods are left out, since {error}")
    audited = audit_lines.Filter(tenants=ids)
    with session.read() as tx:
        sums, runs = audit_lines.sums(tx, audited), audit_lines.deleting_runs(tx, audited)
        scopes = {part.scope_id for part in sums if part.scope_id}
        holds = legal_holds.every(tx)
        scopes |= {*listing.scopes, *tenants.refusing_scopes(tx, ids), *_held_scopes(holds, ids)}
        theirs = _units(ids, scopes)
        count, events = tenants.refusals(tx, ids, scopes, limit)
        return Tenant(
            id,
            sorted(scopes),
            periods,
            [hold for hold in holds if _is_on(hold, ids, scopes)],
            [p for p in pauses.in_force(tx) if _touches(p, ids, theirs)],
            tenants.failures(tx, theirs),
            RefusedEvents(count, msgspec.convert(events, list[RefusedEvent], from_attributes=True)),
            _deletions(sums),
            tenants.requests(tx, ids, scopes),
            _archived(tenants.archived(tx, ids, scopes, runs), ids, scopes),
            warnings,
        )


def failing(session: Session, job: str, id: str) -> list[str]:
    """The tenant's units that are failing in a job."""
    id = owners.checked_id(id)
    units = _units(spellings(id), owners.look_up(session, id).scopes)
    with session.read(job) as tx:
        return [failure.unit for failure in tenants.failures(tx, units) if failure.job == job]


def _units(ids: set[str], scopes: Iterable[str]) -> set[str]:
    """The names that a tenant's units may have."""
    return ids.union(*map(spellings, scopes), (f"tenant_id={each}" for each in ids))


def _look_up(session: Session, id: str) -> tuple[owners.Listing, list[str]]:
    try:
        listing = owners.look_up(session, id)
    except SweeperError as error:
        return owners.Listing(), [f"some of its scopes may be left out, since {error}"]
    if listing.is_scope and not listing.is_tenant:
        whose = "".join(f"; its tenant is {tenant!r}" for tenant in listing.tenants)
        return listing, [f"{id!r} is a scope's id, not a tenant's{whose}"]
    return listing, []


def _periods(session: Session, id: str) -> dict[str, dict[str, str]]:
    jobs = session.jobs().values()
    found = {}
    with session.read() as tx:
        for job in jobs:
            if job.describe_tenant and not job.settings.tenantless:
                read = partial(memos.read, tx, job.name)
                if facts := job.describe_tenant(job.settings, read, id, tx.now):
                    is_on = job.settings.mode == "on"
                    found[job.name] = facts if is_on else facts | {"mode": job.settings.mode}
    return found


def _touches(pause: Pause, ids: set[str], scopes: set[str]) -> bool:
    if pause.tenant:
        return pause.tenant.lower() in ids
    return not pause.scope or pause.scope.lower() in scopes


def _archived(found: list[tuple[Entry, bool]], ids: set[str], scopes: set[str]) -> list[Archived]:
    sums: dict[str, Archived] = {}
    for entry, is_own in found:
        # Whether each of its owners is the tenant. With no label, a shared object may have both.
        are_its = {True} if is_own else {True, False}
        if LABEL in entry.labels and not is_own:
            are_its = {
                (place.tenant_id or "").lower() in ids or place.scope_id in scopes
                for place in places_in(entry)
            }
        if True in are_its and not entry.is_void:
            at = entry.archived_at
            total = sums.setdefault(entry.job, Archived(entry.job, at, at))
            total.last_at = at
            total.objects += 1
            total.shared += False in are_its
    return list(sums.values())


def _deletions(sums: list[Sum]) -> list[Deletions]:
    totals: dict[tuple[str, str, str], Deletions] = {}
    for part in sums:
        key = part.job, part.table, part.action
        total = totals.setdefault(key, Deletions(*key, part.first_day, part.last_day))
        total.first_day = min(total.first_day, part.first_day)
        total.last_day = max(total.last_day, part.last_day)
        if part.exact:
            total.rows += part.rows
        else:
            total.at_most_more += part.rows
    return [totals[key] for key in sorted(totals)]


def _held_scopes(holds: list[LegalHold], ids: set[str]) -> set[str]:
    """The tenant's scopes as its holds recorded them, which outlasts the directory's rows."""
    found: set[str] = set()
    for hold in holds:
        if hold.tenant_id and spellings(hold.tenant_id) & ids:
            found.update(hold.related)
    return found


def _is_on(hold: LegalHold, ids: set[str], scopes: set[str]) -> bool:
    if hold.tenant_id:
        return bool(spellings(hold.tenant_id) & ids)
    of_its_scope = spellings(hold.scope_id or "") & {scope.lower() for scope in scopes}
    return bool(of_its_scope) or any(tenant.lower() in ids for tenant in hold.related)
