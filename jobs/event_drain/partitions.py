"""Hive-style folders for events. No value can be more than one segment of a path."""

import hashlib
from collections.abc import Mapping, Sequence
from functools import lru_cache
from urllib.parse import quote

from sweeper import Scope

from .fields import fields, find, text

_NULL = "__HIVE_DEFAULT_PARTITION__"
_LONGEST = 200  # a file system allows a name 255 bytes
_IN_PLATFORM = {"tenant": "tenantId", "scope": "scopeId", "type": "type"}
_IN_PLAIN = {"tenant": "tenant_id", "scope": "scope_id", "type": "type"}


class Partitions:
    def __init__(self, keys: Sequence[str], envelope: str, columns: Mapping[str, str]) -> None:
        plain = {key: columns.get(name, name) for key, name in _IN_PLAIN.items()}
        names = _IN_PLATFORM if envelope == "platform" else plain
        self._names = {key: names[key] for key in keys}

    def folder(self, line: bytes, scope: Scope | None) -> str:
        """By the event's own values, or else by those of the scope whose store it is in."""
        event = fields(line)
        known = {"tenant": scope.tenant_id, "scope": scope.id} if scope else {}
        return "".join(
            f"{key}={_segment(text(event.get(find(name, event))) or known.get(key))}/"
            for key, name in self._names.items()
        )


@lru_cache(maxsize=1024)
def _segment(value: str | None) -> str:
    if not value:
        return _NULL
    if value.upper() in ("NULL", _NULL):  # readers would take these for no value
        return f"%{ord(value[0]):02X}{value[1:]}"
    escaped = quote(value, safe="")
    if len(escaped) <= _LONGEST:
        return escaped
    # A character takes up to 12 bytes when escaped.
    return f"{quote(value[:14], safe='')}-{hashlib.sha256(value.encode()).hexdigest()[:24]}"
