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
    incomplete: bool = False  # its report says that the job's work has not reached its end
    cut_short: bool = True  # by more than its budget: a failure of the whole pass, a hold, a signal


Listener = Callable[[Finished], None]
