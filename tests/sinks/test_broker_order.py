"""A broker gets every event, in order for its key, whatever fails."""

import signal
from datetime import timedelta

import pytest

from sweeper import SweeperError
from sweeper.sinks.broker import BrokerSink
from sweeper_jobs.event_drain.table_outbox import TableOutbox
from tests.sinks.outbox import JOB, TOPIC, Outbox, assert_all_arrived_in_order, ids
from tests.support import wait_until

NOT_ENOUGH_REPLICAS, INVALID_RECORD = 19, 87  # Kafka's error codes

pytestmark = pytest.mark.layouts("sqlite-files")


@pytest.mark.slow
def test_every_event_arrives_in_order_though_broker_and_worker_die(platform, broker):
    outbox = Outbox(platform, broker.url)
    platform.configure(JOB, every="1s")
    outbox.add_many(1500, keys=5, padding=4000)  # two batches, which the mock can just keep
    outbox.database.execute("PRAGMA journal_mode = WAL")
    with outbox.database.transaction() as execute:
        execute("UPDATE events SET id = 1 WHERE id = 1")  # so the worker can send, but not mark
        worker = platform.worker()
        wait_until(broker.messages)
        broker.stop()
        worker.stop(signal.SIGKILL)
    assert len(outbox.pending()) == outbox.count
    broker.start()
    platform.advance(timedelta(minutes=10))  # past the dead worker's lease

    assert outbox.run().outcome == "ok"

    assert outbox.pending() == []
    assert_all_arrived_in_order(broker, outbox.count)


def kill_both_in_mid_batch(platform, broker, outbox):
    """Once the broker has some events, and is holding up the rest of their batch."""
    platform.configure(JOB, every="1s")
    worker = platform.worker()
    wait_until(broker.messages)
    broker.stop()
    worker.stop(signal.SIGKILL)
    broker.start()
    assert 0 < len(ids(broker)) < outbox.count
    platform.advance(timedelta(minutes=10))  # past the dead worker's lease


@pytest.mark.slow
def test_kafka_and_the_worker_die_in_mid_batch(platform, kafka):
    outbox = Outbox(platform, kafka.url, **{"batch.size": "2000"})
    outbox.add_many(100, keys=5)
    kafka.answer_produce_requests(*[0] * 6, *[NOT_ENOUGH_REPLICAS] * 200)

    kill_both_in_mid_batch(platform, kafka, outbox)
    kafka.answer_normally()

    assert (outbox.run().outcome, outbox.pending()) == ("ok", [])
    assert_all_arrived_in_order(kafka, 100)


@pytest.mark.slow
def test_nats_and_the_worker_die_in_mid_batch(platform, nats):
    outbox = Outbox(platform, nats.url)
    outbox.add_many(100, keys=5)
    outbox.database.execute("UPDATE events SET aggregatetype = 'Stalled' WHERE id = 50")

    with nats.swallow("outbox.event.Stalled"):
        kill_both_in_mid_batch(platform, nats, outbox)
    nats.create("outbox.event.*")

    assert (outbox.run().outcome, outbox.pending()) == ("ok", [])
    assert_all_arrived_in_order(nats, 100)


def test_a_key_ends_on_its_newest_event_after_a_failure_to_mark(platform, kafka, monkeypatch):
    outbox = Outbox(platform, kafka.url)
    platform.configure(JOB, batch=2)
    outbox.add_many(4, keys=1)
    acknowledge, send, sent = TableOutbox.acknowledge, BrokerSink.send, []

    def fail_the_first(self, keys):
        if keys[0][0] == 1:
            wait_until(lambda: len(sent) == 2)
            raise SweeperError("the database is locked")
        return acknowledge(self, keys)

    with monkeypatch.context() as patch:
        patch.setattr(BrokerSink, "batch_bytes", 1)
        patch.setattr(BrokerSink, "send", lambda *given: sent.append(1) or send(*given))
        patch.setattr(TableOutbox, "acknowledge", fail_the_first)
        assert outbox.run().outcome == "failed"

    assert outbox.run().outcome == "ok"
    assert ids(kafka) == [1, 2, 3, 4, 1, 2, 3, 4]


@pytest.mark.layouts("sqlite-files", "postgres-schemas")
def test_a_row_that_commits_late_is_not_overtaken(platform, nats, monkeypatch):
    outbox = Outbox(platform, nats.url)
    platform.configure(JOB, batch=1)
    outbox.count = 1
    for _ in range(3):
        outbox.add(key="other")
    read = TableOutbox.read

    def commit_two_and_read(self, keys):
        if keys[0][0] == 2:
            for outbox.count in (0, 4):
                outbox.add(key="late")
        return read(self, keys)

    monkeypatch.setattr(TableOutbox, "read", commit_two_and_read)

    outbox.run(), outbox.run()

    assert ids(nats) == [2, 3, 4, 1, 5]


def test_nulls_come_first_and_text_that_is_not_utf8_holds_nothing_up(platform, nats):
    outbox = Outbox(platform, nats.url)
    platform.configure(JOB, order_by="aggregateid")
    outbox.sink["key"] = "one"
    outbox.add(key="a")
    outbox.add(key=None)
    outbox.run()
    outbox.add()
    outbox.database.execute("INSERT INTO events VALUES (4, 'Order', CAST(x'ff' AS text), 1, NULL)")

    outbox.run()

    assert (ids(nats), list(outbox.quarantined())) == ([2, 1, 3], [4])


def test_pruning_sends_no_old_event_again(platform, nats):
    outbox = Outbox(platform, nats.url)
    platform.configure(JOB, prune_after="1d")
    outbox.add_many(3, keys=1)
    outbox.database.execute("UPDATE events SET drained_at = '2020-01-01 00:00:00'")

    assert (outbox.run().report["pruned"], ids(nats)) == (0, [])
    outbox.add()
    assert (outbox.run().report["pruned"], ids(nats)) == (3, [4])


def test_a_limit_that_no_event_fits_is_an_outage(platform, broker):
    is_kafka = broker.url.startswith("kafka")
    outbox = Outbox(platform, broker.url, **({"message.max.bytes": "1000"} if is_kafka else {}))
    if not is_kafka:
        broker.create(TOPIC, max_msg_size=1000)
    outbox.add_many(200, keys=3, padding=2000)

    run = outbox.run()

    assert run.outcome == "failed" and "rejecting everything" in run.reason
    assert (len(outbox.pending()), outbox.quarantined()) == (200, {})


@pytest.mark.parametrize("count", [10, 300])
def test_a_limit_that_is_lowered_in_mid_pass_is_an_outage(platform, nats, monkeypatch, count):
    outbox = Outbox(platform, nats.url)
    platform.configure(JOB, batch=5)
    outbox.add_many(count, keys=3, padding=2000)
    send = BrokerSink.send

    def send_and_lower(self, lines, labels):
        yield from send(self, lines, labels)
        nats.create(TOPIC, max_msg_size=1000)

    monkeypatch.setattr(BrokerSink, "send", send_and_lower)
    monkeypatch.setattr(BrokerSink, "batch_bytes", 10_000)

    run = outbox.run()

    assert (outbox.quarantined(), outbox.pending()) == ({}, [*range(6, count + 1)])
    assert run.outcome != "ok" and "rejecting everything" in run.reason


def test_a_last_event_that_is_too_large_for_its_stream_is_no_outage(platform, nats):
    nats.create(TOPIC, max_msg_size=1000)
    outbox = Outbox(platform, nats.url)
    outbox.add_many(2, keys=1)
    outbox.add_many(1, keys=1, padding=2000)

    assert (outbox.run().outcome, list(outbox.quarantined())) == ("ok", [3])
    assert ids(nats) == [1, 2, 2]  # the last that was taken is the test


def test_a_lone_event_past_the_usual_limit_is_no_outage(platform, nats):
    outbox = Outbox(platform, nats.url)
    outbox.add_many(1, keys=1, padding=(1 << 20) - 20)

    assert (outbox.run().outcome, list(outbox.quarantined())) == ("ok", [1])


def test_no_event_is_sent_early_to_test_the_broker(platform, kafka):
    outbox = Outbox(platform, kafka.url, **{"message.max.bytes": "2000"})
    outbox.add_many(10, keys=1, padding=3000)
    outbox.add_many(6, keys=1)

    assert outbox.run().outcome == "ok"

    assert (ids(kafka), sorted(outbox.quarantined())) == ([*range(11, 17)], [*range(1, 11)])


def test_a_rejected_event_is_not_sent_after_a_later_one(platform, kafka):
    outbox = Outbox(platform, kafka.url)
    outbox.add_many(2, keys=1)
    kafka.answer_produce_requests(INVALID_RECORD, INVALID_RECORD)

    outbox.run()

    assert ids(kafka) == [2] and "INVALID_RECORD" in outbox.quarantined()[1]
