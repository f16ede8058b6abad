"""What a sink needs of an envelope's fields: labels for partitions, and Parquet columns."""

from collections.abc import Mapping

from sweeper import Scope

from .lines import fields, find, text

_PLATFORM_LABELS = {"tenant": "tenantId", "scope": "scopeId", "type": "type"}
_PLAIN_LABELS = {"tenant": "tenant_id", "scope": "scope_id", "type": "type"}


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
