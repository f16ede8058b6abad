"""The event that telemetry listens to."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from sweeper.state.runs import Run


@dataclass(frozen=True)
class Finished:
    """A run has ended."""

    run: Run
    items: Mapping[str, float] = field(default_factory=dict)
    progress: bool = False
    findings: Mapping[str, object] = field(default_factory=dict)  # to tell idle passes apart


Listener = Callable[[Finished], None]
