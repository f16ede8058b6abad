"""The job that ships events."""

import json

from sweeper.demo.parts.base import DemoPart, Report
from sweeper.demo.platform import Install, ago, insert
from sweeper.ids import ulid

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


class Events(DemoPart):
    """Outboxes full of events, a few of them bad."""

    job = "event-drain"
    config = """
[sinks.lake]
url = "lake"  # a folder of gzipped NDJSON

# Ships each scope's outbox to the lake, and quarantines events that fail their schema.
[jobs.event-drain]
every = "2s"
sink = "lake"
schemas = "schemas"
"""
    suggestions = (("quarantine list", "the refused events, and the rule each broke"),)

    def seed(self) -> str:
        for name in TYPES:
            self.platform.write(f"schemas/{name}.json", json.dumps(SCHEMA, indent=2) + "\n")
        for scope, fault in zip(self.platform.sample(len(FAULTS)), FAULTS, strict=True):
            with self.platform.store(scope) as db:
                insert(db, "outbox", **self._event(scope) | fault)
        total = len(FAULTS) + sum(map(self._emit, self.platform.installs))
        return f"{total:,} events wait in the outboxes; {len(FAULTS)} of them are bad"

    def add_work(self) -> None:
        for scope in self.platform.sample(10):
            self._emit(scope)

    def counts(self, report: Report) -> dict[str, int]:
        shipped = report["shipped"]
        return {"shipped": shipped, "in quarantine": report["quarantined"]} if shipped else {}

    def _emit(self, scope: Install) -> int:
        count = self.random.randint(10, 40)
        with self.platform.store(scope) as db:
            for _ in range(count):
                insert(db, "outbox", **self._event(scope))
        return count

    def _event(self, scope: Install) -> dict[str, object]:
        name, currency = self.random.choice(TYPES), self.random.choice(CURRENCIES)
        return {
            "id": ulid(),
            "type": name,
            "schema_version": 1,
            "occurred_at": ago(days=0),
            "tenant_id": scope.tenant_id,
            "scope_id": scope.id,
            "actor": json.dumps({"system": scope.vertical}),
            "entity_type": name.partition(".")[0],
            "entity_id": str(self.random.randint(1000, 9999)),
            "pii_class": "none",
            "payload": json.dumps({"amount": self.random.randint(1, 50_000), "currency": currency}),
        }
