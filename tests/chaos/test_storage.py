"""Disks that are really full, and stores that are locked or damaged, under real processes."""

import os
import resource
import sqlite3
import subprocess
from contextlib import closing, suppress

import pytest

from tests.jobs.event_drain.drain import pending
from tests.jobs.retention.archiving import Site, restore
from tests.support import read_lake, wait_until

pytestmark = [pytest.mark.slow, pytest.mark.layouts("sqlite-files")]

DRAIN = "event-drain"
# Without tmpfs, a limit on the size of files stands in. Only the file under test outgrows it.
LARGEST_FILE = 1 << 20


class Disk:
    """A small file system of its own, where one may be mounted."""

    def __init__(self, path):
        self.path = path
        self._limited = []
        path.mkdir()
        mount = ["mount", "-t", "tmpfs", "-o", "size=32m", "tmpfs", path]
        self.mounted = os.geteuid() == 0 and not subprocess.run(mount, check=False).returncode

    def fill(self, process, largest=LARGEST_FILE):
        if not self.mounted:
            self._limited.append(process)
            resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (largest, -1))
            return
        with suppress(OSError), (self.path / "ballast").open("ab", buffering=0) as ballast:
            while True:
                ballast.write(bytes(1 << 20))

    def free(self):
        (self.path / "ballast").unlink(missing_ok=True)
        for process in self._limited:
            if process.poll() is None:
                resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (-1, -1))


@pytest.fixture
def disk(platform):
    disk = Disk(platform.root / "disk")
    yield disk
    if disk.mounted:
        subprocess.run(["umount", "--lazy", disk.path], check=True)


def run_on_full(disk, platform, job):
    """The disk is full long before the process has started up. It is freed afterwards."""
    process = platform.spawn("run", job, "--json", cold=True)
    disk.fill(process)
    result = process.result()
    disk.free()
    assert "Traceback" not in result.stderr
    return result.lines[-1]


def noise():
    return os.urandom(400_000).hex()


def test_a_full_sink_is_left_with_no_torn_object_and_nothing_is_stamped(platform, disk):
    scope = platform.add_scope()
    ids = [scope.add_event(payload={"text": noise()}) for _ in range(4)]
    platform.config["sinks"]["lake"]["url"] = str(disk.path)
    platform.configure(DRAIN, sink="lake", headroom=0)

    run = run_on_full(disk, platform, DRAIN)

    assert (run["outcome"], pending(scope)) == ("failed", ids)
    assert "No space left" in run["reason"] or "too large" in run["reason"]
    assert [path for path in disk.path.rglob("*") if path.is_file()] == []
    assert platform.run(DRAIN).outcome == "ok"
    assert [event["id"] for event in read_lake(disk.path)] == ids


def test_a_full_archive_deletes_nothing(platform, disk):
    site = Site(platform, rows=0, headroom=0)
    for n in range(4):
        site.add(n, noise())
    before = site.dump()
    platform.config["sinks"]["lake"]["url"] = str(disk.path)

    run = run_on_full(disk, platform, "old")

    assert (run["outcome"], run["report"]["deleted"], site.dump()) == ("failed", 0, before)
    assert (platform.run("old").outcome, site.ids()) == ("ok", [])
    assert platform.sweeper("archive", "verify", "old").code == 0
    assert (restore(platform).code, site.dump()) == (0, before)


def test_a_full_store_fails_alone_and_its_events_ship_again(platform, disk):
    full, healthy = platform.add_scopes(2)
    full.store.execute("CREATE TABLE padding AS SELECT zeroblob(:size)", size=LARGEST_FILE)
    ids, others = full.add_events(50), healthy.add_events(2)
    path, moved = full.store.path, disk.path / "store"
    full.store.engine.dispose()
    moved.write_bytes(path.read_bytes())
    path.unlink()
    path.symlink_to(moved)
    platform.configure(DRAIN, sink="lake")

    run = run_on_full(disk, platform, DRAIN)

    assert (run["outcome"], [error["unit"] for error in run["errors"]]) == ("partial", [full.id])
    assert (pending(full), pending(healthy)) == (ids, [])
    assert (platform.run(DRAIN).outcome, pending(full)) == ("ok", [])
    assert {event["id"] for event in platform.lake()} == {*ids, *others}


def test_a_worker_whose_state_is_full_deletes_nothing_and_recovers_by_itself(platform, disk):
    site = Site(platform, every="100ms")
    platform.config["state"] = {"url": f"sqlite:///{disk.path}/state.db", "lease": "2s"}
    worker = platform.worker()
    wait_until(lambda: not site.ids())

    disk.fill(worker, largest=64 << 10)
    wait_until(lambda: "state.down" in worker.log)
    site.add(9)
    by_hand = platform.spawn("run", "old", "--json", cold=True)
    disk.fill(by_hand, largest=64 << 10)
    run = by_hand.result().lines[-1]

    assert (run["outcome"], site.ids(), worker.is_healthy()) == ("failed", [9], True)
    assert "the state is unavailable" in run["reason"]
    disk.free()
    wait_until(lambda: not site.ids() and worker.get("/readyz").is_success)
    assert (worker.stop().code, "Traceback" in worker.log) == (0, False)
    assert (restore(platform).code, site.ids()) == (0, [1, 2, 3, 4, 9])


def test_locked_and_damaged_stores_fail_alone_and_catch_up_once_fixed(platform, chaos):
    locked, read_only, garbled, cut, healthy = scopes = platform.add_scopes(5)
    ids = [id for scope in scopes for id in scope.add_events(100)]
    for scope in scopes:
        scope.store.engine.dispose()
    backups = {scope.store.path: scope.store.path.read_bytes() for scope in (garbled, cut)}
    whole = backups[garbled.store.path]  # its schema stays readable, and its last pages do not
    garbled.store.path.write_bytes(whole[:-16384] + chaos.random("damage").randbytes(16384))
    os.truncate(cut.store.path, len(backups[cut.store.path]) // 2)
    platform.configure(DRAIN, sink="lake")

    with (
        closing(sqlite3.connect(locked.store.path)) as owner,
        closing(sqlite3.connect(read_only.store.path)) as writer,
    ):
        owner.executescript("PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE")
        writer.execute("BEGIN IMMEDIATE")
        run = platform.spawn("run", DRAIN, "--json").result(60).lines[-1]

    errors = {error["unit"]: error["error"] for error in run["errors"]}
    assert (run["outcome"], pending(healthy), len(errors)) == ("partial", [], 4)
    assert all("locked" in errors[scope.id] for scope in (locked, read_only))
    assert all("malformed" in errors[scope.id] for scope in (garbled, cut))

    for path, content in backups.items():
        path.write_bytes(content)
    assert platform.run(DRAIN).outcome == "ok"
    assert {event["id"] for event in platform.lake()} == set(ids)
