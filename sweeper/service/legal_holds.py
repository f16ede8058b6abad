"""Placing, listing and releasing legal holds.

`add` stores a hold. It is sure to bind only once the batches then under way have ended, and while
no process of an older release is at work: `progress` says whether that is so.
"""

import time
from collections.abc import Collection, Iterator
from datetime import timedelta
from threading import Event

import msgspec

from sweeper.engine.owners import spellings
from sweeper.errors import Mistake, NotFound, describe
from sweeper.ids import ulid
from sweeper.redaction import redact
from sweeper.service import owners
from sweeper.service.session import Session
from sweeper.state import audit, audit_lines, leases, legal_holds, workers
from sweeper.state.database import Tx
from sweeper.state.legal_holds import LegalHold as LegalHold

_POLL_SECONDS = 0.2


class Placed(LegalHold, frozen=True, kw_only=True):
    """A stored hold, and whether it can be relied on yet."""

    binding: bool = False  # from now on, nothing of theirs is destroyed
    waiting_for: tuple[str, ...] = ()  # the runs whose batches began before the hold was read
    ignored_by: tuple[str, ...] = ()  # the workers and runs of a release that has no legal holds
    warnings: tuple[str, ...] = ()


def add(session: Session, tenant: str | None, scope: str | None, reason: str) -> Placed:
    """Store a hold, and then look up its id. A repeat gets the hold that is already in force."""
    if (tenant is None) == (scope is None):
        raise Mistake("name exactly one of: a tenant, or a scope")
    tenant, scope = (id if id is None else owners.checked_id(id) for id in (tenant, scope))
    reason = _checked_reason(reason)
    session.require("operator")
    session.state.prepare(create=True)
    with session.write() as tx:
        hold = _store(session, tx, tenant, scope, reason)
    try:
        hold, warnings = _identify(session, hold)
    except Exception as error:  # a kind's settings may raise anything, and the hold stands
        warnings = [f"the id could not be checked: {describe(error)}"]
    return Placed(**msgspec.structs.asdict(hold), warnings=tuple(warnings))


def open_batches(session: Session) -> set[str]:
    """The batches under way. Ask after `add`, and give them to `progress`."""
    with session.read() as tx:
        return set(audit.under_way(tx))


def progress(session: Session, hold: Placed, batches: Collection[str]) -> Placed:
    """The hold, with what still keeps it from binding."""
    with session.read() as tx:
        if hold.id not in (each.id for each in legal_holds.in_force(tx)):
            raise NotFound(f"{hold} has been released meanwhile")
        waiting = sorted({run for batch, run in audit.under_way(tx).items() if batch in batches})
        older = tuple(_older_processes(tx))
    return msgspec.structs.replace(
        hold, binding=not (waiting or older), waiting_for=tuple(waiting), ignored_by=older
    )


def wait(session: Session, hold: Placed, timeout: timedelta, shutdown: Event) -> Placed:
    """Return the hold once it binds, or as it is when it cannot or time runs out."""
    batches, deadline = open_batches(session), time.monotonic() + timeout.total_seconds()
    while True:
        hold = progress(session, hold, batches)
        is_over = hold.binding or hold.ignored_by or time.monotonic() >= deadline
        if is_over or shutdown.wait(_POLL_SECONDS):
            return hold


def history(session: Session, released_too: bool) -> list[LegalHold]:
    """The holds in force, or all that were ever placed, oldest first."""
    with session.read() as tx:
        return legal_holds.every(tx) if released_too else legal_holds.in_force(tx)


def find(session: Session, hold_id: str) -> LegalHold:
    wanted = owners.checked_id(hold_id).upper()
    for hold in history(session, released_too=True):
        if hold.id == wanted:
            return hold
    raise NotFound(f"there is no legal hold {hold_id!r}; `sweeper legal-hold list` has their ids")


def release(session: Session, hold_id: str, reason: str | None) -> LegalHold:
    """End a hold. The first release is the one that stays on record."""
    reason = None if reason is None else _checked_reason(reason)
    wanted = owners.checked_id(hold_id).upper()
    with session.write() as tx:
        if released := legal_holds.release(tx, wanted, session.actor, reason):
            session.record(tx, f"released {released}")
            return released
    earlier = find(session, hold_id)
    raise Mistake(f"{earlier} was already released by {earlier.released_by}")


def _checked_reason(reason: str) -> str:
    if not reason.strip():
        raise Mistake("the reason is empty")
    return redact(reason.replace("\0", " ").encode(errors="replace").decode())


def _store(
    session: Session, tx: Tx, tenant: str | None, scope: str | None, reason: str
) -> LegalHold:
    for hold in legal_holds.in_force(tx):
        if (hold.tenant_id, hold.scope_id, hold.reason) == (tenant, scope, reason):
            return hold
    hold = LegalHold(
        id=ulid(tx.now),
        tenant_id=tenant,
        scope_id=scope,
        reason=reason,
        placed_by=session.actor,
        placed_at=tx.now,
    )
    legal_holds.put(tx, hold)
    session.record(tx, f"placed {hold}")
    return hold


def _identify(session: Session, hold: LegalHold) -> tuple[LegalHold, list[str]]:
    """Store what the directory relates to the hold, and warn if its id looks like a mistake."""
    id = hold.tenant_id or hold.scope_id or ""
    listing = owners.look_up(session, id)
    if related := listing.scopes if hold.tenant_id else listing.tenants:
        hold = msgspec.structs.replace(hold, related=tuple(sorted({*hold.related, *related})))
        with session.write() as tx:
            legal_holds.relate(tx, hold)

    def is_tenant() -> bool:
        return (
            listing.is_tenant
            or owners.has_rows(session, id)
            or _is_audited(session, audit_lines.Filter(tenants=spellings(id)))
        )

    def is_scope() -> bool:
        return listing.is_scope or _is_audited(session, audit_lines.Filter(scopes=spellings(id)))

    sorts = [("tenant", is_tenant), ("scope", is_scope)]
    (given, is_given), (other, is_other) = sorts if hold.tenant_id else sorts[::-1]
    if is_given():
        return hold, []
    if is_other():
        return hold, [f"{id!r} is a {other}'s id, not a {given}'s; place a hold with --{other}"]
    return hold, [f"no directory or job knows the {given} {id!r}; check how it is spelt"]


def _is_audited(session: Session, wanted: audit_lines.Filter) -> bool:
    return any(audit_lines.read(session.state, wanted))


def _older_processes(tx: Tx) -> Iterator[str]:
    """Any job counts, since the state cannot show that one never destroys: a drain may prune."""
    for worker in workers.ignoring_legal_holds(tx):
        if worker.jobs:
            yield f"worker {worker.id}"
    for lease in leases.ignoring_legal_holds(tx):
        yield f"run {lease.run_id} of {lease.job}"
