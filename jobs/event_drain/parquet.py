"""Encodes lines as Parquet. No column's type depends on its values, so all objects agree."""

from collections.abc import Callable
from datetime import datetime
from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq
from msgspec import Raw

from .lines import fields, find, json_text, text
from .settings import PayloadFormat

_Column = tuple[Any, Callable[[Any], object]]


def _version(value: Raw) -> int | None:
    number = int(bytes(value))
    return number if number < 1 << 63 else None


def _time(value: Raw) -> datetime:
    return datetime.fromisoformat(msgspec.json.decode(value))


_TEXT: _Column = (pa.string(), text)
_JSON: _Column = (pa.string(), json_text)
_PAYLOADS = {"json": _JSON, "text": _TEXT, "base64": _TEXT}
_ENTITY = pa.struct({"entityType": pa.string(), "entityId": pa.string()})
_PLATFORM: dict[str, _Column] = {
    "id": _TEXT,
    "type": _TEXT,
    "schemaVersion": (pa.int64(), _version),
    "occurredAt": (pa.timestamp("us", "UTC"), _time),
    "tenantId": _TEXT,
    "scopeId": _TEXT,
    "actor": _JSON,
    "entity": (_ENTITY, msgspec.json.decode),
    "piiClass": _TEXT,
    "subjectId": _TEXT,
    "authorization": _JSON,
    "impersonation": _JSON,
    "operation": _TEXT,
    "version": _TEXT,
    "causedBy": _TEXT,
    "invocationId": _TEXT,
}


def platform(lines: list[bytes], payload_format: PayloadFormat) -> bytes:
    columns = _PLATFORM | {"payload": _PAYLOADS[payload_format]}
    return _write([fields(line) for line in lines], columns)


def plain(lines: list[bytes], payload: str, payload_format: PayloadFormat) -> bytes:
    events = [fields(line) for line in lines]
    columns = {name: _TEXT for event in events for name in event}
    return _write(events, columns | {find(payload, columns): _PAYLOADS[payload_format]})


def _write(events: list[dict[str, Raw]], columns: dict[str, _Column]) -> bytes:
    table = {
        name: pa.array([read(event.get(name)) for event in events], type)
        for name, (type, read) in columns.items()
    }
    file = pa.BufferOutputStream()
    pq.write_table(pa.table(table), file, compression="zstd")
    return bytes(file.getvalue())
