"""The `[state]` section."""

from sweeper.config.duration import Period, RetentionPeriod
from sweeper.config.section import Section
from sweeper.config.urls import DatabaseUrl
from sweeper.config.volumes import require_persistent


class StateSettings(Section, frozen=True):
    """Where Sweeper's own database is, and how long leases and history last."""

    url: DatabaseUrl
    lease: Period = Period(seconds=15)
    keep_runs: RetentionPeriod = RetentionPeriod(days=14)

    def __post_init__(self) -> None:
        if self.lease.total_seconds() < 1:
            raise ValueError("`lease` must be at least 1s")
        if self.url.file:
            require_persistent(self.url.file)
