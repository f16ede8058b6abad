"""Works out from a schema alone the largest payload that is sure to be quick to check.

A schema's cost is the most steps that it can spend on one byte of a payload. Each subschema, as
reached by one path of references, meets each value at most once, so the steps for a payload are
at most its length times that cost. A recursive schema has such a cost only for a given depth of
nesting. What has no bound costs infinity.
"""

import math
import re
from decimal import Decimal
from itertools import takewhile
from typing import Any

from .subschemas import NAMED, NESTED, Subschema

# A step takes nanoseconds as a rule. The slowest, on exact decimals, take under a microsecond.
_STEPS = 1_000_000
# Comparing every pair is quadratic. This cost keeps the payload so short that it does not matter.
_UNIQUE_ITEMS = 500
# How deep a payload may nest and still be checked quickly by a recursive schema.
_DEPTHS = 12
# Keywords that apply their subschemas to a value's members, and not to the value.
_DESCENDING = {
    *("properties", "patternProperties", "additionalProperties", "unevaluatedProperties"),
    *("items", "prefixItems", "additionalItems", "unevaluatedItems", "contains"),
}
_COMPARED = {
    *("enum", "const", "required", "dependentRequired", "dependencies", "multipleOf"),
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"),
}
# Lookaround, back references, word boundaries, and atomic or possessive matches.
_BACKTRACKS = re.compile(r"\(\?(?!:)|\\[1-9kgbBGKRZ<>]|[*+?}]\+")
_REPEAT = re.compile(r"([)}*+?]?)\{(?:\d*,)?(\d+),?\}")

_Cache = dict[tuple[Subschema, float], float]


def quick_sizes(schema: Subschema) -> tuple[int, list[int]]:
    """The length in bytes up to which a payload with ordinary numbers is checked quickly.

    The first answer holds at any depth. If that is 0, the second has one for each depth from 0.
    """
    known: _Cache = {}
    if size := _quick_size(schema, math.inf, known):
        return size, []
    sizes = (_quick_size(schema, depth, known) for depth in range(_DEPTHS + 1))
    return 0, list(takewhile(bool, sizes))


def _quick_size(schema: Subschema, depth: float, known: _Cache) -> int:
    try:
        return int(_STEPS / _cost(schema, depth, known))
    except RecursionError:
        return 0


def _cost(schema: Subschema | None, depth: float, known: _Cache) -> float:
    if schema is None:
        return math.inf
    if (schema, depth) not in known:
        known[schema, depth] = math.inf  # which is what a reference back to it finds
        cost = 1.0 + sum(_keyword_cost(schema, word, depth, known) for word in schema.keywords)
        if schema.keywords.keys() & {"unevaluatedProperties", "unevaluatedItems"}:
            cost *= cost  # each subschema may be checked again for each one above it
        known[schema, depth] = cost
    return known[schema, depth]


def _keyword_cost(schema: Subschema, word: str, depth: float, known: _Cache) -> float:
    if word in _DESCENDING:
        if depth == 0:
            return 0
        depth -= 1
    value = schema.keywords[word]
    match word:
        case "$defs" | "definitions":
            return 0
        case "$ref":
            return _cost(schema.target(), depth, known)
        case "$dynamicRef" | "$recursiveRef":
            return math.inf
        case "format" if value == "regex":
            return math.inf
        case "uniqueItems" if value:
            return _UNIQUE_ITEMS
        case "pattern":
            return _pattern_cost(str(value))
    cost = _size(value) if word in _COMPARED else 0
    if word not in NAMED | NESTED:
        return cost
    costs = [_cost(each, depth, known) for each in schema.under(word)]
    if word == "properties":  # a member meets only one of them
        return len(costs) + max(costs, default=0)
    if word == "patternProperties":
        cost += sum(map(_pattern_cost, value))
    return cost + sum(costs)


def _pattern_cost(pattern: str) -> float:
    """About the number of states of a pattern that is matched in linear time."""
    if _BACKTRACKS.search(pattern):
        return math.inf
    states, copies = float(len(pattern)), 1.0
    for group, count in _REPEAT.findall(pattern):
        if group:
            copies *= max(float(count), 1)
        else:
            states += float(count)
    return states * copies


def _size(value: Any) -> float:
    """The work of comparing with a value. A number counts by its digits, written out in full."""
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list):
        return 1 + sum(map(_size, value))
    if isinstance(value, int | float | Decimal):
        return len(str(value)) + abs(Decimal(value).adjusted())
    return 1
