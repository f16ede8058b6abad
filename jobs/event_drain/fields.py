"""Reads the top-level fields of a line that is ready to ship, for partitions and Parquet."""

from collections.abc import Collection, Mapping

import msgspec
from msgspec import Raw

from sweeper import Scope

_PLATFORM_LABELS = {"tenant": "tenantId", "scope": "scopeId", "type": "type"}
_PLAIN_LABELS = {"tenant": "tenant_id", "scope": "scope_id", "type": "type"}

fields = msgspec.json.Decoder(dict[str, Raw]).decode
_string = msgspec.json.Decoder(str | None).decode


class Fields:
    """Knows which fields a drain's envelope has."""

    def __init__(self, envelope: str, columns: Mapping[str, str]) -> None:
        self._is_platform = envelope == "platform"
        self._payload = columns.get("payload", "payload")
        plain = {label: columns.get(name, name) for label, name in _PLAIN_LABELS.items()}
        self._labels = _PLATFORM_LABELS if self._is_platform else plain

    def labels(self, line: bytes, scope: Scope | None) -> dict[str, str | None]:
        """The event's own tenant, scope and type, or else those of the scope that holds it."""
        event = fields(line)
        known = {"tenant": scope.tenant_id, "scope": scope.id} if scope else {}
        return {
            label: text(event.get(find(name, event))) or known.get(label)
            for label, name in self._labels.items()
        }

    def to_parquet(self, lines: list[bytes]) -> bytes:
        from . import parquet  # pyarrow is an extra

        return parquet.platform(lines) if self._is_platform else parquet.plain(lines, self._payload)


def find(column: str, names: Collection[str]) -> str:
    """The field for a column of the config, where it may be quoted or in another case."""
    if column in names:
        return column
    bare = column.strip('"')
    return bare if bare in names else next((n for n in names if n.lower() == bare.lower()), bare)


def text(value: Raw | None) -> str | None:
    """A string as itself, and any other value as JSON."""
    try:
        return None if value is None else _string(value)
    except msgspec.DecodeError:
        return json_text(value)


def json_text(value: Raw | None) -> str | None:
    return None if value is None else bytes(value).decode()
