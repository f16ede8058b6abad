"""The runner. Every pass goes through it: check the holds, claim the lease, work, record."""

import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from datetime import UTC, datetime, timedelta

from sweeper.engine import failing, following, incidents, lineage, report, scheduling
from sweeper.engine.approvals import decisions
from sweeper.engine.context import Pass
from sweeper.engine.holds import checks
from sweeper.engine.holds.checks import HoldMonitor, Readings
from sweeper.engine.housekeeping import prune
from sweeper.engine.job import Job
from sweeper.engine.lease import LeaseKeeper
from sweeper.engine.report import Report
from sweeper.engine.requests import Request
from sweeper.engine.stopping import OUT_OF_BUDGET, SHUTDOWN
from sweeper.errors import PassFailed, Stopped, SweeperError, abridged, describe
from sweeper.redaction import redact
from sweeper.state import approvals, health, holds, jobs, leases, parents, pauses, runs, slots
from sweeper.state.database import State, StateDown, Tx
from sweeper.state.leases import Lease, LeaseLost
from sweeper.state.runs import Outcome, Run
from sweeper.state.shards import Shard
from sweeper.telemetry.events import Finished, Listener
from sweeper.telemetry.logs import log

Watcher = Callable[[Pass, Report], AbstractContextManager[object]]

_POLL = 0.2
# How long workers keep yielding to a manual run that waited and has not asked again.
_YIELD_FOR = timedelta(seconds=3)
_LONGEST_NAME = 100


class Runner:
    """Claims, runs and records passes, for the worker and the command line alike."""

    def __init__(
        self,
        state: State,
        shutdown: threading.Event,
        listeners: Sequence[Listener] = (),
        watcher: Watcher = lambda sweep, report: nullcontext(),
        longest_wait: timedelta = timedelta.max,
    ) -> None:
        self.state = state
        self.shutdown = shutdown
        self._listeners = listeners
        self._watcher = watcher
        self._longest_wait = longest_wait  # of a pass by hand, for a busy lease
        # A job's shards queue here, since each that waited in the state would hold a connection.
        self._job_locks: dict[str, threading.Lock] = {}
        self._monitors: dict[str, tuple[Job, HoldMonitor]] = {}

    def run_by_hand(
        self, job: Job, request: Request, wait: bool, until_done: bool
    ) -> Iterator[Finished]:
        """Run one pass in this process, or with `until_done` as many as make progress."""
        while True:
            last = self._run_once(job, request, wait)
            yield last
            worth_repeating = last.progress and (
                last.run.outcome == "blocked" or not last.cut_short
            )
            if not (until_done and last.run.more and worth_repeating and not last.run.plan):
                return
            request = request.within(lineage.after(last.run))

    def due(self, job: Job, worker: str) -> list[Shard]:
        """The shards with a pass to start, from one read of the state."""
        monitor = self._monitor_of(job)
        monitor.publish(self.state, worker, readings := monitor.read())
        with self.state.read() as tx:
            waiting = scheduling.next_runs(tx, job.record(), worker, readings, lock=False)
        return [run.part for run in waiting]

    def run_due(self, job: Job, shard: Shard, worker: str) -> Finished | None:
        """Run the pass that a request or the schedule calls for, if there is one."""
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
            expired = {lease.job for lease in leases.held(tx) if lease.expires_at <= tx.now}
            has_lost_parents = parents.any_expired(tx)
        if has_lost_parents:
            with self.state.write() as tx:
                parents.mark_lost(tx)
        for job in expired:
            with self._claiming(job):  # which marks the job's lost runs
                pass

    def expire_approvals(self, served: Mapping[str, Job]) -> None:
        """End approvals that run out between passes. A busy job does so at its next claim."""
        with self.state.read() as tx:
            live = [approval for approval in approvals.live(tx) if approval.job in served]
            due = [a for a in live if decisions.should_expire(a, served[a.job], tx.now)]
        for approval in due:
            with self._claiming(approval.job) as tx:
                if not scheduling.conflicting_lease(tx, approval.job, Shard()):
                    lease = leases.take(tx, approval.job, Shard(), approval.id, _YIELD_FOR)
                    decisions.expire(tx, served[approval.job])
                    leases.release(tx, lease)

    def _run_once(self, job: Job, request: Request, wait: bool) -> Finished:
        try:
            self.state.prepare(create=True)
            with self.state.write() as tx:
                following.register(tx, job)
            prune(self.state)  # there may be no worker to do it
            deadline = time.monotonic() + self._longest_wait.total_seconds()
            while not (finished := self._try_by_hand(job, request, wait)):
                self.shutdown.wait(_POLL)
                wait = time.monotonic() < deadline
            if finished.run.plan and not request.plan:  # the job is in plan mode: it is no preview
                with suppress(StateDown), self.state.write() as tx:
                    failing.after_pass(tx, finished.run, cut_short=finished.cut_short)
            return finished
        except StateDown as error:
            run = request.run(job.record(), now := datetime.now(UTC))
            run.outcome, run.reason, run.finished_at = "failed", describe(error), now
            return self._announce(Finished(run))

    def _try_by_hand(self, job: Job, request: Request, wait: bool) -> Finished | None:
        readings = Readings() if request.trigger in runs.MENDING else self._monitor_of(job).read()
        with self._claiming(job.name) as tx:
            run = request.run(job.record(), tx.now)
            run, lease = self._admit(tx, job, run, readings, wait)
            if not run.restores:
                holds.record(tx, job.name, "by hand", readings.holds)
                incidents.watch_disk(tx, job.name)
            if wait:
                span = timedelta() if lease or run.finished else _YIELD_FOR
                jobs.await_turn(tx, job.name, span, urgent=run.restores and not run.plan)
        return self._carry_out(job, run, lease, by_hand=True)

    def _monitor_of(self, job: Job) -> HoldMonitor:
        known = self._monitors.get(job.name)
        if known is None or known[0] is not job:  # a reload makes every job anew
            self._monitors[job.name] = known = job, HoldMonitor(job)
        return known[1]

    def _admit(
        self, tx: Tx, job: Job, run: Run, readings: Readings, wait: bool
    ) -> tuple[Run, Lease | None]:
        """Start the run, or end it as refused. With `wait`, a busy job does neither."""
        is_preview = run.plan
        run.plan |= job.settings.mode == "plan" and not run.restores
        refusal = self._refusal(tx, job, run, readings)
        if not (refusal or is_preview) and (why := following.refusal(tx, job, run)):
            refusal = "held", why
        if refusal is None:
            if not (run.plan or run.restores):
                decisions.expire(tx, job)
                run = decisions.continuation(tx, run)
            if not is_preview:
                run = following.take_over(tx, job, run)
            run.progress = runs.Progress()
            return run, scheduling.start(tx, run, self.state.settings.lease)
        if refusal[0] != "busy" or not wait:
            runs.end(tx, run, *refusal)
        return run, None

    def _carry_out(
        self, job: Job, run: Run, lease: Lease | None, by_hand: bool = False
    ) -> Finished | None:
        if lease:
            return self._perform(job, run, lease, by_hand)
        return self._announce(Finished(run)) if run.finished else None

    def _refusal(
        self, tx: Tx, job: Job, run: Run, readings: Readings
    ) -> tuple[Outcome, str | None] | None:
        if self.shutdown.is_set():
            return "interrupted", SHUTDOWN.reason
        if run.parent and (canceller := runs.canceller(tx, run.parent)):
            return "interrupted", f"cancelled by {canceller}"
        if why := job.record().cannot_narrow(run.scope, run.tenant):
            return "failed", why  # its settings changed while it was queued
        found = checks.find(tx, job.record(), run, pauses.in_force(tx), readings)
        if hold := checks.first_stopping(run, found):
            return "held", hold.reason
        run.warnings += [hold.reason for hold in found]
        if rival := scheduling.conflicting_lease(tx, job.name, run.part):
            return "busy", f"run {rival.run_id} holds the lease"
        return None

    @contextmanager
    def _claiming(self, job: str) -> Iterator[Tx]:
        """A transaction that holds the job's lock, and in which no dead run holds a lease."""
        with self._job_locks.setdefault(job, threading.Lock()):
            with self.state.write() as tx:
                lost = scheduling.mark_lost(tx, job)
            for run in lost:
                self._announce(Finished(run))
            with self.state.write() as tx:
                jobs.lock(tx, job)
                yield tx

    def _perform(self, job: Job, run: Run, lease: Lease, by_hand: bool) -> Finished:
        keeper = LeaseKeeper(self.state, lease)
        with keeper.kept():
            sweep = Pass(job, run, keeper, self.shutdown, self._monitor_of(job))
            if by_hand:  # it may have taken over an approval's continuation
                sweep.stopping.ignore_hours()
            with self._watcher(sweep, sweep.report), sweep.progress.saving():
                _work(sweep)
            _set_outcome(sweep)
            _record(sweep, keeper)
        if run.outcome == "lost":  # whoever marks it lost in the state announces it
            log.warning("pass.lease_lost", sweep=job.name, run_id=run.id)
            return Finished(run)
        result = sweep.report
        progress = sweep.advanced or sweep.units.first_tries > 0 or report.done(result) > 0
        event = Finished(
            run,
            report.items(result),
            progress,
            report.findings(result),
            incomplete=result.complete is False,
            cut_short=sweep.stopping.cut_short,
        )
        return self._announce(event)

    def _announce(self, event: Finished) -> Finished:
        for listener in self._listeners:
            listener(event)
        return event


def _work(sweep: Pass) -> None:
    """Run the kind. Whatever it raises becomes the reason for which the pass stopped."""
    try:
        sweep.stopping.check(budget=False)
        sweep.scope_filter.check(sweep.job_state, sweep.warn)
        with sweep.at_end:
            sweep.job.run(sweep, sweep.job.settings, sweep.report)
    except (SweeperError, Stopped) as error:
        sweep.stopping.fail(error)
    except (Exception, SystemExit) as error:
        log.exception("pass.crashed", sweep=sweep.job.name, run_id=sweep.run.id)
        sweep.stopping.fail(error)
    finally:
        with suppress(PassFailed):  # its batch then stays open, and counts nothing
            sweep.legal_holds.close()
        sweep.fleet.close()


def _set_outcome(sweep: Pass) -> None:
    run, stop, units = sweep.run, sweep.stopping.stop, sweep.units
    run.report, run.progress = report.as_stored(sweep.report), sweep.progress.read(finished=True)
    run.more = sweep.more or units.can_retry or (stop is not None and stop.outcome != "failed")
    run.more &= not sweep.job.settings.once_per_slot
    if stop and stop.outcome:
        run.outcome, run.reason = stop.outcome, stop.reason
    elif run.error_count or units.waiting:
        run.outcome = "failed" if _all_work_failed(sweep) else "partial"
        run.reason = _shortfall(run.error_count, units.waiting)
    elif sweep.guard.blocked:
        run.outcome, run.reason = "blocked", sweep.guard.blocked
    else:
        run.outcome = "planned" if run.plan else "ok"
    for load, why in sweep.stopping.unread.items():
        sweep.warn(f"holds.{load} could not be read, so the pass ran at its slowest: {why}")
    if sweep.stopping.gave_way:
        sweep.note("gave way to a job that was waiting, because of `max_passes` under [worker]")
    elif stop is OUT_OF_BUDGET:
        sweep.note(f"stopped at its budget of {sweep.job.settings.budget}")


def _all_work_failed(sweep: Pass) -> bool:
    """Whether a pass with failures got nothing done, and found no unit healthy."""
    units = sweep.units
    if sweep.advanced or report.done(sweep.report):
        return False
    if report.counts_done(sweep.report) and not sweep.plan:
        return not units.any_succeeded(without_errors=True)
    # Nothing counts the items that succeed, so only whole units can tell.
    return bool(units.failed or units.waiting) and not units.any_succeeded(without_errors=False)


def _shortfall(failed: int, waiting: list[str]) -> str:
    """Why a run is no success. It names a waiting unit, since the run's errors do not."""
    parts = [f"failed: {failed}"] if failed else []
    if waiting:
        first = abridged(redact(waiting[0]), _LONGEST_NAME) + (", …" if waiting[1:] else "")
        parts.append(f"waiting after an earlier failure: {len(waiting)} [{first}]")
    return f"units {', '.join(parts)}"


def _record(sweep: Pass, keeper: LeaseKeeper) -> None:
    """Store the outcome and free the lease, trying for as long as the lease can last."""
    run = sweep.run
    while True:
        try:
            with keeper.write() as tx:
                _store_outcome(tx, sweep)
                leases.release(tx, keeper.lease)
            return
        except LeaseLost as error:
            run.outcome, run.reason = "lost", describe(error)
            break
        except StateDown as error:
            if keeper.lapsed or sweep.retry.shutdown.wait(_POLL):
                sweep.abort(error)
                run.outcome, run.reason = "failed", describe(error)
                break
    run.finished_at = sweep.now()


def _did_its_work(sweep: Pass) -> bool:
    """Whether the pass came to the end of its work, and any failures were only a part of it."""
    left = sweep.stopped or sweep.more or sweep.report.complete is False
    return sweep.run.outcome in ("ok", "partial") and not left


def _store_outcome(tx: Tx, sweep: Pass) -> None:
    run, stop = sweep.run, sweep.stopping.stop
    runs.end(tx, run, run.outcome, run.reason)
    if not run.plan:
        sweep.units.finish(tx, saw_every_unit=run.whole and stop is None)
        sweep.guard.finish(tx)
    if run.whole:
        health.record(tx, run, report.measures(sweep.report))
        if _did_its_work(sweep):
            health.mark_completed(tx, run)
        following.after_pass(tx, sweep.job, run)
    incidents.after_pass(tx, run, cut_short=sweep.stopping.cut_short)
    if stop and stop.resumable:
        scheduling.continue_in_next_pass(tx, run)
