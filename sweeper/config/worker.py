"""The `[worker]` section."""

from typing import Annotated

from msgspec import Meta

from sweeper.config.file import ConfigFile
from sweeper.config.section import Section


class WorkerSettings(Section, frozen=True):
    """How much one process may do at once."""

    max_passes: Annotated[int, Meta(ge=1, le=1000)] = 8
    max_connections: Annotated[int, Meta(le=10_000)] = 16

    def __post_init__(self) -> None:
        if self.max_connections < 4:
            raise ValueError(
                "`max_connections` must be at least 4: one each for a pass's transaction,"
                " another inside that, the state, and renewing leases"
            )


def load_worker(file: ConfigFile) -> WorkerSettings:
    return file.section("worker", WorkerSettings) or WorkerSettings()
