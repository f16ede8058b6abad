"""Outboxes full of events, a few of them bad."""

import json
import sqlite3
from datetime import timedelta

from sweeper.demo.part import Part, Report
from sweeper.demo.platform import Platform, Scope, ago, insert
from sweeper.ids import ulid

CONFIG = """
[sinks.lake]
url = "lake"  # a folder of gzipped NDJSON

# Ships each scope's outbox to the lake, and quarantines events that fail their schema.
[jobs.event-drain]
every = "10s"
sink = "lake"
schemas = "schemas"
"""

OUTBOX = """
CREATE TABLE outbox (
    id TEXT PRIMARY KEY, type TEXT, schema_version INTEGER, occurred_at TEXT, tenant_id TEXT,
    scope_id TEXT, actor TEXT, entity_type TEXT, entity_id TEXT, pii_class TEXT, subject_id TEXT,
    payload TEXT, drained_at TEXT
);
CREATE INDEX outbox_pending ON outbox (id) WHERE drained_at IS NULL;
"""

TYPES = ("order.placed", "invoice.paid")
CURRENCIES = ("EUR", "JPY", "USD")
SCHEMA = {
    "$schema": "https://json-schema.org/draft/2020-12/schema",
    "type": "object",
    "required": ["amount", "currency"],
    "properties": {"amount": {"type": "integer", "minimum": 1}, "currency": {"enum": CURRENCIES}},
}

FAULTS = (
    {"payload": '{"amount": "twelve", "currency": "EUR"}'},
    {"payload": '{"amount": -5, "currency": "USD"}'},
    {"payload": '{"amount": 1200}'},
    {"payload": '{"amount": 1200, "curr'},
    {"pii_class": "direct"},  # personal data, with no subject to erase it by
)


def seed(platform: Platform) -> str:
    schemas = platform.folder / "schemas"
    schemas.mkdir()
    for name in TYPES:
        (schemas / f"{name}.json").write_text(json.dumps(SCHEMA, indent=2) + "\n")
    faults = dict(zip(platform.some(len(FAULTS)), FAULTS, strict=True))
    good = 0
    for scope in platform.installs:
        with platform.store(scope) as db:
            db.executescript("BEGIN;" + OUTBOX)
            if scope in faults:
                insert(db, "outbox", _event(platform, scope) | faults[scope])
            good += _emit(platform, scope, db)
    return f"{good + len(faults):,} events wait in the outboxes; {len(faults)} of them are bad"


def produce(platform: Platform) -> None:
    for scope in platform.some(10):
        with platform.store(scope) as db:
            _emit(platform, scope, db)


def describe(report: Report) -> dict[str, int]:
    shipped = report["shipped"]
    return {"shipped": shipped, "in quarantine": report["quarantined"]} if shipped else {}


def _emit(platform: Platform, scope: Scope, db: sqlite3.Connection) -> int:
    count = platform.random.randint(1, 40)
    for _ in range(count):
        insert(db, "outbox", _event(platform, scope))
    return count


def _event(platform: Platform, scope: Scope) -> dict[str, object]:
    pick = platform.random
    name = pick.choice(TYPES)
    payload = {"amount": pick.randint(100, 50_000), "currency": pick.choice(CURRENCIES)}
    return {
        "id": ulid(),
        "type": name,
        "schema_version": 1,
        "occurred_at": ago(timedelta()),
        "tenant_id": scope.tenant_id,
        "scope_id": scope.id,
        "actor": json.dumps({"system": scope.vertical}),
        "entity_type": name.partition(".")[0],
        "entity_id": str(pick.randint(1000, 9999)),
        "pii_class": "none",
        "payload": json.dumps(payload),
    }


part = Part(
    "event-drain",
    CONFIG,
    seed,
    describe,
    produce,
    suggestions=(("quarantine list", "the refused events, and the rule each broke"),),
)
