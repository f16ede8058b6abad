"""Says which jobs any legal hold would stop, since they cannot tell whose data they have."""

from contextlib import suppress

from sweeper.config.jobs import DestructiveSettings, DestructiveTableSettings
from sweeper.engine.owners import OwnerColumns
from sweeper.errors import SweeperError
from sweeper.toolkit.checkup import Checkup
from sweeper.toolkit.findings import Findings


def check_owners(findings: Findings, checkup: Checkup) -> None:
    """It is no warning, since most installations never place a hold."""
    settings = checkup.job.settings
    if not settings.destroys or settings.tenantless:
        return
    with suppress(SweeperError):  # the job's own check reports that
        if cause := _why_stopped(checkup):
            findings.add("ok", f"a legal hold on any tenant would stop it: {cause}")


def _why_stopped(checkup: Checkup) -> str | None:
    job, fleet, settings = checkup.job, checkup.fleet, checkup.job.settings
    has_column = isinstance(settings, DestructiveTableSettings)
    way_out = f"set {'`tenant_column`, or ' if has_column else ''}`tenantless` if it is nobody's"
    if job.tenant_column:
        return None
    if job.is_ownerless:
        return f"it cannot tell whose data it has; {way_out}"
    if "tenant_id" not in fleet.directory.scopes:
        return "the directory has no tenant_id; map it under [fleet.tables.scopes]"
    if not fleet.settings or fleet.settings.locating_columns:
        return None
    if not isinstance(settings, DestructiveSettings):
        return f"it changes a store that all scopes share; {way_out}"
    if isinstance(settings, DestructiveTableSettings) and settings.table:
        (store,) = fleet.stores()
        table = store.tables.get(settings.table, settings.mapping(fleet.settings, settings.table))
        if not OwnerColumns.of(store, table, None).scope:
            return f"{table} does not say whose its data is; {way_out}"
    return None
