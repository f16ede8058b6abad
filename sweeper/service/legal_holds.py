"""Placing, listing and releasing legal holds."""

from datetime import timedelta

import msgspec

from sweeper.errors import Mistake, NotFound
from sweeper.ids import ulid
from sweeper.redaction import redact
from sweeper.service.session import Session
from sweeper.state import audit, legal_holds
from sweeper.state.database import Tx
from sweeper.state.legal_holds import LegalHold as LegalHold


def add(session: Session, tenant: str | None, scope: str | None, reason: str) -> LegalHold:
    """Store a hold. It is sure to bind once `wait_until_obeyed` has nothing left to wait for."""
    tenant, scope = (tenant or "").strip() or None, (scope or "").strip() or None
    if (tenant is None) == (scope is None):
        raise Mistake("name exactly one of: a tenant, or a scope")
    if not reason.strip():
        raise Mistake("a legal hold needs a reason")
    session.state.prepare(create=True)
    with session.write() as tx:
        hold = LegalHold(
            id=ulid(tx.now),
            tenant_id=tenant,
            scope_id=scope,
            reason=redact(reason),
            placed_by=session.actor,
            placed_at=tx.now,
        )
        legal_holds.put(tx, hold)
    return hold


def wait_until_obeyed(session: Session, timeout: timedelta) -> list[str]:
    """Wait for the batches that are under way now. Return the runs of those that still are."""
    with session.read() as tx:
        begun = audit.under_way(tx)

    def running(tx: Tx) -> list[str]:
        return sorted({run for batch, run in audit.under_way(tx).items() if batch in begun})

    return session.state.watch(running, lambda left: not left, timeout)


def release(session: Session, hold_id: str, reason: str | None) -> LegalHold:
    with session.write() as tx:
        wanted = hold_id.strip().upper()
        hold = next((each for each in legal_holds.in_force(tx) if each.id == wanted), None)
        if hold is None:
            raise NotFound(f"no legal hold {hold_id!r} is in force")
        hold = msgspec.structs.replace(
            hold,
            released_by=session.actor,
            released_at=tx.now,
            release_reason=reason and redact(reason),
        )
        legal_holds.put(tx, hold)
    return hold
