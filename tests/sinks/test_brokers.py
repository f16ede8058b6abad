"""Draining to Kafka and NATS JetStream."""

import json
import shlex
import signal
import ssl
import subprocess
import sys
import time
import tomllib
from pathlib import Path

import pytest

from tests.sinks.outbox import JOB, TOPIC, Outbox, assert_all_arrived_in_order, ids
from tests.support import free_port, need, wait_until
from tests.support.brokers import Nats
from tests.support.wheel import ROOT

SECRET = "correct-horse-battery"
# Kafka's error codes.
NOT_LEADER, TOO_LARGE, NOT_AUTHORIZED = 6, 10, 29

pytestmark = pytest.mark.layouts("sqlite-files")
both_databases = pytest.mark.layouts("sqlite-files", "postgres-schemas")


def has_client(broker):
    """Whether a connection to it is established, which its kernel does even while it is frozen."""
    port = int(broker.url.rpartition(":")[2])
    return f" 0100007F:{port:04X} 01 " in Path("/proc/net/tcp").read_text()


# Messages


@both_databases
def test_a_debezium_outbox_gets_its_routers_topics_keys_and_partitions(platform, kafka):
    # Java's murmur2 of each key, from Kafka's own UtilsTest.
    hashes = {"21": -973932308, "foobar": -790332482, "a-little-bit-long-string": -985981536}
    hashes |= {"a-little-bit-longer-string": -1486304829, "abc": 479470107}
    kafka.create("outbox.event.Customer", partitions=7)
    outbox = Outbox(platform, kafka.url)
    for key in hashes:
        outbox.add('{"total": 1.10}', key, "Customer")

    assert outbox.run().report["shipped"] == 5

    assert {(m.topic, m.key, m.partition, m.headers["id"], m.value) for m in kafka.messages()} == {
        ("outbox.event.Customer", key.encode(), (hash & 0x7FFFFFFF) % 7, str(n), b'{"total": 1.10}')
        for n, (key, hash) in enumerate(hashes.items(), 1)
    }
    assert outbox.pending() == []


@both_databases
@pytest.mark.parametrize(
    ("format", "stored", "sent", "for_null"),
    [
        ("json", '"é"', '"é"'.encode(), b"null"),
        ("text", 'a\r\n"é', 'a\r\n"é'.encode(), b""),
        ("base64", bytes(range(256)), bytes(range(256)), b""),
    ],
    ids=["json", "text", "base64"],
)
def test_the_value_is_the_payload_and_never_a_tombstone(
    platform, broker, format, stored, sent, for_null
):
    outbox = Outbox(platform, broker.url, "bytea" if format == "base64" else "text")
    platform.configure(JOB, payload_format=format)
    outbox.add(stored)
    outbox.add(None)

    outbox.run()

    assert [message.value for message in broker.messages()] == [sent, for_null]


def test_a_platform_event_is_sent_whole_and_templates_reach_into_it(platform, kafka):
    scope = platform.add_scope()
    [event_id] = scope.add_events(1)
    key = "{entity.entityId}/{payload.total}/{payload.absent}/{subjectId}/100%"
    platform.config["sinks"]["bus"] = {"url": kafka.url, "topic": "shop.{type}", "key": key}
    platform.configure(JOB, sink="bus")

    platform.run(JOB)

    [it] = kafka.messages()
    assert (it.topic, it.key) == ("shop.order.placed", b"order-1/1///100%")
    assert (it.headers, json.loads(it.value)["scopeId"]) == ({"id": event_id}, scope.id)


def test_a_null_key_is_no_key_and_a_row_can_be_sent_whole(platform, kafka):
    outbox = Outbox(platform, kafka.url)
    outbox.sink |= {"value": "event", "key": "{AggregateId}"}
    outbox.add(key=None)
    outbox.add(key="")

    outbox.run()

    assert {json.loads(m.value)["id"]: m.key for m in kafka.messages()} == {1: None, 2: b""}


def test_a_field_that_events_lack_fails_the_pass(platform):
    outbox = Outbox(platform, f"kafka://127.0.0.1:{free_port()}")
    outbox.sink["key"] = "{aggregate_id}"
    outbox.add()

    run = outbox.run()

    assert run.outcome == "failed" and "no field 'aggregate_id'" in run.reason
    assert (outbox.pending(), outbox.quarantined()) == ([1], {})


def test_text_that_makes_no_topic_is_quarantined(platform, broker):
    outbox = Outbox(platform, broker.url)
    outbox.sink["topic"] = "{aggregatetype}"
    bad = [None, "", "*", "a.>", "a b", "a\r\nPUB b 0", "..", "$JS.API.STREAM.PURGE.events"]
    for type in [*bad, "x" * 5000, TOPIC]:
        outbox.add(type=type)

    outbox.run()

    assert ids(broker) == [10]
    assert list(outbox.quarantined()) == outbox.pending() == list(range(1, 10))


def test_a_lone_event_with_no_topic_is_no_outage(platform):
    outbox = Outbox(platform, f"nats://127.0.0.1:{free_port()}")
    outbox.add(type="*")

    assert outbox.run().outcome != "failed"
    assert "invalid topic" in outbox.quarantined()[1]


# Kafka's failures


def test_kafka_keeps_order_across_retries(platform, kafka):
    outbox = Outbox(platform, kafka.url, **{"batch.size": "1500"})
    outbox.add_many(60, keys=3)
    kafka.answer_produce_requests(0, NOT_LEADER, 0, NOT_LEADER)

    assert outbox.run().report["shipped"] == 60

    assert_all_arrived_in_order(kafka, 60)


def test_kafka_gets_nothing_that_is_behind_a_failure(platform, kafka):
    outbox = Outbox(platform, kafka.url, **{"batch.size": "1500"})
    outbox.add_many(60, keys=1)
    kafka.answer_produce_requests(0, NOT_AUTHORIZED)

    run = outbox.run()

    assert run.outcome == "failed" and "authorization failed" in run.reason
    arrived = ids(kafka)
    assert 0 < len(arrived) <= 5 and arrived + outbox.pending() == list(range(1, 61))
    assert outbox.run().outcome == "ok"
    assert ids(kafka) == list(range(1, 61))


def test_a_message_that_is_too_large_for_kafka_is_quarantined(platform, kafka):
    outbox = Outbox(platform, kafka.url, **{"message.max.bytes": "2000"})
    for padding in (0, 3000, 0):
        outbox.add_many(1, keys=1, padding=padding)

    outbox.run()

    assert ids(kafka) == [1, 3]
    assert "MSG_SIZE_TOO_LARGE" in outbox.quarantined()[2]


def test_a_batch_that_kafka_finds_too_large_is_halved_in_order(platform, kafka):
    outbox = Outbox(platform, kafka.url, **{"batch.size": "1400"})
    outbox.add_many(12, keys=1)
    kafka.answer_produce_requests(0, TOO_LARGE)

    assert outbox.run().report["shipped"] == 12

    assert ids(kafka) == list(range(1, 13))


# NATS's failures


def test_a_subject_that_no_stream_stores_stays_pending(platform, nats):
    outbox = Outbox(platform, nats.url)
    outbox.add(type="Invoice", key="a")
    outbox.add(key="a")
    outbox.add(key="b")

    run = outbox.run()

    assert run.outcome == "failed" and "outbox.event.Invoice: no JetStream stream" in run.reason
    assert (ids(nats), outbox.pending()) == ([3], [1, 2])


def test_a_full_stream_gets_no_small_event_ahead_of_a_large_one(platform, nats):
    nats.create(TOPIC, max_bytes=2000, discard="new")
    outbox = Outbox(platform, nats.url)
    for padding in (0, 3000, 0):
        outbox.add_many(1, keys=1, padding=padding)

    assert (outbox.run().outcome, ids(nats), outbox.pending()) == ("failed", [1], [2, 3])
    nats.create(TOPIC, max_bytes=-1)
    assert (outbox.run().outcome, ids(nats)) == ("ok", [1, 2, 3])


def test_a_message_that_is_too_large_for_nats_is_quarantined(platform, nats):
    nats.create(TOPIC, max_msg_size=2000)
    outbox = Outbox(platform, nats.url)
    for padding in (0, 3000, (1 << 20) - 20, 0):  # the third fits, but not with its headers
        outbox.add_many(1, keys=1, padding=padding)

    outbox.run()

    assert (ids(nats), list(outbox.quarantined())) == ([1, 4], [2, 3])


def test_nats_drops_a_repeat_but_no_other_event_with_its_id(platform, nats):
    outbox = Outbox(platform, nats.url)
    outbox.add("1")
    outbox.run()
    outbox.database.execute("UPDATE events SET drained_at = NULL")
    assert outbox.run().report["shipped"] == 1
    outbox.database.execute("UPDATE events SET drained_at = NULL, payload = '2'")
    outbox.run()
    other = Outbox(platform, nats.url, name="other")
    other.add("2")
    other.run()
    other.database.execute("CREATE TABLE twin AS SELECT * FROM events")
    other.database.execute("CREATE UNIQUE INDEX twin_id ON twin (id)")
    other.database.execute("UPDATE twin SET drained_at = NULL")
    platform.configure("twin", **platform.config["jobs"][JOB] | {"kind": JOB, "table": "twin"})
    platform.run("twin")

    assert [message.value for message in nats.messages()] == [b"1", b"2", b"2", b"2"]


# Outages


def test_a_broker_that_is_down_fails_the_pass_and_marks_nothing(platform, broker):
    outbox = Outbox(platform, broker.url)
    outbox.sink["timeout"] = "1s"
    outbox.add()
    broker.stop()

    run = outbox.run()

    assert run.outcome == "failed" and broker.url.partition("//")[2] in run.reason
    assert (outbox.pending(), outbox.quarantined()) == ([1], {})


@pytest.mark.slow
def test_a_silent_broker_does_not_hold_a_pass_long_past_its_budget(platform, broker):
    outbox = Outbox(platform, broker.url)
    outbox.sink["timeout"] = "1h"
    platform.configure(JOB, budget="2s")
    outbox.add()
    broker.freeze()
    began = time.monotonic()

    run = outbox.run()

    assert time.monotonic() - began < 15
    assert (run.outcome, outbox.pending()) == ("failed", [1])


@pytest.mark.slow
def test_a_silent_broker_does_not_hold_up_a_shutdown(platform, broker):
    outbox = Outbox(platform, broker.url)
    outbox.sink["timeout"] = "1h"
    outbox.add()
    broker.freeze()
    process = platform.spawn("run", JOB, "--json")
    wait_until(lambda: has_client(broker))

    process.send_signal(signal.SIGTERM)

    assert "Traceback" not in process.result(timeout=15).stderr
    assert outbox.pending() == [1]


# Settings


def test_doctor_finds_the_topic_and_publishes_nothing(platform, broker):
    outbox = Outbox(platform, broker.url)
    outbox.add()

    assert "nothing was sent" in outbox.doctor().stdout
    outbox.sink["topic"] = "elsewhere"
    assert "create" in outbox.doctor().stdout
    assert broker.messages() == []


def test_kafka_gets_sasl_settings_and_no_output_has_them(platform, kafka, monkeypatch, caplog):
    monkeypatch.setattr("sweeper.sinks.kafka.DOCTOR_TIMEOUT", 0.5)
    options = {"security.protocol": "SASL_PLAINTEXT", "sasl.mechanism": "PLAIN", "debug": "all"}
    options |= {"sasl.username": "app", "sasl.password": SECRET, "client.rack": SECRET}
    outbox = Outbox(platform, kafka.url, **options)
    outbox.sink["timeout"] = "1s"
    outbox.add()
    caplog.set_level("DEBUG", "librdkafka")

    run, doctor = outbox.run(), outbox.doctor()

    assert run.outcome == "failed" and "SASL" in run.reason  # which the mock does not speak
    assert doctor.code and "SASL" in doctor.stdout
    assert "client.rack = ***" in caplog.text
    assert SECRET not in f"{run} {run.stderr} {doctor} {caplog.text}"


def test_nats_takes_tls_and_a_password(platform, tmp_path):
    cert, key = platform.root / "cert.pem", platform.root / "key.pem"
    command = [need("openssl"), "req", "-x509", "-newkey", "ec", "-nodes", "-subj", "/CN=nats"]
    command += ["-pkeyopt", "ec_paramgen_curve:P-256", "-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run([*command, "-keyout", key, "-out", cert], check=True, capture_output=True)
    flags = ["--tls", "--tlscert", cert, "--tlskey", key, "--user", "app", "--pass", SECRET]
    tls = ssl.create_default_context(cafile=cert)
    with Nats(tmp_path, *flags, user="app", password=SECRET, tls=tls) as nats:
        nats.create(TOPIC)
        outbox = Outbox(platform, nats.url, user="app", password=f"not-{SECRET}", tls=True)
        outbox.add()
        assert "CERTIFICATE_VERIFY_FAILED" in outbox.run().reason
        outbox.sink["options"]["tls_ca"] = "cert.pem"
        run = outbox.run()
        assert "Authorization" in run.reason and SECRET not in f"{run} {run.stderr}"
        outbox.sink["options"]["password"] = SECRET

        assert (outbox.run().outcome, ids(nats)) == ("ok", [1])


def test_nats_never_goes_without_the_tls_that_was_asked_for(platform, nats):
    outbox = Outbox(platform, nats.url, tls=True)
    outbox.add()

    assert (outbox.run().outcome, ids(nats)) == ("failed", [])


def test_nats_tries_each_server(platform, nats):
    outbox = Outbox(platform, nats.url.replace("//", f"//127.0.0.1:{free_port()},"))
    outbox.add()

    assert (outbox.run().outcome, ids(nats)) == ("ok", [1])


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ({"topic": None}, "topic: is required"),
        ({"topic": "a b"}, "topic: is not a name"),
        ({"url": "nats://127.0.0.1", "topic": "a.*"}, "topic: is not a name"),
        ({"key": "{id"}, "key: may have braces only"),
        ({"key": "{id!r}"}, "key: may have braces only"),
        ({"url": f"nats://{SECRET}@127.0.0.1"}, "credentials belong in `options`"),
        ({"options": {"acks": "0"}}, "cannot set acks"),
        ({"options": {"ssl.ca.location": "ca.pem"}}, "names SSL"),
        ({"url": "nats://127.0.0.1", "options": {"tls": "yes"}}, "must be true or false"),
        ({"url": "lake"}, "topic: does not apply"),
    ],
)
def test_a_mistake_is_named(platform, settings, complaint):
    sink = {"url": "kafka://127.0.0.1", "topic": "a"} | settings
    platform.config["sinks"]["lake"] = {name: value for name, value in sink.items() if value}
    platform.configure(JOB, sink="lake")

    result = platform.sweeper("check")

    assert result.code == 2 and complaint in result.stderr and SECRET not in result.stderr


@pytest.mark.parametrize(
    ("extra", "found", "installer"),
    [
        ("kafka", "pip", [sys.executable, "-m", "pip", "install"]),
        ("nats", "uv", ["uv", "pip", "install", "--python", sys.executable]),
        ("nats", None, ["pip", "--python", sys.executable, "install"]),
    ],
)
def test_a_missing_extra_is_named_with_its_command(platform, monkeypatch, extra, found, installer):
    for finder in ("sweeper.sinks.extras.find_spec", "shutil.which"):
        monkeypatch.setattr(finder, lambda name: name == found)
    Outbox(platform, f"{extra}://127.0.0.1")
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]

    _, _, command = platform.sweeper("check").stderr.partition(f"needs the extra `{extra}`: ")

    assert shlex.split(command) == [*installer, *project["optional-dependencies"][extra]]
