"""Finds one tenant's records in the state's tables. `ids` are its id's spellings, in lower case."""

from collections.abc import Collection

import sqlalchemy as sa

from sweeper.state.archives import Entry
from sweeper.state.database import Tx
from sweeper.state.quarantine import Refusal
from sweeper.state.tables import archives, quarantine, tasks, unit_failures
from sweeper.state.tasks import Task
from sweeper.state.unit_failures import UnitFailure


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
) -> list[tuple[Entry, bool]]:
    """Its own stores' objects, marked True, and those that `runs` wrote from shared stores."""
    a = archives.c
    stores = [*ids, *(f"tenant_id={each}" for each in ids)]
    is_shared = a.scope_id.is_(None) & ~a.store.startswith("tenant_id=", autoescape=True)
    searches = [  # apart, so that each uses its index
        (is_shared & tx.dialect.text_among(a.run_id, sorted(runs)), False),
        (_among(tx, a.scope_id, scopes), True),
        (a.scope_id.is_(None) & _among(tx, a.store, stores), True),
    ]
    found = {
        (entry.job, entry.name): (entry, is_own)
        for condition, is_own in searches
        for entry in tx.all(archives.select().where(condition), Entry)
    }
    return [found[key] for key in sorted(found)]


def requests(tx: Tx, ids: Collection[str], scopes: Collection[str]) -> list[Task]:
    """The tasks in which a pass has found data of its, oldest first."""
    theirs = [
        row.id
        for row in tx.execute(sa.select(tasks.c.id, tasks.c.owners))
        if any((tenant or "").lower() in ids or scope in scopes for tenant, scope in row.owners)
    ]
    query = tasks.select().where(tx.dialect.text_among(tasks.c.id, theirs))
    return tx.all(query.order_by(tasks.c.id), Task)


def _among(tx: Tx, column: sa.ColumnElement[str], texts: Collection[str]) -> sa.ColumnElement[bool]:
    either_case = {
        each for text in texts for each in (text.lower(), text.encode().lower().decode())
    }
    return tx.dialect.text_among(sa.func.lower(column), sorted(either_case))
