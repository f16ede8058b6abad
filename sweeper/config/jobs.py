"""The keys that every job has, and those of jobs that destroy or that work on one table."""

from collections.abc import Hashable
from datetime import timedelta
from typing import Annotated, ClassVar, Literal
from zoneinfo import ZoneInfo

from msgspec import Meta, field
from msgspec.structs import force_setattr

from sweeper.config.cron import plain, split_zone
from sweeper.config.duration import Duration, Period
from sweeper.config.fleet import FleetSettings, TableSettings, TimeFormat
from sweeper.config.hours import Hours
from sweeper.config.schedule import Cron, Every, Schedule
from sweeper.config.section import UTC_ZONE, Name, Section
from sweeper.config.size import Size
from sweeper.config.urls import DatabaseUrl

Mode = Literal["on", "plan", "off"]
Batch = Annotated[int, Meta(ge=1, le=100_000)]

MOST_SHARDS = 64


class HoldSettings(Section, frozen=True):
    """The loads that hold a job while they are over their limits."""

    cpu_throttled: Annotated[float, Meta(ge=0, lt=1)] | None = None
    loop_lag: Period | None = None
    replica_lag: Period | None = None
    sql: Name | None = None


class JobSettings(Section, frozen=True, kw_only=True):
    """The keys of every job. A kind's settings extend this, and may change its defaults."""

    destroys: ClassVar[bool] = False
    # Its work may not bear repeating: no pass is followed up, and so no unit backs off either.
    once_per_slot: ClassVar[bool] = False
    secret_keys: ClassVar[tuple[str, ...]] = ()  # whose values the console and the API never show
    default_interval: ClassVar[Period | None] = None  # with no `every`, `cron` or `follows`

    kind: str = ""
    every: Period | None = None
    cron: str | None = None
    follows: Name | None = None
    hours: str | None = None
    timezone: ZoneInfo = UTC_ZONE
    mode: Mode = "on"
    budget: Period = Period(minutes=5)
    batch: Batch = 200
    concurrency: Annotated[int, Meta(ge=1, le=256)] = 8
    shards: Annotated[int, Meta(ge=1, le=MOST_SHARDS)] = 1
    statement_timeout: Period = Period(seconds=30)
    row_security: bool = False
    tenantless: bool = False
    after: Name | None = None
    start_delay: Duration = Duration()
    pause_after: Annotated[int, Meta(ge=1, le=1_000_000)] | None = None
    holds: HoldSettings = HoldSettings()
    headroom: Size = Size(256 << 20)

    def __post_init__(self) -> None:
        if zone := split_zone(self.cron or "")[0]:
            force_setattr(self, "timezone", zone)
        if self.every and self.cron is not None:
            raise ValueError("`cron` and `every` cannot both be set")
        if self.follows and (self.every or self.cron is not None):
            raise ValueError("`follows` takes the place of a schedule; remove `every` or `cron`")
        if self.hours is not None:
            Hours.parse(str(self.hours), self.timezone.key)
        if self.every and self.every.months:
            raise ValueError('`every` must be a fixed length; for months use `cron`, as "@monthly"')
        if self.cron is not None:
            Cron(plain(self.cron), self.timezone.key)

    @property
    def schedule(self) -> Schedule | None:
        if self.cron is not None:
            return Cron(plain(self.cron), self.timezone.key)
        every = self.every or (None if self.follows else self.default_interval)
        return Every(timedelta(seconds=every.total_seconds())) if every else None

    @property
    def only_database(self) -> DatabaseUrl | None:
        """The database that the job works on in place of the fleet."""
        return None

    @property
    def works_on_scopes(self) -> bool:
        return self.only_database is None

    @property
    def narrowing_column(self) -> str | None:
        """The column by which `--tenant` and a tenant's pause choose the job's rows."""
        return None

    @property
    def needs_fleet(self) -> bool:
        return self.works_on_scopes

    @property
    def scope_columns(self) -> list[str]:
        """The directory's columns that the job's own templates need, beside its hooks'."""
        return []

    def monopoly(self, fleet: FleetSettings | None) -> Hashable:
        """What no other job of this kind may work on, if anything."""
        return None


class ApprovalSettings(Section, frozen=True):
    """When a person is asked before a job destroys data, and what happens with no answer."""

    always: bool = False
    deadline: Period = Period(days=1)
    default: Literal["approve", "reject"] | None = None


class DestructiveSettings(JobSettings, frozen=True, kw_only=True):
    """The keys of a job that destroys data. It only plans until it is switched on."""

    destroys: ClassVar[bool] = True

    mode: Mode = "plan"
    batch: Batch = 5000
    batch_pause: Duration = Duration(milliseconds=30)
    max_share: Annotated[float, Meta(gt=0, le=1)] = 0.5
    max_rows: Annotated[int, Meta(ge=0)] | None = None
    approval: ApprovalSettings = ApprovalSettings()
    time_zone: ZoneInfo | None = None

    def deletes_from(self, fleet: FleetSettings | None) -> str | None:
        """Where the job deletes, in words for the person who is asked to approve it."""
        return None


class _OnOneTable:
    """A job on one table, which is in one `database` or else in every store.

    A struct cannot take fields from two bases, so each user of this declares the keys itself.
    """

    __slots__ = ()
    database: DatabaseUrl | None
    table: Name | None
    columns: dict[str, Name]
    time_format: TimeFormat | None = None
    time_zone: ZoneInfo | None  # a value here would hide the field of `DestructiveSettings`

    @property
    def only_database(self) -> DatabaseUrl | None:
        return self.database

    def mapping(self, fleet: FleetSettings | None, default: str) -> TableSettings:
        """How the job's table is spelt: by the fleet's mapping of it, then by the job's keys."""
        tables = fleet.tables if fleet and not self.database else {}
        base = tables.get(default, TableSettings())
        if self.table not in (None, default, base.name):
            base = TableSettings(name=self.table)
        return TableSettings(
            name=base.name or self.table,
            columns=base.columns | self.columns,
            values=base.values,
            time_format=self.time_format or base.time_format,
            time_zone=self.time_zone or base.time_zone,
        )


class TableJobSettings(_OnOneTable, JobSettings, frozen=True, kw_only=True):
    """The keys of a job on one table, from which it deletes nothing."""

    time_zone = None  # not one of its keys

    database: DatabaseUrl | None = None
    table: Name | None = None
    columns: dict[str, Name] = field(default_factory=dict)


class DestructiveTableSettings(_OnOneTable, DestructiveSettings, frozen=True, kw_only=True):
    """The keys of a job that deletes from one table, by the age of its rows."""

    database: DatabaseUrl | None = None
    table: Name | None = None
    columns: dict[str, Name] = field(default_factory=dict)
    time_format: TimeFormat | None = None
    tenant_column: Name | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.tenant_column and self.tenantless:
            raise ValueError("`tenant_column` says whose the rows are, so it is not `tenantless`")

    @property
    def narrowing_column(self) -> str | None:
        return self.tenant_column

    def deletes_from(self, fleet: FleetSettings | None) -> str | None:
        return self.table and self.mapping(fleet, self.table).name
