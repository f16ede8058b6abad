"""What the drain needs of pending events, whether a table or an app holds them."""

from abc import ABC, abstractmethod
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from sweeper import Lines, Pass, Quarantined, Scope, Store, Table, Unit, as_text

from .delivery import RejectedEvent
from .held import HeldRows
from .payloads import Payloads
from .queries import Position, Queries, ScopeFilter
from .refusals import Refusals
from .settings import Drained, Settings

_NO_SCOPE = Unit(id="")


class Context:
    """What all the outboxes of one pass share."""

    def __init__(self, sweep: Pass, settings: Settings, report: Drained) -> None:
        self.sweep = sweep
        self.settings = settings
        self.payloads = Payloads(settings)
        self.refusals = Refusals(sweep, report, self.payloads.rules)
        self.held = HeldRows(sweep) if settings.after_ship == "delete" else None
        self.last_idle: Queries | None = None  # of the file that was read last, if it was idle
        self._mapping = settings.mapping(sweep.fleet.settings, "outbox")
        self._queries: dict[Table, Queries] = {}

    def queries(self, store: Store) -> Queries:
        table = store.tables.get("outbox", self._mapping)
        if table not in self._queries:  # threads may race to make it, and any one will do
            self.sweep.time(table, "occurred_at")  # so that a plan says how times are read
            self._queries[table] = Queries(store.database, table, self.settings, self.payloads)
        return self._queries[table]


@dataclass(eq=False, slots=True)
class Cursor:
    """How far this pass is through one scope's pending events."""

    scope: Scope | None
    quarantined: Quarantined | None
    filter: ScopeFilter = "any"
    stored_id: Any = None  # the scope's id as the table holds it
    # Never saved: ids are handed out before commit, so a later pass would miss rows behind it.
    position: Position | None = None
    finished: bool = False
    ahead: Sequence[Position] = ()  # positions that were found early, for later rounds

    @property
    def unit(self) -> Unit:
        return self.scope or _NO_SCOPE

    def take(self, page: Sequence[Position], last: bool, batch: int, width: int) -> list[Position]:
        """Advance through `page`, and return up to `batch` keys of `width` columns.

        It skips quarantined rows that are not due. `last` says that no page follows.
        """
        quarantined, keys = self.quarantined, []
        for self.position in page:
            key = self.position[-width:]
            if quarantined and (event_id := as_text(key[0])) in quarantined.all:
                quarantined.met.add(event_id)
                if event_id not in quarantined.due:
                    continue
            keys.append(key)
            if len(keys) == batch:
                break
        self.finished = last and (not page or self.position is page[-1])
        return keys


ScopeBatch = tuple[Cursor, list[Position]]


class Outbox(ABC):
    """The pending events of one store. A key is a tuple that begins with the event's id."""

    finished = False  # there is no need for another round
    incomplete = False  # some events stay pending even so
    orphans = 0  # pending rows that belong to no known scope

    def __init__(self, context: Context, store: Store) -> None:
        self.store = store
        self._context = context
        self._sweep = context.sweep
        self._settings = context.settings
        self._refusals = context.refusals

    @property
    def waits_for_a_server(self) -> bool:
        """Whether `read` does, and so is worth calling ahead from another thread."""
        return False

    @abstractmethod
    def round(self) -> Generator[ScopeBatch, None, None]:
        """The keys of the next batch, for each scope that has pending events."""

    @abstractmethod
    def read(self, keys: Sequence[Position]) -> Iterator[Any]:
        """The rows in the order of their keys, and None for one that is no longer pending."""

    @abstractmethod
    def encode(self, key: Position, row: Any, scope: Scope | None) -> bytes:
        """The row as a line of JSON. Raises `Refused` for one that may not ship."""

    def ack_key(self, key: Position, row: Any) -> Position:
        """What `acknowledge` takes for a row that has just been read."""
        return key

    @abstractmethod
    def check_can_acknowledge(self) -> None:
        """Raise before shipping if `acknowledge` must fail, or each pass would ship again."""

    def affected(self, keys: Sequence[Position]) -> Lines:
        """For the audit, the most that `acknowledge` could delete."""
        return Lines()

    @abstractmethod
    def acknowledge(self, keys: Sequence[Position]) -> int:
        """Record that the sink has these events. Returns how many are no longer pending."""

    def count_other_status(self) -> int:
        """How many rows have a status that is neither pending nor shipped."""
        return 0

    def reject(self, events: Sequence[RejectedEvent]) -> None:
        """Quarantine events that the sink rejects for good."""
        entries = [
            self._refusals.reject(unit, as_text(event.key[0]), event.line, event.status)
            for event in events
            if (unit := self._owner(event.key))
        ]
        self._sweep.quarantine.put(entries)
        self._sweep.advanced = True

    def _owner(self, key: Position) -> Unit | None:
        """The unit that an event belongs to, or None if the event has gone."""
        return self.store.scope or _NO_SCOPE

    def backlog(self) -> Iterator[tuple[int, datetime | None]] | None:
        """Each scope's count of shippable events and its oldest time, or None if unknown."""
        return None
