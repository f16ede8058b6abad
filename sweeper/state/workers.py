"""The workers that are alive, by their heartbeats."""

from datetime import datetime

import msgspec

from sweeper.state.database import Tx
from sweeper.state.tables import workers


class Presence(msgspec.Struct):
    """A worker's heartbeat."""

    id: str
    jobs: list[str]
    started_at: datetime
    expires_at: datetime
    settings: dict[str, str] = {}  # the digest of each job's


def announce(tx: Tx, presence: Presence) -> None:
    tx.put(workers, [msgspec.structs.asdict(presence) | {"obeys_legal_holds": True}])


def leave(tx: Tx, worker: str) -> None:
    tx.execute(workers.delete().where(workers.c.id == worker))


def alive(tx: Tx) -> list[Presence]:
    query = workers.select().where(workers.c.expires_at > tx.now).order_by(workers.c.id)
    return tx.all(query, Presence)


def ignoring_legal_holds(tx: Tx) -> list[Presence]:
    """The live workers of a release that has no legal holds."""
    older = workers.select().where(workers.c.obeys_legal_holds.is_(None))
    return tx.all(older.where(workers.c.expires_at > tx.now).order_by(workers.c.id), Presence)


def prune(tx: Tx) -> None:
    tx.execute(workers.delete().where(workers.c.expires_at < tx.now))
