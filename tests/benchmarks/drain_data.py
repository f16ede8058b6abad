"""The shared store that the drain's benchmarks work on."""

import json
import random
from datetime import UTC, datetime, timedelta
from itertools import count, cycle, islice

PROSE = "please leave the parcel at reception before noon and ring twice gift wrap fragile"
WORDS = PROSE.split()
TYPES = {
    "sqlite": {"time": "TEXT", "json": "TEXT"},
    "postgresql": {"time": "timestamptz", "json": "jsonb"},
}
OUTBOX = """
    CREATE TABLE outbox (
        id text PRIMARY KEY, type text, schema_version integer, occurred_at {time}, tenant_id text,
        scope_id text, actor {json}, entity_type text, entity_id text, pii_class text,
        payload {json}, drained_at {time}, subject_id text, "authorization" {json},
        impersonation {json}, operation text, version text, caused_by text, invocation_id text
    )
"""
COLUMNS = (
    *("id", "type", "schema_version", "occurred_at", "tenant_id", "scope_id"),
    *("actor", "entity_type", "entity_id", "pii_class", "payload", "drained_at"),
)
SCHEMA = {
    "type": "object",
    "required": ["order", "currency", "total", "lines"],
    "additionalProperties": False,
    "properties": {
        "order": {"type": "string", "pattern": "^[0-9a-f]{32}$"},
        "currency": {"enum": ["EUR", "USD", "SEK"]},
        "total": {"type": "integer", "minimum": 0},
        "note": {"type": "string", "maxLength": 1 << 20},
        "lines": {
            "type": "array",
            "minItems": 1,
            "items": {
                "type": "object",
                "required": ["sku", "quantity", "price"],
                "properties": {
                    "sku": {"type": "string"},
                    "quantity": {"type": "integer", "minimum": 1},
                    "price": {"type": "number"},
                },
            },
        },
    },
}


def fill(database, scope_count, *, stamped=0, invalid=0, valid=0, payload_bytes=400):
    """An outbox with so many rows of each sort, in that order."""
    scopes = [(ulid("T", number), ulid("S", number)) for number in range(scope_count)]
    dice = random.Random(0)
    # Repeated only at a distance that gzip cannot see across.
    payloads = [payload(dice, payload_bytes) for _ in range((4 << 20) // payload_bytes)]
    sorts = [
        (stamped, payloads, "2026-02-01T00:00:00.000Z"),
        (invalid, [text.replace('"total"', '"Total"') for text in payloads], None),
        (valid, payloads, None),
    ]
    envelopes = endless_envelopes(scopes)
    rows = (
        (*next(envelopes), text, stamp)
        for number, texts, stamp in sorts
        for text in islice(cycle(texts), number)
    )
    with database.filling() as connection:
        connection.execute("CREATE TABLE scopes (scope_id text PRIMARY KEY, tenant_id text)")
        connection.execute(OUTBOX.format(**TYPES[database.dialect]))
        database.insert(connection, "scopes", ("tenant_id", "scope_id"), scopes)
        database.insert(connection, "outbox", COLUMNS, rows)
        connection.execute("CREATE INDEX pending ON outbox (scope_id, id) WHERE drained_at IS NULL")


def endless_envelopes(scopes):
    """Scopes write in turn, so each one's rows lie scattered over the table, as in real use."""
    start = datetime(2026, 1, 5, tzinfo=UTC)
    for number, scope in zip(count(), cycle(scopes)):
        moment = start + timedelta(milliseconds=37 * number)
        occurred_at = moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")
        yield (
            *(ulid("E", number), "order.placed", 1, occurred_at, *scope),
            *('{"system": "checkout"}', "order", f"order-{number}", "none"),
        )


def ulid(letter, number):
    return f"01K{letter}{number:022X}"


def payload(dice, size):
    order = {
        "order": dice.randbytes(16).hex(),
        "currency": dice.choice(["EUR", "USD", "SEK"]),
        "total": dice.randrange(100_000),
        "lines": [
            {
                "sku": dice.randbytes(5).hex(),
                "quantity": dice.randint(1, 9),
                "price": dice.randrange(10_000) / 100,
            }
            for _ in range(3)
        ],
        "note": "",
    }
    room = size - len(json.dumps(order))
    return json.dumps(order | {"note": " ".join(dice.choices(WORDS, k=room // 4))[:room]})
