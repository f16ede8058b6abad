"""The stores that a migration has failed on, as memos that every job may read."""

from collections.abc import Collection

import sqlalchemy as sa

from sweeper.state.database import Tx
from sweeper.state.tables import jobs, memos

TOPIC = "unmigrated"


def scopes(tx: Tx, configured: Collection[str]) -> set[str]:
    """The scopes whose app must be left alone. A migration that is off or gone holds none back."""
    present = jobs.c.served | jobs.c.name.in_(list(configured))
    running = sa.select(jobs.c.name).where(present, jobs.c.mode != "off")
    query = sa.select(memos.c.value).where(memos.c.topic == TOPIC, memos.c.job.in_(running))
    return {scope for row in tx.execute(query) for scope in row.value["scopes"]}
