"""One scope's outbox behind its app. The protocol has no cursor: each read starts at the front."""

import hashlib
from collections.abc import Generator, Iterator, Sequence
from contextlib import suppress
from typing import Annotated

import msgspec

from sweeper import Pass, Scope, Store, SweeperError, Unsupported, as_text, instant

from . import pieces
from .envelopes import Served
from .lanes import Lane
from .outbox import Offer
from .queries import Position
from .refusals import Refusals
from .settings import Settings

WIDEST_READ = 1000
LARGEST_ANSWER = 32 << 20
_LONGEST_ID = 200


class _Skips(msgspec.Struct, rename="camel"):
    count: Annotated[int, msgspec.Meta(ge=0)] = 0
    event_ids: list[str] = []


class AppOutbox:
    def __init__(
        self, sweep: Pass, settings: Settings, scope: Scope, envelope: Served, refusals: Refusals
    ) -> None:
        assert settings.source
        self.store = Store.out_of_reach(scope)
        self._envelope = envelope
        self.stranded = 0
        self.finished = False
        self.left_out = False  # a plan could not see to the end
        self._sweep = sweep
        self._app = settings.source
        self._batch = settings.batch
        self._scope = scope
        self._refusals = refusals
        self._events: dict[str, bytes] = {}  # offered, and yet to be read
        self._passed: set[str] = set()  # offered, and still pending in the app
        self._copies: set[str] = set()
        self._marked: set[str] = set()
        self._skipped = 0
        self._blocked = False

    @property
    def reader(self) -> "AppOutbox":
        return self

    def round(self) -> Generator[Offer, None, None]:
        """One batch. Only a read with nothing new ends the scope, which also proves the marks."""
        lane = Lane(self._scope, "any", None, self._refusals.of(self._scope.id))
        refused = lane.entries.all if lane.entries else set()
        ahead = len(self._passed | self._copies | refused) + self._skipped
        limit = WIDEST_READ if self._blocked else min(self._batch + ahead, WIDEST_READ)
        served = self._fetch(limit)
        events = self._by_id(served)
        page = [(event_id,) for event_id in events if event_id not in self._passed]
        if keys := lane.take(page, False, self._batch, 1):
            self._events = {event_id: events[event_id] for (event_id,) in keys}
            self._passed.update(self._events)
            yield lane, keys
        elif len(served) + self._skipped < limit:
            self.finished, self._marked = True, set()
        elif limit < WIDEST_READ:
            self._blocked = True
        elif self._sweep.plan and self._passed - refused:
            self._sweep.note(f"a plan sees only the first {WIDEST_READ} events of an app's scope")
            self.finished = self.left_out = True
        else:
            raise SweeperError(
                f"stalled: none of its first {WIDEST_READ} pending events can ship, and no read"
                " reaches past them; repair or remove them in the app"
            )

    def read(self, keys: Sequence[Position]) -> Iterator[bytes]:
        return (self._events.pop(event_id) for (event_id,) in keys)

    def encode(self, key: Position, row: bytes, scope: Scope | None) -> bytes:
        return self._envelope.encode(row, scope)

    def receipt(self, key: Position, row: bytes) -> Position:
        return key

    def check_settling(self) -> None:
        """Only a mark can tell whether the app takes marks."""

    def settle(self, keys: Sequence[Position]) -> int:
        sweep, ids = self._sweep, [event_id for (event_id,) in keys]
        mark = {"scopeId": self._scope.id, "eventIds": ids, "drainedAt": instant(sweep.now())}
        try:
            sweep.post(self._app, self._scope, "/internal/mark-drained", mark)
        except Unsupported:
            raise SweeperError(
                "its app serves events but takes no marks (501), so they stay pending; have it"
                " answer POST /internal/mark-drained"
            ) from None
        self._marked.update(ids)
        self._passed.difference_update(ids)
        return len(ids)

    def backlog(self) -> None:
        """The protocol has no count."""

    def _fetch(self, limit: int) -> list[bytes]:
        query = {"scopeId": self._scope.id, "limit": limit, "withSkipped": 1}
        path = "/internal/undrained-events"
        events, skips = _parse(self._sweep.get(self._app, self._scope, path, query, LARGEST_ANSWER))
        ids = set(map(as_text, skips.event_ids))
        self._skipped = max(skips.count, len(ids))
        self._refusals.skipped_by_app(self._scope, self._skipped, ids)
        return events

    def _by_id(self, served: list[bytes]) -> dict[str, bytes]:
        events: dict[str, bytes] = {}
        for event in served:
            # One with no usable id still needs a name in the quarantine.
            event_id = _text(event, "id") or f"sha256:{hashlib.sha256(event).hexdigest()[:32]}"
            if event_id in self._marked:
                raise SweeperError(f"its app accepted the mark of {event_id} but serves it again")
            # A fork begins as a copy of its source, events and all.
            if self._scope.forked and _text(event, "scopeId") not in (None, self._scope.id):
                self._copies.add(event_id)
            else:
                events.setdefault(event_id, event)
        return events


def _parse(body: bytes) -> tuple[list[bytes], _Skips]:
    try:
        answer = {"events": body} if body.lstrip().startswith(b"[") else pieces.members(body)
        skips = msgspec.json.decode(answer.get("skipped", b"null"), type=_Skips | None)
        return pieces.items(answer["events"]), skips or _Skips()
    except (ValueError, KeyError, RecursionError):
        raise SweeperError(
            "its app answered with neither {events, skipped?: {count, eventIds}} nor a list"
        ) from None


def _text(event: bytes, field: str) -> str | None:
    with suppress(ValueError, KeyError):
        text = msgspec.json.decode(pieces.members(event)[field], type=str)
        if len(text) <= _LONGEST_ID:
            return as_text(text)
    return None
