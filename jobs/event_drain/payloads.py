"""Checks a payload: its size, depth, syntax and schema. A valid one ships as the bytes it is."""

import re
from decimal import Decimal
from itertools import accumulate

import msgspec

from .schemas import Schemas, Validator
from .schemas.validation import exact_number
from .settings import PayloadFormat, Settings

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


def _short_number(number: str) -> float | Decimal:
    """Decode a number, unless it has so many digits that arithmetic on it could be slow."""
    value = exact_number(number)
    if isinstance(value, Decimal) and (len(number) > 40 or abs(value.adjusted()) > 40):
        raise OverflowError
    return value


_decode = msgspec.json.Decoder(float_hook=_short_number).decode
_skim = msgspec.json.Decoder(msgspec.Raw).decode
_encode = msgspec.json.Encoder().encode
_NULL = msgspec.Raw(b"null")


class Payloads:
    """Checks payloads against a drain's settings and schemas."""

    def __init__(self, settings: Settings) -> None:
        self.schemas = Schemas(settings.schemas, settings.formats)
        self._largest = settings.max_event_bytes
        self._format = settings.payload_format
        self._known_types_only = settings.unknown_types == "quarantine"
        # When any of this changes, quarantined events are checked again.
        checks = settings.envelope, settings.formats, settings.unknown_types, self._largest
        self.rules: tuple[object, ...] = self.schemas.digest, checks
        if self._format != "json":
            self.rules += (self._format,)

    def check(self, payload: str | bytes | None, type: object, version: object) -> msgspec.Raw:
        """The payload, ready to embed in a line. Raises `Refused` if it may not ship."""
        validator = self.schemas.find(type, version)
        if validator is None and self._known_types_only:
            raise Refused("type", "has no schema")
        if payload is None:  # erased
            return _NULL
        data = payload.encode() if isinstance(payload, str) else payload
        if len(data) > self._largest:
            raise Refused("payload", f"is larger than max_event_bytes ({self._largest})")
        if self._format != "json":
            return _as_string(data, self._format)
        # Four times as quick as `count`, which looks at one byte at a time.
        opening = len(data) - len(data.replace(b"[", b"").replace(b"{", b""))
        if opening > DEEPEST and _depth(data) > DEEPEST:
            raise Refused("payload", f"is nested deeper than {DEEPEST}")
        if validator and _passes_quick_check(validator, data):
            return one_line(data)
        try:
            _skim(data.decode())
        except UnicodeError:
            raise Refused("payload", "is not UTF-8") from None
        except ValueError:
            raise Refused("payload", "is not JSON") from None
        if validator and (violation := self.schemas.checker.violation(validator.file, data)):
            raise Refused(*violation)
        return one_line(data)


def _as_string(data: bytes, payload_format: PayloadFormat) -> msgspec.Raw:
    """Text or bytes as a JSON string."""
    try:
        return msgspec.Raw(_encode(data.decode() if payload_format == "text" else data))
    except UnicodeError:
        raise Refused("payload", 'is not UTF-8, so it needs payload_format = "base64"') from None


def _passes_quick_check(validator: Validator, data: bytes) -> bool:
    """Whether a payload is both cheap to check and valid. Any other goes to the `Checker`."""
    largest = validator.quick_up_to
    if validator.quick_by_depth and (depth := _depth(data)) < len(validator.quick_by_depth):
        largest = validator.quick_by_depth[depth]
    try:
        return len(data) <= largest and validator.is_valid(_decode(data))
    except (ValueError, ArithmeticError):
        return False


def embedded(column: str, text: str) -> msgspec.Raw:
    """Check JSON that PostgreSQL rendered, since its `json` type allows half a surrogate pair."""
    try:
        if "\\u" in text:
            _skim(text)
    except (ValueError, RecursionError):
        raise Refused(column, "is not JSON") from None
    return one_line(text.encode())


def one_line(data: bytes) -> msgspec.Raw:
    """Replace line breaks, which NDJSON forbids. In valid JSON they can only be spacing."""
    if _LF in data or _CR in data:  # far quicker than replacing nothing
        data = data.replace(b"\n", b" ").replace(b"\r", b" ")
    return msgspec.Raw(data)


def _depth(data: bytes) -> int:
    brackets = _STRING.sub(b"", data).translate(None, _NOT_BRACKETS)
    return max(accumulate((1 if bracket in b"[{" else -1 for bracket in brackets), initial=0))
