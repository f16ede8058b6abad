"""Holds: before a pass and between its batches, by hand and in a worker."""

import itertools
import os
import signal
import threading
from datetime import timedelta

import pytest

from sweeper.config.size import Size
from sweeper.engine.holds import probes
from tests.engine import toy
from tests.support import wait_until
from tests.support.standby import standby_of

pytestmark = toy.BOTH_STATES


@pytest.fixture(autouse=True)
def always_look_afresh(monkeypatch):
    monkeypatch.setattr("sweeper.engine.stopping._FRESH_FOR", -1)
    monkeypatch.setattr("sweeper.engine.holds.checks._FRESH_FOR", -1)


def held(platform, job="toy"):
    return [hold["name"] for hold in toy.status(platform, job)["holds"]]


def test_after_holds_until_the_other_job_has_completed_and_then_the_delay_runs(platform, app):
    toy.add(platform, app, every="1000d", after="first", start_delay="1h")
    toy.add(platform, app, "first")

    platform.run("first", "--dry-run")
    refused, preview = platform.run("toy"), platform.run("toy", "--dry-run")
    assert (refused.code, refused.reason) == (3, "after: first has not completed a pass yet")
    assert (preview.outcome, preview.warnings) == ("planned", [refused.reason])
    assert (toy.look(platform), held(platform)) == (None, ["after"])

    runs = platform.passes("--all")
    assert [(run.job, run.outcome) for run in runs] == [("first", "ok"), ("toy", "ok")]
    assert (toy.look(platform), held(platform)) == (None, ["start_delay"])

    platform.advance(timedelta(minutes=61))
    platform.run("first")  # only its first completion counts
    assert toy.look(platform).outcome == "ok"


@toy.ONE_STATE
def test_mistakes_in_hold_settings_are_named(platform, app):
    toy.add(platform, app, "other", after="toy")
    for settings, words in [
        ({"after": "othre"}, "did you mean 'other'"),
        ({"after": "other"}, "other after toy after other"),
        ({"after": "toy"}, "toy after toy"),
        ({"holds": {"cpu_throttled": 25}}, "holds.cpu_throttled"),
        ({"holds": {"lag": "1s"}}, "unknown key"),
        *(({"headroom": size}, "is not a size") for size in ("5 parsecs", -1, 1.5, True)),
    ]:
        platform.config["jobs"].pop("toy", None)
        toy.add(platform, app, **settings)
        result = platform.sweeper("run", "toy")
        assert (result.code, words in result.stderr) == (2, True), result
    assert [Size.parse(size) for size in ("500MB", "1.5 GiB", 7)] == [500_000_000, 3 << 29, 7]


def test_a_folder_without_room_holds_its_job_and_the_record_expires(platform):
    platform.add_scope().add_events(1)
    platform.configure("event-drain", sink="lake", headroom="999999TB")

    run = platform.run("event-drain")
    assert (run.code, "under the headroom" in run.reason, platform.lake()) == (3, True, [])
    assert held(platform, "event-drain") == ["disk"]
    platform.advance(timedelta(minutes=1))
    assert held(platform, "event-drain") == []

    (platform.root / "lake").symlink_to("lake")
    platform.configure("event-drain", headroom=0)
    assert "cannot be read" in platform.run("event-drain").reason


def test_the_users_query_stops_a_pass_between_units_and_leaves_the_slot_due(platform, app):
    platform.directory.execute("CREATE TABLE busy (why text)")
    query = "select count(*) * 1.0 from busy where why like '%:x%';"
    toy.add(platform, app, every="1000d", once=True, holds={"sql": query})
    app.respond = lambda request: platform.directory.insert("busy", why="a:x") and None

    run = toy.look(platform)
    assert (run.outcome, run.reason[:4], app.scope_ids) == ("held", "sql:", ["a"])
    assert toy.look(platform) is None
    assert len(toy.history(platform)) == 1

    app.respond = lambda request: None
    platform.directory.execute("DELETE FROM busy")
    assert (toy.look(platform).outcome, app.scope_ids) == ("ok", list("abc"))


def test_a_load_that_cannot_be_read_slows_the_job_and_warns(platform, app, monkeypatch):
    platform.add_scope()
    threads = set()
    monkeypatch.setattr(toy.Tally, "add", lambda *_: threads.add(threading.current_thread()))
    toy.add(platform, app, concurrency=3, holds={"replica_lag": "1s"})

    run = platform.run("toy")

    assert (run.outcome, threads) == ("ok", {threading.current_thread()})
    assert [warning.split()[0] for warning in run.warnings] == ["holds.replica_lag"]


def test_a_query_that_fails_holds_the_job(platform, app):
    platform.add_scope()
    toy.add(platform, app, holds={"sql": "delete from scopes returning 1"})

    run = platform.run("toy")

    assert (run.outcome, run.reason[:4], app.requests) == ("held", "sql:", [])
    assert len(platform.directory.rows("scopes")) == 1


@toy.ONE_STATE
def test_a_probe_that_hangs_is_given_up_on(platform, app, monkeypatch):
    release = threading.Event()
    monkeypatch.setattr(probes, "says_hold", lambda *_: release.wait())
    monkeypatch.setattr("sweeper.engine.holds.checks._PROBE_TIMEOUT", 0.01)
    toy.add(platform, app, holds={"sql": "select 1"})

    run = platform.run("toy")
    release.set()

    assert (run.outcome, "no answer" in run.reason) == ("held", True)


@toy.ONE_STATE
def test_throttling_is_read_from_either_version_of_cgroups(platform, app, monkeypatch):
    toy.add(platform, app, holds={"cpu_throttled": 0.25})
    cases = [
        ("0::/pod", "pod", 50, "held"),
        ("0::/", "", 10, "ok"),
        ("5:memory:/host\n4:cpu,cpuacct:/host\n0::/", "cpu,cpuacct", 50, "held"),
    ]
    read = probes._cpu_counters
    for number, (membership, group, percent, outcome) in enumerate(cases):
        root = platform.root / f"cgroup{number}"
        (root / group).mkdir(parents=True)
        (root / "own").write_text(membership)
        ticks = itertools.count()

        def advance(stat=root / group / "cpu.stat", percent=percent, ticks=ticks):
            n = next(ticks)  # it was throttled throughout its past, which must not count
            stat.write_text(f"nr_periods {9000 + 100 * n}\nnr_throttled {9000 + percent * n}\n")
            return read()

        monkeypatch.setattr(probes, "_CGROUPS", root)
        monkeypatch.setattr(probes, "_MEMBERSHIP", root / "own")
        monkeypatch.setattr(probes, "_cpu_counters", advance)
        run = platform.run("toy")
        assert (run.outcome, run.warnings) == (outcome, [])


@toy.ONE_STATE
def test_a_worker_shows_its_delay_and_its_stall_in_status_and_metrics(platform, app):
    toy.add(platform, app, every="1s", start_delay="1h", holds={"loop_lag": "1s"})
    toy.add(platform, app, "free", every="1000d")
    worker = platform.worker(env=toy.ENV)
    wait_until(lambda: toy.history(platform, "--outcome", "ok"))
    assert "start_delay" in held(platform)

    os.kill(worker.pid, signal.SIGSTOP)
    threading.Timer(2, os.kill, [worker.pid, signal.SIGCONT]).start()

    wait_until(lambda: held(platform) == ["start_delay", "loop_lag"])
    assert 'sweeper_held{reason="loop_lag",sweep="toy"} 1.0' in worker.get("/metrics").text
    assert toy.history(platform, "--job", "toy") == []


@pytest.mark.slow
@pytest.mark.layouts("postgres-shared")
def test_a_standby_that_falls_behind_holds_and_an_idle_one_does_not(platform, app):
    toy.add(platform, app, holds={"replica_lag": "200ms"})
    primary = platform._postgres

    def runs_freely():
        run = platform.run("toy")
        return (run.outcome, run.warnings) == ("ok", [])

    with standby_of(primary) as standby:
        wait_until(runs_freely)
        standby.execute("SELECT pg_wal_replay_pause()")
        wait_until(lambda: (platform.run("toy").reason or "").startswith("replica_lag: "))
        standby.execute("SELECT pg_wal_replay_resume()")
        wait_until(runs_freely)

        primary.execute("CREATE ROLE unmonitoring LOGIN IN ROLE pg_read_all_data")
        fleet = platform.config["fleet"]
        fleet["directory"] = fleet["directory"].replace("//postgres@", "//unmonitoring@")
        assert "pg_monitor" in platform.run("toy").warnings[0]
