"""Each config in examples/, unedited, against data of the shape that it describes."""

import json
import re
import shutil
import sqlite3
import time
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

import psycopg
import pytest

from tests.support import read_lake
from tests.support.process import PATIENCE, invoke

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def follow(tmp_path, monkeypatch):
    """Run an example as its header says: a plan, which must not change `look()`, then for real."""

    def run_all(config, outcome):
        result = invoke("-c", config, "run", "--all", "--json")
        assert result.code == 0, result.stdout + result.stderr
        assert {run["outcome"] for run in result.lines} == {outcome}

    def follow(name, look, **variables):
        config = shutil.copy(EXAMPLES / name, tmp_path / "sweeper.toml")
        for variable in re.findall(r"\$\{(\w+)", config.read_text()):
            monkeypatch.delenv(variable, raising=False)
        for variable, value in variables.items():
            monkeypatch.setenv(variable, value)
        before = look()
        run_all(config, "planned")
        assert look() == before
        monkeypatch.setenv("MODE", "on")
        run_all(config, "ok")
        return look()

    return follow


def sqlite(path, script="", query="SELECT 1"):
    path.parent.mkdir(exist_ok=True)
    with closing(sqlite3.connect(path)) as db:
        return db.executescript(script).execute(query).fetchall()


@pytest.fixture
def outbox(follow, postgres):
    """Create the tables in an example's header, fill them, follow it, and answer `query`."""

    def outbox(name, rows, query, **variables):
        header = (EXAMPLES / name).read_text().replace("#", "")
        with psycopg.connect(url := postgres.create_database(), autocommit=True) as db:
            db.execute("".join(re.findall(r"CREATE .*?;", header, re.S)) + rows)
            return follow(name, lambda: db.execute(query).fetchall(), DATABASE_URL=url, **variables)

    return outbox


def test_the_debezium_outbox_example_works(outbox):
    from confluent_kafka import Consumer, Producer, TopicPartition

    cluster = Producer({"test.mock.num.brokers": 1, "enable.metrics.push": False})
    [broker] = cluster.list_topics(timeout=PATIENCE).brokers.values()
    server, topic = f"{broker.host}:{broker.port}", "outbox.event.Order"
    rows = """INSERT INTO outboxevent
        SELECT gen_random_uuid(), 'Order', 7, 'OrderCreated', jsonb_build_object('n', n),
            timestamp '2026-01-05' + n * interval '1s' FROM generate_series(1, 30) n"""

    left = outbox(
        "debezium-outbox.toml", rows, "SELECT id FROM outboxevent", KAFKA_URL=f"kafka://{server}"
    )

    partitions = cluster.list_topics(topic, PATIENCE).topics[topic].partitions
    with closing(Consumer({"bootstrap.servers": server, "group.id": "test"})) as consumer:
        consumer.assign([TopicPartition(topic, n, 0) for n in partitions])
        messages = consumer.consume(30, PATIENCE)
    assert left == []
    assert [(m.key(), json.loads(m.value())) for m in messages] == [
        (b"7", {"n": n}) for n in range(1, 31)
    ]
    assert len({dict(m.headers())["id"] for m in messages}) == 30


def test_the_spring_modulith_example_works(outbox, tmp_path):
    relay = "org.springframework.modulith.events.support.DelegatingEventExternalizer.externalize(O)"
    rows = f"""INSERT INTO event_publication
        SELECT gen_random_uuid(), listener, 'Placed', n, now() + n * interval '1s', done, status
        FROM (VALUES (1, '{relay}', now(), 'COMPLETED'), (2, '{relay}', NULL, 'PUBLISHED'),
            (3, 'shop.Stock.on(O)', NULL, 'PUBLISHED'), (4, 'sweeper', NULL, 'FAILED')
        ) v (n, listener, done, status)"""
    query = (
        "SELECT status, completion_date IS NULL FROM event_publication ORDER BY serialized_event"
    )

    found = outbox("spring-modulith-outbox.toml", rows, query)

    done = ("COMPLETED", False)
    assert found == [done, done, ("PUBLISHED", True), done]
    assert [event["serialized_event"] for event in read_lake(tmp_path / "lake")] == [2, 4]


def test_the_masstransit_example_works(outbox, tmp_path):
    rows = """INSERT INTO "OutboxState" ("OutboxId", "LockId", "Created")
            SELECT md5(n)::uuid, md5(n)::uuid, '2020-01-01' FROM unnest('{a,b,c}'::text[]) n;
        INSERT INTO "OutboxMessage" ("Body", "OutboxId", "EnqueueTime", "SentTime",
            "MessageId", "ContentType", "MessageType")
        SELECT n, md5(state)::uuid, due::timestamptz, now(), gen_random_uuid(), 'json', 'urn:A'
        FROM (VALUES (1, 'a', NULL), (2, NULL, NULL), (3, 'b', '2999-01-01'), (4, 'b', '2020-01-01')
        ) v (n, state, due)"""
    query = """SELECT "Body" FROM "OutboxMessage" UNION ALL
        SELECT n FROM unnest('{b,c}'::text[]) n JOIN "OutboxState" ON "OutboxId" = md5(n)::uuid
        ORDER BY 1"""

    assert outbox("masstransit-outbox.toml", rows, query) == [("2",), ("3",), ("b",)]
    assert [event["Body"] for event in read_lake(tmp_path / "lake")] == [1, 4]


def test_the_cap_example_works(outbox, tmp_path):
    rows = """INSERT INTO cap.published
        SELECT n, 'v1', 'order.placed', json_build_object('Value', n), 0,
            now() - age * interval '1d', due::timestamp, status
        FROM (VALUES (1, 9, NULL, 'Succeeded'), (2, 0, NULL, 'Scheduled'),
            (3, 0, '2999-01-01', 'Failed'), (4, 9, '2999-01-01', 'Delayed'),
            (5, 0, '2020-01-01', 'Queued')) v (n, age, due, status)"""

    found = outbox(
        "cap-outbox.toml", rows, 'SELECT "Id", "StatusName" FROM cap.published ORDER BY 1'
    )

    assert found == [(2, "Succeeded"), (3, "Succeeded"), (4, "Delayed"), (5, "Succeeded")]
    assert [event["Content"]["Value"] for event in read_lake(tmp_path / "lake")] == [2, 3, 5]


def test_the_watermill_example_works(outbox, tmp_path):
    rows = """INSERT INTO watermill_forwarder_topic (uuid, payload, metadata, transaction_id)
            SELECT gen_random_uuid(), json_build_object('destination_topic', 'orders'), '{}',
                t::xid8 FROM unnest('{9,12,10,10}'::text[]) t;
        INSERT INTO watermill_offsets_forwarder_topic VALUES ('', 3, '10')"""
    query = 'SELECT "offset" FROM watermill_forwarder_topic ORDER BY 1'

    assert outbox("watermill-outbox.toml", rows, query) == [(1,), (3,)]
    assert [(e["offset"], e["payload"]) for e in read_lake(tmp_path / "lake")] == [
        (n, {"destination_topic": "orders"}) for n in (2, 4)
    ]


@pytest.mark.layouts("sqlite-shared", "postgres-shared")
def test_the_app_retention_example_works(follow, platform, tmp_path):
    db, old, new = platform.directory, platform.ago(days=100), platform.ago(days=1)
    for table in [
        "sessions (id integer PRIMARY KEY, expires_at timestamptz)",
        "logins (id integer PRIMARY KEY, user_id integer, created_at timestamptz)",
        "exports (id integer PRIMARY KEY, status text, finished_at timestamptz)",
        "export_parts (id integer PRIMARY KEY, export_id integer REFERENCES exports (id))",
    ]:
        db.execute(f"CREATE TABLE {table}")
    db.insert("sessions", {"id": 1, "expires_at": new})
    db.insert("sessions", {"id": 2, "expires_at": platform.ago(days=-1)})
    db.insert("logins", *({"id": n, "user_id": min(n, 1), "created_at": old} for n in range(23)))
    for n, status, at in [(7, "done", old), (8, "running", old), (9, "done", new)]:
        db.insert("exports", id=n, status=status, finished_at=at)
        db.insert("export_parts", id=n, export_id=n)

    def ids():
        return [db.values(t, "id") for t in ("sessions", "logins", "exports", "export_parts")]

    left = follow("app-retention.toml", ids, DATABASE_URL=db.url)

    assert left == [[2], [0, *range(3, 23)], [8, 9], [8, 9]]
    invoke("-c", tmp_path / "sweeper.toml", "archive", "restore", "exports", "--key", "id=7")
    assert ids()[2:] == [[7, 8, 9], [7, 8, 9]]


def test_the_sqlite_fleet_example_works(follow, tmp_path):
    sqlite(
        tmp_path / "main.db",
        """CREATE TABLE accounts (slug TEXT PRIMARY KEY, state TEXT);
        INSERT INTO accounts VALUES ('acme', 'paying'), ('bolt', 'trial'), ('gone', 'closed')""",
    )
    files = [tmp_path / "accounts/acme.db", tmp_path / "accounts/bolt.db"]
    for file in files:
        sqlite(
            file,
            f"""CREATE TABLE outbox (id INTEGER PRIMARY KEY, type, payload, sent_at TEXT);
            INSERT INTO outbox VALUES (1, 'old', '1', '2020-01-01'), (2, 'new', '2', NULL);
            CREATE TABLE activity (id INTEGER PRIMARY KEY, at INTEGER);
            INSERT INTO activity VALUES (1, 1500000000), (2, {time.time():.0f})""",
        )
    (tmp_path / "migrations").mkdir()
    (tmp_path / "migrations/0001_add_notes.sql").write_text("CREATE TABLE notes (text)")
    facts = """SELECT (SELECT group_concat(id || ' ' || (sent_at IS NOT NULL)) FROM outbox),
        (SELECT group_concat(id) FROM activity),
        (SELECT name FROM sqlite_master WHERE name = 'notes')"""

    found = follow("sqlite-fleet.toml", lambda: [sqlite(file, query=facts) for file in files])

    assert found == [[("2 1", "2", "notes")]] * 2
    for account in ("acme", "bolt"):
        [folder] = (tmp_path / "lake").rglob(f"scope={account}")
        assert [event["type"] for event in read_lake(folder)] == ["new", "old"]


@pytest.mark.layouts("sqlite-files")
def test_the_substrat_example_works(follow, platform, app, tmp_path):
    scope = platform.add_scope(provisioned_version_id="v0")
    fork = platform.add_scope(forked_from=scope.id, expires_at=datetime(2020, 1, 1, tzinfo=UTC))
    events = scope.add_events(3)
    scope.store.insert("schedule_state", schedule_op="freshness:order.placed")
    for store in (scope.store, fork.store):
        for table in ("outbox", "schedule_state"):
            store.execute(f"ALTER TABLE {table} RENAME TO _substrat_{table}")
        for table in ("machine_snapshots", "standing", "run_machines", "hook_log"):
            store.execute(f"DROP TABLE {table}")
    data = (tmp_path / "scopes").rename(tmp_path / "data")
    directory = platform.directory.path.rename(data / "_directory.sqlite")
    store = data / f"{scope.tenant_id}__{scope.id}.sqlite"

    def look():
        return (
            sorted(data.glob("*.sqlite")),
            sqlite(directory, query="SELECT scope_id, provisioned_version_id FROM scopes"),
            sqlite(store, query="SELECT id FROM _substrat_outbox WHERE drained_at IS NULL"),
            [set(row) for row in sqlite(store, query="SELECT * FROM _substrat_schedule_state")],
        )

    found = follow("substrat.toml", look, VERTICAL_URL=app.url, PLATFORM_SECRET="platform-secret")

    rekeyed = {"freshness", "freshness:order.placed", None}
    assert found == ([store, directory], [(scope.id, "v1")], [], [rekeyed])
    assert [event["id"] for event in platform.lake()] == events
    [call] = app.requests
    assert (call.path, call.scope_id) == ("/internal/reconcile", scope.id)
    assert call.headers["x-substrat-platform"] == "platform-secret"
