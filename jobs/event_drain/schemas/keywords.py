"""Finds keywords that were meant to check something and do not, because JSON Schema ignores them.

A mistake stops the drain, so an unknown key counts only if it is spelt nearly as a keyword that
checks, and holds what that keyword would hold. Any other key is an annotation or someone else's.
"""

import json
import re
from collections.abc import Callable, Iterator
from decimal import Decimal
from typing import Any

from jsonschema_rs import Draft4, Draft6, Draft7, Draft201909, Draft202012

from .subschemas import Subschema

TYPES = ("string", "number", "integer", "boolean", "object", "array", "null")
_FORMAT = re.compile(
    r"date|time|date-time|duration|(idn-)?(email|hostname)|ipv[46]|uuid|regex"
    r"|[ui]ri(-reference|-template)?|(relative-)?json-pointer"
)


def _is(*types: type) -> Callable[[Any], bool]:
    return lambda value: type(value) in types


def _all(value: Any, fits: Callable[[Any], bool]) -> bool:
    """Whether a value fits, or is a list of values that do."""
    return all(map(fits, value if isinstance(value, list) else [value]))


def _matches(pattern: str) -> Callable[[Any], bool]:
    return lambda value: isinstance(value, str) and bool(re.search(pattern, value))


_schema = _is(dict, bool)
# The keywords that check, by what they hold.
_GROUPS: dict[str, Callable[[Any], bool]] = {
    "properties patternProperties dependentSchemas dependentRequired dependencies": _is(dict),
    "items prefixItems allOf anyOf oneOf": lambda value: _all(value, _schema),
    "additionalItems unevaluatedItems additionalProperties unevaluatedProperties": _schema,
    "contains propertyNames not if then else": _schema,
    "minimum maximum exclusiveMinimum exclusiveMaximum multipleOf": _is(int, float, Decimal),
    "minLength maxLength minItems maxItems minContains maxContains": _is(int),
    "minProperties maxProperties": _is(int),
    "required enum": _is(list),
    "uniqueItems": _is(bool),
    "pattern": _is(str),
    "const": lambda value: True,
    "type": lambda value: _all(value, TYPES.__contains__),
    "format": lambda value: isinstance(value, str) and bool(_FORMAT.fullmatch(value)),
    "$ref $dynamicRef $recursiveRef": _matches(r"^#|#/|\.json(#|$)|^urn:"),
    "$schema": _matches(r"json-schema\.org/"),
}
_VALUE_FITS = {word: fits for words, fits in _GROUPS.items() for word in words.split()}
# Words in their own right that are one typo from a keyword.
_REAL_WORDS = {"cost", "when", "than", "them", "stems", "ton", "mintimes", "maxtimes"}
# Shortened keywords, and those of draft 3.
_OTHER_NAMES = {
    "min": "minimum",
    "max": "maximum",
    "minlen": "minLength",
    "maxlen": "maxLength",
    "property": "properties",
    "additionalproperty": "additionalProperties",
    "constant": "const",
    "divisibleby": "multipleOf",
}
_DRAFT_NAMES = {Draft4: "4", Draft6: "6", Draft7: "7", Draft201909: "2019-09"}
_SINCE = {
    word: draft
    for draft, words in {
        Draft6: "const contains propertyNames",
        Draft7: "if then else",
        Draft201909: "dependentRequired dependentSchemas minContains maxContains"
        " unevaluatedItems unevaluatedProperties $recursiveRef",
        Draft202012: "prefixItems $dynamicRef",
    }.items()
    for word in words.split()
}


def mistakes(schema: Subschema) -> Iterator[str]:
    """Each keyword that checks nothing, in a schema or in what it refers to, with the way out."""
    for part in schema.walk():
        for word, value in part.keywords.items():
            if word in _VALUE_FITS:
                problem = _why_ignored(part, word)
            elif meant := _intended_keyword(word, value):
                problem = f"write {meant!r}, or begin a key of your own with x-"
            else:
                problem = None
            if problem:
                yield f"{part.place}/{word} checks nothing: {problem}"


def _why_ignored(schema: Subschema, word: str) -> str | None:
    """Why the schema's draft ignores a keyword that is spelt correctly."""
    draft, keywords = schema.draft, schema.keywords
    if draft < _SINCE.get(word, Draft4):
        return f"draft {_DRAFT_NAMES[draft]} lacks it, so name a later one in $schema"
    if draft == Draft202012 and word == "$recursiveRef":
        return "draft 2020-12 has '$dynamicRef' for it"
    if draft == Draft202012 and word == "additionalItems" and "prefixItems" in keywords:
        return "draft 2020-12 has 'items' for it"
    # Generators often repeat beside a reference what its target says, which loses nothing.
    beside_ref = draft <= Draft7 and word not in ("$ref", "$schema", "type", "format")
    if beside_ref and (target := schema.target()) and not _repeats(keywords[word], target, word):
        return f"draft {_DRAFT_NAMES[draft]} ignores it beside $ref, so put the $ref in an allOf"
    return None


def _repeats(value: Any, target: Subschema, word: str) -> bool:
    """Whether the target has the same rule, or the value is one that allows everything."""
    if word.startswith("additional") and value is True:
        return True
    # The library gives most of a target's decimals back as floats.
    return target.keywords.get(word, {}) in (value, json.loads(json.dumps(value, default=float)))


def _intended_keyword(word: str, value: Any) -> str | None:
    """The keyword that an unknown key is a misspelling of."""
    if not re.fullmatch(r"(?![xX][-_A-Z])\s*\$*[^\W_][\w\s$-]*:?", word):
        return None  # it has a prefix or a namespace, as in x-type, @type or connect.type
    letters = _letters(word)
    if letters in _REAL_WORDS:
        return None
    found = [
        (typos, keyword)
        for keyword, fits in _VALUE_FITS.items()
        if (typos := _typos(letters, keyword)) is not None
        # A keyword with only its case or its separators wrong is one, whatever it holds.
        and (fits(value) or (typos == 0 and "$" not in word + keyword))
    ]
    return min(found)[1] if found else None


def _letters(word: str) -> str:
    return re.sub(r"[\s$_:-]", "", word).lower()


def _typos(letters: str, keyword: str) -> int | None:
    """How many typos turn the keyword into these letters, or None if it takes too many."""
    meant = _letters(keyword)
    if letters == meant:
        return 0
    if _OTHER_NAMES.get(letters) == keyword:
        return 1
    if not 3 < len(meant) < 8 and sorted(letters) == sorted(meant):
        return 1
    if len(meant) <= 3:  # any other typo makes another word, such as id or note
        return None
    most = 2 if len(meant) >= 9 and letters[0] == meant[0] else 1
    return next((n for n in range(1, most + 1) if _within(letters, meant, n)), None)


def _within(a: str, b: str, edits: int) -> bool:
    """Whether so many letters added, dropped, changed or swapped turn one word into the other."""
    while a and b and a[0] == b[0]:
        a, b = a[1:], b[1:]
    if a == b or not edits:
        return a == b
    rests = [(a[1:], b), (a, b[1:]), (a[1:], b[1:])]
    if a[:2] == b[:2][::-1]:
        rests.append((a[2:], b[2:]))
    return any(_within(*rest, edits - 1) for rest in rests)
