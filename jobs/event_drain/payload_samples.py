"""Tells from an outbox's first payloads which `payload_format` it needs."""

import msgspec
import sqlalchemy as sa

from sweeper import Database, Table

from .queries import INLINE
from .settings import PayloadFormat

_ROWS = 50


def seen_format(database: Database, table: Table, payload: str) -> PayloadFormat | None:
    """JSON if any payload is, since a few bad ones are for the quarantine. None with no payload."""
    column = table.column(payload)
    head = table.dialect.head(table[payload], column, INLINE)
    query = sa.select(head).where(table[payload].is_not(None)).limit(_ROWS)
    found = {_format(value) for (value,) in database.tuples(query) if len(value) < INLINE}
    if not found:
        return None
    if "json" in found:
        return "json"
    return "base64" if "base64" in found or column.family == "bytes" else "text"


def _format(payload: str | bytes) -> PayloadFormat:
    try:
        text = payload if isinstance(payload, str) else payload.decode()
        msgspec.json.decode(text, type=msgspec.Raw)
    except UnicodeError:
        return "base64"
    except (ValueError, RecursionError):
        return "text"
    return "json"
