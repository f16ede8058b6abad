"""The settings of a snapshot-sweep job."""

from sweeper import Batch, DestructiveSettings, HookSettings, Name, RetentionPeriod


class Settings(DestructiveSettings, frozen=True, kw_only=True):
    """The keys of a snapshot-sweep job."""

    batch: Batch = 1000
    forks: bool = True
    delete_hook: HookSettings | None = None
    abandon: tuple[Name, ...] = ()
    retain: RetentionPeriod | None = None
    on_deleted: HookSettings | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.forks and self.tenantless:
            raise ValueError("`tenantless` needs `forks = false`, since a fork is a tenant's")
        if not self.forks and self.retain is None:
            raise ValueError(
                "`retain` must be set when `forks` is false, or there is nothing to do"
            )
