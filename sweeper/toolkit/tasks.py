"""A pass's view of the tasks that operators have given its job."""

from collections.abc import Iterator
from typing import Any

from sweeper.engine.context import Pass
from sweeper.engine.stopping import Stop
from sweeper.errors import Stopped, SweeperError
from sweeper.redaction import redact
from sweeper.state import attachments, tasks
from sweeper.state.database import Tx


class Task:
    """Work that an operator has asked of the job. Each pass is given it until one ends it.

    Its `arguments` and `progress` are removed from the state when it ends, and its `receipt` is
    kept for ever. A plan stores nothing.
    """

    def __init__(self, sweep: Pass, record: tasks.Task, private: tasks.Private) -> None:
        self.id, self.reference = record.id, record.reference
        self.requested_at = record.requested_at
        self.arguments: dict[str, Any] = private.arguments
        self.progress: dict[str, Any] = private.progress
        self.receipt: dict[str, Any] = record.receipt
        self._sweep, self._record = sweep, record

    @staticmethod
    def pending(sweep: Pass) -> Iterator["Task"]:
        """The job's tasks, oldest first. In the dry run of a new task, that one alone."""
        if sweep.job.previewed is not None:
            run = sweep.run
            record = tasks.Task(id=run.id, job=run.job, actor=run.actor, requested_at=sweep.now())
            yield Task(sweep, record, tasks.Private(dict(sweep.job.previewed)))
            return
        with sweep.job_state.read() as tx:
            found = tasks.unfinished(tx, sweep.job.name)
        for record, private in found:
            if private:
                yield Task(sweep, record, private)
            elif not sweep.plan:
                _finish(sweep, record)

    @staticmethod
    def hold(sweep: Pass, reason: str) -> None:
        """End the pass as `held`, since a task has to wait."""
        sweep.stopping.request_stop(Stop("held", reason, resumable=False))

    def concerns(self, tenant_id: str | None, scope_id: str | None) -> None:
        """Say whose data it changes, for `sweeper tenant`. The next `save` stores that."""
        if (tenant_id or scope_id) and (tenant_id, scope_id) not in self._record.owners:
            self._record.owners.append((tenant_id, scope_id))

    def save(self, reason: str | None = None) -> None:
        """Store its progress and its receipt, with the reason for which it waits, if any."""
        self._store(reason, tasks.Private(self.arguments, self.progress))

    def end(self, failure: str | None = None) -> None:
        """End it as done, or as failed for a reason that another pass would not change."""
        self._record.status = "failed" if failure else "done"
        self._store(failure, None)
        if not self._sweep.plan:
            _finish(self._sweep, self._record)

    def _store(self, reason: str | None, private: tasks.Private | None) -> None:
        sweep, record = self._sweep, self._record
        record.reason, record.receipt = reason and redact(reason), self.receipt
        record.run_id = sweep.run.id

        def store(tx: Tx) -> None:
            if not tasks.save(tx, record, private):
                stop = Stop("interrupted", f"request {self.id} was cancelled", resumable=True)
                sweep.stopping.request_stop(stop)
                raise Stopped
            for reference in filter(None, [self.id, self.reference]):
                attachments.attach(tx, sweep.run.id, reference, record.actor)

        sweep.job_state.write(store)


def _finish(sweep: Pass, record: tasks.Task) -> None:
    """Finish a task that has ended, once the state's log has no copy of its arguments."""
    try:
        sweep.job_state.state.clear_log()
    except SweeperError as error:
        sweep.units.add_error(f"request {record.id}", error)
        return
    record.finished_at = sweep.now()
    sweep.job_state.write(lambda tx: tasks.save(tx, record, None))
