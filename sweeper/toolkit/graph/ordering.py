"""Orders rows whose families refer to each other, so that each goes before what it refers to."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from sweeper.db.table import Key

Edge = tuple[Key, Key]  # a row that is kept, and the one that keeps it


class Ordering(NamedTuple):
    """Which rows can go, and which cannot."""

    groups: list[list[Key]]  # in order; the rows of one group can go only together
    kept: dict[Key, int]  # each with its distance from a row that is not among the keys


def order_rows(keys: Sequence[Key], edges: Iterable[Edge]) -> Ordering:
    """A row can go once every row that keeps it has gone, or together with them."""
    given = set(keys)
    keeps: dict[Key, list[Key]] = defaultdict(list)
    keepers: Counter[Key] = Counter()
    kept_from_outside = []
    for target, keeper in edges:
        if target in given and keeper in given:
            keeps[keeper].append(target)
            keepers[target] += 1
        elif target in given:
            kept_from_outside.append(target)

    kept = _distances(kept_from_outside, keeps)
    ready = [key for key in keys if key not in keepers and key not in kept]
    for key in ready:  # which grows as it is read
        for target in keeps.get(key, ()):
            keepers[target] -= 1
            if not keepers[target] and target not in kept:
                ready.append(target)
    in_cycles = [key for key, count in keepers.items() if count and key not in kept]
    return Ordering([[key] for key in ready] + _connected(in_cycles, keeps), kept)


def _distances(starts: Iterable[Key], onward: Mapping[Key, list[Key]]) -> dict[Key, int]:
    found = dict.fromkeys(starts, 1)
    queue = list(found)
    for key in queue:
        for following in onward.get(key, ()):
            if following not in found:
                found[following] = found[key] + 1
                queue.append(following)
    return found


def _connected(keys: list[Key], keeps: Mapping[Key, list[Key]]) -> list[list[Key]]:
    neighbours: dict[Key, list[Key]] = {key: [] for key in keys}
    for key in keys:
        for target in keeps.get(key, ()):
            if target in neighbours:
                neighbours[key].append(target)
                neighbours[target].append(key)
    groups: list[list[Key]] = []
    seen: set[Key] = set()
    for key in keys:
        if key not in seen:
            groups.append(list(_distances([key], neighbours)))
            seen.update(groups[-1])
    return groups
