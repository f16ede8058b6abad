"""The settings and the report of a file-archive job."""

from datetime import datetime
from pathlib import PurePosixPath

from msgspec import field

from sweeper import (
    Backlog,
    Count,
    DatabaseUrl,
    DestructiveSettings,
    Done,
    Level,
    Report,
    Restored,
    RetentionPeriod,
    SinkName,
    Size,
    placeholders,
)


class Settings(DestructiveSettings, frozen=True, kw_only=True):
    """The keys of a file-archive job."""

    folder: str
    retain: RetentionPeriod
    archive: SinkName
    keep_archive: RetentionPeriod | None = None
    closed_sql: str | None = None
    database: DatabaseUrl | None = None
    max_bytes_per_s: Size | None = None
    live_cap: Size | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.folder or "\0" in self.folder:
            raise ValueError("`folder` must name a folder")
        if ".." in PurePosixPath(self.split_folder()[1]).parts:
            raise ValueError("`folder` cannot have .. after a placeholder")
        if self.database and self.closed_sql is None:
            raise ValueError("`database` is where `closed_sql` runs, which is not set")
        if self.max_bytes_per_s == 0:
            raise ValueError("`max_bytes_per_s` must be more than zero")
        if self.live_cap is not None and self.shards > 1:
            raise ValueError("`live_cap` cannot go with `shards`, since no shard sees every file")

    @property
    def scope_columns(self) -> list[str]:
        return placeholders(self.folder)

    @property
    def works_on_scopes(self) -> bool:
        return bool(self.scope_columns)

    @property
    def needs_fleet(self) -> bool:
        return self.works_on_scopes or (self.closed_sql is not None and self.database is None)

    def split_folder(self) -> tuple[str, str]:
        """The part of `folder` that is the same for every owner, and the rest."""
        parts = PurePosixPath(self.folder).parts
        fixed = next((n for n, part in enumerate(parts) if placeholders(part)), len(parts))
        return str(PurePosixPath(*parts[:fixed])), "/".join(parts[fixed:])


class Moved(Report):
    """The report of a file-archive pass."""

    cutoff: datetime | None = None
    files: Level = None  # all that were found, whatever their age
    eligible: Level = None
    eligible_bytes: Level = None
    kept: dict[str, int] = field(default_factory=dict)
    archived: Done = 0
    archived_bytes: int = 0
    changed: Count = 0  # it changed while it was being moved, and so stayed
    no_room: Count = 0
    failed: Count = 0
    backlog: Backlog = None
    live_bytes: Level = None
    over_cap_bytes: Level = None
    reopened: Level = None  # owners whose files were due to come back
    returned: Restored | None = None
    expirable: Level = None  # archived files that are past `keep_archive`
    expired: Count = 0
