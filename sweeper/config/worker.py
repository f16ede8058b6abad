"""The `[worker]` section."""

from typing import Annotated

from msgspec import Meta

from sweeper.config.file import ConfigFile
from sweeper.config.section import Section


class WorkerSettings(Section, frozen=True):
    """How much one process may do at once."""

    max_passes: Annotated[int, Meta(ge=1, le=1000)] = 8
    max_connections: Annotated[int, Meta(ge=1, le=10_000)] = 16


def load_worker(file: ConfigFile) -> WorkerSettings:
    return file.section("worker", WorkerSettings) or WorkerSettings()
