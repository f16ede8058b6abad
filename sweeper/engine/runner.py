"""The runner. Every pass goes through it, whoever asked: holds, claim, work, record."""

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from datetime import UTC, datetime, timedelta

from sweeper.engine import claims, incidents, lineage, performing, report, scheduling
from sweeper.engine.approvals import decisions
from sweeper.engine.context import Pass
from sweeper.engine.holds import checks
from sweeper.engine.holds.checks import HoldMonitor, Readings
from sweeper.engine.housekeeping import tidy
from sweeper.engine.job import Job
from sweeper.engine.lease import LeaseKeeper
from sweeper.engine.report import Report
from sweeper.engine.requests import Request
from sweeper.engine.stopping import SHUTDOWN
from sweeper.errors import describe
from sweeper.state import approvals, holds, jobs, leases, parents, pauses, runs, slots
from sweeper.state.database import State, StateDown, Tx
from sweeper.state.leases import Lease
from sweeper.state.runs import Outcome, Run
from sweeper.state.shards import Shard
from sweeper.telemetry.events import Finished, Listener
from sweeper.telemetry.logs import log

Watcher = Callable[[Pass, Report], AbstractContextManager[object]]

_POLL = 0.2
# How long workers go on yielding to someone who waited by hand and has not looked again.
_PATIENCE = timedelta(seconds=3)


class Runner:
    def __init__(
        self,
        state: State,
        shutdown: threading.Event,
        listeners: Sequence[Listener] = (),
        watcher: Watcher = lambda sweep, report: nullcontext(),
    ) -> None:
        self.state = state
        self.shutdown = shutdown
        self._listeners = listeners
        self._watcher = watcher
        # A job's shards queue here, since each that waited in the state would hold a connection.
        self._doors: dict[str, threading.Lock] = {}
        self._monitor: dict[str, HoldMonitor] = {}

    def run_by_hand(
        self, job: Job, request: Request, wait: bool, until_done: bool
    ) -> Iterator[Run]:
        """One pass in this process, or with `until_done` as many as get somewhere."""
        while True:
            last = self._run_once(job, request, wait)
            yield last.run
            worth_repeating = last.progress and last.run.outcome in ("ok", "partial", "blocked")
            if not (until_done and last.run.more and worth_repeating and not last.run.plan):
                return
            request = request.within(lineage.after(last.run))

    def due(self, job: Job, worker: str) -> list[Shard]:
        """Where there is a pass to start. It takes one look, however many shards there are."""
        monitor = self._monitor_of(job)
        monitor.publish(self.state, worker, readings := monitor.read())
        with self.state.read() as tx:
            waiting = scheduling.next_runs(tx, job.record(), worker, readings, lock=False)
        return [run.part for run in waiting]

    def run_due(self, job: Job, shard: Shard, worker: str) -> Finished | None:
        """The pass that a request or the schedule calls for, if nothing stands in its way."""
        readings = self._monitor_of(job).read()
        with self._claiming(job.name) as tx:
            waiting = scheduling.next_runs(tx, job.record(), worker, readings, lock=True)
            run = next((r for r in waiting if r.part == shard or not r.scheduled), None)
            if run is None or self.shutdown.is_set():
                return None
            run, lease = self._admit(tx, job, run, readings, wait=True)
            if lease and run.scheduled:
                slots.take(tx, job.name, shard, run.slot)
        return self._carry_out(job, run, lease)

    def mark_lost_runs(self) -> None:
        with self.state.read() as tx:
            bereft = {lease.job for lease in leases.held(tx) if lease.expires_at <= tx.now}
            orphaning = parents.dead(tx)
        if orphaning:
            with self.state.write() as tx:
                parents.mark_lost(tx)
        for job in bereft:
            with self._claiming(job):
                pass

    def lapse_approvals(self, served: Mapping[str, Job]) -> None:
        """Meet deadlines that fall between passes, holding the lease for one transaction."""
        with self.state.read() as tx:
            live = [approval for approval in approvals.live(tx) if approval.job in served]
            due = [a for a in live if decisions.is_lapsing(a, served[a.job], tx.now)]
        for approval in due:
            with self._claiming(approval.job) as tx:
                if not claims.rival(tx, approval.job, Shard()):  # or the next claim does it
                    lease = leases.take(tx, approval.job, Shard(), approval.id, _PATIENCE)
                    decisions.lapse(tx, served[approval.job])
                    leases.release(tx, lease)

    def _run_once(self, job: Job, request: Request, wait: bool) -> Finished:
        try:
            self.state.prepare(create=True)
            with self.state.write() as tx:
                jobs.register(tx, job.record())
            tidy(self.state)  # there may be no worker to do it
            while not (finished := self._try_by_hand(job, request, wait)):
                self.shutdown.wait(_POLL)
            return finished
        except StateDown as error:
            run = request.run(job.record(), now := datetime.now(UTC))
            run.outcome, run.reason, run.finished_at = "failed", describe(error), now
            return self._announce(Finished(run))

    def _try_by_hand(self, job: Job, request: Request, wait: bool) -> Finished | None:
        readings = Readings() if request.trigger == "restore" else self._monitor_of(job).read()
        with self._claiming(job.name) as tx:
            run = request.run(job.record(), tx.now)
            run, lease = self._admit(tx, job, run, readings, wait)
            if not run.restores:
                holds.record(tx, job.name, "by hand", readings.holds)
                incidents.watch_disk(tx, job.name)
            if wait:
                span = timedelta() if lease or run.finished else _PATIENCE
                jobs.await_turn(tx, job.name, span, urgent=run.restores and not run.plan)
        return self._carry_out(job, run, lease)

    def _monitor_of(self, job: Job) -> HoldMonitor:
        return self._monitor.get(job.name) or self._monitor.setdefault(job.name, HoldMonitor(job))

    def _admit(
        self, tx: Tx, job: Job, run: Run, readings: Readings, wait: bool
    ) -> tuple[Run, Lease | None]:
        """Start the run, or end it with the reason why not, or with `wait` leave it to wait."""
        run.plan |= job.settings.mode == "plan" and not run.restores
        refusal = self._refusal(tx, job, run, readings)
        if refusal is None:
            if not (run.plan or run.restores):
                decisions.lapse(tx, job)
                run = decisions.continuation(tx, run)
            return run, claims.start(tx, run, self.state.settings.lease)
        if refusal[0] != "busy" or not wait:
            runs.end(tx, run, *refusal)
        return run, None

    def _carry_out(self, job: Job, run: Run, lease: Lease | None) -> Finished | None:
        if lease:
            return self._perform(job, run, lease)
        return self._announce(Finished(run)) if run.finished else None

    def _refusal(
        self, tx: Tx, job: Job, run: Run, readings: Readings
    ) -> tuple[Outcome, str | None] | None:
        if self.shutdown.is_set():
            return "interrupted", SHUTDOWN.reason
        if run.parent and (canceller := runs.canceller(tx, run.parent)):
            return "interrupted", f"cancelled by {canceller}"
        if run.narrowed and not job.filters_by_scope:  # its settings changed while it was queued
            return "failed", f"{job.name} cannot be narrowed to a scope or a tenant"
        found = checks.on(tx, job.record(), run, pauses.in_force(tx), readings)
        if hold := checks.binding(run, found):
            return "held", hold.reason
        run.warnings += [hold.reason for hold in found]
        if rival := claims.rival(tx, job.name, run.part):
            return "busy", f"run {rival.run_id} holds the lease"
        return None

    @contextmanager
    def _claiming(self, job: str) -> Iterator[Tx]:
        """A transaction that holds the job's lock, and in which no dead run holds a lease."""
        with self._doors.setdefault(job, threading.Lock()):
            with self.state.write() as tx:
                lost = claims.mark_lost(tx, job)
            for run in lost:
                self._announce(Finished(run))
            with self.state.write() as tx:
                jobs.lock(tx, job)
                yield tx

    def _perform(self, job: Job, run: Run, lease: Lease) -> Finished:
        keeper = LeaseKeeper(self.state, lease)
        result = job.report()
        with keeper.kept():
            sweep = Pass(job, run, keeper, self.shutdown, self._monitor_of(job))
            with self._watcher(sweep, result):
                performing.work(sweep, result)
            performing.conclude(sweep, result)
            performing.record(sweep, result, keeper)
        if run.outcome == "lost":  # whoever buries the run announces it
            log.warning("pass.lease_lost", sweep=job.name, run_id=run.id)
            return Finished(run)
        progress = sweep.advanced or sweep.units.first_tries > 0 or report.done(result) > 0
        return self._announce(Finished(run, report.items(result), progress))

    def _announce(self, event: Finished) -> Finished:
        for listener in self._listeners:
            listener(event)
        return event
