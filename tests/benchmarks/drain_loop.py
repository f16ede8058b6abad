"""The drain that one would write by hand: `python drain_loop.py DATABASE_URL FOLDER SCHEMA`.

For each scope it reads 200 rows, validates them with `jsonschema`, syncs one file and stamps them.
"""

import gzip
import json
import os
import sys
from datetime import UTC, datetime
from pathlib import Path

from jsonschema import Draft202012Validator

SELECT = """
    SELECT id, type, schema_version, CAST(occurred_at AS text), tenant_id, scope_id,
        CAST(actor AS text), entity_type, entity_id, pii_class, CAST(payload AS text)
    FROM outbox WHERE drained_at IS NULL AND scope_id = {0} ORDER BY id LIMIT 200
"""
ULID = {"type": "string", "pattern": "^[0-9A-HJKMNP-TV-Z]{26}$"}
TEXT = {"type": "string", "minLength": 1}
FIELDS = {
    "id": ULID,
    "type": {"type": "string", "pattern": r"^[a-z0-9-]+\.[a-z0-9-]+$"},
    "schemaVersion": {"type": "integer", "minimum": 1},
    "occurredAt": TEXT,
    "tenantId": ULID,
    "scopeId": ULID,
    "actor": {"type": ["string", "object"]},
    "entityType": TEXT,
    "entityId": TEXT,
    "piiClass": {"enum": ["none", "pseudonymous", "direct"]},
}


def connect(url):
    """The connection, and its driver's mark for a parameter."""
    if url.startswith("sqlite:"):
        import sqlite3

        return sqlite3.connect(url.removeprefix("sqlite:///")), "?"
    import psycopg

    return psycopg.connect(url), "%s"


def drain(url, folder, schema):
    fields = FIELDS | {"payload": schema}
    validator = Draft202012Validator({"properties": fields})
    connection, mark = connect(url)
    for (scope,) in connection.execute("SELECT scope_id FROM scopes").fetchall():
        while rows := connection.execute(SELECT.format(mark), [scope]).fetchall():
            events = [dict(zip(fields, row, strict=True)) for row in rows]
            for event in events:
                event.update(actor=json.loads(event["actor"]), payload=json.loads(event["payload"]))
                validator.validate(event)
            ids = [event["id"] for event in events]
            write(folder / f"{ids[0]}.ndjson.gz", events)
            marks = ", ".join([mark] * len(ids))
            stamp = f"UPDATE outbox SET drained_at = {mark} WHERE id IN ({marks})"
            connection.execute(stamp, [datetime.now(UTC).isoformat(), *ids])
            connection.commit()
    connection.close()


def write(path, events):
    with path.open("wb") as file:
        file.write(gzip.compress("".join(json.dumps(e) + "\n" for e in events).encode(), 3))
        file.flush()
        os.fsync(file.fileno())


if __name__ == "__main__":
    drain(sys.argv[1], Path(sys.argv[2]), json.loads(Path(sys.argv[3]).read_text()))
