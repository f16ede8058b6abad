"""Changes every store's schema, `batch` stores in a pass and one transaction for each step."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Protocol

import sqlalchemy as sa
from msgspec.structs import replace

from sweeper.db.database import Database
from sweeper.engine.context import Pass
from sweeper.engine.report import Backlog, Count, Done, Level, Report
from sweeper.errors import PassFailed
from sweeper.fleet.stores import Store
from sweeper.plain import instant
from sweeper.state import unmigrated
from sweeper.toolkit.lock_waits import with_short_waits
from sweeper.toolkit.visit import least_recently_tried, visit

Step = Callable[[sa.Connection], object]


@dataclass(frozen=True)
class LongStep:
    """A step that no one transaction can hold. It opens its own, on the database it is given."""

    run: Callable[[Database], object]


class SchemaChange(Protocol):
    """A change that `alter_stores` makes to each store."""

    target: str  # names the schema that it brings a store to
    app_needs_it: bool  # if so, other jobs do not call a scope's app while its store is failing

    def steps(self, store: Store) -> Sequence[Step | LongStep]:
        """What the store still needs. Each `Step` gets a transaction of its own."""


class Rollout(Report):
    """The report of a schema change. Each store is counted in one of the first four fields."""

    migrated: Done = 0
    current: Level = None
    pending: Level = None
    failed: Count = 0
    backlog: Backlog = None


@dataclass
class Standing:
    """How far a change has got, over all passes and shards."""

    fleet: list[Store]
    own: list[Store]  # this pass's share of the fleet
    current: set[str]
    paused: set[str]
    failures: dict[str, int]  # consecutive failures, by store
    migrated: list[Store] = field(default_factory=list)  # by this pass


def alter_stores(
    sweep: Pass,
    change: SchemaChange,
    report: Rollout,
    gate: Callable[[Standing], Sequence[Store]] = lambda now: now.fleet,
) -> Standing:
    """Visit `batch` stores: first those not known to be current, then those checked longest ago.

    So a finished fleet costs `batch` checks a pass, and a store that comes back from an old backup
    is still found. `gate` says which stores may be tried yet, and is asked again after each
    wave. A plan remembers nothing, so it looks at every store that is not known to be current.
    """
    migrator = _Migrator(sweep, change, report)
    standing, checked = migrator.standing, migrator.checked
    known = sorted((s for s in standing.own if s.id in checked), key=lambda s: checked[s.id])
    unknown = {store.id for store in standing.own} - standing.current
    room = sweep.job.settings.batch
    if sweep.plan:
        room -= migrator.migrate([s for s in standing.own if s.id in unknown], None)
    while not sweep.plan and not sweep.stopped:
        wave = [store for store in gate(standing) if store.id in unknown]
        if not wave or not room:
            sweep.more |= any(store.id not in standing.paused for store in wave)
            break
        unknown -= {store.id for store in wave}
        room -= migrator.migrate(wave, room)
    sweep.advanced |= len(standing.current) > len(checked)
    migrator.migrate(known[: max(0, room)], None)

    current = sum(store.id in standing.current for store in standing.own)
    report.current = current - report.migrated
    report.backlog = len(standing.own) - current
    report.pending = report.backlog - report.failed
    if migrator.outdated and sweep.plan:
        sweep.note(f"would migrate {len(migrator.outdated)} of {len(standing.own)} stores")
    return standing


class _Migrator:
    """Migrates stores, and remembers between passes which are current and which are failing."""

    def __init__(self, sweep: Pass, change: SchemaChange, report: Rollout) -> None:
        self._sweep, self._change, self._report = sweep, change, report
        self._current, self._failing = sweep.memo("current"), sweep.memo(unmigrated.TOPIC)
        self._not_at_fault: set[str] = set()  # the change itself was wrong
        self.outdated: set[str] = set()

        # Read before the fleet is listed, so that another shard's new store never seems gone.
        current, failing = self._current.all(), self._failing.all()
        fleet = [replace(store, target=change.target) for store in sweep.fleet.stores()]
        ids = {store.id for store in fleet}
        self._current.remove(current.keys() - ids)
        self._failing.remove(failing.keys() - ids)
        # With the location, so that a database that replaces another is checked afresh.
        self._goals = {store.id: f"{change.target} at {store.location}" for store in fleet}
        self._has_failed = failing.keys()  # whatever the target was
        self.checked = {
            store: at for store, (goal, at) in current.items() if goal == self._goals.get(store)
        }
        failures = {
            store: last["tries"]
            for store, last in failing.items()
            if store in ids and last["target"] == change.target
        }
        own = [store for store in fleet if sweep.selects(store)]
        self.standing = Standing(fleet, own, set(self.checked), set(sweep.paused_scopes), failures)

    def migrate(self, stores: list[Store], limit: int | None) -> int:
        """Visit the stores and remember the results. Return how many were tried."""
        sweep = self._sweep
        visited = visit(
            sweep, stores, self._migrate_store, order=least_recently_tried(sweep), limit=limit
        )
        self._report.failed += len(visited.failed)
        # In this order, a crash in between only means that a store is checked again.
        behind = {store.id for store in visited.failed} | self.outdated
        self._current.remove(behind & self.standing.current)
        self.standing.current -= behind
        self._record_failures([s for s in visited.failed if s.id not in self._not_at_fault])
        self._record_successes({store.id for store in visited.done} - behind)
        return visited.tried

    def _migrate_store(self, store: Store) -> None:
        try:
            steps = self._change.steps(store)
        except PassFailed:
            self._not_at_fault.add(store.id)
            raise
        if not steps:
            return
        self.outdated.add(store.id)
        if not self._sweep.plan:
            database = with_short_waits(self._sweep, store.database)
            for step in steps:
                self._sweep.permit()
                if isinstance(step, LongStep):
                    step.run(database)
                else:
                    database.write(step, ddl=True)
            self._report.add("migrated")
            self.standing.migrated.append(store)
            self.outdated.remove(store.id)

    def _record_failures(self, stores: list[Store]) -> None:
        change, failures, memos = self._change, self.standing.failures, {}
        for store in stores:
            failures[store.id] = tries = failures.get(store.id, 0) + (not self._sweep.plan)
            scopes = self._sweep.fleet.residents(store) if change.app_needs_it else []
            memos[store.id] = {"target": change.target, "tries": tries, "scopes": scopes}
        self._failing.put(memos)

    def _record_successes(self, stores: set[str]) -> None:
        self._failing.remove(stores & self._has_failed)
        now = instant(self._sweep.now())
        self._current.put({store: (self._goals[store], now) for store in stores})
        self.standing.current |= stores
        for store in stores:
            self.standing.failures.pop(store, None)
