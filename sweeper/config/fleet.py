"""The `[fleet]` section, and the platform's tables that it can rename."""

from typing import Literal
from zoneinfo import ZoneInfo

from msgspec import field

from sweeper.config.section import Name, Section
from sweeper.config.urls import DatabaseUrl, placeholders
from sweeper.errors import suggest

TimeFormat = Literal["epoch_s", "epoch_ms", "epoch_us"]
Status = Literal["active", "provisioning", "suspended", "archived", "reaped", "deleting", "live"]
Spelling = str | int | bool


class TableSettings(Section, frozen=True):
    """What one of the platform's tables is really called, and how it spells things."""

    name: Name | None = None
    columns: dict[str, Name] = field(default_factory=dict)
    values: dict[Status, list[Spelling] | Spelling] = field(default_factory=dict)
    time_format: TimeFormat | None = None
    time_zone: ZoneInfo | None = None

    def __hash__(self) -> int:
        """So that it can key a cache, though it holds dicts."""
        return hash(self.name)


# The platform's tables, each with the columns that it must have and those that it may have.
PLATFORM_TABLES = {
    "scopes": (
        "scope_id",
        "status tenant_id kind vertical vertical_version_id provisioned_version_id serving_ref"
        " forked_from expires_at archived_at migration_failed_version",
    ),
    "verticals": ("slug serving_ref serving_version_id", ""),
    "tenants": ("tenant_id status", "deleting_at"),
    "outbox": (
        "id",
        "type schema_version occurred_at tenant_id scope_id actor entity_type entity_id pii_class"
        " payload drained_at subject_id authorization impersonation operation version caused_by"
        " invocation_id",
    ),
    "schedule_state": ("schedule_op", "kind last_run_at last_status scope_id"),
    "machine_snapshots": ("run_id status updated_at", "machine_key scope_id"),
    "standing": ("run", "scope_id"),
    "run_machines": ("key", "scope_id"),
    "hook_log": ("id at", "scope_id"),
}


def check_columns(table: str, columns: dict[str, str], key: str = "columns") -> None:
    known = " ".join(PLATFORM_TABLES[table]).split()
    for column in columns.keys() - known:
        raise ValueError(f"`{key}.{column}` is not a column of {table}{suggest(column, known)}")


class StoresInColumn(Section, frozen=True):
    column: Name


class FleetSettings(Section, frozen=True):
    directory: DatabaseUrl
    stores: str | StoresInColumn | None = None
    schema: Name | None = None
    where: Name | None = None
    scope_tables: list[Name] = field(default_factory=list)
    tables: dict[str, TableSettings] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for name, table in self.tables.items():
            if name in PLATFORM_TABLES:
                check_columns(name, table.columns, f"tables.{name}.columns")
            elif name not in self.scope_tables:
                hint = suggest(name, [*PLATFORM_TABLES, *self.scope_tables])
                raise ValueError(f"`tables.{name}` is not one of the platform's tables{hint}")
        if self.schema and self.stores is None and self.directory.dialect == "sqlite":
            raise ValueError("`schema` needs PostgreSQL; SQLite has no schemas")

    @property
    def locating_columns(self) -> list[str]:
        """The directory's columns that say where a scope's store is. With none, all share one."""
        in_schema = placeholders(self.schema or "")
        if isinstance(self.stores, StoresInColumn):
            return [self.stores.column, *in_schema]
        return placeholders(self.stores or "") + in_schema
