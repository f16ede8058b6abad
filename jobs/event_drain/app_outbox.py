"""One scope's outbox behind its app. The protocol has no cursor: each read starts at the front."""

import hashlib
from collections.abc import Generator, Iterator, Sequence
from contextlib import suppress
from typing import Annotated

import msgspec

from sweeper import Scope, Store, SweeperError, Unsupported, as_text, instant

from . import raw_json
from .envelopes import Served
from .outbox import Context, Cursor, Outbox, ScopeBatch
from .queries import Position

WIDEST_READ = 1000
LARGEST_ANSWER = 32 << 20
_LONGEST_ID = 200


class _Skips(msgspec.Struct, rename="camel"):
    count: Annotated[int, msgspec.Meta(ge=0)] = 0
    event_ids: list[str] = []


class AppOutbox(Outbox):
    """Reads a scope's events from its app, and asks the app to mark them."""

    def __init__(self, context: Context, scope: Scope) -> None:
        super().__init__(context, Store.out_of_reach(scope))
        assert context.settings.source
        self._app = context.settings.source
        self._scope = scope
        self._envelope = Served(context.payloads)
        self._unread: dict[str, bytes] = {}  # the events of the last batch
        self._taken: set[str] = set()  # in some batch, and still pending in the app
        self._copies: set[str] = set()  # a fork's, of its source's events
        self._marked: set[str] = set()
        self._skipped = 0  # by the app
        self._blocked = False  # a full read brought nothing new

    def round(self) -> Generator[ScopeBatch, None, None]:
        """One batch. Only a read with nothing new ends the scope, which also proves the marks."""
        cursor, batch = Cursor(self._scope, self._refusals.of(self._scope.id)), self._settings.batch
        refused = cursor.quarantined.all if cursor.quarantined else set()
        ahead = len(self._taken | self._copies | refused) + self._skipped
        limit = WIDEST_READ if self._blocked else min(batch + ahead, WIDEST_READ)
        served = self._fetch(limit)
        events = self._by_id(served)
        page = [(event_id,) for event_id in events if event_id not in self._taken]
        if keys := cursor.take(page, False, batch, 1):
            self._unread = {event_id: events[event_id] for (event_id,) in keys}
            self._taken.update(self._unread)
            yield cursor, keys
        elif len(served) + self._skipped < limit:
            self.finished, self._marked = True, set()
        elif limit < WIDEST_READ:
            self._blocked = True
        elif self._sweep.plan and self._taken - refused:
            self._sweep.note(f"a plan sees only the first {WIDEST_READ} events of an app's scope")
            self.finished = self.incomplete = True
        else:
            raise SweeperError(
                f"stalled: none of its first {WIDEST_READ} pending events can ship, and no read"
                " reaches past them; repair or remove them in the app"
            )

    def read(self, keys: Sequence[Position]) -> Iterator[bytes]:
        return (self._unread.pop(event_id) for (event_id,) in keys)

    def encode(self, key: Position, row: bytes, scope: Scope | None) -> bytes:
        return self._envelope.encode(row, scope)

    def check_can_acknowledge(self) -> None:
        """Only a mark can tell whether the app takes marks."""

    def acknowledge(self, keys: Sequence[Position]) -> int:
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
        self._taken.difference_update(ids)
        return len(ids)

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
        answer = {"events": body} if body.lstrip().startswith(b"[") else raw_json.members(body)
        skips = msgspec.json.decode(answer.get("skipped", b"null"), type=_Skips | None)
        return raw_json.items(answer["events"]), skips or _Skips()
    except (ValueError, KeyError, RecursionError):
        raise SweeperError(
            "its app answered with neither {events, skipped?: {count, eventIds}} nor a list"
        ) from None


def _text(event: bytes, field: str) -> str | None:
    with suppress(ValueError, KeyError):
        text = msgspec.json.decode(raw_json.members(event)[field], type=str)
        if len(text) <= _LONGEST_ID:
            return as_text(text)
    return None
