"""Kafka's mock cluster and a NATS server on loopback, behind one interface:

with Kafka(folder) as broker:
    broker.create("orders")
    platform.config["sinks"]["bus"] = {"url": broker.url, "topic": "orders"}
    platform.run("event-drain")
    assert [message.value for message in broker.messages()] == [...]
"""

import asyncio
import json
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from subprocess import DEVNULL, PIPE
from typing import NamedTuple

from tests.support.process import PATIENCE, free_port, need, wait_until

PARTITIONS = 4
_PRODUCE = 0  # the request's number in Kafka's protocol


class Message(NamedTuple):
    topic: str
    value: bytes | None
    headers: dict[str, str]
    key: bytes | None = None
    partition: int = 0


class Broker(ExitStack):
    def _start(self, *command, **streams):
        self._process = self.enter_context(subprocess.Popen(command, text=True, **streams))
        self.callback(self._process.kill)

    def freeze(self):
        """Keep the connections open, and answer nothing."""
        self._process.send_signal(signal.SIGSTOP)

    def thaw(self):
        self._process.send_signal(signal.SIGCONT)


class Kafka(Broker):
    def __init__(self, folder=None):
        super().__init__()
        script = Path(__file__).with_name("kafka_cluster.py")
        self._start(sys.executable, script, stdin=PIPE, stdout=PIPE)
        self.address = self._process.stdout.readline().strip()
        assert self.address.startswith("127.0.0.1:")
        self.url = f"kafka://{self.address}"

    def call(self, *function_and_arguments):
        print(json.dumps(function_and_arguments), file=self._process.stdin, flush=True)
        assert self._process.stdout.readline(), "the cluster has exited"

    def create(self, *topics, partitions=PARTITIONS):
        for topic in topics:
            self.call("topic_create", topic, partitions, 1)

    def answer_produce_requests(self, *codes):
        """Answer the next requests with these error codes. 0 is no error."""
        self.call("push_request_errors", _PRODUCE, len(codes), *codes)

    def answer_normally(self):
        self.call("clear_request_errors", _PRODUCE)

    def stop(self):
        self.call("broker_set_down", 1)

    def start(self):
        self.call("broker_set_up", 1)

    def messages(self):
        """Every message, each partition's in order."""
        from confluent_kafka import OFFSET_BEGINNING, Consumer, TopicPartition

        config = {"group.id": "test", "enable.partition.eof": True, "enable.auto.commit": False}
        config |= {"enable.metrics.push": False, "fetch.wait.max.ms": 10, "log_level": 0}
        consumer, found = Consumer(config | {"bootstrap.servers": self.address}), []
        try:
            topics = consumer.list_topics(timeout=PATIENCE).topics
            left = {(name, n) for name, topic in topics.items() for n in topic.partitions}
            consumer.assign([TopicPartition(*each, OFFSET_BEGINNING) for each in left])
            while left:
                it = consumer.poll(PATIENCE)
                if it.error():
                    left.discard((it.topic(), it.partition()))
                else:
                    headers = {name: value.decode() for name, value in it.headers()}
                    found.append(Message(it.topic(), it.value(), headers, it.key(), it.partition()))
        finally:
            consumer.close()
        return found


class Nats(Broker):
    def __init__(self, folder, *flags, **login):
        super().__init__()
        self._port, self._login = free_port(), login
        self._command = [need("nats-server"), "-a", "127.0.0.1", "-p", str(self._port), "-js"]
        self._command += ["-sd", folder / "nats", *flags]
        self.url = f"nats://127.0.0.1:{self._port}"
        self.start()

    def start(self):
        def listens():
            assert self._process.poll() is None, "NATS has exited"
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", self._port)) == 0

        self._start(*self._command, stderr=DEVNULL)
        wait_until(listens)

    def stop(self):
        self._process.terminate()
        self._process.wait()

    def swallow(self, subject):
        """A subscriber's socket. It never answers, so whoever publishes to the subject waits."""
        subscriber = socket.create_connection(("127.0.0.1", self._port), PATIENCE)
        subscriber.sendall(f"CONNECT {{}}\r\nSUB {subject} 1\r\nPING\r\n".encode())
        with subscriber.makefile("rb") as lines:
            assert b"PONG\r\n" in lines
        return subscriber

    def ask(self, action):
        """The result of `await action(client)`."""
        import nats

        async def connect_and_ask():
            async with await nats.connect(self.url, **self._login) as client:
                return await action(client)

        return asyncio.run(connect_and_ask())

    def create(self, *subjects, **limits):
        """Make or change the one stream."""

        async def create(client):
            stream = client.jetstream()
            change = stream.update_stream if await stream.streams_info() else stream.add_stream
            await change(name="events", subjects=list(subjects), **limits)

        self.ask(create)

    def messages(self):
        async def read(client):
            stream = client.jetstream()
            count = (await stream.stream_info("events")).state.messages
            reader = await stream.subscribe("", stream="events", ordered_consumer=True)
            return [await reader.next_msg(PATIENCE) for _ in range(count)]

        return [Message(it.subject, it.data, it.headers) for it in self.ask(read)]
