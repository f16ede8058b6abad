"""Requests for a pass, and the queue in which they wait for a worker."""

from datetime import datetime, timedelta

import msgspec

from sweeper.engine.lineage import Lineage
from sweeper.errors import Mistake, NotFound, SweeperError, suggest
from sweeper.ids import ulid
from sweeper.state import deliveries, jobs, runs, workers
from sweeper.state.database import State, Tx
from sweeper.state.deliveries import Arrival, Delivery
from sweeper.state.jobs import JobRecord
from sweeper.state.runs import Run

LONGEST_QUEUE = 100
LONGEST_KEY = 200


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
    root_request_key: str | None = None
    caused_by: str | None = None
    parent: str | None = None

    def within(self, lineage: Lineage | None) -> "Request":
        """The same request, as part of the tree that `lineage` names."""
        joined = msgspec.structs.asdict(lineage) if lineage else {}
        return msgspec.structs.replace(self, **joined)

    def run(self, job: JobRecord, now: datetime) -> Run:
        fields = msgspec.structs.asdict(self)
        return Run(id=ulid(now), job=job.name, kind=job.kind, requested_at=now, **fields)


class Receipt(msgspec.Struct):
    run: Run
    repeat: bool  # the idempotency key had this run already
    served: bool  # some live worker serves the job


def submit(tx: Tx, name: str, request: Request) -> Receipt:
    """Queue a pass for the workers, unless its idempotency key has a run already."""
    check_key(key := request.idempotency_key)
    job = _lock(tx, name)
    served = any(name in worker.jobs for worker in workers.alive(tx))
    if original := runs.with_key(tx, name, key):
        return Receipt(original, repeat=True, served=served)
    if name not in (known := [job.name for job in jobs.current(tx)]):
        raise NotFound(f"{name} has left the workers' config{suggest(name, known)}")
    run = request.run(job, tx.now)
    if run.narrowed and not job.filters_by_scope:
        raise Mistake(f"{name} cannot be narrowed to a scope or a tenant")
    if len(runs.queue(tx, name, LONGEST_QUEUE)) == LONGEST_QUEUE:
        raise QueueFull(f"{name} already has {LONGEST_QUEUE} requests waiting for a worker")
    stored = runs.add(tx, run)
    return Receipt(stored, repeat=stored is not run, served=served)


def check_key(key: str | None) -> None:
    if key is not None and not (0 < len(key) <= LONGEST_KEY and key.isprintable()):
        raise Mistake(f"an idempotency key is 1 to {LONGEST_KEY} printable characters")


def deliver(tx: Tx, name: str, arrival: Arrival, lineage: Lineage | None) -> Delivery:
    """Queue a pass for a webhook's signed delivery, unless it repeats an accepted one."""
    _lock(tx, name)
    if first := deliveries.original(tx, arrival):
        what = "body" if first.digest == arrival.digest else "id"
        return deliveries.log(tx, arrival, "repeat", f"same {what} as {first.id}", first.run_id)
    request = Request(trigger="webhook", actor=arrival.webhook).within(lineage)
    run = submit(tx, name, request).run
    delivery = deliveries.log(tx, arrival, "accepted", None, run.id)
    if lineage is None:
        run.caused_by = delivery.id
        runs.save(tx, run)
    return delivery


def standing(run: Run, where: str) -> str:
    """How a request stands, for whoever has stopped waiting for it."""
    if run.finished:
        return f"run {run.id} has ended: {run.outcome}"
    outlook = "waits its turn" if run.outcome == "queued" else "goes on"
    return f"run {run.id} is {run.outcome}, and the pass {outlook}; see {where}"


def _lock(tx: Tx, name: str) -> JobRecord:
    """Requests for one job are decided one at a time, whichever replica they reach."""
    if name not in (known := jobs.names(tx)):
        raise NotFound(f"no worker has served a job {name!r}{suggest(name, known)}")
    return jobs.lock(tx, name)


def wait_for(state: State, run_id: str, timeout: timedelta) -> Run:
    """The run once it has ended, or as it stands when time runs out."""
    return state.watch(lambda tx: runs.find(tx, run_id), lambda run: run.finished, timeout)
