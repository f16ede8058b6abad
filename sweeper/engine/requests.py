"""Requests for a pass, and the queue in which they wait for a worker."""

import time
from datetime import datetime, timedelta

import msgspec

from sweeper.errors import Mistake, SweeperError, suggest
from sweeper.ids import ulid
from sweeper.state import jobs, runs
from sweeper.state.database import State, Tx
from sweeper.state.jobs import Listing
from sweeper.state.runs import Run

LONGEST_QUEUE = 100
LONGEST_KEY = 200
_POLL = 0.1


class QueueFull(SweeperError):
    pass


class Request(msgspec.Struct, kw_only=True, frozen=True):
    """Who asks for a pass, and what of it. Each field becomes the run's of the same name."""

    trigger: str
    actor: str
    plan: bool = False
    scope: str | None = None
    tenant: str | None = None
    shard: int = 0
    shards: int = 1
    slot: datetime | None = None
    idempotency_key: str | None = None

    def run(self, job: Listing, now: datetime) -> Run:
        fields = msgspec.structs.asdict(self)
        return Run(id=ulid(now), job=job.name, kind=job.kind, requested_at=now, **fields)


def submit(tx: Tx, name: str, request: Request) -> tuple[Run, bool]:
    """Queue a pass for the workers. False beside the run if its idempotency key had one already."""
    job, key = jobs.get(tx, name), request.idempotency_key
    if key is not None and not (0 < len(key) <= LONGEST_KEY and key.isprintable()):
        raise Mistake(f"an idempotency key is 1 to {LONGEST_KEY} printable characters")
    if original := runs.with_key(tx, name, key):
        return original, False
    known = [job.name for job in jobs.current(tx)]
    if job is None or name not in known:
        raise Mistake(f"no worker has served a job {name!r}{suggest(name, known)}")
    run = request.run(job, tx.now)
    if run.narrowed and not job.filters_by_scope:
        raise Mistake(f"{name} cannot be narrowed to a scope or a tenant")
    if len(runs.queue(tx, name, LONGEST_QUEUE)) == LONGEST_QUEUE:
        raise QueueFull(f"{name} already has {LONGEST_QUEUE} requests waiting for a worker")
    stored = runs.add(tx, run)
    return stored, stored is run


def wait_for(state: State, run_id: str, timeout: timedelta) -> Run:
    """The run once it has ended, or as it stands when time runs out."""
    deadline = time.monotonic() + timeout.total_seconds()
    while True:
        with state.read() as tx:
            run = runs.find(tx, run_id)
        if run.finished or time.monotonic() >= deadline:
            return run
        time.sleep(_POLL)
