"""Asking the workers for a pass, directly or by a webhook's delivery."""

from collections.abc import Sequence

import msgspec

from sweeper.engine import lineage
from sweeper.engine.requests import LONGEST_KEY as LONGEST_KEY
from sweeper.engine.requests import LONGEST_QUEUE, Request
from sweeper.engine.requests import check_key as check_key
from sweeper.errors import Mistake, NotFound, SweeperError, suggest
from sweeper.service.session import Session
from sweeper.state import deliveries, jobs, runs, workers
from sweeper.state.database import Tx
from sweeper.state.deliveries import Arrival, Delivery, Verdict
from sweeper.state.jobs import JobRecord
from sweeper.state.runs import Run


class QueueFull(SweeperError):
    """Too many requests for one job are waiting for a worker."""


class PassOptions(msgspec.Struct, frozen=True):
    """What an operator may choose about a pass."""

    plan: bool = False
    scope: str | None = None
    tenant: str | None = None
    # JSON texts. The first that is a lineage names the tree that the pass joins.
    lineages: Sequence[str | msgspec.Raw | None] = ()

    def request(self, trigger: str, actor: str) -> Request:
        request = Request(
            trigger=trigger, actor=actor, plan=self.plan, scope=self.scope, tenant=self.tenant
        )
        return request.within(lineage.parse_first(*self.lineages))


class Receipt(msgspec.Struct):
    """The answer to a request for a pass."""

    run: Run
    repeat: bool  # the idempotency key had this run already
    served: bool  # some live worker serves the job


def submit(session: Session, job: str, options: PassOptions, key: str | None) -> Receipt:
    """Queue a pass for the workers, unless the idempotency key has a run already."""
    check_key(key)
    request = options.request(session.trigger, session.actor)
    with session.write(job) as tx:
        keyed = msgspec.structs.replace(request, idempotency_key=key)
        receipt = _enqueue(tx, _lock(tx, job), keyed)
        if not receipt.repeat:
            what = f"asked for a {'preview' if options.plan else 'pass'} of {job}"
            session.record(tx, what + for_whom(options.scope, options.tenant), job, receipt.run.id)
    return receipt


def for_whom(scope: str | None, tenant: str | None) -> str:
    """The end of a sentence about work that is narrowed in this way."""
    owners = {"scope": scope, "tenant": tenant}
    return "".join(f" for {sort} {id}" for sort, id in owners.items() if id)


def describe(run: Run, where: str) -> str:
    """Say how far a requested run has got, and that the rest can be seen at `where`."""
    if run.finished:
        return f"run {run.id} has ended: {run.outcome}"
    outlook = "waits its turn" if run.outcome == "queued" else "goes on"
    return f"run {run.id} is {run.outcome}, and the pass {outlook}; see {where}"


def deliver(session: Session, job: str, arrival: Arrival, body: bytes, header: str) -> Delivery:
    """Queue a pass for a signed delivery, unless it repeats an accepted one.

    The pass joins the lineage in the `body`, or else the one in the `header`.
    """
    joins = lineage.from_body(body) or lineage.parse_first(header)
    with session.write() as tx:
        record = _lock(tx, job)
        if first := deliveries.original(tx, arrival):
            same = "body" if first.digest == arrival.digest else "id"
            return deliveries.log(tx, arrival, "repeat", f"same {same} as {first.id}", first.run_id)
        request = Request(trigger="webhook", actor=arrival.webhook).within(joins)
        run = _enqueue(tx, record, request).run
        delivery = deliveries.log(tx, arrival, "accepted", None, run.id)
        if joins is None:
            run.caused_by = delivery.id
            runs.save(tx, run)
        return delivery


def log_delivery(session: Session, arrival: Arrival, verdict: Verdict, reason: str) -> Delivery:
    """Record a delivery that queues no pass."""
    with session.write() as tx:
        return deliveries.log(tx, arrival, verdict, reason)


def list_deliveries(session: Session, webhook: str | None, limit: int) -> list[Delivery]:
    """What was sent to the webhooks, newest first."""
    with session.read() as tx:
        found = deliveries.history(tx, webhook, limit)
    known = session.file.names("webhooks")
    if webhook is not None and not found and webhook not in known:
        raise NotFound(f"there is no webhook {webhook!r}{suggest(webhook, known)}")
    return found


def _lock(tx: Tx, job: str) -> JobRecord:
    """Lock the job, so that its requests are decided one at a time on all replicas."""
    known = jobs.names(tx)
    if job not in known:
        raise NotFound(f"no worker has served a job {job!r}{suggest(job, known)}")
    return jobs.lock(tx, job)


def _enqueue(tx: Tx, job: JobRecord, request: Request) -> Receipt:
    served = any(job.name in worker.jobs for worker in workers.alive(tx))
    if original := runs.with_key(tx, job.name, request.idempotency_key):
        return Receipt(original, repeat=True, served=served)
    current = [each.name for each in jobs.current(tx)]
    if job.name not in current:
        raise NotFound(f"{job.name} has left the workers' config{suggest(job.name, current)}")
    run = request.run(job, tx.now)
    if why := job.cannot_narrow(run.scope, run.tenant):
        raise Mistake(why)
    if len(runs.queue(tx, job.name, LONGEST_QUEUE)) == LONGEST_QUEUE:
        raise QueueFull(f"{job.name} already has {LONGEST_QUEUE} requests waiting for a worker")
    stored = runs.add(tx, run)
    return Receipt(stored, repeat=stored is not run, served=served)
