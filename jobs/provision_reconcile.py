"""Provisions a scope again wherever its running version is not its provisioned one."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Literal

import sqlalchemy as sa
from msgspec import Meta, field

from sweeper import (
    Backlog,
    Count,
    Done,
    HookSettings,
    JobSettings,
    Kind,
    Level,
    Pass,
    Report,
    Scope,
    SweeperError,
    Table,
    from_random_start,
    least_recently_tried,
    sql,
    visit,
)

if TYPE_CHECKING:  # it brings much of the toolkit with it, which a pass does not need
    from sweeper import Checkup


class Settings(JobSettings, frozen=True, kw_only=True):
    hook: HookSettings
    batch: Annotated[int, Meta(ge=0, le=100_000)] = 50
    window: Literal["fair", "random"] = "fair"


class UnsupportedScopes(Report):
    """The scopes whose app has no such hook."""

    count: Count = 0
    scope_ids: list[str] = field(default_factory=list)


class ReconcileReport(Report):
    """What a pass did. `behind` is `reconciled + failed + unsupported.count + deferred`."""

    behind: Level = None
    reconciled: Done = 0
    failed: Count = 0
    unsupported: UnsupportedScopes = field(default_factory=UnsupportedScopes)
    deferred: Level = None
    backing_off: Level = None
    backlog: Backlog = None


def run(sweep: Pass, settings: Settings, report: ReconcileReport) -> None:
    def reconcile(scope: Scope) -> None:
        if sweep.plan:
            sweep.note(f"would provision {scope.id} for version {scope.target}")
            return
        answer = sweep.call(settings.hook, scope, {"expectedVersion": scope.target})
        if answer.get("version") is not None and str(answer["version"]) != scope.target:
            raise SweeperError(
                f"the app provisioned version {answer['version']}, not {scope.target}"
            )
        _write_receipt(sweep, receipt, scope)
        report.add("reconciled")

    if settings.window == "fair":
        behind, order = _behind(sweep, sweep.narrowing), least_recently_tried(sweep)
    else:
        listed = list(_behind(sweep, sweep.narrowing))
        behind, order = iter(listed), from_random_start(listed)
    receipt = _receipt_update(sweep.fleet.directory.scopes).where(sweep.fleet.directory.included)
    visited = visit(sweep, behind, reconcile, order=order, limit=settings.batch)

    report.behind = visited.total
    report.failed = len(visited.failed)
    report.unsupported.count = len(visited.unsupported)
    report.unsupported.scope_ids = sorted(scope.id for scope in visited.unsupported)
    report.backlog = visited.total - report.reconciled
    report.deferred = report.backlog - report.failed - report.unsupported.count
    report.backing_off = visited.backing_off
    if not report.reconciled and (visited.failed or visited.backing_off):
        _find_healthy(sweep)


def _find_healthy(sweep: Pass) -> None:
    """One scope that is up to date makes the pass `partial`, where it would be `failed`."""
    behind = {scope.id for scope in _behind(sweep, sweep.narrowing)}
    directory = sweep.fleet.directory
    for scope in directory.select(directory.callable, sweep.narrowing):
        if scope.id not in behind and sweep.selects(scope):
            sweep.units.succeed(scope)
            return


def _behind(sweep: "Pass | Checkup", among: sql.Condition) -> Iterator[Scope]:
    """The scopes that need provisioning, each with its running version as its target."""
    directory = sweep.fleet.directory
    scopes, verticals = directory.scopes, directory.tables.optional("verticals")
    scopes.require("provisioned_version_id")
    running, source = scopes.text("vertical_version_id"), None
    if verticals is None:
        scopes.require("vertical_version_id")
    else:
        source = scopes.sql.outerjoin(verticals.sql, scopes.matches("vertical", verticals, "slug"))
        serving = scopes.text("serving_ref") == verticals.text("serving_ref")
        running = sa.func.coalesce(
            sa.case((serving, verticals.text("serving_version_id"))), running
        )
    receipt = scopes.text("provisioned_version_id")
    stale = sa.and_(running.is_not(None), receipt.is_distinct_from(running))
    return directory.select(stale, directory.callable, among, target=running, source=source)


def _receipt_update(scopes: Table) -> sa.Update:
    """Build the UPDATE once for the pass, since building it takes longer than running it."""
    this = sa.update(scopes.sql).where(scopes["scope_id"] == sql.bind(name="sweeper_scope"))
    return this.values({scopes["provisioned_version_id"]: sql.bind(name="sweeper_version")})


def _write_receipt(sweep: Pass, receipt: sa.Update, scope: Scope) -> None:
    """Record the version read before the call, so a scope promoted since then stays behind."""
    values = {"sweeper_scope": scope.key, "sweeper_version": scope.target}
    sweep.confirm()
    if not sweep.fleet.directory.database.change(receipt, values):
        raise SweeperError("it was provisioned, but the directory has no row to take the receipt")


def check(checkup: "Checkup", settings: Settings) -> None:
    directory = checkup.fleet.directory
    list(_behind(checkup, sa.false()))  # checks every table and column, and reads no row
    checkup.may(directory.database, directory.scopes, "UPDATE", "provisioned_version_id")


def _describe(settings: Settings) -> str:
    return "Provisions each scope again whose running version is not its provisioned one."


kind = Kind(Settings, ReconcileReport, run, check=check, describe=_describe)
