"""Actions: who did what, by a command, the API or the console."""

from datetime import datetime

import msgspec
import sqlalchemy as sa

from sweeper.ids import ulid_floor
from sweeper.state.database import Tx, matching
from sweeper.state.tables import actions

_PRUNE_BATCH = 500


class Action(msgspec.Struct, kw_only=True):
    """One thing that a person, or a token, has done."""

    id: str
    at: datetime
    actor: str
    interface: str
    what: str  # in the past tense, to follow the actor's name
    job: str | None = None
    run_id: str | None = None  # the run that it started


def add(tx: Tx, action: Action, key: str | None) -> bool:
    """Store the action. Return False, storing nothing, if another has the key."""
    return tx.add(actions, msgspec.structs.asdict(action) | {"key": key})


def with_key(tx: Tx, key: str) -> Action | None:
    return tx.first(actions.select().where(actions.c.key == key), Action)


def history(tx: Tx, job: str | None, before: str | None, limit: int) -> list[Action]:
    """Newest first."""
    query = actions.select().where(matching(actions, job=job))
    if before:
        query = query.where(actions.c.id < before)
    return tx.all(query.order_by(actions.c.id.desc()).limit(limit), Action)


def prune(tx: Tx, before: datetime) -> int:
    old = sa.select(actions.c.id).where(actions.c.id < ulid_floor(before)).limit(_PRUNE_BATCH)
    return tx.execute(actions.delete().where(actions.c.id.in_(old))).rowcount
