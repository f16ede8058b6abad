"""Streaks: how many of a shard's passes have failed or been lost in a row."""

from sweeper.state.database import Tx, matching
from sweeper.state.shards import Shard
from sweeper.state.tables import streaks


def lengthen(tx: Tx, job: str, shard: Shard) -> int:
    key = shard.key(job)
    longer = streaks.update().where(matching(streaks, **key)).values(length=streaks.c.length + 1)
    length: int | None = tx.scalar(longer.returning(streaks.c.length))
    if length is None:  # the shard's lease keeps other writers away
        tx.add(streaks, {**key, "length": 1})
    return length or 1


def forget(tx: Tx, job: str, shard: Shard | None = None) -> None:
    key = shard.key(job) if shard else {"job": job}
    tx.execute(streaks.delete().where(matching(streaks, **key)))
