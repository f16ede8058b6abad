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
    tx.put(workers, [msgspec.structs.asdict(presence)])


def leave(tx: Tx, worker: str) -> None:
    tx.execute(workers.delete().where(workers.c.id == worker))


def alive(tx: Tx) -> list[Presence]:
    query = workers.select().where(workers.c.expires_at > tx.now).order_by(workers.c.id)
    return tx.all(query, Presence)


def prune(tx: Tx) -> None:
    tx.execute(workers.delete().where(workers.c.expires_at < tx.now))
