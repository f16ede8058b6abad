"""Ships an outbox's valid events to a sink, at least once, and quarantines the others."""

from sweeper import Kind, Pass

from .drain import Drain
from .settings import Drained, Settings


def run(sweep: Pass, settings: Settings, report: Drained) -> None:
    Drain(sweep, settings, report).run()


kind = Kind(Settings, Drained, run)
