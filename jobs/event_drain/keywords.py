"""Finds misspelt keywords, which JSON Schema ignores, so that the rule is never checked."""

import difflib
from collections.abc import Iterator
from typing import Any

# Keywords by what they hold: schemas by name, one schema or a list of them, and plain values.
_NAMED = "properties patternProperties dependentSchemas dependencies $defs definitions"
_NESTED = (
    "items prefixItems additionalItems unevaluatedItems contains additionalProperties"
    " unevaluatedProperties propertyNames allOf anyOf oneOf not if then else"
)
_PLAIN = (
    "$ref $dynamicRef type enum const required dependentRequired format pattern multipleOf"
    " minimum maximum exclusiveMinimum exclusiveMaximum minLength maxLength minItems maxItems"
    " uniqueItems minContains maxContains minProperties maxProperties"
)
_KNOWN = {word.lower(): word for word in f"{_NAMED} {_NESTED} {_PLAIN}".split()}
_HARMLESS = ("note", "$recursiveRef", "deprecated")


def misspelt(schema: Any) -> Iterator[tuple[str, str]]:
    """The path of each unknown keyword that is nearly a known one, with that one."""
    waiting = [("", schema)]
    while waiting:
        path, part = waiting.pop()
        if isinstance(part, list):
            waiting += [(f"{path}/{n}", each) for n, each in enumerate(part)]
        for word, value in part.items() if isinstance(part, dict) else ():
            if word in _NAMED.split() and isinstance(value, dict):
                waiting += [(f"{path}/{word}/{name}", each) for name, each in value.items()]
            elif word in _NESTED.split():
                waiting.append((f"{path}/{word}", value))
            elif meant := _meant(word):
                yield f"{path}/{word}", meant


def _meant(word: str) -> str | None:
    if word in _KNOWN.values() or word in _HARMLESS or word.startswith("x-"):
        return None
    close = difflib.get_close_matches(word.lower(), _KNOWN, n=1, cutoff=0.8)
    return _KNOWN[close[0]] if close else None
