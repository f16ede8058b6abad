"""The least that a drain can cost: `python drain_floor.py DATABASE_URL FOLDER`.

The raw driver, no validation, one gzip stream and one UPDATE. It writes the sweeper's lines as
durably, but would stamp a row that was committed while it ran, so it is only a yardstick.
"""

import os
import sys
from datetime import UTC, datetime
from pathlib import Path

import msgspec
from isal import igzip

SELECT = """
    SELECT id, type, schema_version, {occurred_at}, tenant_id, scope_id, CAST(actor AS text),
        entity_type, entity_id, pii_class, CAST(payload AS text), operation, version, caused_by,
        invocation_id
    FROM outbox WHERE drained_at IS NULL
"""
UTC_TEXT = """to_char(occurred_at AT TIME ZONE 'UTC', 'YYYY-MM-DD"T"HH24:MI:SS.MS"Z"')"""


class Entity(msgspec.Struct, rename="camel", gc=False):
    entity_type: str
    entity_id: str


class Event(msgspec.Struct, rename="camel", gc=False):
    id: str
    type: str
    schema_version: int
    occurred_at: str
    tenant_id: str
    scope_id: str
    actor: msgspec.Raw
    entity: Entity
    pii_class: str
    payload: msgspec.Raw
    operation: str | None
    version: str | None
    caused_by: str | None
    invocation_id: str | None


def select(url):
    """The connection, and a cursor over the pending rows."""
    if url.startswith("sqlite:"):
        import sqlite3

        connection = sqlite3.connect(url.removeprefix("sqlite:///"))
        return connection, connection.execute(SELECT.format(occurred_at="occurred_at"))
    import psycopg

    connection = psycopg.connect(url)
    return connection, connection.cursor("pending").execute(SELECT.format(occurred_at=UTC_TEXT))


def drain(url, path):
    connection, cursor = select(url)
    encode, raw = msgspec.json.Encoder().encode_lines, msgspec.Raw
    with path.open("wb") as file:
        with igzip.IGzipFile(fileobj=file, mode="wb", compresslevel=2) as stream:
            while rows := cursor.fetchmany(5000):
                events = [
                    Event(*r[:6], raw(r[6]), Entity(r[7], r[8]), r[9], raw(r[10]), *r[11:])
                    for r in rows
                ]
                stream.write(encode(events))
        file.flush()
        os.fsync(file.fileno())
    now = datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
    connection.execute(f"UPDATE outbox SET drained_at = '{now}' WHERE drained_at IS NULL")
    connection.commit()
    connection.close()


if __name__ == "__main__":
    drain(sys.argv[1], Path(sys.argv[2], "events.ndjson.gz"))
