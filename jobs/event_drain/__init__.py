"""Ships an outbox's valid events to a sink, at least once, and quarantines the others."""

from collections.abc import Callable

from sweeper import Kind, Pass, Scope
from sweeper_jobs.tables import OUTBOX

from .advice import check
from .drain import Drain
from .settings import Drained, Settings
from .suggestion import suggest
from .unshipped import Unshipped


def run(sweep: Pass, settings: Settings, report: Drained) -> None:
    Drain(sweep, settings, report).run()


def has_work(sweep: Pass, settings: Settings) -> Callable[[Scope], bool | str]:
    return Unshipped(sweep, settings).of


kind = Kind(
    Settings, Drained, run, has_work=has_work, check=check, suggest=suggest, tables=(OUTBOX,)
)
