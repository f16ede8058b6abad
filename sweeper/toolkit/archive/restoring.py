"""Runs a restore: a pass of an archiving job that puts back what the operator selects."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any

from sweeper.config.jobs import DestructiveTableSettings
from sweeper.config.urls import DatabaseUrl
from sweeper.engine.context import Pass
from sweeper.engine.job import Job
from sweeper.engine.report import Count, Done, Report
from sweeper.errors import Mistake, SweeperError, describe
from sweeper.plain import instant
from sweeper.state.archives import Entry

IsTenants = Callable[[str | None, Mapping[str, str | None]], bool]


@dataclass(frozen=True)
class Selection:
    """A filter on an archive. All conditions must be met; a key with several values takes any."""

    run: str | None = None  # an id, or either end of one
    keys: Mapping[str, list[str]] = field(default_factory=dict)
    scope: str | None = None
    since: datetime | None = None  # by when it was archived
    until: datetime | None = None
    into: DatabaseUrl | None = None
    any_origin: bool = field(default=False, compare=False)
    tenant: str | None = None
    # Whether an item is the tenant's, given its scope and its fields. A restore sets it.
    is_tenants: IsTenants = field(default=lambda scope, item: True, compare=False)

    def may_match(self, entry: Entry) -> bool:
        """Whether the object could contain selected items, judging by its entry alone."""
        run, at = entry.run_id or "", entry.archived_at
        labelled = {name: entry.labels[name] for name in self.keys.keys() & entry.labels.keys()}
        return (
            (self.run is None or run.startswith(self.run) or run.endswith(self.run))
            and (self.scope is None or entry.scope_id in (None, self.scope))
            and (self.since or at) <= at
            and (self.until is None or at < self.until)
            and all(value in self.keys[name] for name, value in labelled.items())
        )

    def matches(self, entry: Entry, item: Mapping[str, str | None]) -> bool:
        """Whether an item is selected, given its fields as text. `may_match` must be true."""
        fields = {**entry.labels, **item}
        scope = entry.scope_id or item.get("scope_id")
        in_scope = self.scope in (None, scope) and self.is_tenants(scope, item)
        return in_scope and all(fields.get(name) in values for name, values in self.keys.items())

    def matched_keys(self, entry: Entry, item: Mapping[str, str | None]) -> set[str]:
        """The keys that a selected item matched, each as COLUMN=VALUE."""
        return {f"{name}={item.get(name, entry.labels.get(name))}" for name in self.keys}

    def report_missing_keys(self, sweep: Pass, matched: set[str]) -> None:
        """Add an error for each key that matched nothing. If none did, the whole restore fails."""
        asked = {f"{name}={value}" for name, values in self.keys.items() for value in values}
        if matched:
            for key in sorted(asked - matched):
                sweep.units.add_error(key, SweeperError("nothing that was selected has this key"))

    def __str__(self) -> str:
        times = {"since": self.since, "until": self.until}
        given = [
            ("run", self.run),
            ("scope", self.scope),
            ("tenant", self.tenant),
            ("into", self.into),
        ]
        given += [(name, instant(at)) for name, at in times.items() if at]
        given += sorted(("key", f"{k}={v}") for k, values in self.keys.items() for v in values)
        return " ".join(f"--{name} {value}" for name, value in given if value) or "--all"

    @property
    def filters_items(self) -> bool:
        """Whether it may select only some of an object's items."""
        return bool(self.keys or self.scope or self.tenant)


class Restored(Report):
    """The report of a restore. In a plan, only `restorable` says what would come back."""

    restorable: int = 0
    restored: Done = 0
    present: Count = 0  # it was there already, equal to the archived copy
    differing: Count = 0  # something else has its place, and was left alone
    altered: Count = 0  # it was restored, but its destination changed it on the way in
    superseded: Count = 0  # a newer copy with the same key was taken instead
    failed: Count = 0
    protected_until: datetime | None = None


def restoring(job: Job, selection: Selection) -> Job:
    """Return the job with a restore as its work, so that both use one lease and one history."""
    restore = job.restore
    assert restore

    def run(sweep: Pass, settings: Any, report: Restored) -> None:
        alarm, what = sweep.alarm("restore"), f"the restore of {selection}"
        try:
            restore(sweep, settings, _with_tenant(sweep, selection), report)
        except Mistake:  # no incident: the operator who made it sees the error
            raise
        except Exception as error:
            alarm.sound(what, f"{what} failed: {describe(error)}")
            raise
        sweep.advanced |= bool(report.present)  # so an error beside them is not all of the work
        if errors := sweep.run.errors:
            alarm.sound(what, f"{what} failed at {errors[0].unit}: {errors[0].error}")
        elif not sweep.stopped:
            if not (report.restorable or report.restored or report.present or report.differing):
                raise Mistake("nothing in the archive matches; `sweeper archive list` shows it")
            alarm.clear(None if selection == Selection() else what, f"{what} has succeeded")

    return replace(job, report=Restored, run=run)


def _with_tenant(sweep: Pass, selection: Selection) -> Selection:
    """Tell the tenant's items by the job's `tenant_column`, or else by their scopes."""
    job, tenant = sweep.job, selection.tenant
    if tenant is None:
        return selection
    if isinstance(job.settings, DestructiveTableSettings) and job.tenant_column:
        mapped = job.settings.mapping(job.fleet, job.settings.table or "").columns
        column = mapped.get(job.tenant_column, job.tenant_column).lower()

        def has_tenant(scope: str | None, item: Mapping[str, str | None]) -> bool:
            return any(value == tenant and name.lower() == column for name, value in item.items())

        return replace(selection, is_tenants=has_tenant)
    if not sweep.fleet.settings:
        raise Mistake(f"{job.name} cannot tell tenants apart; set its `tenant_column`")
    directory = sweep.fleet.directory
    scopes = {each.id for each in directory.select(directory.scopes.id_text("tenant_id") == tenant)}
    return replace(selection, is_tenants=lambda scope, item: scope in scopes)
