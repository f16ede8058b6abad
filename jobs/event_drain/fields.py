"""What a sink needs of an envelope's fields: labels for partitions, and Parquet columns."""

from collections.abc import Mapping

from sweeper import EventShape, Scope

from .lines import fields, find, text
from .settings import PayloadFormat

_PLATFORM_LABELS = {"tenant": "tenantId", "scope": "scopeId", "type": "type"}
_PLATFORM_OPTIONAL = ("subjectId", "authorization", "impersonation")
_PLAIN_LABELS = {"tenant": "tenant_id", "scope": "scope_id", "type": "type"}


class Fields:
    """Knows which fields a drain's envelope has."""

    def __init__(
        self, envelope: str, columns: Mapping[str, str], payload_format: PayloadFormat
    ) -> None:
        self._payload_format = payload_format
        self._is_platform = envelope == "platform"
        self._payload = "payload" if self._is_platform else columns.get("payload", "payload")
        plain = {label: columns.get(name, name) for label, name in _PLAIN_LABELS.items()}
        self._labels = _PLATFORM_LABELS if self._is_platform else plain
        self._id = columns.get("id", "id")

    def shape(self) -> EventShape:
        """A broker gets the platform's whole envelope, and only the payload of a plain row."""
        if self._is_platform:
            return EventShape(payload_format=self._payload_format, optional=_PLATFORM_OPTIONAL)
        return EventShape(self._id, self._payload, self._payload_format, "payload")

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

        if self._is_platform:
            return parquet.platform(lines, self._payload_format)
        return parquet.plain(lines, self._payload, self._payload_format)
