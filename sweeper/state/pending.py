"""Which jobs have work that no slot announces."""

import sqlalchemy as sa

from sweeper.state.database import Tx
from sweeper.state.tables import runs, slots


def jobs(tx: Tx) -> set[str]:
    """Those with a queued request or a follow-up, in one query for all."""
    queued = sa.select(runs.c.job).where(runs.c.outcome == "queued")
    unfinished = sa.select(slots.c.job).where(slots.c.unfinished)
    return set(tx.execute(queued.union(unfinished)).scalars())
