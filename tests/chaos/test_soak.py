"""One real worker through thousands of passes, some of them failing. Nothing may grow."""

import json
import re
import threading
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import pytest

from tests.jobs.retention.archiving import Site
from tests.support import Reply, wait_until

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not Path("/proc").exists(), reason="no /proc")]


class Footprint(NamedTuple):
    passes: int
    threads: int
    handles: int
    state_kib: int


def passes(worker):
    counts = re.findall(r"^sweeper_runs_total\S* (\S+)", worker.get("/metrics").text, re.M)
    return int(sum(map(float, counts)))


def least_memory_until(worker, count):
    """In KiB. Memory rises between a worker's releases of it, so the low points are compared."""
    status, seen = Path(f"/proc/{worker.pid}/status"), []
    while not seen or passes(worker) < count:
        assert worker.poll() is None
        seen.append(int(re.search(r"VmRSS:\s*(\d+)", status.read_text())[1]))
        threading.Event().wait(0.5)  # a scrape is not free
    return min(seen)


def footprint(platform, worker, by_hand):
    """At rest, with history pruned: by the worker, which takes up to a minute, or by hand."""

    def pruned():
        if by_hand:
            platform.run("event-drain")
        return platform.state.execute("SELECT count(*) FROM sweeper_runs")[0][0] < 20

    assert platform.sweeper("pause", "--all", "--wait").code == 0
    wait_until(pruned, timeout=180)
    process = Path(f"/proc/{worker.pid}")
    # The audit is kept for ever, and so must grow.
    [(size,)] = platform.state.execute(
        "SELECT sum(pgsize) FROM dbstat JOIN sqlite_master USING (name)"
        " WHERE tbl_name != 'sweeper_audit'"
    )
    found = Footprint(
        passes(worker),
        len(list((process / "task").iterdir())),
        len(list((process / "fd").iterdir())),
        size >> 10,
    )
    assert platform.sweeper("resume", "--all").code == 0
    return found


@contextmanager
def supplying(scopes, site):
    """Keep every job in work. Yields the ids of the events so far."""
    ids, done = [], threading.Event()

    def supply():
        while not done.wait(0.1):
            scope = scopes[len(ids) % len(scopes)]
            ids.append(scope.add_event())
            scope.update(provisioned_version_id="v0")
            site.add(len(ids))

    thread = threading.Thread(target=supply)
    thread.start()
    try:
        yield ids
    finally:
        done.set()
        thread.join()


@pytest.mark.layouts("sqlite-files")
@pytest.mark.timeout(3600)
def test_memory_threads_handles_and_state_stay_flat(platform, app, chaos):
    total, often = 10_000 if chaos.long else 300, {"every": "100ms", "headroom": 0}
    # No archive: its manifest keeps a row for each object, as it must.
    scopes, site = platform.add_scopes(3), Site(platform, rows=0, archive=None, **often)
    luck = chaos.random("hook")
    app.respond = lambda request: Reply(500) if luck.random() < 0.05 else None
    platform.config["state"]["keep_runs"] = "1s"
    platform.configure("event-drain", sink="lake", **often)
    platform.configure("provision-reconcile", hook={"url": app.url}, **often)
    platform.configure("failing", kind="retention", table="none", age_column="at", retain="1d")
    platform.configure("failing", database=site.db.url, mode="on", **often)
    worker, memory, samples = platform.worker(cold=True), [], []

    with supplying(scopes, site) as ids:
        for fifth in range(1, 6):
            memory.append(least_memory_until(worker, total * fifth // 5))
            if fifth in (2, 5):
                samples.append(footprint(platform, worker, by_hand=not chaos.long))
    wait_until(lambda: {event["id"] for event in platform.lake()} == set(ids))

    print(*samples, json.dumps({"memory_kib": memory, "events": len(ids)}), sep="\n")
    warm, last = samples
    # The quick form ends while the worker is still warming up.
    assert memory[-1] - memory[2] < (2 if chaos.long else 10) << 10
    assert last.threads - warm.threads <= 4  # the timer's pool fills as it is needed
    assert last.handles - warm.handles <= 8  # and so do the pools of connections
    assert last.state_kib - warm.state_kib < 64
    assert worker.stop().code == 0
    assert "crashed" not in worker.log
