"""Stored runs: finding, listing and tracing them. A run's id may be cut to either end."""

from datetime import datetime, timedelta
from typing import get_args

import msgspec

from sweeper.service.session import Session
from sweeper.state import attachments, runs, trees
from sweeper.state.attachments import Attached
from sweeper.state.runs import Outcome, Run
from sweeper.state.trees import Tree

OUTCOMES = get_args(Outcome)


class Page(msgspec.Struct):
    """One page of runs. `before` asks for the next page, and is null on the last."""

    runs: list[Run]
    before: str | None


def find(session: Session, run_id: str) -> Run:
    with session.read() as tx:
        return runs.find(tx, run_id)


def wait(session: Session, run_id: str, timeout: timedelta) -> Run:
    """Return the run once it has ended, or as it is when time runs out."""
    return session.state.watch(lambda tx: runs.find(tx, run_id), lambda run: run.finished, timeout)


def history(
    session: Session,
    *,
    job: str | None,
    outcome: str | None = None,
    since: datetime | None = None,
    before: str | None = None,
    limit: int,
    summary: bool = False,
) -> Page:
    """List runs, newest first. A `summary` leaves out each run's report and lists."""
    with session.read(job) as tx:
        found = runs.history(
            tx,
            job=job,
            outcome=outcome,
            since=since,
            before=before and runs.find(tx, before).id,
            limit=limit + 1,
            summary=summary,
        )
    return Page(found[:limit], found[limit - 1].id if len(found) > limit else None)


def tree(session: Session, name: str, limit: int) -> Tree:
    """The tree with this run, root request key, approval, archive object, delivery or reference."""
    with session.read() as tx:
        return trees.find(tx, name, limit)


def attach(session: Session, run_id: str, reference: str) -> Attached:
    """Attach the user's own reference, such as a ticket, to a run."""
    with session.write() as tx:
        run = runs.find(tx, run_id)
        attached = attachments.attach(tx, run.id, reference, session.actor)
        if not attached.repeat:
            session.record(tx, f"attached {attached.reference} to run {run.id}", run.job)
    return attached
