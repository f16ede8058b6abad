"""Runs several jobs by hand under one parent, by which they are traced and cancelled together."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import nullcontext, suppress
from functools import partial

import msgspec

from sweeper.engine import following
from sweeper.engine.job import Job
from sweeper.engine.lease import renewing
from sweeper.engine.requests import Request
from sweeper.engine.runner import Runner
from sweeper.ids import ulid
from sweeper.state import parents, runs
from sweeper.state.database import State, StateDown
from sweeper.state.runs import Outcome, Run
from sweeper.telemetry.events import Finished


def run_together(
    runner: Runner, jobs: Sequence[Job], request: Request, wait: bool, until_done: bool
) -> Iterator[Finished]:
    """The passes of each job in turn. One job alone needs no parent."""
    last: dict[str, Run] = {}
    parent = _start(runner.state, jobs, request) if len(jobs) > 1 else None
    if parent:
        request = msgspec.structs.replace(
            request, root_request_key=parent.root_request_key, caused_by=None, parent=parent.id
        )
    with renewing(runner.state, partial(_renew, runner.state, parent)) if parent else nullcontext():
        for job in jobs:
            own = _request_for(runner.state, job, jobs, request)
            if own is None:
                continue
            for finished in runner.run_by_hand(job, own, wait, until_done):
                last[job.name] = finished.run
                yield finished
    if parent:
        with suppress(StateDown), runner.state.write() as tx:
            parents.end(tx, parent, *_outcome(last.values()))


def _request_for(state: State, job: Job, jobs: Sequence[Job], request: Request) -> Request | None:
    """Under `--shard` a follower runs whole, and only in the process whose shard ended last."""
    follows_one = any(other.name == job.settings.follows for other in jobs)
    if request.shards == 1 or not follows_one or request.plan or request.scope or request.tenant:
        return request
    with suppress(StateDown), state.read() as tx:
        if following.queued(tx, job.name):
            return msgspec.structs.replace(request, shard=0, shards=1)
    return None


def _start(state: State, jobs: Sequence[Job], request: Request) -> Run | None:
    """None if the state is down, which each of the passes goes on to report."""
    with suppress(StateDown):
        state.prepare(create=True)
        with state.write() as tx:
            parent = Run(
                job=runs.NO_JOB,
                kind="parent",
                requested_at=tx.now,
                notes=[f"waits for {', '.join(job.name for job in jobs)}"],
                **msgspec.structs.asdict(msgspec.structs.replace(request, id=ulid(tx.now))),
            )
            parents.start(tx, parent, state.settings.lease)
        return parent
    return None


def _renew(state: State, parent: Run) -> None:
    with state.renewal() as tx:
        parents.renew(tx, parent.id, state.settings.lease)


def _outcome(last: Collection[Run]) -> tuple[Outcome, str | None]:
    """A parent's outcome is the worst of its jobs' last passes."""
    troubled = [f"{run.job}: {run.outcome}" for run in last if run.outcome not in ("ok", "planned")]
    return runs.worst(last), ", ".join(troubled) or None
