"""Parents: runs that do no work of their own, and wait for the passes of several jobs.

A parent has no job to take a lease on, so it shows here that its process is alive.
"""

from datetime import timedelta

import sqlalchemy as sa

from sweeper.state import runs
from sweeper.state.database import Tx
from sweeper.state.runs import Outcome, Run
from sweeper.state.tables import parents


def start(tx: Tx, run: Run, term: timedelta) -> None:
    run.outcome, run.started_at = "running", tx.now
    runs.save(tx, run)
    tx.add(parents, {"run_id": run.id, "expires_at": tx.now + term})


def renew(tx: Tx, run_id: str, term: timedelta) -> None:
    tx.execute(parents.update().where(parents.c.run_id == run_id).values(expires_at=tx.now + term))


def end(tx: Tx, run: Run, outcome: Outcome, reason: str | None) -> None:
    tx.remove(parents, [{"run_id": run.id}])
    runs.end(tx, run, outcome, reason)


def live(tx: Tx) -> set[str]:
    query = sa.select(parents.c.run_id).where(parents.c.expires_at > tx.now)
    return set(tx.execute(query).scalars())


def any_expired(tx: Tx) -> bool:
    return bool(tx.scalar(sa.select(sa.exists().where(parents.c.expires_at <= tx.now))))


def mark_lost(tx: Tx) -> None:
    gone = parents.delete().where(parents.c.expires_at <= tx.now).returning(parents.c.run_id)
    for run_id in tx.execute(gone).scalars().all():
        if run := runs.get(tx, run_id):
            runs.end(tx, run, "lost", "its process stopped before its passes had ended")
