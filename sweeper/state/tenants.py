"""Finds one tenant's records in the state's tables. `ids` are its id's spellings, in lower case."""

from collections.abc import Collection
from datetime import datetime

import msgspec
import sqlalchemy as sa

from sweeper.state.database import Tx
from sweeper.state.quarantine import Refusal
from sweeper.state.tables import archives, quarantine, unit_failures
from sweeper.state.unit_failures import UnitFailure


class Archived(msgspec.Struct):
    """The objects of one job's archive that have, or may have, a tenant's items."""

    job: str
    objects: int
    shared: int  # of those, the ones from a store that others use too
    first_at: datetime
    last_at: datetime


def failures(tx: Tx, units: Collection[str]) -> list[UnitFailure]:
    query = unit_failures.select().where(_among(tx, unit_failures.c.unit, units))
    return tx.all(query.order_by(*unit_failures.primary_key), UnitFailure)


def refusing_scopes(tx: Tx, ids: Collection[str]) -> list[str]:
    query = sa.select(quarantine.c.scope_id).distinct().where(quarantine.c.scope_id != "")
    return list(tx.execute(query.where(_among(tx, quarantine.c.tenant_id, ids))).scalars())


def refusals(
    tx: Tx, ids: Collection[str], scopes: Collection[str], limit: int
) -> tuple[int, list[Refusal]]:
    """How many of its items are in quarantine, and the first of them."""
    theirs = _among(tx, quarantine.c.tenant_id, ids) | _among(tx, quarantine.c.scope_id, scopes)
    chosen = theirs & quarantine.c.discarded_by.is_(None)
    count = tx.execute(sa.select(sa.func.count()).where(chosen)).scalar_one()
    first = quarantine.select().where(chosen).order_by(*quarantine.primary_key).limit(limit)
    return count, tx.all(first, Refusal)


def archived(
    tx: Tx, ids: Collection[str], scopes: Collection[str], runs: Collection[str]
) -> list[Archived]:
    """Its own stores' objects, and the shared ones of the `runs` that deleted something of its."""
    a = archives.c
    stores = [*ids, *(f"tenant_id={each}" for each in ids)]
    own = sa.or_(_among(tx, a.scope_id, scopes), a.scope_id.is_(None) & _among(tx, a.store, stores))
    shared = a.scope_id.is_(None) & ~a.store.startswith("tenant_id=", autoescape=True)
    query = sa.select(
        a.job,
        sa.func.count().label("objects"),
        sa.func.sum(sa.case((own, 0), else_=1)).label("shared"),
        sa.func.min(a.archived_at).label("first_at"),
        sa.func.max(a.archived_at).label("last_at"),
    ).where(
        own | (shared & tx.dialect.text_among(a.run_id, sorted(runs))),
        a.verified,
        a.deleted.is_distinct_from(0),
    )
    return tx.all(query.group_by(a.job).order_by(a.job), Archived)


def _among(tx: Tx, column: sa.ColumnElement[str], texts: Collection[str]) -> sa.ColumnElement[bool]:
    either_case = {
        each for text in texts for each in (text.lower(), text.encode().lower().decode())
    }
    return tx.dialect.text_among(sa.func.lower(column), sorted(either_case))
