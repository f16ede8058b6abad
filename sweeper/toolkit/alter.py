"""Changing every store's schema: each atomically, a window at a time."""

from typing import Protocol

import sqlalchemy as sa
from msgspec.structs import replace

from sweeper.engine.passes import Pass
from sweeper.engine.report import Backlog, Count, Done, Level, Report
from sweeper.fleet.stores import Store
from sweeper.plain import instant
from sweeper.toolkit.visit import least_recently_tried, visit


class SchemaChange(Protocol):
    target: str  # names the schema that it brings a store to

    def is_needed(self, store: Store) -> bool: ...

    def apply(self, store: Store, connection: sa.Connection) -> None:
        """Make the change within the given transaction."""


class Rollout(Report):
    """`stores` is always `migrated + current + pending + failed`."""

    stores: Level = None
    migrated: Done = 0
    current: Level = None
    pending: Level = None
    failed: Count = 0
    backlog: Backlog = None


def alter_stores(sweep: Pass, change: SchemaChange, report: Rollout) -> list[Store]:
    """Visit `batch` stores: first those not known to be current, then those checked longest ago.

    So a finished fleet costs one window a pass, and a store that comes back from an old backup
    is still found. A plan remembers nothing, so it looks at every store that is not known.
    Returns the stores that it changed.
    """
    memo = sweep.memo("current")
    remembered = memo.all()
    checked = {store: at for store, (target, at) in remembered.items() if target == change.target}
    fleet = [replace(store, target=change.target) for store in sweep.fleet.stores()]
    stores = [store for store in fleet if sweep.selects(store)]
    outdated: set[str] = set()
    migrated: list[Store] = []

    def bring_up(store: Store) -> None:
        if not change.is_needed(store):
            return
        outdated.add(store.id)
        if not sweep.plan:
            sweep.permit()
            store.database.write(lambda connection: change.apply(store, connection), ddl=True)
            report.add("migrated")
            migrated.append(store)
            outdated.remove(store.id)

    batch = sweep.job.settings.batch
    unknown = [store for store in stores if store.id not in checked]
    order = least_recently_tried(sweep)
    first = visit(sweep, unknown, bring_up, order=order, limit=None if sweep.plan else batch)
    known = sorted((store for store in stores if store.id in checked), key=lambda s: checked[s.id])
    second = visit(sweep, known[: max(0, batch - first.tried)], bring_up, order=order)

    verified = {store.id for store in first.done + second.done} - outdated
    failed = {store.id for store in first.failed + second.failed}
    current = ({store.id for store in known} | verified) - outdated - failed
    report.stores, report.failed = len(stores), len(failed)
    report.current = len(current) - report.migrated
    report.backlog = len(stores) - len(current)
    report.pending = report.backlog - len(failed)
    sweep.advanced |= bool(first.done)
    if outdated and sweep.plan:
        sweep.note(f"would migrate {len(outdated)} of {len(stores)} stores")

    memo.put(dict.fromkeys(verified, (change.target, instant(sweep.now()))))
    gone = remembered.keys() - {store.id for store in fleet}
    memo.remove(gone | (remembered.keys() & (outdated | failed)))
    return migrated
