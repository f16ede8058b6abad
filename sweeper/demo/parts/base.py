"""What each job adds to the demo."""

from collections.abc import Mapping
from typing import Any

from sweeper.demo.platform import Platform

Report = Mapping[str, Any]


class DemoPart:
    """One job of the demo: its config, its sample data, and how its passes are described."""

    job: str
    config: str  # its section of sweeper.toml, in which `$app` stands for the apps' URL
    # Commands to try, each with its purpose. They must work once the apps have stopped.
    suggestions: tuple[tuple[str, str], ...] = ()

    def __init__(self, platform: Platform) -> None:
        self.platform = platform
        self.random = platform.random

    def seed(self) -> str:
        """Make work for the job, and return a line that describes it."""
        raise NotImplementedError

    def add_work(self) -> None:
        """Make a little more work. Called every few seconds under --keep-running."""

    def counts(self, report: Report) -> dict[str, int]:
        """What a pass did, as counts by phrase. A pass with nothing but zeros is not shown."""
        raise NotImplementedError
