"""Draining a Debezium outbox to each broker, beside its client's bare produce loop."""

import json
import random
import resource
import statistics
import sys
import tempfile
from functools import partial
from pathlib import Path

from tests.benchmarks.drain_data import TYPES, payload
from tests.benchmarks.frame import Comparison, run_python, run_sweeper
from tests.support.brokers import Kafka, Nats

EVENTS = 200_000
KEYS = 10_000
LOOP = Path(__file__).with_name("brokers_loop.py")
OUTBOX = """
    CREATE TABLE outbox (
        id integer PRIMARY KEY, aggregatetype text, aggregateid text, type text, payload {json},
        drained_at {time}
    )
"""
COLUMNS = ("id", "aggregatetype", "aggregateid", "type", "payload")


def to_kafka(bench):
    return beside_the_bare_loop(bench, Kafka, "Kafka")


def to_nats(bench):
    return beside_the_bare_loop(bench, Nats, "NATS")


def beside_the_bare_loop(bench, broker_class, name):
    events = bench.scaled(EVENTS)
    for database in bench.databases():
        fill(database, 1)
        trial(bench, broker_class, database, partial(by_sweeper, bench, 1))  # makes the state
        fill(database, events)
        drains = partial(by_sweeper, bench, events), partial(run_python, LOOP)
        rounds = [
            [trial(bench, broker_class, database, drain) for drain in drains]
            for _ in range(bench.repeats)
        ]
        seconds, cpu = (
            [statistics.median(each[side][measure] for each in rounds) for side in (0, 1)]
            for measure in (0, 1)
        )
        work = f"drain {events:,} events to {name}, {database.dialect}"
        print(f"{work}: CPU {cpu[0]:.2f} s beside {cpu[1]:.2f} s", file=sys.stderr)
        yield Comparison(f"{work}, beside a bare loop", *seconds, at_most=1.5)


def trial(bench, broker_class, database, drain):
    """The seconds, and the CPU seconds, of one drain of a fresh copy to a new broker."""
    with tempfile.TemporaryDirectory(dir=bench.folder) as folder, broker_class(Path(folder)) as it:
        it.create("outbox.event.Order")
        url, before = database.fresh_copy(), cpu_of_children()
        seconds = drain(url, it.url).seconds
        cpu = cpu_of_children() - before
    assert database.ask_copy("SELECT count(*) FROM outbox WHERE drained_at IS NULL") == 0
    return seconds, cpu


def cpu_of_children():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def by_sweeper(bench, events, database_url, broker_url):
    sink = {"url": broker_url, "topic": "outbox.event.{aggregatetype}", "key": "{aggregateid}"}
    job = {"database": database_url, "envelope": "plain", "sink": "bus", "budget": "1h"}
    settings = {"sinks": {"bus": sink}, "jobs": {"event-drain": job | {"table": "outbox"}}}
    usage = run_sweeper(bench.folder, settings, "run", "event-drain", "--json")
    assert json.loads(usage.stdout)["report"]["shipped"] == events
    return usage


def fill(database, events):
    dice = random.Random(0)
    payloads = [payload(dice, 400) for _ in range(1000)]
    rows = (
        (n, "Order", f"order-{dice.randrange(KEYS)}", "OrderPlaced", payloads[n % 1000])
        for n in range(1, events + 1)
    )
    with database.filling() as connection:
        connection.execute(OUTBOX.format(**TYPES[database.dialect]))
        database.insert(connection, "outbox", COLUMNS, rows)
        connection.execute("CREATE INDEX pending ON outbox (id) WHERE drained_at IS NULL")
