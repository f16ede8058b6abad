"""Giving a job a task, such as an erasure, and following it to its receipt."""

from collections.abc import Mapping
from dataclasses import replace
from threading import Event
from typing import Any

import msgspec

from sweeper import service
from sweeper.engine import following
from sweeper.engine.job import Job
from sweeper.engine.requests import Request
from sweeper.engine.runner import Runner
from sweeper.errors import Mistake, NotFound, suggest
from sweeper.ids import ulid
from sweeper.redaction import redact
from sweeper.service.requests import PassOptions
from sweeper.service.session import Session
from sweeper.state import jobs, runs, slots, tasks, workers
from sweeper.state.attachments import LONGEST_REFERENCE
from sweeper.state.runs import Run
from sweeper.state.shards import Shard
from sweeper.state.tasks import Task as Task


class Submitted(msgspec.Struct):
    """A stored task."""

    request: Task
    run: Run | None  # queued for it, if a live worker serves the job


def job_for(session: Session, name: str, command: str) -> Job:
    """The named job, which must take the tasks of this command."""
    configured = session.jobs()
    able = [job.name for job in configured.values() if job.command == command]
    if name not in configured:
        raise NotFound(f"there is no job {name!r}{suggest(name, able)}")
    if name not in able:
        raise Mistake(f"{name} is not a job that can {command}{suggest(name, able)}")
    return configured[name]


def submit(
    session: Session, job: Job, arguments: Mapping[str, Any], reference: str | None
) -> Submitted:
    """Store a task, unless the same one is pending, and ask the workers for a pass."""
    if reference is not None and not (
        0 < len(reference.strip()) <= LONGEST_REFERENCE and reference.isprintable()
    ):
        raise Mistake(f"a reference is 1 to {LONGEST_REFERENCE} printable characters")
    reference = reference and redact(reference.strip())
    session.require("operator")
    session.state.prepare(create=True)
    with session.write() as tx:
        following.register(tx, job)
        jobs.lock(tx, job.name)
        same = (
            task
            for task, private in tasks.unfinished(tx, job.name)
            if private and (private.arguments, task.reference) == (arguments, reference)
        )
        if (task := next(same, None)) is None:
            task = Task(
                id=ulid(tx.now),
                job=job.name,
                actor=session.actor,
                reference=reference,
                requested_at=tx.now,
            )
            tasks.add(tx, task, tasks.Private(dict(arguments)))
        session.record(tx, f"asked {job.name} to {job.command}, in request {task.id}", job.name)
        if not any(job.name in worker.jobs for worker in workers.alive(tx)):
            # If the caller does not get to run it, a worker that starts later does so at once.
            slots.mark_unfinished(tx, job.record(), Shard(), None)
            return Submitted(task, None)
        run = Request(trigger=session.trigger, actor=session.actor).run(job.record(), tx.now)
        return Submitted(task, runs.add(tx, run))


def run_here(session: Session, job: Job, display: "service.manual.Display", wait: bool) -> Run:
    """Run a pass in this process. For a job from `previewing`, it is a plan."""
    ended: list[Run] = []

    def finished(run: Run) -> None:
        ended.append(run)
        display.finished(run)

    request = PassOptions(plan=job.previewed is not None).request("manual", session.actor)
    service.manual.run_jobs(session, [job], request, replace(display, finished=finished), wait=wait)
    return ended[-1]


def previewing(job: Job, arguments: Mapping[str, Any]) -> Job:
    """The job with one task, which is not stored, in place of its own."""
    return replace(job, previewed=arguments)


def preview(session: Session, job: Job, arguments: Mapping[str, Any]) -> Run:
    """Plan a task on this thread, since a queued plan would need its arguments stored."""
    session.require("operator")
    request = Request(trigger=session.trigger, actor=session.actor, plan=True)
    runner = Runner(session.state, Event())
    (finished,) = runner.run_by_hand(previewing(job, arguments), request, False, False)
    return finished.run


def find(session: Session, task_id: str) -> Task:
    with session.read() as tx:
        return tasks.find(tx, task_id)


def history(session: Session, job: str | None, limit: int) -> list[Task]:
    """The tasks that have not finished, and then the others, newest first."""
    with session.read(job) as tx:
        return tasks.history(tx, job, limit)


def cancel(session: Session, task_id: str) -> Task:
    """End a pending task. What it has done stays done, and its receipt says how much that is."""
    with session.write() as tx:
        task = tasks.find(tx, task_id)
        if task.status != "pending":
            raise Mistake(f"request {task.id} has already ended: {task.status}")
        task.status, task.reason = "cancelled", f"cancelled by {session.actor}"
        task.finished_at = tx.now
        tasks.save(tx, task, None)
        session.record(tx, f"cancelled request {task.id} of {task.job}", task.job)
    session.state.clear_log()
    return find(session, task.id)
