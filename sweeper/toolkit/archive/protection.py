"""Keeps restored items from the next passes, which would find them as old as ever."""

from collections import defaultdict
from datetime import datetime, timedelta
from typing import Any

import msgspec

from sweeper.engine.context import Pass
from sweeper.ids import ulid
from sweeper.state import memos
from sweeper.state.database import Tx

_TOPIC = "protected"
_SHORTEST = timedelta(days=7)


class Protection(msgspec.Struct):
    """Some restored items of one store, which the job leaves alone until a time."""

    store: str
    until: datetime
    keys: list[Any]


def protect(sweep: Pass, store: str, keys: list[Any], retain: timedelta | None) -> datetime:
    """Protect the items with these JSON keys, and return until when. Call it before restoring."""
    until = sweep.started_at + max(retain or _SHORTEST, _SHORTEST)
    sweep.memo(_TOPIC).put({ulid(): msgspec.to_builtins(Protection(store, until, keys))})
    return until


def in_force(tx: Tx, job: str) -> list[Protection]:
    return _in_force(tx, memos.read(tx, job, _TOPIC))


def clear(tx: Tx, job: str) -> list[Protection]:
    """End the job's protections, and return those that were in force."""
    stored = memos.read(tx, job, _TOPIC)
    memos.remove(tx, job, _TOPIC, stored)
    return _in_force(tx, stored)


def _in_force(tx: Tx, stored: dict[str, Any]) -> list[Protection]:
    """One for each store and end, soonest first."""
    keys: dict[tuple[datetime, str], list[Any]] = defaultdict(list)
    for each in msgspec.convert([stored[name] for name in sorted(stored)], list[Protection]):
        if each.until > tx.now:
            keys[each.until, each.store] += each.keys
    return [Protection(store, until, keys[until, store]) for until, store in sorted(keys)]


def protected(sweep: Pass) -> dict[str, list[Any]]:
    """Return the protected keys of each store, and forget the protections that have ended."""
    memo = sweep.memo(_TOPIC)
    found = msgspec.convert(memo.all(), dict[str, Protection])
    memo.remove(name for name, each in found.items() if each.until <= sweep.started_at)
    keys: dict[str, list[Any]] = defaultdict(list)
    for each in found.values():
        if each.until > sweep.started_at:
            keys[each.store] += each.keys
    return keys


def unprotect(sweep: Pass, store: str | None, keys: list[Any]) -> None:
    """Forget these JSON keys, so that the state no longer holds them."""
    memo, gone = sweep.memo(_TOPIC), set(map(msgspec.json.encode, keys))
    found = msgspec.convert(memo.all() if gone else {}, dict[str, Protection])
    for name, each in found.items():
        left = [key for key in each.keys if msgspec.json.encode(key) not in gone]
        if store in (None, each.store) and len(left) < len(each.keys):
            memo.put({name: msgspec.to_builtins(Protection(each.store, each.until, left))})
