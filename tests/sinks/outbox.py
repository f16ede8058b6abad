"""An outbox that drains to a broker, and what reached that broker."""

import json
from collections import defaultdict

JOB = "event-drain"
TOPIC = "outbox.event.Order"


class Outbox:
    """A table of the shape that Debezium's router reads, and a drain of it."""

    def __init__(self, platform, url, payload="text", name="shop", **options):
        self.platform = platform
        self.database = platform.create_database(name)
        self.database.execute(
            "CREATE TABLE events (id integer PRIMARY KEY, aggregatetype text, aggregateid text,"
            f" payload {payload}, drained_at timestamp)"
        )
        self.count = 0
        self.sink = {"url": url, "topic": "outbox.event.{aggregatetype}", "key": "{aggregateid}"}
        self.sink |= {"options": options}
        platform.config.pop("fleet", None)
        platform.config["sinks"] = {"bus": self.sink}
        platform.configure(
            JOB, sink="bus", database=self.database.url, table="events", envelope="plain"
        )

    def add(self, payload="{}", key="a", type="Order"):
        self.count += 1
        statement = "INSERT INTO events VALUES (:id, :type, :key, :payload, NULL)"
        self.database.execute(statement, id=self.count, type=type, key=key, payload=payload)

    def add_many(self, count, keys, padding=0):
        """Events whose payloads name their keys."""
        self.database.execute(
            "WITH RECURSIVE n(i) AS (SELECT :first UNION ALL SELECT i + 1 FROM n WHERE i < :last)"
            " INSERT INTO events SELECT i, 'Order', i % :keys, json_array(i % :keys, :pad), NULL"
            " FROM n",
            first=self.count + 1,
            last=self.count + count,
            keys=keys,
            pad="x" * padding,
        )
        self.count += count

    def run(self):
        return self.platform.run(JOB)

    def pending(self):
        rows = self.database.execute("SELECT id FROM events WHERE drained_at IS NULL ORDER BY id")
        return [row[0] for row in rows]

    def quarantined(self):
        events = self.platform.sweeper("quarantine", "list", JOB, "--json").json["events"]
        return {int(event["event_id"]): event["rule"] for event in events}

    def doctor(self):
        return self.platform.sweeper("doctor")


def ids(broker):
    return [int(message.headers["id"]) for message in broker.messages()]


def assert_all_arrived_in_order(broker, count):
    """Each key's events are first seen in order, and its newest is its last."""
    by_key = defaultdict(list)
    for message in broker.messages():
        by_key[json.loads(message.value)[0]].append(int(message.headers["id"]))
    assert set().union(*by_key.values()) == set(range(1, count + 1))
    for arrived in by_key.values():
        assert list(dict.fromkeys(arrived)) == sorted(set(arrived))
        assert arrived[-1] == max(arrived)
