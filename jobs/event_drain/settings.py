"""The drain's settings and report."""

from collections.abc import Hashable
from pathlib import Path
from typing import Annotated, ClassVar, Literal

from msgspec import Meta, field

from sweeper import (
    AppSettings,
    Backlog,
    Batch,
    Count,
    DestructiveSettings,
    DestructiveTableSettings,
    Done,
    FleetSettings,
    Level,
    Mode,
    Oldest,
    Report,
    RetentionPeriod,
    SinkName,
)

from ..tables import OUTBOX

# The keys that describe a table, with their defaults.
_TABLE_DEFAULTS: dict[str, object] = {
    "database": None,
    "table": None,
    "columns": {},
    "time_format": None,
    "time_zone": None,
    "envelope": "platform",
    "after_ship": "stamp",
    "order_by": "id",
    "prune_after": None,
}


class Settings(DestructiveTableSettings, frozen=True, kw_only=True):
    """The keys of an `event-drain` job."""

    destroys: ClassVar[bool] = False

    mode: Mode = "on"
    batch: Batch = 200
    sink: SinkName
    source: AppSettings | None = None
    envelope: Literal["platform", "plain"] = "platform"
    after_ship: Literal["stamp", "delete"] = "stamp"
    prune_after: RetentionPeriod | None = None
    order_by: str = "id"
    schemas: Path | None = None
    formats: bool = False
    unknown_types: Literal["ship", "quarantine"] = "ship"
    max_event_bytes: Annotated[int, Meta(ge=1, le=64 << 20)] = 1 << 20

    def __post_init__(self) -> None:
        super().__post_init__()
        OUTBOX.check_columns(self.columns)
        for key, default in _TABLE_DEFAULTS.items():
            if self.source and getattr(self, key) != default:
                raise ValueError(f"`{key}` cannot be set with `source`, whose app reads the table")
        if self.prune_after and self.after_ship == "delete":
            raise ValueError(
                '`prune_after` removes stamped rows; after_ship = "delete" leaves none'
            )
        for key in ("max_share", "max_rows", "approval", "batch_pause"):
            if not self.prune_after and getattr(self, key) != getattr(DestructiveSettings(), key):
                raise ValueError(f"`{key}` applies to `prune_after`, which is not set")
        if self.schemas and not self.schemas.is_dir():
            raise ValueError(f"`schemas` names {self.schemas}, which is not a folder")
        if self.unknown_types == "quarantine" and not self.schemas:
            raise ValueError(
                "`unknown_types` would quarantine every event, as `schemas` is not set"
            )

    @property
    def narrowing_column(self) -> None:
        """None, since events are shipped scope by scope."""

    @property
    def removes_rows(self) -> bool:
        return self.after_ship == "delete" or self.prune_after is not None

    def deletes_from(self, fleet: FleetSettings | None) -> str:
        return self.mapping(fleet, "outbox").name or "outbox"

    def monopoly(self, fleet: FleetSettings | None) -> Hashable:
        """Identifies the outbox. Two drains of it would share one stamp, and each ship a part."""
        if self.source:
            return self.source.url
        place = self.database or (fleet and (fleet.stores or fleet.directory))
        table = self.deletes_from(fleet).replace('"', "").lower()
        return str(place), table.removeprefix("public.")


class Skipped(Report):
    """One scope's events that cannot ship."""

    tenant_id: str | None = None
    scope_id: str | None = None
    count: int = 0
    event_ids: list[str] = field(default_factory=list)


class Drained(Report):
    """The report of one pass."""

    scopes: int = 0  # that had events to ship
    eligible: int = 0  # valid events read, which is what a plan would ship
    shipped: Done = 0
    refused: Count = 0  # for the first time
    prunable: int | None = None  # stamped longer ago than `prune_after`
    pruned: Done = 0
    reshipped: int = 0  # before pruning, as their stamps proved nothing
    unsupported: int = 0  # scopes whose app answered a read with 501
    incomplete: Level = None
    quarantined: int | None = None
    skipped: list[Skipped] = field(default_factory=list)
    backlog: Backlog = None
    oldest_pending_at: Oldest = None
