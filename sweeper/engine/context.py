"""The pass, which a kind is given to do its work with."""

import copy
import math
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from datetime import datetime, timedelta
from typing import Any

import msgspec

from sweeper import net
from sweeper.config.hooks import AppSettings, HookSettings
from sweeper.config.jobs import DestructiveSettings
from sweeper.db.sql import Condition
from sweeper.db.table import Table
from sweeper.db.times import TimeColumn
from sweeper.engine import lineage
from sweeper.engine.approvals.guard import Guard
from sweeper.engine.audit import AuditTrail
from sweeper.engine.holds.checks import HoldMonitor
from sweeper.engine.job import Job
from sweeper.engine.job_state import Alarm, JobState, Memo, Quarantine
from sweeper.engine.lease import LeaseKeeper
from sweeper.engine.legal_holds import LegalHolds
from sweeper.engine.owners import OwnerColumns
from sweeper.engine.progress import Meter
from sweeper.engine.scoping import ScopeFilter
from sweeper.engine.stopping import StopController
from sweeper.engine.units import UnitTracker
from sweeper.errors import PassFailed, Stopped, SweeperError
from sweeper.fleet import apps, hooks
from sweeper.fleet.stores import Fleet, Store
from sweeper.fleet.units import Unit
from sweeper.plain import LONGEST_LIST
from sweeper.redaction import redact
from sweeper.retry import Retry
from sweeper.sinks.base import EventShape, EventSink, Producer, Sink, SinkDriver
from sweeper.sinks.endpoint import Endpoint
from sweeper.state import attachments, leases, unmigrated
from sweeper.state.leases import LeaseLost
from sweeper.state.runs import Run


class Pass:
    """One execution of a job: the databases, hooks, sinks and state that its kind may use."""

    def __init__(
        self,
        job: Job,
        run: Run,
        keeper: LeaseKeeper,
        shutdown: threading.Event,
        monitor: HoldMonitor,
    ) -> None:
        assert run.started_at
        settings = job.settings
        self.job = job
        self.run = run
        self.report = job.report()
        self.plan = run.plan
        self.started_at = run.started_at
        self._keeper = keeper
        self._marked_destroying = settings.destroys
        self._began = time.monotonic()
        budget = math.inf if run.restores else settings.budget.total_seconds()
        self.retry = Retry(self._began + budget, shutdown)

        self.fleet = self._open_fleet()
        self.home_fleet = self.fleet  # `as_plan_of` leaves this as the asking job's fleet
        self._scope_filter = ScopeFilter(job, run, self.fleet, [])
        self.stopping = StopController(job.record(), run, keeper, self.retry, monitor)
        self.job_state = JobState(keeper, run.plan)
        self.units = UnitTracker(run, self.job_state, self.started_at)
        self.quarantine = Quarantine(self.job_state)
        self.guard = Guard(self, keeper)
        self.audit = AuditTrail(keeper, self.fleet)
        self.legal_holds = LegalHolds(
            job, run, self.fleet, self.stopping, self.audit, self.note, self.warn
        )

        self.more = False  # set it when work is left that another pass could do now
        self.advanced = False  # set it for progress that no `Done` field of the report shows
        self.progress = Meter(keeper, self.report, self.now)
        self.lock = threading.RLock()  # for what units' threads share
        self.at_end = ExitStack()  # closes what the pass has opened, such as a sink's client

    @contextmanager
    def as_plan_of(self, job: Job) -> Iterator["Pass"]:
        """This pass as a plan of another job, which can read what that job would."""
        view = copy.copy(self)
        view.job, view.plan = job, True
        view.fleet = view._open_fleet()
        view.job_state = JobState(self._keeper, plan=True, job=job.name)
        view.quarantine = Quarantine(view.job_state)
        view.legal_holds = copy.copy(self.legal_holds)
        with closing(view.fleet), view.legal_holds.binding(False):
            yield view

    def now(self) -> datetime:
        """The time by the state's clock, which is the same on every worker."""
        return self.started_at + timedelta(seconds=time.monotonic() - self._began)

    # Stopping

    @property
    def stopped(self) -> bool:
        return self.stopping.stop is not None

    @property
    def slowed(self) -> bool:
        """Whether to work at the slowest pace, because a load under `holds` cannot be read."""
        return self.stopping.slowed

    def checkpoint(self) -> None:
        """Call between batches. Ends the pass on its budget, a signal, a hold or a lost lease."""
        self.stopping.check(budget=True)

    def check_cancelled(self) -> None:
        """Call during one long action. Ends the pass on a signal, `cancel` or a lost lease."""
        self.stopping.check_cancelled()

    def lease_ends(self) -> float:
        """When another worker may take the job, by `time.monotonic`. Each renewal moves it."""
        stop = self.stopping.stop
        return -math.inf if stop and stop.outcome == "lost" else self._keeper.ends

    @contextmanager
    def outside_budget(self) -> Iterator[None]:
        """Stop the budget's clock for work that is useless unless it is finished, like a count."""
        left = self.retry.deadline - time.monotonic()
        self.retry.deadline = math.inf
        try:
            yield
        finally:
            self.retry.deadline = time.monotonic() + left

    def must_stop(self) -> bool:
        """Like `checkpoint`, but return True in place of raising, so the job can finish up."""
        with suppress(Stopped):
            self.checkpoint()
        return self.stopped

    def permit(self, *, destroying: bool = False) -> None:
        """Call before changing anything of the user's. Lets a batch finish past the budget."""
        self._refuse_in_plan("make a change")
        if destroying:
            self.legal_holds.before_change()
        self.stopping.check(budget=False, fresh=destroying)

    def may_destroy(self) -> bool:
        """Return False if deletes are paused. Raise if the pass must stop."""
        if not self._marked_destroying:
            # Before looking for a pause: either this pass sees it, or `pause --wait` sees this.
            self.job_state.write(lambda tx: leases.mark_destroying(tx, self._keeper.lease))
            self._marked_destroying = True
        self.permit(destroying=True)
        pause = next((pause for pause in self.stopping.pauses if pause.target == "deletes"), None)
        if pause:
            self.note(f"rows were left undeleted: {pause}")
        return pause is None

    def confirm(self) -> None:
        """Call before recording work that is already done, which no pause should prevent."""
        if self._keeper.lapsed or (self.stopping.stop and self.stopping.stop.outcome == "lost"):
            raise LeaseLost

    def save_progress(self) -> None:
        """Store the report so far, unless that was done in the last second, as it is unasked."""
        self.progress.save()

    def sleep(self, seconds: float) -> None:
        """Wait, but not past a signal or the budget."""
        self.stopping.sleep(seconds)

    # Failures

    def fail(self, unit: Unit, error: BaseException) -> bool:
        """Record that `unit` failed, or end the pass if the error is not one unit's.

        Return False, recording nothing, if another job has just removed the unit.
        """
        try:
            if isinstance(error, PassFailed | Stopped) or (isinstance(unit, Store) and unit.sole):
                self.abort(error)
            elif isinstance(unit, Store) and self.fleet.is_gone(unit):
                return False
            else:
                self.units.fail(unit, error)
        except (PassFailed, Stopped) as fatal:
            self.abort(fatal)
        return True

    @contextmanager
    def carrying_on(self, subject: str) -> Iterator[None]:
        """Record a `SweeperError` of the block against `subject`, and go on with the pass."""
        try:
            yield
        except PassFailed:
            raise
        except SweeperError as error:
            self.units.add_error(subject, error)

    def has_failed(self, unit: Unit) -> bool:
        """Whether the unit has failed in this pass, or the whole pass has."""
        stop = self.stopping.stop
        return unit.id in self.units.failed or (stop is not None and stop.outcome == "failed")

    def abort(self, error: BaseException) -> None:
        """End the pass because of `error`, from a thread that cannot raise it."""
        self.stopping.fail(error)

    # What the run records and the job remembers

    def warn(self, text: str) -> None:
        """Tell the operator of something that looks wrong, in the run and in `status`."""
        self._add_line(self.run.warnings, text)

    def note(self, text: str) -> None:
        """Add a line to the run's notes, such as what a plan would do."""
        self._add_line(self.run.notes, text)

    def attach(self, reference: str) -> None:
        """Attach a reference to the run, for `sweeper lineage` to find. A plan attaches none."""
        self.job_state.write(
            lambda tx: attachments.attach(tx, self.run.id, reference, self.job.name)
        )

    def time(self, table: Table, name: str) -> TimeColumn:
        """A column of times that the job reads. A plan notes what is assumed of it."""
        column = table.time(name)
        if not isinstance(self.job.settings, DestructiveSettings):  # a wrong zone deletes nothing
            column = replace(column, doubt=None)
        if self.plan and name in table and column.assumption:
            self.note(f"{table.info.name}.{column.assumption}")
        return column

    def alarm(self, topic: str) -> Alarm:
        """The job's incident on a topic, to begin and end. A plan does neither."""
        return Alarm(self.job_state, topic, self.run.id)

    def memo(self, topic: str) -> Memo:
        return Memo(self.job_state, topic)

    # Sinks, hooks and apps

    def sink(self, name: str) -> Sink:
        """Open a folder or an object store. Keep it for the pass, to reuse its connections."""
        return self._sink_driver(name).open_objects(self.retry)

    def event_sink(
        self, name: str, to_parquet: Callable[[list[bytes]], bytes], shape: EventShape | None = None
    ) -> EventSink:
        """Open any sink for events. `to_parquet` encodes lines for one whose `format` asks it."""
        producer = Producer(self.job.name, self, to_parquet, shape or EventShape(), self.job.digest)
        return self._sink_driver(name).open_events(producer)

    def endpoint(self, name: str) -> Endpoint:
        """Open an HTTP sink, to post lines to it directly."""
        return Endpoint(self._sink_driver(name).settings, self.job.name, self.retry)

    def _sink_driver(self, name: str) -> SinkDriver:
        self._refuse_in_plan("open a sink")
        return self.job.sinks[name]

    def call(
        self,
        hook: HookSettings,
        unit: Unit,
        fields: Mapping[str, Any],
        target: str | None = None,
        *,
        permitted: bool = False,
    ) -> dict[str, Any]:
        """Call a hook for `unit`. Its idempotency key is the same for the same target.

        Pass `permitted` if `permit` was called before a claim, so that no stop comes between
        the claim and the call.
        """
        if self.plan or not permitted:
            self.permit()
        self.legal_holds.before_change()
        target = target or unit.target or ""
        fields = {**fields, "lineage": msgspec.to_builtins(lineage.after(self.run))}
        return hooks.call(hook, self.job.name, unit, target, fields, self.retry)

    def get(
        self, app: AppSettings, unit: Unit, path: str, query: Mapping[str, object], limit: int
    ) -> bytes:
        """Read at most `limit` bytes from the unit's app, which a plan may do too."""
        return self.retry(lambda: apps.get(app, unit, path, query, limit))

    def post(self, app: AppSettings, unit: Unit, path: str, fields: Mapping[str, object]) -> None:
        """Tell the unit's app of work that is done. The request may be repeated."""
        self._refuse_in_plan("make a change")
        self.retry(lambda: apps.post(app, unit, path, fields))

    def request(
        self, method: str, url: str, headers: Mapping[str, str], body: bytes | None, timeout: float
    ) -> int:
        """Make one request and return its status. It is not retried, and no answer is read."""
        self._refuse_in_plan("make a change")
        check = self.check_cancelled
        return net.request(
            method, url, headers=headers, body=body, timeout=timeout, limit=None, check=check
        ).status

    # Which units and rows are this pass's

    def selects(self, unit: Unit, *, any_shard: bool = False) -> bool:
        """Whether the unit falls to this pass, by its shard and by `--scope` and `--tenant`."""
        return (any_shard or self.run.part.owns(unit.id)) and self.scope_filter.selects(unit)

    @property
    def paused_scopes(self) -> list[str]:
        """The scopes to leave alone: those that are paused, and those under a legal hold."""
        return self.scope_filter.paused + self.legal_holds.scopes

    def spares(self, unit: Unit) -> bool:
        """Whether the unit is paused or under a legal hold."""
        return unit.scope_id in self.scope_filter.paused or self.legal_holds.bind(unit)

    @property
    def spares_any(self) -> bool:
        """Whether a pause or a legal hold may keep some rows from this pass."""
        return bool(self.scope_filter.pauses or self.legal_holds.in_force)

    def within(self, store: Store, table: Table) -> Condition:
        """The rows of a store's table that this pass may touch: none paused, excluded or held."""
        return self.scope_filter.on_table(store, table) & ~self.legal_holds.rows(store, table)

    def owner_columns(self, store: Store, table: Table) -> OwnerColumns:
        return OwnerColumns.of(store, table, self.job.tenant_column)

    @property
    def narrowing(self) -> Condition:
        """`--scope` and `--tenant`, as a condition on the directory's scopes."""
        return self.scope_filter.on_directory()

    @property
    def scope_filter(self) -> ScopeFilter:
        of_job = [pause for pause in self.stopping.pauses if pause.job == self.job.name]
        pauses = [pause for pause in of_job if pause.scope or pause.tenant]
        current = ScopeFilter(self.job, self.run, self.fleet, pauses)
        if current != self._scope_filter:  # which remembers what the directory said
            self._scope_filter = current
        return self._scope_filter

    def _refuse_in_plan(self, action: str) -> None:
        if self.plan:
            raise PassFailed(f"a plan tried to {action}")

    def _open_fleet(self) -> Fleet:
        job, access = self.job, self.job.access(self.retry, read_only=self.plan)
        access = replace(
            access,
            while_waiting=self._while_waiting,
            before_writing=lambda: self.legal_holds.before_change(),
        )
        return Fleet(job.fleet, job.settings, job.tables, job.folder, access, self._unmigrated)

    def _while_waiting(self) -> None:
        self.note("waited for a connection, because of `max_connections` under [worker]")
        self.stopping.check(budget=False)

    def _unmigrated(self) -> set[str]:
        with self.job_state.read() as tx:
            return unmigrated.scopes(tx, self.job.configured)

    def _add_line(self, lines: list[str], text: str) -> None:
        line = redact(text)
        with self.lock:
            if line not in lines and len(lines) < LONGEST_LIST:
                lines.append(line)
