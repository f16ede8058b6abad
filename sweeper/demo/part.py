"""What one kind of job adds to the demo."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from sweeper.demo.platform import Platform

Report = Mapping[str, Any]


@dataclass(frozen=True)
class Part:
    job: str
    config: str
    """Its section of sweeper.toml, where `$app` stands for the apps' URL."""
    seed: Callable[[Platform], str]
    """Leaves work for the job, and says what."""
    describe: Callable[[Report], Mapping[str, int]]
    """What a pass did, as counts by phrase. One with nothing but zeros is not shown."""
    produce: Callable[[Platform], None] | None = None
    """Makes a little more work, every few seconds under --keep-running."""
    suggestions: tuple[tuple[str, str], ...] = ()
    """Commands to try, each with its purpose. They must work once the apps have stopped."""
