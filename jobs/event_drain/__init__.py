"""Ships an outbox's valid events to a sink, at least once, and quarantines the others.

The path of one event, which `drain.py` drives:

1. `table_outbox.py` finds its key among the pending rows, and `reader.py` reads the row.
   With `source`, `app_outbox.py` asks the scope's app instead.
2. `envelopes.py` turns the row into a line of JSON, and `payloads.py` checks its payload.
   If either refuses it, `refusals.py` quarantines it.
3. `shipper.py` gathers lines, and `delivery.py` sends them to the job's `EventSink`.
4. Once the sink has the line, the outbox's `acknowledge` stamps or deletes the row.
"""

from collections.abc import Callable

from sweeper import Kind, Pass, Scope

from ..tables import OUTBOX
from .advice import check
from .drain import Drain
from .settings import Drained, Settings
from .suggestion import suggest
from .unshipped import Unshipped


def run(sweep: Pass, settings: Settings, report: Drained) -> None:
    Drain(sweep, settings, report).run()


def has_work(sweep: Pass, settings: Settings) -> Callable[[Scope], bool | str]:
    return Unshipped(sweep, settings).of


def _describe(settings: Settings) -> str:
    then = "deletes" if settings.after_ship == "delete" else "marks"
    prunes = f", deleting them {settings.prune_after} later" if settings.prune_after else ""
    outbox = settings.table or "the outbox"
    return f"Ships the events in {outbox} to {settings.sink}, and then {then} their rows{prunes}."


kind = Kind(
    Settings,
    Drained,
    run,
    has_work=has_work,
    check=check,
    suggest=suggest,
    tables=(OUTBOX,),
    describe=_describe,
)
