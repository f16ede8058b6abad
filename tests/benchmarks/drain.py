"""Draining a shared store, with envelope and payload validated."""

import json
import random
import shutil
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path

import msgspec
import tomli_w

from tests.benchmarks.frame import Comparison, time_python
from tests.support import read_lake, ulid

FLOOR = Path(__file__).with_name("drain_floor.py")
PAYLOAD_BYTES = 400
WORDS = [
    "please",
    "leave",
    "the",
    "parcel",
    "at",
    "reception",
    "before",
    "noon",
    "and",
    "ring",
    "twice",
    "gift",
    "wrap",
    "fragile",
]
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
    *("actor", "entity_type", "entity_id", "pii_class", "payload"),
)
SCHEMA = {
    "type": "object",
    "required": ["order", "currency", "total", "lines"],
    "additionalProperties": False,
    "properties": {
        "order": {"type": "string", "pattern": "^[0-9a-f]{32}$"},
        "currency": {"enum": ["EUR", "USD", "SEK"]},
        "total": {"type": "integer", "minimum": 0},
        "note": {"type": "string", "maxLength": 1000},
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


def beside_the_floor(bench):
    events = bench.scaled(200_000)
    for database in bench.databases():
        for scopes in (100, bench.scaled(10_000)):
            fill(database, scopes, events)
            lakes = {name: bench.folder / name for name in ("lake", "floor")}
            seconds = bench.medians(
                partial(trial, database, sweeper, lakes["lake"]),
                partial(trial, database, floor, lakes["floor"]),
            )
            shipped, expected = (by_id(lake) for lake in lakes.values())
            assert len(shipped) == events and shipped == expected, "the two lakes differ"
            work = f"drain {events:,} events, {scopes:,} scopes, {database.dialect}"
            yield Comparison(work, *seconds, at_most=1.5)


def trial(database, drain, lake):
    shutil.rmtree(lake, ignore_errors=True)
    lake.mkdir()
    seconds = drain(database.fresh_copy(), lake)
    assert database.ask_copy("SELECT count(*) FROM outbox WHERE drained_at IS NULL") == 0
    return seconds


def sweeper(url, lake):
    config, schemas = lake.with_name("sweeper.toml"), lake.with_name("schemas")
    schemas.mkdir(exist_ok=True)
    (schemas / "order.placed.json").write_text(json.dumps(SCHEMA))
    settings = {
        "fleet": {"directory": url},
        "sinks": {"lake": {"url": str(lake)}},
        "jobs": {"event-drain": {"sink": "lake", "schemas": "schemas"}},
    }
    config.write_text(tomli_w.dumps(settings))
    return time_python("-m", "sweeper", "-c", config, "run", "event-drain")


def floor(url, lake):
    return time_python(FLOOR, url, lake / "events.ndjson.gz")


def by_id(lake):
    """Each event's fields as raw JSON, oldest event first."""
    fields = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
    return sorted(read_lake(lake, fields), key=lambda event: bytes(event["id"]))


def fill(database, scope_count, event_count):
    scopes = [(ulid(), ulid()) for _ in range(scope_count)]
    with database.filling() as connection:
        connection.execute("CREATE TABLE scopes (scope_id text PRIMARY KEY, tenant_id text)")
        connection.execute(OUTBOX.format(**TYPES[database.dialect]))
        database.insert(connection, "scopes", ("tenant_id", "scope_id"), scopes)
        database.insert(connection, "outbox", COLUMNS, outbox_rows(scopes, event_count))
        connection.execute("CREATE INDEX pending ON outbox (scope_id, id) WHERE drained_at IS NULL")


def outbox_rows(scopes, count):
    """Scopes write in turn, so each one's rows lie scattered over the table, as in real use."""
    dice, start = random.Random(0), datetime(2026, 1, 5, tzinfo=UTC)
    for number in range(count):
        moment = start + timedelta(milliseconds=37 * number)
        occurred_at = moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")
        yield (
            *(ulid(), "order.placed", 1, occurred_at, *scopes[number % len(scopes)]),
            *('{"system": "checkout"}', "order", f"order-{number}", "none", payload(dice)),
        )


def payload(dice):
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
    room = PAYLOAD_BYTES - len(json.dumps(order))
    return json.dumps(order | {"note": " ".join(dice.choices(WORDS, k=40))[:room]})
