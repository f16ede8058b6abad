"""The drain's settings and report."""

import re
from collections.abc import Hashable
from dataclasses import dataclass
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
    Name,
    Oldest,
    Pass,
    Report,
    RetentionPeriod,
    Section,
    SinkName,
    sql,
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
    "where": None,
    "status": None,
    "payload_format": "json",
}

PayloadFormat = Literal["json", "text", "base64"]
StatusValue = bool | int | str


def is_number(value: StatusValue) -> bool:
    return not isinstance(value, str) or bool(re.fullmatch(r"-?[0-9]{1,19}", value))


class StatusSettings(Section, frozen=True):
    """The column that marks rows, and what its values mean."""

    column: Name
    pending: StatusValue | list[StatusValue]
    shipped: StatusValue | None = None

    def __post_init__(self) -> None:
        if not self.pending_values:
            raise ValueError("`pending` must list the values of the rows that are still to be sent")
        if any(re.search(r"[\\\0]", str(value)) for value in self.values):
            raise ValueError("a status cannot contain a backslash or a NUL")
        pending = map(_comparable, self.pending_values)
        if self.shipped is not None and _comparable(self.shipped) in pending:
            raise ValueError(f"{self.shipped!r} cannot be both `pending` and `shipped`")

    @property
    def pending_values(self) -> list[StatusValue]:
        return self.pending if isinstance(self.pending, list) else [self.pending]

    @property
    def values(self) -> list[StatusValue]:
        return self.pending_values + ([] if self.shipped is None else [self.shipped])


def _comparable(value: StatusValue) -> object:
    """Equal for values that some column takes for one: 1, "1" and true, or "new" and "NEW"."""
    return int(value) if is_number(value) else str(value).rstrip().lower()


@dataclass(frozen=True, eq=False)
class _Claim:
    """The rows that a drain takes. Two claims are equal if they surely have rows in common."""

    table: tuple[str, str]
    where: str | None

    def __hash__(self) -> int:
        return hash(self.table)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, _Claim) or self.table != other.table:
            return False
        return not self.where or not other.where or self.where.split() == other.where.split()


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
    where: Name | None = None
    status: StatusSettings | None = None
    payload_format: PayloadFormat = "json"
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
        if not sql.is_balanced(self.where or ""):
            raise ValueError("the parentheses of `where` do not match")
        if self.status and self.status.shipped is None and self.after_ship == "stamp":
            raise ValueError('`status` needs `shipped`, the value to set, or after_ship = "delete"')
        if self.schemas and self.payload_format != "json":
            raise ValueError(
                f'`schemas` checks JSON, which payload_format = "{self.payload_format}" does not'
                " read; remove one of them"
            )

    @property
    def narrowing_column(self) -> None:
        """None, since events are shipped scope by scope."""

    @property
    def removes_rows(self) -> bool:
        return self.after_ship == "delete" or self.prune_after is not None

    def keeps_order(self, sweep: Pass) -> bool:
        return sweep.job.sinks[self.sink].keeps_order

    def deletes_from(self, fleet: FleetSettings | None) -> str:
        return self.mapping(fleet, "outbox").name or "outbox"

    def monopoly(self, fleet: FleetSettings | None) -> Hashable:
        """Identifies the rows. Two drains of them would share one stamp, and each ship a part."""
        if self.source:
            return self.source.url
        return _Claim(self.outbox(fleet), self.where)

    def outbox(self, fleet: FleetSettings | None) -> tuple[str, str]:
        """Where its table is, and the table's name."""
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
    other_status: int | None = None  # rows that are neither pending nor shipped
    skipped: list[Skipped] = field(default_factory=list)
    backlog: Backlog = None
    oldest_pending_at: Oldest = None
