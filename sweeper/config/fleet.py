"""The `[fleet]` section, and the tables that it can map onto the user's."""

from dataclasses import dataclass
from typing import Literal
from zoneinfo import ZoneInfo

from msgspec import field

from sweeper.config.section import Name, Section
from sweeper.config.urls import DatabaseUrl, placeholders
from sweeper.errors import suggest

TimeFormat = Literal[
    "epoch_s",
    "epoch_ms",
    "epoch_us",
    "epoch_ns",
    "dotnet_ticks",
    "julian_day",
    "apple_s",
    "webkit_us",
]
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


@dataclass(frozen=True)
class TableSpec:
    """A table that is read under Sweeper's names, which `[fleet.tables.NAME]` can map."""

    name: str
    required: tuple[str, ...] = ()
    optional: tuple[str, ...] = ()  # each reads as NULL if it is absent and not mapped
    added_later: tuple[str, ...] = ()  # optional, and may be mapped before a migration adds them

    @property
    def columns(self) -> tuple[str, ...]:
        return self.required + self.optional + self.added_later

    def check_columns(self, mapped: dict[str, str]) -> None:
        for column in mapped:
            if column not in self.columns:
                hint = suggest(column, self.columns)
                raise ValueError(f"`columns.{column}` is not a column of {self.name}{hint}")


DIRECTORY_TABLES = (
    TableSpec(
        "scopes",
        required=("scope_id",),
        optional=(
            "status",
            "tenant_id",
            "kind",
            "vertical",
            "vertical_version_id",
            "provisioned_version_id",
            "serving_ref",
            "forked_from",
            "expires_at",
            "archived_at",
            "migration_failed_version",
        ),
    ),
    TableSpec("verticals", required=("slug", "serving_ref", "serving_version_id")),
    TableSpec("tenants", required=("tenant_id", "status"), optional=("deleting_at",)),
)


class StoresInColumn(Section, frozen=True):
    """The directory's column that holds each store's URL."""

    column: Name


class FleetSettings(Section, frozen=True):
    """Where the directory and the stores are."""

    directory: DatabaseUrl
    stores: str | StoresInColumn | None = None
    schema: Name | None = None
    where: Name | None = None
    scope_tables: list[Name] = field(default_factory=list)
    tables: dict[str, TableSettings] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.schema and self.stores is None:
            self.directory.require_schemas("schema")

    @property
    def locating_columns(self) -> list[str]:
        """The directory's columns that say where a scope's store is. With none, all share one."""
        in_schema = placeholders(self.schema or "")
        if isinstance(self.stores, StoresInColumn):
            return [self.stores.column, *in_schema]
        return placeholders(self.stores or "") + in_schema
