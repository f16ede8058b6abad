"""Runs: the stored record of each pass, from its request to its outcome."""

from collections.abc import Iterable
from datetime import datetime
from functools import lru_cache
from typing import Any, Literal

import msgspec
import sqlalchemy as sa

from sweeper.errors import NotFound
from sweeper.ids import ulid_floor
from sweeper.state.database import Tx, abbreviated, matching
from sweeper.state.shards import Shard
from sweeper.state.tables import approvals, jobs, leases, pauses, runs

Outcome = Literal[
    "ok",
    "planned",
    "partial",
    "failed",
    "busy",
    "held",
    "blocked",
    "interrupted",
    "lost",
    "queued",
    "running",
]
MENDING = ("restore", "forget")  # the triggers of passes that are not the job's own work
UNFINISHED = ("queued", "running")
_WORST_FIRST: tuple[Outcome, ...] = (
    *("failed", "partial", "interrupted", "lost", "blocked", "busy", "held"),
    *("queued", "running", "ok", "planned"),
)
_SCHEDULED = ("schedule", "follow-up")
_AUTOMATIC = (*_SCHEDULED, "follows", "approval")
NO_JOB = "(jobs)"  # the job of a parent run
# The root request key, also of a run that was stored without one.
ROOT = sa.func.coalesce(runs.c.root_request_key, runs.c.id)

# Small enough that pruning a long history never holds up a lease's renewal.
_PRUNE_BATCH = 2000


class UnitError(msgspec.Struct):
    """One error of a run, with the unit or subject that it concerns."""

    unit: str
    error: str


class Progress(msgspec.Struct):
    """How far a pass has got, in items or in units. What is unknown is None."""

    done: int | None = None
    total: int | None = None
    per_second: float | None = None
    finish_at: datetime | None = None  # at that rate, whatever the budget


class Run(msgspec.Struct, kw_only=True):
    """The record of one pass, or of a request for one."""

    id: str
    job: str
    kind: str
    trigger: str
    actor: str
    idempotency_key: str | None = None
    root_request_key: str | None = None  # its own id, unless it joins the tree of another request
    caused_by: str | None = None
    parent: str | None = None
    outcome: Outcome = "queued"
    reason: str | None = None
    more: bool = False
    plan: bool = False
    scope: str | None = None
    tenant: str | None = None
    shard: int = 0
    shards: int = 1
    slot: datetime | None = None
    requested_at: datetime
    started_at: datetime | None = None
    finished_at: datetime | None = None
    cancelled_by: str | None = None
    report: dict[str, Any] | None = None
    progress: Progress | None = None
    error_count: int = 0
    errors: list[UnitError] = []
    warnings: list[str] = []
    notes: list[str] = []

    def __post_init__(self) -> None:
        self.root_request_key = self.root_request_key or self.id

    @property
    def part(self) -> Shard:
        return Shard(self.shard, self.shards)

    @property
    def narrowed(self) -> bool:
        return self.scope is not None or self.tenant is not None

    @property
    def restores(self) -> bool:
        """Whether it puts data back or mends its archive, which no hold, mode or budget stops."""
        return self.trigger in MENDING

    @property
    def whole(self) -> bool:
        """Whether it counts for the job's health: it is not a plan, a restore or narrowed."""
        return not (self.plan or self.restores or self.narrowed)

    @property
    def obeys_pauses(self) -> bool:
        """False for a restore, and for a manual plan, so that one can pause and then preview."""
        return not self.restores and (not self.plan or self.automatic)

    @property
    def scheduled(self) -> bool:
        return self.trigger in _SCHEDULED

    @property
    def automatic(self) -> bool:
        """Whether Sweeper chooses when it runs, since nobody has asked for a pass now."""
        return self.trigger in _AUTOMATIC

    @property
    def finished(self) -> bool:
        return self.outcome not in UNFINISHED


def worst(some: Iterable[Run]) -> Outcome:
    """The worst of the runs' outcomes."""
    return min((run.outcome for run in some), key=_WORST_FIRST.index)


def save(tx: Tx, run: Run) -> None:
    tx.put(runs, [_row(run)], keep=["cancelled_by"])


def save_progress(tx: Tx, run_id: str, report: dict[str, Any], progress: Progress) -> None:
    this = runs.update().where(runs.c.id == run_id)
    tx.execute(this.values(report=report, progress=msgspec.to_builtins(progress)))


def add(tx: Tx, run: Run) -> Run:
    """Store a new run, or give the one that its job already has under that idempotency key."""
    while not tx.add(runs, _row(run)):
        if original := with_key(tx, run.job, run.idempotency_key):
            return original
    return run


def with_key(tx: Tx, job: str, key: str | None) -> Run | None:
    same = matching(runs, job=job, idempotency_key=key)
    return None if key is None else tx.first(runs.select().where(same), Run)


def queue(tx: Tx, job: str, limit: int, *, lock: bool = False) -> list[Run]:
    """The job's requests that wait for a worker, oldest first."""
    query = runs.select().where(matching(runs, job=job, outcome="queued"))
    query = query.order_by(runs.c.id).limit(limit)
    return tx.all(query.with_for_update() if lock else query, Run)


def queued_since(tx: Tx, job: str | None = None) -> dict[str, datetime]:
    """By job, when the oldest request that still waits was made."""
    query = sa.select(runs.c.job, sa.func.min(runs.c.requested_at)).group_by(runs.c.job)
    return {
        row[0]: row[1] for row in tx.execute(query.where(matching(runs, job=job, outcome="queued")))
    }


def under_way(tx: Tx) -> list[Run]:
    """The runs that hold a live lease."""
    leased = sa.select(leases.c.run_id).where(leases.c.expires_at > tx.now)
    return sorted(_named(tx, leased), key=lambda run: run.shard)


def _named(tx: Tx, ids: sa.Select[Any]) -> list[Run]:
    """The runs whose ids a query gives. It is run first, since a join might scan the history."""
    found = list(filter(None, tx.execute(ids).scalars()))
    return tx.all(runs.select().where(runs.c.id.in_(found)), Run) if found else []


def _row(run: Run) -> dict[str, Any]:
    nested = {"errors": run.errors, "progress": run.progress}
    row: dict[str, Any] = msgspec.structs.asdict(run) | msgspec.to_builtins(nested)
    return row


def end(tx: Tx, run: Run, outcome: Outcome, reason: str | None) -> Run:
    run.outcome, run.reason, run.finished_at = outcome, reason, tx.now
    save(tx, run)
    return run


def get(tx: Tx, run_id: str, *, lock: bool = False) -> Run | None:
    query = runs.select().where(runs.c.id == run_id)
    return tx.first(query.with_for_update() if lock else query, Run)


def find(tx: Tx, abbreviation: str) -> Run:
    """The one run whose id starts or ends with `abbreviation`."""
    if run := get(tx, abbreviation.strip().upper()):
        return run
    found = tx.all(runs.select().where(abbreviated(runs.c.id, abbreviation)).limit(2), Run)
    if len(found) == 1:
        return found[0]
    problem = "more than one run matches" if found else "there is no run"
    raise NotFound(f"{problem} {abbreviation!r}; `sweeper runs` lists them")


def history(
    tx: Tx,
    *,
    job: str | None = None,
    outcome: str | None = None,
    since: datetime | None = None,
    before: str | None = None,
    shard: Shard | None = None,
    limit: int = 50,
    summary: bool = False,
) -> list[Run]:
    """Passes, newest first. The next page is the one `before` this page's last id.

    A `summary` leaves out the report and the lists, which are most of a run's size.
    """
    columns = [c for c in runs.c if not (summary and isinstance(c.type, sa.JSON))]
    query = sa.select(*columns).where(
        matching(runs, job=job, outcome=outcome), runs.c.job != NO_JOB
    )
    if since:
        query = query.where(runs.c.requested_at >= since)
    if shard:
        query = query.where(matching(runs, shards=shard.of, shard=shard.number))
    if before:
        query = query.where(runs.c.id < before)
    return tx.all(query.order_by(runs.c.id.desc()).limit(limit), Run)


def last_pass(
    tx: Tx, job: str, shard: Shard | None = None, *, for_health: bool = False
) -> Run | None:
    """The newest run that started and has ended, other than a restore.

    `for_health` also skips narrowed passes and the plans that someone asked for.
    """
    of = matching(runs, **(shard.key(job) if shard else {"job": job}))
    return tx.first(_last(runs.select().where(of), for_health), Run)


def last_passes(tx: Tx, *, for_health: bool) -> list[Run]:
    """The `last_pass` of each current job, and of each shard of the sharded ones, newest first."""
    ids = _last(sa.select(runs.c.id), for_health)
    of_job = ids.where(runs.c.job == jobs.c.name).correlate(jobs).scalar_subquery()
    newest = _named(tx, sa.select(of_job).where(~jobs.c.retired))
    if sharded := [(run.job, run.shards) for run in newest if run.shards > 1]:
        # Each shard that has had a pass has a row among the leases.
        same = [runs.c[name] == leases.c[name] for name in ("job", "shards", "shard")]
        of_shard = sa.select(ids.where(*same).correlate(leases).scalar_subquery())
        chosen = of_shard.where(sa.tuple_(leases.c.job, leases.c.shards).in_(sharded))
        newest += _named(tx, chosen)
    return sorted(newest, key=lambda run: run.id, reverse=True)


def _last(query: sa.Select[Any], for_health: bool) -> sa.Select[Any]:
    unasked = ~runs.c.plan | runs.c.trigger.in_(_AUTOMATIC)
    whole = (runs.c.scope.is_(None), runs.c.tenant.is_(None), unasked) if for_health else ()
    ended = (runs.c.started_at.is_not(None), runs.c.finished_at.is_not(None))
    passes = query.where(runs.c.trigger.not_in(MENDING), *ended, *whole)
    return passes.order_by(runs.c.id.desc()).limit(1)


def last_child(tx: Tx, parent: str, job: str) -> Run | None:
    """The job's pass that ended last under a parent."""
    query = runs.select().where(matching(runs, parent=parent, job=job))
    return tx.first(query.order_by(runs.c.finished_at.desc(), runs.c.id.desc()).limit(1), Run)


def first_followed(tx: Tx, job: str, since: datetime | None) -> datetime | None:
    """When `follows` first queued a run of the job from `since` on."""
    query = sa.select(runs.c.requested_at).where(matching(runs, job=job, trigger="follows"))
    if since:
        query = query.where(runs.c.id >= ulid_floor(since), runs.c.requested_at >= since)
    found: datetime | None = tx.scalar(query.order_by(runs.c.id).limit(1))
    return found


def cancel(tx: Tx, run_id: str, actor: str) -> Run:
    """Ask a running pass, or a parent's passes, to stop. A queued one ends here and now."""
    family = (runs.c.id == run_id) | (runs.c.parent == run_id)
    unfinished = family & runs.c.outcome.in_(UNFINISHED)
    tx.execute(runs.update().where(unfinished).values(cancelled_by=actor))
    run = find(tx, run_id)
    return end(tx, run, "interrupted", f"cancelled by {actor}") if run.outcome == "queued" else run


def canceller(tx: Tx, run_id: str) -> str | None:
    """Who cancelled the run, or its parent, which they may have done just as the run began."""
    actor: str | None = tx.scalar(_canceller_query(run_id))
    return actor


@lru_cache(maxsize=64)
def _canceller_query(run_id: str) -> sa.Select[Any]:
    """Kept, since a pass asks ten times a second, and building it costs more than running it."""
    parent = runs.alias()
    either = sa.select(sa.func.coalesce(runs.c.cancelled_by, parent.c.cancelled_by))
    joined = either.select_from(runs.outerjoin(parent, parent.c.id == runs.c.parent))
    return joined.where(runs.c.id == run_id)


def prune(tx: Tx, job: str, before: datetime) -> int:
    """Delete some old runs, but never the job's newest, its last success or a tree in use."""
    newest = sa.select(sa.func.max(runs.c.id)).where(runs.c.job == job)
    success = newest.where(runs.c.outcome == "ok")
    whole_success = success.where(
        runs.c.scope.is_(None), runs.c.tenant.is_(None), runs.c.trigger.not_in(MENDING)
    )
    spared = {tx.scalar(query) for query in (newest, success, whole_success)} - {None}
    old = sa.select(runs.c.id).where(
        runs.c.job == job,
        runs.c.id < ulid_floor(before),
        runs.c.finished_at < before,
        runs.c.id.not_in(spared),
        ROOT.not_in(_trees_in_use(tx)),
    )
    return tx.execute(runs.delete().where(runs.c.id.in_(old.limit(_PRUNE_BATCH)))).rowcount


def _trees_in_use(tx: Tx) -> list[str]:
    """The root request keys of the runs that a live approval or a pause points to."""
    asking = sa.select(approvals.c.run_id).where(approvals.c.status.in_(["open", "approved"]))
    pointed_to = runs.c.id.in_(asking.union(sa.select(pauses.c.run_id)))
    return list(tx.execute(sa.select(ROOT).where(pointed_to)).scalars())
