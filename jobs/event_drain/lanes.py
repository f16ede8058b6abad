"""A lane: one scope's pending rows, and how far through them this pass is."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from sweeper import Quarantined, Scope, Unit, as_text

from .queries import Position

NO_SCOPE = Unit(id="")


@dataclass(eq=False, slots=True)
class Lane:
    scope: Scope | None
    rows: str  # which of the table's rows are the scope's; see `Queries.page`
    stored_id: Any  # the scope's id as the table holds it
    entries: Quarantined | None
    # Within one pass only. Ids are handed out before commit, so one kept longer would lose rows.
    cursor: Position | None = None
    finished: bool = False

    @property
    def unit(self) -> Unit:
        return self.scope or NO_SCOPE

    def take(self, page: Sequence[Position], last: bool, batch: int, width: int) -> list[Position]:
        """The keys of the next batch in `page`, stepping over quarantined rows that are not due."""
        entries, keys = self.entries, []
        for self.cursor in page:
            key = self.cursor[-width:]
            if entries and (event_id := as_text(key[0])) in entries.all:
                entries.met.add(event_id)
                if event_id not in entries.due:
                    continue
            keys.append(key)
            if len(keys) == batch:
                break
        self.finished = last and (not page or self.cursor is page[-1])
        return keys
