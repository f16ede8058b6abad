"""Restored rows are as old as ever. This keeps the next pass from deleting them again."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime

import msgspec

from sweeper import Key, Pass, ulid

from .records import Value, pack, unpack

_TOPIC = "protected"


class _Protection(msgspec.Struct):
    store: str
    until: datetime
    keys: list[list[Value]]


def protect(sweep: Pass, store: str, keys: Sequence[Key], until: datetime) -> None:
    protection = _Protection(store, until, [list(map(pack, key)) for key in keys])
    sweep.memo(_TOPIC).put({ulid(): msgspec.to_builtins(protection)})


def protected(sweep: Pass) -> dict[str, set[Key]]:
    """The protected keys of each store. Protections that have ended are dropped on the way."""
    memo = sweep.memo(_TOPIC)
    found = msgspec.convert(memo.all(), dict[str, _Protection])
    memo.remove(name for name, each in found.items() if each.until <= sweep.started_at)
    keys: dict[str, set[Key]] = defaultdict(set)
    for each in found.values():
        if each.until > sweep.started_at:
            keys[each.store].update(tuple(map(unpack, key)) for key in each.keys)
    return keys
