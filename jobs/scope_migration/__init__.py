"""Applies a folder of SQL files to every store: a canary first, then in waves."""

from collections.abc import Hashable
from functools import partial
from pathlib import Path
from typing import Annotated, ClassVar

from msgspec import Meta, field

from sweeper import (
    Batch,
    Checkup,
    FleetSettings,
    JobSettings,
    Kind,
    Level,
    Mode,
    Name,
    Pass,
    PassFailed,
    Rollout,
    Standing,
    Store,
    SweeperError,
    alter_stores,
)

from .applying import Migration
from .files import read_folder
from .history import MARKER_TABLE, History
from .layouts import locked_provider

STRAGGLER_FAILURES = 3  # consecutive


class Settings(JobSettings, frozen=True, kw_only=True):
    """The job's config. It only plans until `mode` is "on"."""

    secret_keys: ClassVar[tuple[str, ...]] = ("placeholders",)

    mode: Mode = "plan"
    folder: Path
    marker_table: Annotated[str, Meta(pattern=r"^[a-z_][a-z0-9_]{0,62}\Z")] = MARKER_TABLE
    history_table: str | None = None  # by default the usual one of the folder's tool
    placeholders: dict[str, str] = field(default_factory=dict)
    canary: Batch | Annotated[list[Name], Meta(min_length=1)] = 1
    wave: Batch = 20
    max_failures: Annotated[int, Meta(ge=0)] = 0

    def monopoly(self, fleet: FleetSettings | None) -> Hashable:
        return self.marker_table


class Migrated(Rollout):
    """The report."""

    total: Level = None
    stragglers: Level = None
    straggler_ids: list[str] = field(default_factory=list)
    version: int | str | None = None
    stopped: str | None = None
    complete: bool = False


def run(sweep: Pass, settings: Settings, report: Migrated) -> None:
    stores = sweep.fleet.stores()
    history = _history(settings, [store for store in stores if store.place and not store.problem])
    migration = Migration(sweep, history)
    report.version = _version(history)
    canaries = _canaries(sweep, settings, stores)
    _check_history(sweep, history, stores)

    standing = alter_stores(sweep, migration, report, partial(_open_waves, settings, canaries))

    if migration.latest_store:
        sweep.memo("witness").put({"store": migration.latest_store})
    report.total = len(standing.own)
    report.straggler_ids = sorted(
        store.id
        for store in standing.own
        if standing.failures.get(store.id, 0) >= STRAGGLER_FAILURES
    )
    report.stragglers = len(report.straggler_ids)
    report.complete = not sweep.plan and len(standing.current) == len(standing.fleet)
    report.stopped = _stop_reason(settings, canaries, standing)
    if report.stopped:
        sweep.warn(f"the rollout is stopped: {report.stopped}")
    elif not sweep.plan and (waiting := canaries - standing.current):
        sweep.note(f"the rollout waits for its canary {min(waiting)}")


def _history(settings: Settings, stores: list[Store]) -> History:
    syntaxes = {store.database.dialect.syntax for store in stores}
    files = read_folder(settings.folder, syntaxes, settings.placeholders)
    provider = locked_provider(settings.folder)
    return History(files, settings.marker_table, settings.history_table, provider)


def _version(history: History) -> int | str | None:
    if not (last := history.last):
        return None
    return last.number if last.number >= 0 else last.identity.label


def _canaries(sweep: Pass | Checkup, settings: Settings, stores: list[Store]) -> set[str]:
    if isinstance(settings.canary, int):
        return set(sorted(store.id for store in stores)[: settings.canary])
    scopes = sweep.fleet.directory.lookup(settings.canary)
    for name in settings.canary:
        if name not in scopes or not scopes[name].has_storage:
            raise PassFailed(f"the canary {name!r} is not a scope with a store")
    return {sweep.fleet.store_of(scope).id for scope in scopes.values()}


def _check_history(sweep: Pass, history: History, stores: list[Store]) -> None:
    """Check the files against the store changed last. A new store would accept an edit."""
    latest = sweep.memo("witness").get("store")
    try:
        for store in stores:
            if store.id == latest:
                history.needs(store)
    except PassFailed:
        raise
    except SweeperError:
        pass  # the store is at fault, and its visit reports that


def _open_waves(settings: Settings, canaries: set[str], standing: Standing) -> list[Store]:
    """The stores that may be tried now. Waves are cut from the whole fleet, whatever the shard."""
    ids = canaries | standing.failures.keys()
    if canaries <= standing.current and not _stop_reason(settings, canaries, standing):
        others = sorted(store.id for store in standing.fleet if store.id not in canaries)
        untried = set(others) - standing.current - standing.failures.keys() - standing.paused
        first = next((n for n, store in enumerate(others) if store in untried), len(others))
        ids.update(others[: (first // settings.wave + 1) * settings.wave])
    return [store for store in standing.fleet if store.id in ids]


def _stop_reason(settings: Settings, canaries: set[str], standing: Standing) -> str | None:
    if failed := canaries & standing.failures.keys():
        return f"the canary {min(failed)} failed"
    if (count := len(standing.failures)) > settings.max_failures:
        return f"stores failing: {count}, and `max_failures` is {settings.max_failures}"
    return None


def check(checkup: Checkup, settings: Settings) -> None:
    with checkup.trying("correct `folder`, or the file in it"):
        history = _history(settings, checkup.stores)
        for store in checkup.stores:
            history.needs(store)
    with checkup.trying("correct `canary`"):
        _canaries(checkup, settings, checkup.stores)
    checkup.each_store(checkup.may_create)


def _describe(settings: Settings) -> str:
    return f"Applies the files in {settings.folder.name} to every store, a canary first."


kind = Kind(Settings, Migrated, run, migrates=True, check=check, describe=_describe)
