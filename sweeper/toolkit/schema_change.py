"""Changing every store's schema: each step atomically, a window at a time."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Protocol

import sqlalchemy as sa
from msgspec.structs import replace

from sweeper.engine.context import Pass
from sweeper.engine.report import Backlog, Count, Done, Level, Report
from sweeper.errors import PassFailed
from sweeper.fleet.stores import Store
from sweeper.plain import instant
from sweeper.state import unmigrated
from sweeper.toolkit.visit import least_recently_tried, visit

Step = Callable[[sa.Connection], object]


class SchemaChange(Protocol):
    target: str  # names the schema that it brings a store to
    app_needs_it: bool  # so other jobs leave a scope's app alone while its store is failing

    def steps(self, store: Store) -> Sequence[Step]:
        """What the store still needs. Each step gets a transaction of its own."""


class Rollout(Report):
    """Each of the pass's stores is counted in one of the first four."""

    migrated: Done = 0
    current: Level = None
    pending: Level = None
    failed: Count = 0
    backlog: Backlog = None


@dataclass
class Standing:
    """How far a change has got, over all passes and shards."""

    fleet: list[Store]
    own: list[Store]  # those that fall to this pass
    current: set[str]
    paused: set[str]
    failures: dict[str, int]  # how many times running, by store
    migrated: list[Store] = field(default_factory=list)  # by this pass


Gate = Callable[[Standing], Sequence[Store]]


def alter_stores(
    sweep: Pass, change: SchemaChange, report: Rollout, gate: Gate = lambda now: now.fleet
) -> Standing:
    """Visit `batch` stores: first those not known to be current, then those checked longest ago.

    So a finished fleet costs one window a pass, and a store that comes back from an old backup
    is still found. `gate` says which stores may be tried yet, and is asked again once they have
    been. A plan remembers nothing, so it looks at every store that is not known.
    """
    alteration = _Alteration(sweep, change, report)
    standing, checked = alteration.standing, alteration.checked
    known = sorted((s for s in standing.own if s.id in checked), key=lambda s: checked[s.id])
    unknown = {store.id for store in standing.own} - standing.current
    room = sweep.job.settings.batch
    if sweep.plan:
        room -= alteration.bring_up([s for s in standing.own if s.id in unknown], None)
    while not sweep.plan and not sweep.stopped:
        wave = [store for store in gate(standing) if store.id in unknown]
        if not wave or not room:
            sweep.more |= any(store.id not in standing.paused for store in wave)
            break
        unknown -= {store.id for store in wave}
        room -= alteration.bring_up(wave, room)
    sweep.advanced |= len(standing.current) > len(checked)
    alteration.bring_up(known[: max(0, room)], None)

    current = sum(store.id in standing.current for store in standing.own)
    report.current = current - report.migrated
    report.backlog = len(standing.own) - current
    report.pending = report.backlog - report.failed
    if alteration.outdated and sweep.plan:
        sweep.note(f"would migrate {len(alteration.outdated)} of {len(standing.own)} stores")
    return standing


class _Alteration:
    def __init__(self, sweep: Pass, change: SchemaChange, report: Rollout) -> None:
        self._sweep, self._change, self._report = sweep, change, report
        self._current, self._failing = sweep.memo("current"), sweep.memo(unmigrated.TOPIC)
        self._blameless: set[str] = set()
        self.outdated: set[str] = set()

        # Read before the fleet is listed, so that another shard's new store never seems gone.
        current, failing = self._current.all(), self._failing.all()
        fleet = [replace(store, target=change.target) for store in sweep.fleet.stores()]
        ids = {store.id for store in fleet}
        self._current.remove(current.keys() - ids)
        self._failing.remove(failing.keys() - ids)
        # What was found of one database says nothing of another that takes its place.
        self._goals = {store.id: f"{change.target} at {store.location}" for store in fleet}
        self._has_failed = failing.keys()  # on the way to any target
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

    def bring_up(self, stores: list[Store], limit: int | None) -> int:
        """Visit the stores, remember what became of them, and count those that were tried."""
        sweep = self._sweep
        visited = visit(sweep, stores, self._alter, order=least_recently_tried(sweep), limit=limit)
        self._report.failed += len(visited.failed)
        # In this order, a death in between leaves a store that is checked again.
        behind = {store.id for store in visited.failed} | self.outdated
        self._current.remove(behind & self.standing.current)
        self.standing.current -= behind
        self._note_failures([s for s in visited.failed if s.id not in self._blameless])
        self._note_successes({store.id for store in visited.done} - behind)
        return visited.tried

    def _alter(self, store: Store) -> None:
        try:
            steps = self._change.steps(store)
        except PassFailed:
            self._blameless.add(store.id)
            raise
        if not steps:
            return
        self.outdated.add(store.id)
        if not self._sweep.plan:
            for step in steps:
                self._sweep.permit()
                store.database.write(step, ddl=True)
            self._report.add("migrated")
            self.standing.migrated.append(store)
            self.outdated.remove(store.id)

    def _note_failures(self, stores: list[Store]) -> None:
        change, failures, memos = self._change, self.standing.failures, {}
        for store in stores:
            failures[store.id] = tries = failures.get(store.id, 0) + (not self._sweep.plan)
            scopes = self._sweep.fleet.residents(store) if change.app_needs_it else []
            memos[store.id] = {"target": change.target, "tries": tries, "scopes": scopes}
        self._failing.put(memos)

    def _note_successes(self, stores: set[str]) -> None:
        self._failing.remove(stores & self._has_failed)
        now = instant(self._sweep.now())
        self._current.put({store: (self._goals[store], now) for store in stores})
        self.standing.current |= stores
        for store in stores:
            self.standing.failures.pop(store, None)
