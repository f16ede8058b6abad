"""Sinks and hooks that misbehave on the wire, under one real worker that must outlive them all."""

import socket
import struct
import threading
import time
from contextlib import suppress

import pytest

from tests.support import wait_until
from tests.support.app import App, Handler

pytestmark = [pytest.mark.slow, pytest.mark.layouts("sqlite-files")]

PAGE = b"<html>Sign in to the proxy</html>"


def hang(line):
    line.recv(1)  # returns when the caller hangs up


def reset(line):
    line.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    socket.close(line.detach())


def answer(head, body=b""):
    return lambda line: line.sendall(b"HTTP/1.1 %s\r\nconnection: close\r\n\r\n%s" % (head, body))


def endless(start, piece):
    def send(line):
        line.sendall(start)
        while True:
            line.sendall(piece)
            time.sleep(0.05)  # the pace of the fault: too quick for any timeout on one read

    return send


FAULTS = {
    "hang": hang,
    "reset": reset,
    "busy": answer(b"429 Too Many Requests\r\nretry-after: 1"),
    "html": answer(b"200 OK\r\ncontent-type: text/html", PAGE),
    "cut": answer(b"200 OK\r\ncontent-length: 100", b"{}"),
    "flood": endless(b"HTTP/1.1 200 OK\r\n\r\n", b" " * (256 << 10)),
    "rant": endless(b"HTTP/1.1 500 Internal Server Error\r\n\r\n", b" " * (256 << 10)),
    "drip": endless(b"HTTP/1.1 200 OK\r\n\r\n", b" "),
    "headers": endless(b"HTTP/1.1 200 OK\r\nx: ", b"x"),
    "interim": endless(b"", b"HTTP/1.1 102 Processing\r\n\r\n"),
}
healthy = answer(b'200 OK\r\netag: "1"\r\ncontent-length: 2', b"{}")


class Peer(App):
    """The first part of a request's path names the fault that it meets, until `fixed` is set."""

    def __init__(self):
        super().__init__()
        self.RequestHandlerClass = Wire
        self.fixed = threading.Event()
        self.arrivals = {fault: [] for fault in FAULTS}
        self.taken = set()
        self.lines = set()  # the connections that are still open


class Wire(Handler):
    def send(self, reply):
        peer, fault = self.server, self.path.split("/")[1]
        peer.arrivals[fault].append(time.monotonic())
        peer.lines.add(self)
        with suppress(OSError):
            if peer.fixed.is_set():
                peer.taken.add(fault)
                healthy(self.connection)
            else:
                FAULTS[fault](self.connection)
        peer.lines.remove(self)


@pytest.fixture
def peer():
    with Peer() as peer:
        yield peer


def outcomes(platform, job):
    query = "SELECT outcome FROM sweeper_runs WHERE job = :job AND finished_at IS NOT NULL"
    return {outcome for (outcome,) in platform.state.execute(query, job=job)}


def assert_nothing_is_left_open(platform, peer):
    assert platform.sweeper("pause", "--all", "--wait").code == 0
    with suppress(AssertionError):
        wait_until(lambda: not peer.lines, timeout=10)
    assert [line.path for line in peer.lines] == []


def assert_retry_after_was_obeyed(peer):
    wait_until(lambda: len(peer.arrivals["busy"]) > 1)  # a cold first try may only time out
    first, second, *_ = peer.arrivals["busy"]
    assert second - first >= 1


@pytest.mark.parametrize("sort", ["http", "s3"])
def test_no_event_is_stamped_while_its_sink_misbehaves(platform, peer, sort):
    options = {"endpoint": peer.url, "region": "here", "skip_signature": True}
    outboxes = {fault: platform.create_database(fault) for fault in [*FAULTS, "lake"]}
    for name, outbox in outboxes.items():
        outbox.execute("CREATE TABLE outbox(id integer PRIMARY KEY, payload text, drained_at text)")
        outbox.execute("INSERT INTO outbox VALUES (1, '{}', NULL)")
        sink = {"url": f"s3://{name}", "options": options}
        sink = sink if sort == "s3" else {"url": f"{peer.url}/{name}"}
        platform.config["sinks"].setdefault(name, sink | {"timeout": "1s"})
        platform.configure(name, kind="event-drain", database=outbox.url, envelope="plain")
        platform.configure(name, sink=name, every="2s", headroom=0)

    def stamped():
        return {name for name, db in outboxes.items() if not db.rows("outbox", drained_at=None)}

    worker = platform.worker()
    wait_until(lambda: worker.get("/readyz").is_success)
    wait_until(lambda: all(outcomes(platform, job) for job in outboxes), timeout=60)

    assert stamped() == {"lake"}
    assert {f: outcomes(platform, f) for f in FAULTS} == {f: {"failed"} for f in FAULTS}
    if sort == "http":
        assert_retry_after_was_obeyed(peer)
    assert_nothing_is_left_open(platform, peer)

    peer.fixed.set()
    platform.sweeper("resume", "--all")
    wait_until(lambda: stamped() == outboxes.keys())
    assert peer.taken == FAULTS.keys()
    assert (worker.stop().code, "crashed" in worker.log) == (0, False)


def test_no_receipt_is_written_while_a_hook_misbehaves(platform, peer):
    job = "provision-reconcile"
    for fault in FAULTS:
        platform.add_scope(vertical=fault, provisioned_version_id="v0")
    platform.configure(job, hook={"url": peer.url + "/{vertical}", "timeout": "1s"}, every="1s")

    def behind():
        rows = platform.directory.rows("scopes", provisioned_version_id="v0")
        return {row["vertical"] for row in rows}

    worker = platform.worker()
    wait_until(lambda: worker.get("/readyz").is_success)
    assert wait_until(lambda: outcomes(platform, job)) == {"failed"}

    assert behind() == FAULTS.keys()
    assert len(platform.sweeper("failing", job, "--json").json["units"]) == len(FAULTS)
    assert_retry_after_was_obeyed(peer)
    assert_nothing_is_left_open(platform, peer)

    peer.fixed.set()
    platform.sweeper("retry", job)
    platform.sweeper("resume", "--all")
    wait_until(lambda: not behind())
    assert peer.taken == FAULTS.keys()
    assert (worker.stop().code, "crashed" in worker.log) == (0, False)
