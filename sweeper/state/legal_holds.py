"""Legal holds: orders that nothing of one tenant or scope be destroyed. None is ever pruned."""

from datetime import datetime

import msgspec

from sweeper.state.database import Tx
from sweeper.state.tables import legal_holds


class LegalHold(msgspec.Struct, frozen=True, kw_only=True):
    """A hold on a tenant or on a scope, with who placed and released it, when and why."""

    id: str
    tenant_id: str | None = None
    scope_id: str | None = None
    # As the directory had it when the hold was placed: the tenant's scopes, or the scope's tenant.
    related: tuple[str, ...] = ()
    reason: str
    placed_by: str
    placed_at: datetime
    released_by: str | None = None
    released_at: datetime | None = None
    release_reason: str | None = None

    def __str__(self) -> str:
        whom = f"tenant {self.tenant_id}" if self.tenant_id else f"scope {self.scope_id}"
        return f"legal hold {self.id} on {whom}"


def put(tx: Tx, hold: LegalHold) -> None:
    tx.put(legal_holds, [msgspec.structs.asdict(hold)])


def relate(tx: Tx, hold: LegalHold) -> None:
    """Store its `related` alone, so as not to undo a release."""
    tx.execute(legal_holds.update().where(legal_holds.c.id == hold.id).values(related=hold.related))


def release(tx: Tx, id: str, actor: str, reason: str | None) -> LegalHold | None:
    """Release the hold and return it, if it is in force."""
    this = legal_holds.update().where(legal_holds.c.id == id, legal_holds.c.released_at.is_(None))
    ending = this.values(released_by=actor, released_at=tx.now, release_reason=reason)
    return tx.first(ending.returning(legal_holds), LegalHold)


def every(tx: Tx) -> list[LegalHold]:
    """All that were ever placed, oldest first."""
    return tx.all(legal_holds.select().order_by(legal_holds.c.id), LegalHold)


def in_force(tx: Tx) -> list[LegalHold]:
    query = legal_holds.select().where(legal_holds.c.released_at.is_(None))
    return tx.all(query.order_by(legal_holds.c.id), LegalHold)


def why_held(hold: LegalHold, cause: str) -> str:
    """The reason of a job that waits because it cannot tell whose data it has."""
    return (
        f"{hold} is in force, and {cause}; set `tenant_column` if the job has one,"
        " or `tenantless = true` if its data belongs to no tenant"
    )
