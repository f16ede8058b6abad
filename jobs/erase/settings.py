"""Erasure's settings and report."""

from typing import Annotated

from msgspec import Meta, Struct, field

from sweeper import (
    Backlog,
    Child,
    Count,
    DestructiveTableSettings,
    Done,
    Name,
    Oldest,
    Period,
    Report,
    sql,
)


class Settings(DestructiveTableSettings, frozen=True, kw_only=True):
    default_interval = Period(minutes=10)  # so that a request that has to wait is tried again

    children: list[Name | Child] = field(default_factory=list)
    cascade: bool = False
    unlink: list[Name] = field(default_factory=list)
    mask: dict[str, dict[str, Name]] = field(default_factory=dict)
    archives: dict[str, Name | Annotated[list[Name], Meta(min_length=1)]] = field(
        default_factory=dict
    )
    vacuum: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.table is None:
            raise ValueError("`table` is required")
        if self.shards > 1:
            raise ValueError("a request is for all stores together, so `shards` must be 1")
        if self.row_security:
            raise ValueError(
                "a row that a policy hides would be neither erased nor missed; in place of"
                " `row_security`, give the role BYPASSRLS"
            )
        for table, columns in self.mask.items():
            if not columns:
                raise ValueError(f"the `mask` of {table} sets no column")
            if not all(map(sql.is_balanced, columns.values())):
                raise ValueError(f"the parentheses in the `mask` of {table} do not match")


class TableCounts(Struct):
    """The subject's rows in one table. In a plan, what would be done to them."""

    deleted: int = 0
    unlinked: int = 0
    masked: int = 0
    large_objects: int = 0


class ArchiveCounts(Struct):
    """The subject's rows in one job's archive, and the objects that held them."""

    objects: int = 0
    rows: int = 0
    exact: bool = True  # else a pass was cut short in this archive, and they may be too low


class Receipt(Struct):
    """What a request has erased, and what it cannot. It has none of the subject's values."""

    tables: dict[str, TableCounts] = field(default_factory=dict)
    archives: dict[str, ArchiveCounts] = field(default_factory=dict)
    unreached: list[str] = field(default_factory=list)

    def add(self, other: "Receipt") -> None:
        for name, counts in other.tables.items():
            _add(self.tables.setdefault(name, TableCounts()), counts)
        for name, found in other.archives.items():
            own = self.archives.get(name, ArchiveCounts())
            self.archives[name] = ArchiveCounts(
                own.objects + found.objects, own.rows + found.rows, own.exact and found.exact
            )
        self.unreached = list(dict.fromkeys(self.unreached + other.unreached))


class Erased(Report):
    complete: bool = False  # no request is pending
    erased: Done = 0  # requests that are done
    deleted: Done = 0  # rows of the subject's own table
    failed: Count = 0
    backlog: Backlog = None
    oldest: Oldest = None
    # The receipts of this pass's requests, added up.
    tables: dict[str, TableCounts] = field(default_factory=dict)
    archives: dict[str, ArchiveCounts] = field(default_factory=dict)
    unreached: list[str] = field(default_factory=list)


def _add(total: Struct, more: Struct) -> None:
    for name in total.__struct_fields__:
        setattr(total, name, getattr(total, name) + getattr(more, name))
