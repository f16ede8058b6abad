"""The sections of the config file, and the keys that every job has."""

import re
from collections.abc import Hashable, Iterator
from datetime import timedelta
from typing import Annotated, ClassVar, Literal, TypeVar
from zoneinfo import ZoneInfo

import msgspec
from msgspec import Meta, field

from sweeper.config.duration import Duration, Period
from sweeper.config.schedule import Cron, Every, Schedule
from sweeper.config.size import Size
from sweeper.config.urls import DatabaseUrl, check_http_url, placeholders
from sweeper.errors import suggest
from sweeper.redaction import conceal, sounds_secret

T = TypeVar("T")

Mode = Literal["on", "plan", "off"]
Name = Annotated[str, Meta(min_length=1)]
Batch = Annotated[int, Meta(ge=1, le=100_000)]
TimeFormat = Literal["epoch_s", "epoch_ms", "epoch_us"]
Status = Literal["active", "provisioning", "suspended", "archived", "reaped", "deleting", "live"]
Spelling = str | int | bool

UTC_ZONE = ZoneInfo("UTC")
MOST_SHARDS = 64  # each that is due takes a thread


class SinkName(str):
    """The name of one of the config's `[sinks]`."""


class Headers(dict[str, str]):
    """HTTP headers. Their values are secrets, since any of them may be a credential."""

    @classmethod
    def parse(cls, table: object) -> "Headers":
        if not isinstance(table, dict):
            raise ValueError('expected a table, as in { authorization = "Bearer ${TOKEN}" }')
        headers = cls({name.lower(): str(value).strip() for name, value in table.items()})
        for name, value in headers.items():
            if not re.fullmatch(r"[!#-'*+.^-z|~0-9-]+", name) or re.search(r"[^ -~]", value):
                raise ValueError(f"the header {name!r} holds a character that HTTP does not allow")
            if sounds_secret(name) or name.startswith("x-"):
                conceal(value)
                conceal(value.rpartition(" ")[2])
        return headers


class Section(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A table of the config file. Raise ValueError in `__post_init__` to refuse it."""

    def find(self, wanted: type[T]) -> Iterator[T]:
        """Every setting of the type `wanted`, at any depth."""
        for value in msgspec.structs.astuple(self):
            for item in value if isinstance(value, list) else [value]:
                if isinstance(item, wanted):
                    yield item
                elif isinstance(item, Section):
                    yield from item.find(wanted)


class StateSettings(Section, frozen=True):
    url: DatabaseUrl
    lease: Period = Period(seconds=15)
    keep_runs: Period = Period(days=14)

    def __post_init__(self) -> None:
        if self.lease.total_seconds() < 1:
            raise ValueError("`lease` must be at least 1s")


class TableSettings(Section, frozen=True):
    """What one of the platform's tables is really called, and how it spells things."""

    name: Name | None = None
    columns: dict[str, Name] = {}
    values: dict[Status, list[Spelling] | Spelling] = {}
    time_format: TimeFormat | None = None
    time_zone: ZoneInfo = UTC_ZONE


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
    scope_tables: list[Name] = []
    tables: dict[str, TableSettings] = {}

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


class HookSettings(Section, frozen=True):
    url: str | None = None
    headers: Headers = field(default_factory=Headers)
    call: str | None = None
    timeout: Period = Period(seconds=30)

    def __post_init__(self) -> None:
        if (self.url is None) == (self.call is None):
            raise ValueError("a hook needs either `url` or `call`")
        if self.url is not None:
            check_http_url(self.url)


class AppSettings(Section, frozen=True):
    """Where each scope's own app is. The job adds the paths."""

    url: str
    headers: Headers = field(default_factory=Headers)
    timeout: Period = Period(seconds=30)

    def __post_init__(self) -> None:
        check_http_url(self.url)


class HoldSettings(Section, frozen=True):
    """The loads that hold a job while they are over their limits."""

    cpu_throttled: Annotated[float, Meta(ge=0, lt=1)] | None = None
    loop_lag: Period | None = None
    replica_lag: Period | None = None
    sql: Name | None = None


class JobSettings(Section, frozen=True, kw_only=True):
    """The keys of every job. A kind's settings extend this, and may change its defaults."""

    destroys: ClassVar[bool] = False

    kind: str = ""
    every: Period | None = None
    cron: str | None = None
    timezone: ZoneInfo = UTC_ZONE
    mode: Mode = "on"
    budget: Period = Period(minutes=5)
    batch: Batch = 200
    concurrency: Annotated[int, Meta(ge=1, le=256)] = 8
    shards: Annotated[int, Meta(ge=1, le=MOST_SHARDS)] = 1
    statement_timeout: Period = Period(seconds=30)
    after: Name | None = None
    start_delay: Duration = Duration()
    pause_after: Annotated[int, Meta(ge=1, le=1_000_000)] | None = None
    holds: HoldSettings = HoldSettings()
    headroom: Size = Size(256 << 20)

    def __post_init__(self) -> None:
        if self.every and self.cron is not None:
            raise ValueError("`cron` and `every` cannot both be set")
        if self.cron is not None:
            Cron(self.cron, self.timezone.key)

    @property
    def schedule(self) -> Schedule | None:
        if self.cron is not None:
            return Cron(self.cron, self.timezone.key)
        return Every(timedelta(seconds=self.every.total_seconds())) if self.every else None

    @property
    def only_database(self) -> DatabaseUrl | None:
        """The database that the job works on in place of the fleet."""
        return None

    @property
    def works_on_scopes(self) -> bool:
        return self.only_database is None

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


class _OnOneTable:
    """A job on one table, which is in one `database` or else in every store.

    A struct cannot take fields from two bases, so each user of this declares the keys itself.
    """

    __slots__ = ()
    database: DatabaseUrl | None
    table: Name | None
    columns: dict[str, Name]
    time_format: TimeFormat | None = None
    time_zone: ZoneInfo | None = None

    @property
    def only_database(self) -> DatabaseUrl | None:
        return self.database

    def check_columns(self, table: str) -> None:
        check_columns(table, self.columns)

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

    database: DatabaseUrl | None = None
    table: Name | None = None
    columns: dict[str, Name] = {}


class DestructiveTableSettings(_OnOneTable, DestructiveSettings, frozen=True, kw_only=True):
    """The keys of a job that deletes from one table, by the age of its rows."""

    database: DatabaseUrl | None = None
    table: Name | None = None
    columns: dict[str, Name] = {}
    time_format: TimeFormat | None = None
    time_zone: ZoneInfo | None = None
