"""Checks a payload: its size, depth, syntax and schema. What ships is its own bytes."""

import json
import re
from decimal import Decimal, InvalidOperation
from itertools import accumulate, pairwise
from typing import Any

import msgspec

from .schemas import Schemas
from .settings import Settings

# The validator recurses, and far deeper input crashes the process.
DEEPEST = 200

_STRING = re.compile(rb'"[^"\\]*+(?:\\.[^"\\]*+)*+"?', re.S)
_LF, _CR = b"\n\r"
_NOT_BRACKETS = bytes(set(range(256)) - set(b"[]{}"))


class Refused(Exception):
    """An event breaks a rule. Neither the field nor the rule holds any of its values."""

    def __init__(self, field: str, rule: str) -> None:
        self.field = field
        self.rule = rule


def _exact(number: str) -> float | Decimal:
    """A float where that loses nothing, so that a schema judges the number as it is stored."""
    short = len(number) < 16 and "e" not in number and "E" not in number
    return float(number) if short else Decimal(number)


def _decode(data: bytes) -> Any:
    try:
        return _decode_quickly(data)
    except msgspec.ValidationError:  # an integer with more digits than Python will convert
        return json.loads(bytes(_skim(data)).decode(), parse_int=Decimal, parse_float=_exact)


_decode_quickly = msgspec.json.Decoder(float_hook=_exact).decode
_skim = msgspec.json.Decoder(msgspec.Raw).decode
_NULL = msgspec.Raw(b"null")


class Payloads:
    def __init__(self, settings: Settings) -> None:
        self.schemas = Schemas(settings.schemas, settings.formats)
        self._largest = settings.max_event_bytes
        self._known_types_only = settings.unknown_types == "quarantine"

    def check(self, payload: str | bytes | None, type: object, version: object) -> msgspec.Raw:
        validator = self.schemas.find(type, version)
        if validator is None and self._known_types_only:
            raise Refused("type", "has no schema")
        if payload is None:  # erased
            return _NULL
        data = payload.encode() if isinstance(payload, str) else payload
        if len(data) > self._largest:
            raise Refused("payload", f"is larger than max_event_bytes ({self._largest})")
        if len(data) > DEEPEST and data.count(b"[") + data.count(b"{") > DEEPEST:
            _check_depth(data)
        try:
            value = _decode(data) if validator else _skim(data.decode())
            if validator and not validator.is_valid(value):
                raise _violation(next(validator.iter_errors(value)), value)
        except UnicodeError:
            raise Refused("payload", "is not UTF-8") from None
        except (ValueError, InvalidOperation):
            raise Refused("payload", "is not JSON") from None
        return one_line(data)


def embedded(column: str, text: str) -> msgspec.Raw:
    """What PostgreSQL renders is JSON, but its `json` type lets half a surrogate pair through."""
    try:
        if "\\u" in text:
            _skim(text)
    except (ValueError, RecursionError):
        raise Refused(column, "is not JSON") from None
    return one_line(text.encode())


def one_line(data: bytes) -> msgspec.Raw:
    """In valid JSON a line break can only be spacing, and NDJSON has no room for it."""
    if _LF in data or _CR in data:  # far quicker than replacing nothing
        data = data.replace(b"\n", b" ").replace(b"\r", b" ")
    return msgspec.Raw(data)


def _check_depth(data: bytes) -> None:
    brackets = _STRING.sub(b"", data).translate(None, _NOT_BRACKETS)
    if max(accumulate(1 if bracket in b"[{" else -1 for bracket in brackets), default=0) > DEEPEST:
        raise Refused("payload", f"is nested deeper than {DEEPEST}")


def _violation(error: Any, value: Any) -> Refused:
    """The validator's own message quotes the value, so only the path and the keyword are used.

    A key that the schema does not name is data too, such as an address in a map of recipients.
    """
    named = {key for word, key in pairwise(map(str, error.evaluation_path)) if word == "properties"}
    path = []
    for step in error.instance_path:  # which spells an index and a key of digits alike
        in_list = isinstance(value, list)
        path.append(step if in_list or str(step) in named else "*")
        if isinstance(value, dict):
            value = value.get(str(step))
        elif in_list:
            value = value[step]
    if error.kind.name == "required":
        path.append(error.kind.property)
    return Refused(".".join(["payload", *map(str, path)])[:200], error.kind.name)
