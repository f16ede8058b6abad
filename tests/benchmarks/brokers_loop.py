"""A client's bare produce loop: `python brokers_loop.py DATABASE_URL BROKER_URL`.

The raw driver, no validation, the sweeper's messages and one UPDATE. It waits for every
acknowledgement, but keeps no key's order after a failure, so it is only a yardstick.
"""

import sys
from datetime import UTC, datetime

SELECT = """
    SELECT CAST(id AS text), aggregatetype, aggregateid, CAST(payload AS text)
    FROM outbox WHERE drained_at IS NULL ORDER BY outbox.id
"""


def select(url):
    """The connection, and a cursor over the pending rows."""
    if url.startswith("sqlite:"):
        import sqlite3

        connection = sqlite3.connect(url.removeprefix("sqlite:///"))
        return connection, connection.execute(SELECT)
    import psycopg

    connection = psycopg.connect(url)
    return connection, connection.cursor("pending").execute(SELECT)


def to_kafka(url, cursor):
    from confluent_kafka import Producer

    def report(error, message):
        assert error is None, error

    config = {"bootstrap.servers": url.removeprefix("kafka://"), "enable.metrics.push": False}
    producer = Producer(config | {"enable.idempotence": True, "partitioner": "murmur2_random"})
    while rows := cursor.fetchmany(5000):
        for id, type, key, payload in rows:
            headers = [("id", id), ("_event_id", f"outbox/{id}")]
            topic = f"outbox.event.{type}"
            producer.produce(topic, payload, key, on_delivery=report, headers=headers)
        producer.poll(0)
        while len(producer) > 50_000:
            producer.poll(0.1)
    assert producer.flush() == 0


def to_nats(url, cursor):
    import asyncio

    import nats

    async def publish():
        async with await nats.connect(url) as client:
            stream = client.jetstream()
            while rows := cursor.fetchmany(2000):
                acknowledgements = []
                for id, type, _, payload in rows:
                    headers = {"Nats-Msg-Id": id, "id": id, "_event_id": f"outbox/{id}"}
                    subject, data = f"outbox.event.{type}", payload.encode()
                    sent = await stream.publish_async(subject, data, headers=headers)
                    acknowledgements.append(sent)
                await asyncio.gather(*acknowledgements)

    asyncio.run(publish())


def drain(database_url, broker_url):
    connection, cursor = select(database_url)
    produce = to_kafka if broker_url.startswith("kafka:") else to_nats
    produce(broker_url, cursor)
    now = datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
    connection.execute(f"UPDATE outbox SET drained_at = '{now}' WHERE drained_at IS NULL")
    connection.commit()
    connection.close()


if __name__ == "__main__":
    drain(*sys.argv[1:])
