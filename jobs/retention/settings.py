"""Retention's settings and report."""

from datetime import datetime
from typing import Annotated, Literal

import sqlalchemy as sa
from msgspec import Meta, Struct, field

from sweeper import (
    Backlog,
    Child,
    Count,
    DestructiveTableSettings,
    Done,
    Duration,
    Family,
    FleetSettings,
    Level,
    Name,
    Report,
    RetentionPeriod,
    Section,
    SinkName,
    Store,
    Table,
    Tables,
    TimeColumn,
    sql,
)


class TenantRetain(Section, frozen=True, kw_only=True):
    """Where each tenant's own period is listed, and what guards against a wrong one."""

    query: Name
    min: RetentionPeriod = RetentionPeriod.parse("1d")
    grace: Duration = Duration.parse("3d")


class Settings(DestructiveTableSettings, frozen=True, kw_only=True):
    age_column: Name | None = None
    age_sql: Name | None = None
    expires_column: Name | None = None
    retain: RetentionPeriod | None = None
    tenant_retain: TenantRetain | None = None
    where: Name | None = None
    keep_newest: Annotated[int, Meta(ge=1)] | None = None
    per: list[Name] = field(default_factory=list)
    children: list[Name | Child] = field(default_factory=list)
    cascade: bool = False
    unlink: list[Name] = field(default_factory=list)
    partitions: Literal["keep", "drop"] = "keep"
    archive: SinkName | None = None
    keep_archive: RetentionPeriod | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.table is None:
            raise ValueError("`table` is required")
        if [self.age_column, self.age_sql, self.expires_column].count(None) != 2:
            raise ValueError("set exactly one of `age_column`, `age_sql` and `expires_column`")
        if self.retain is None and self.expires_column is None:
            raise ValueError("`retain` is required, unless there is an `expires_column`")
        if self.tenant_retain:
            self._check_periods(self.tenant_retain)
        if self.keep_archive and not self.archive:
            raise ValueError("`keep_archive` goes with `archive`")
        if self.per and self.keep_newest is None:
            raise ValueError("`per` goes with `keep_newest`")
        for key, text in (("where", self.where), ("age_sql", self.age_sql)):
            if not sql.is_balanced(text or ""):
                raise ValueError(f"the parentheses of `{key}` do not match")

    def _check_periods(self, periods: TenantRetain) -> None:
        if self.retain is None:
            raise ValueError("`tenant_retain` needs `retain`, for a tenant whose period is NULL")
        if self.retain < periods.min:
            raise ValueError(f"`retain` is under the `min` of `tenant_retain`, {periods.min}")
        if self.tenantless or (self.database and not self.tenant_column):
            raise ValueError("`tenant_retain` needs `tenant_column`, to tell whose a row is")

    def cutoff(self, as_of: datetime) -> datetime:
        return self.retain.before(as_of) if self.retain else as_of

    @property
    def chosen(self) -> list[sql.Condition]:
        return [sql.fragment(self.where).is_(sa.true())] if self.where else []

    def time_in(self, table: Table) -> TimeColumn:
        if self.age_sql:
            return table.time_of(self.age_sql)
        table.require(self.column)
        return table.time(self.column)

    @property
    def column(self) -> str:
        return self.age_column or self.expires_column or ""

    def table_in(self, store: Store, fleet: FleetSettings | None) -> Table:
        name = self.table or ""
        return store.tables.named(name, self.mapping(fleet, name))

    def family(self, tables: Tables, table: Table, cascade: bool = False) -> Family:
        return Family(tables, table, self.children, self.cascade or cascade, self.unlink)


class TableCounts(Struct):
    """What a pass found and did in one table."""

    eligible: int | None = None
    deleted: int = 0
    unlinked: int = 0


class PartitionCounts(Struct):
    """How many partitions a pass could drop, and how many it did."""

    eligible: int = 0
    dropped: int = 0


class Retained(Report):
    cutoff: datetime | None = None
    eligible: Level = None
    archived: Count = 0
    deleted: Done = 0
    children_deleted: Count = 0
    tables: dict[str, TableCounts] = field(default_factory=dict)
    partitions: PartitionCounts = field(default_factory=PartitionCounts)
    kept: dict[str, int] = field(default_factory=dict)
    oldest: datetime | None = None  # of the candidates, in a plan
    newest: datetime | None = None
    backlog: Backlog = None
    expirable: Level = None  # archived rows that are past `keep_archive`
    expired: Count = 0

    def table(self, name: str) -> TableCounts:
        return self.tables.setdefault(name, TableCounts())
