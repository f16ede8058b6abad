"""The runner. Every pass goes through it, whoever asked: holds, claim, work, record."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from datetime import UTC, datetime
from typing import Any

from sweeper.engine import claims, report
from sweeper.engine.brake import OUT_OF_BUDGET, SHUTDOWN
from sweeper.engine.chores import tidy
from sweeper.engine.kinds import Job
from sweeper.engine.passes import Pass
from sweeper.engine.report import Report
from sweeper.engine.tenure import Tenure
from sweeper.errors import PassFailed, Stopped, SweeperError, describe
from sweeper.ids import ulid
from sweeper.plain import LONGEST_LIST, plain, redacted
from sweeper.state import health, jobs, leases, pauses, runs, slots
from sweeper.state.database import State, StateDown, Tx
from sweeper.state.leases import Lease, LeaseLost
from sweeper.state.overview import Hold, standing_holds
from sweeper.state.runs import Outcome, Run
from sweeper.state.shards import Shard
from sweeper.telemetry.events import Finished, Listener
from sweeper.telemetry.logs import log

Watcher = Callable[[Pass, Report], AbstractContextManager[object]]

_POLL = 0.2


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

    def run_by_hand(
        self, job: Job, actor: str, request: dict[str, Any], wait: bool, until_done: bool
    ) -> Iterator[Run]:
        """One pass in this process, or with `until_done` as many as get somewhere."""
        while True:
            last = self._run_once(job, actor, request, wait)
            yield last.run
            worth_repeating = last.progress and last.run.outcome in ("ok", "partial")
            if not (until_done and last.run.more and worth_repeating and not last.run.plan):
                return

    def _run_once(self, job: Job, actor: str, request: dict[str, Any], wait: bool) -> Finished:
        try:
            self.state.prepare(create=True)
            with self.state.write() as tx:
                jobs.register(tx, job.listing())
            tidy(self.state)  # there may be no worker to do it
            return self._run_manually(job, actor, wait, request)
        except StateDown as error:
            now = datetime.now(UTC)
            run = _new_run(job, now, "manual", actor, **request)
            run.outcome, run.reason, run.finished_at = "failed", describe(error), now
            return self._announce(Finished(run))

    def run_due(self, job: Job, shard: Shard, actor: str) -> Finished | None:
        """The pass that the schedule calls for, if one is due and nothing stands in its way."""
        with self.state.read() as tx:
            if not self._due(tx, job, shard, actor) or self._holds(tx, job, scope=None):
                return None
        with self._claiming(job.name) as tx:
            run = self._due(tx, job, shard, actor)
            if run is None or claims.rival(tx, job.name, shard):
                return None
            slots.take(tx, job.name, shard, run.slot)
            lease = claims.start(tx, run, self.state.settings.lease)
        return self._perform(job, run, lease)

    def bury_the_lost(self) -> None:
        with self.state.read() as tx:
            bereft = {lease.job for lease in leases.held(tx) if lease.expires_at <= tx.now}
        for job in bereft:
            with self._claiming(job):
                pass

    def _run_manually(self, job: Job, actor: str, wait: bool, request: dict[str, Any]) -> Finished:
        while True:
            with self._claiming(job.name) as tx:
                run = _new_run(job, tx.now, "manual", actor, **request)
                refusal = self._refusal(tx, job, run)
                if refusal is None:
                    lease = claims.start(tx, run, self.state.settings.lease)
                elif refusal[0] != "busy" or not wait:
                    runs.end(tx, run, *refusal)
            if run.finished:
                return self._announce(Finished(run))
            if refusal is None:
                return self._perform(job, run, lease)
            self.shutdown.wait(_POLL)

    def _refusal(self, tx: Tx, job: Job, run: Run) -> tuple[Outcome, str | None] | None:
        if self.shutdown.is_set():
            return "interrupted", SHUTDOWN.reason
        for hold in self._holds(tx, job, run.scope):
            if run.heeds_pauses or hold.name != "paused":
                return "held", hold.reason
            run.warnings.append(hold.reason)
        if rival := claims.rival(tx, job.name, run.part):
            return "busy", f"run {rival.run_id} holds the lease"
        return None

    def _holds(self, tx: Tx, job: Job, scope: str | None) -> list[Hold]:
        return standing_holds(job.listing(), pauses.in_force(tx), scope)

    def _due(self, tx: Tx, job: Job, shard: Shard, actor: str) -> Run | None:
        listing, known = job.listing(), jobs.get(tx, job.name)
        listing.since = known.since if known else None
        slot = slots.due(tx, listing, shard)
        if slot is None and not slots.is_unfinished(tx, job.name, shard):
            return None
        trigger = "schedule" if slot else "follow-up"
        return _new_run(job, tx.now, trigger, actor, slot=slot, shard=shard.number, shards=shard.of)

    @contextmanager
    def _claiming(self, job: str) -> Iterator[Tx]:
        """A transaction that holds the job's lock, and in which no dead run holds a lease."""
        with self.state.write() as tx:
            lost = claims.bury(tx, job)
        for run in lost:
            self._announce(Finished(run))
        with self.state.write() as tx:
            jobs.lock(tx, job)
            yield tx

    def _perform(self, job: Job, run: Run, lease: Lease) -> Finished:
        tenure = Tenure(self.state, lease)
        result = job.kind.report()
        with tenure.kept():
            sweep = Pass(job, run, tenure, self.shutdown)
            with self._watcher(sweep, result):
                _work(sweep, result)
            _conclude(sweep, result)
            self._record(sweep, result, tenure)
        if run.outcome == "lost":  # whoever buries the run announces it
            log.warning("pass.lease_lost", sweep=job.name, run_id=run.id)
            return Finished(run)
        progress = sweep.advanced or sweep.ledger.first_tries > 0 or report.done(result) > 0
        return self._announce(Finished(run, report.items(result), progress))

    def _record(self, sweep: Pass, result: Report, tenure: Tenure) -> None:
        """Store the outcome and free the lease, trying for as long as the lease can last."""
        run, stop = sweep.run, sweep.brake.stop
        while True:
            try:
                with tenure.write() as tx:
                    runs.end(tx, run, run.outcome, run.reason)
                    if not run.plan:
                        sweep.ledger.settle(tx, saw_every_unit=run.whole and stop is None)
                    if run.whole:
                        health.record(tx, run, report.measures(result))
                    if stop and stop.resumable:
                        claims.hand_on(tx, sweep.job.listing(), run)
                    return leases.release(tx, tenure.lease)
            except (LeaseLost, StateDown) as error:
                if isinstance(error, LeaseLost) or tenure.lapsed or self.shutdown.wait(_POLL):
                    run.outcome = "lost" if isinstance(error, LeaseLost) else "failed"
                    run.reason, run.finished_at = describe(error), sweep.now()
                    return None

    def _announce(self, event: Finished) -> Finished:
        for listener in self._listeners:
            listener(event)
        return event


def _new_run(job: Job, now: datetime, trigger: str, actor: str, **request: Any) -> Run:
    run = Run(
        id=ulid(now),
        job=job.name,
        kind=job.settings.kind,
        trigger=trigger,
        actor=actor,
        requested_at=now,
        **request,
    )
    run.plan |= job.settings.mode == "plan"
    return run


def _work(sweep: Pass, result: Report) -> None:
    try:
        sweep.brake.check(budget=False)
        _check_directory(sweep)
        sweep.job.kind.run(sweep, sweep.job.settings, result)
    except (SweeperError, Stopped) as error:
        sweep.brake.fail(error)
    except (Exception, SystemExit) as error:
        log.exception("pass.crashed", sweep=sweep.job.name, run_id=sweep.run.id)
        sweep.brake.fail(error)
    finally:
        sweep.fleet.close()


def _check_directory(sweep: Pass) -> None:
    """A pass that has nothing to look at must not pass for one that found nothing to do."""
    if sweep.fleet.settings is None:
        return
    directory, run = sweep.fleet.directory, sweep.run
    if run.narrowed and not directory.has(sweep.narrowing):
        asked = {"scope": run.scope, "tenant": run.tenant}
        names = " of ".join(f"{what} {name!r}" for what, name in asked.items() if name is not None)
        raise PassFailed(f"the directory has no {names}")
    if not directory.has(directory.active) and directory.has():
        spelt = ", ".join(map(repr, directory.scopes.spellings("active")))
        sweep.warn(
            f"the directory has scopes but no active one (status {spelt});"
            " if it spells that another way, set `values` under [fleet.tables.scopes]"
        )


def _conclude(sweep: Pass, result: Report) -> None:
    run, stop, ledger = sweep.run, sweep.brake.stop, sweep.ledger
    run.report = redacted(plain(result, LONGEST_LIST))
    run.more = sweep.more or ledger.can_retry or (stop is not None and stop.outcome != "failed")
    if stop and stop.outcome:
        run.outcome, run.reason = stop.outcome, stop.reason
    elif run.error_count or ledger.waiting:
        counts = {"failed": run.error_count, "waiting after an earlier failure": ledger.waiting}
        run.outcome = "partial"
        run.reason = "units " + ", ".join(f"{what}: {n}" for what, n in counts.items() if n)
    else:
        run.outcome = "planned" if run.plan else "ok"
    if stop is OUT_OF_BUDGET:
        sweep.note(f"stopped at its budget of {sweep.job.settings.budget}")
