"""Keeps restored items from the next passes, which would find them as old as ever."""

from collections import defaultdict
from datetime import datetime, timedelta
from typing import Any

import msgspec

from sweeper.engine.context import Pass
from sweeper.ids import ulid

_TOPIC = "protected"
_SHORTEST = timedelta(days=7)


class _Protection(msgspec.Struct):
    store: str
    until: datetime
    keys: list[Any]


def protect(sweep: Pass, store: str, keys: list[Any], retain: timedelta | None) -> datetime:
    """Protect the items with these JSON keys, and return until when. Call it before restoring."""
    until = sweep.started_at + max(retain or _SHORTEST, _SHORTEST)
    sweep.memo(_TOPIC).put({ulid(): msgspec.to_builtins(_Protection(store, until, keys))})
    return until


def protected(sweep: Pass) -> dict[str, list[Any]]:
    """Return the protected keys of each store, and forget the protections that have ended."""
    memo = sweep.memo(_TOPIC)
    found = msgspec.convert(memo.all(), dict[str, _Protection])
    memo.remove(name for name, each in found.items() if each.until <= sweep.started_at)
    keys: dict[str, list[Any]] = defaultdict(list)
    for each in found.values():
        if each.until > sweep.started_at:
            keys[each.store] += each.keys
    return keys


def unprotect(sweep: Pass, store: str | None, keys: list[Any]) -> None:
    """Forget these JSON keys, so that the state no longer holds them."""
    memo, gone = sweep.memo(_TOPIC), set(map(msgspec.json.encode, keys))
    found = msgspec.convert(memo.all() if gone else {}, dict[str, _Protection])
    for name, each in found.items():
        left = [key for key in each.keys if msgspec.json.encode(key) not in gone]
        if store in (None, each.store) and len(left) < len(each.keys):
            memo.put({name: msgspec.to_builtins(_Protection(each.store, each.until, left))})
