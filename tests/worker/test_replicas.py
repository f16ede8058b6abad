"""Real workers that share a PostgreSQL state."""

import signal
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from tests.engine import toy
from tests.support import ulid, wait_until
from tests.worker.replicas import ON_POSTGRES, holder, is_ready, runs, start, stop_the_clock

pytestmark = ON_POSTGRES
LEASE = timedelta(seconds=2)


def skewed(hours):
    library = next(Path("/usr/lib").glob("**/faketime/libfaketimeMT.so.1"), None)
    if library is None:
        pytest.skip("libfaketime is not installed")
    return {
        "LD_PRELOAD": str(library),
        "FAKETIME": f"{hours:+}h",
        "FAKETIME_DONT_FAKE_MONOTONIC": "1",
        "FAKETIME_FORCE_MONOTONIC_FIX": "0",
    }


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_three_workers_with_skewed_clocks_run_each_of_100_slots_once(platform, app, bouncer):
    first, step = datetime(2040, 1, 1, tzinfo=UTC), timedelta(milliseconds=100)
    slots = [first + n * step for n in range(100)]
    stop_the_clock(platform.state, first)
    toy.add(platform, app, units="a", every="100ms")
    workers = start(platform, envs=[skewed(-5), {}, skewed(+3)])

    for slot in slots:
        platform.state.execute("UPDATE clock SET at = :at", at=slot)
        wait_until(lambda slot=slot: runs(platform, f"slot = '{slot}' AND outcome = 'ok'"))

    assert [worker.stop().code for worker in workers] == [0, 0, 0]
    assert [(run.slot, run.outcome) for run in runs(platform)] == [(s, "ok") for s in slots]
    assert len(app.requests) == 100
    assert len({run.actor for run in runs(platform)}) > 1
    assert [hours_ahead(worker) for worker in workers] == [-5, 0, 3]


def hours_ahead(worker):
    logged = datetime.fromisoformat(worker.result().stderr.split('"timestamp":')[1].split('"')[1])
    return round((logged - datetime.now(UTC)) / timedelta(hours=1))


def two_workers_and_a_long_pass(platform, app):
    platform.config["state"]["lease"] = "2s"
    app.respond = app.hang
    toy.add(platform, app, every="1000d", once=True)
    workers = start(platform, 2)
    wait_until(lambda: app.requests)
    (run,) = runs(platform)
    return holder(workers, run)


@pytest.mark.slow
def test_another_takes_over_within_the_lease_and_five_seconds(platform, app, either_route):
    victim = two_workers_and_a_long_pass(platform, app)

    [(killed_at,)] = platform.state.execute("SELECT clock_timestamp()")
    victim.stop(signal.SIGKILL)
    app.release()
    wait_until(lambda: runs(platform, "outcome = 'ok'"))

    lost, heir = runs(platform)
    assert (lost.outcome, heir.trigger) == ("lost", "follow-up")
    assert heir.started_at - killed_at <= LEASE + timedelta(seconds=5)


def written(platform):
    tables = ["runs", "leases", "slots", "health", "memos", "setbacks", "attempts"]
    return {t: sorted(platform.state.execute(f"SELECT t::text FROM sweeper_{t} t")) for t in tables}


@pytest.mark.slow
def test_a_holder_frozen_past_its_lease_writes_nothing(platform, app, either_route):
    frozen = two_workers_and_a_long_pass(platform, app)
    frozen.send_signal(signal.SIGSTOP)
    app.release()
    wait_until(lambda: runs(platform, "outcome = 'ok'"))
    before, calls = written(platform), len(app.requests)

    frozen.send_signal(signal.SIGCONT)
    wait_until(lambda: "pass.lease_lost" in frozen.log)

    assert (written(platform), len(app.requests)) == (before, calls)
    wait_until(lambda: is_ready(frozen))


@pytest.mark.slow
def test_a_holder_frozen_before_its_commit_is_rolled_back(platform, app, either_route):
    """It wakes as soon as its lease is over, and no other worker is there to take that away."""
    platform.config["state"]["lease"] = "2s"
    app.respond = app.hang
    toy.add(platform, app, every="1000d", once=True)
    (worker,) = start(platform)
    wait_until(lambda: app.requests)
    state = platform.state
    blocked = "SELECT 1 FROM pg_locks WHERE NOT granted AND relation = 'sweeper_health'::regclass"
    with state.transaction() as execute:
        execute("LOCK sweeper_health")  # which stops it in the middle of recording its success
        app.release()
        wait_until(lambda: state.execute(blocked))
        worker.send_signal(signal.SIGSTOP)
    over = "SELECT 1 FROM sweeper_leases WHERE expires_at + interval '1s' < clock_timestamp()"
    wait_until(lambda: state.execute(over))

    worker.send_signal(signal.SIGCONT)
    wait_until(lambda: runs(platform, "outcome = 'ok'"))

    assert [run.outcome for run in runs(platform)] == ["lost", "ok"]


@pytest.mark.slow
def test_while_the_state_is_down_nothing_is_destroyed_and_workers_wait(platform, app, bouncer):
    platform.config["state"]["lease"] = "2s"
    app.respond = app.hang
    expired = {"forked_from": ulid(), "expires_at": platform.ago(days=1)}
    forks = platform.add_scopes(3, **expired)
    hook = {"url": app.url}
    platform.configure("snapshot-sweep", mode="on", every="500ms", concurrency=1, delete_hook=hook)
    workers = start(platform, 2)
    wait_until(lambda: app.requests)

    bouncer.stop()
    app.release()
    wait_until(lambda: not any(map(is_ready, workers)))
    wait_until(lambda: any('"failed"' in worker.log for worker in workers))
    workers.append(platform.worker())

    assert all(worker.is_healthy() and not is_ready(worker) for worker in workers)
    assert (len(app.requests), [fork.row["status"] for fork in forks[1:]]) == (1, ["active"] * 2)
    bouncer.start()
    wait_until(lambda: all(map(is_ready, workers)) and not any(fork.row for fork in forks))


def test_a_worker_that_reconnects_leaves_newer_settings_alone(platform, app, bouncer):
    toy.add(platform, app)
    (old,) = start(platform)
    bouncer.stop()
    wait_until(lambda: not is_ready(old))
    platform.state.execute("UPDATE sweeper_jobs SET shards = 3")

    bouncer.start()
    wait_until(lambda: is_ready(old))

    assert toy.status(platform)["shards"] == 3


def test_a_worker_serves_a_state_from_a_later_release(platform, app, bouncer):
    toy.add(platform, app, every="1000d", shards=2, once=True)
    platform.run("toy", "--dry-run")
    state = platform.state
    for (table,) in state.execute("SELECT tablename FROM pg_tables WHERE schemaname = 'public'"):
        state.execute(f"ALTER TABLE {table} ADD later text, ADD needed int NOT NULL DEFAULT 1")
    state.execute("CREATE TABLE sweeper_later (id text PRIMARY KEY)")
    state.execute("UPDATE sweeper_version SET version_num = '9999'")

    start(platform)

    wait_until(lambda: toy.status(platform)["last_success_at"])
    assert sorted(app.scope_ids) == list("abc")
    assert state.execute("SELECT version_num FROM sweeper_version") == [("9999",)]


@pytest.mark.slow
def test_status_says_when_workers_disagree_about_a_job(platform, app):
    def status_with(count):
        wait_until(lambda: len(platform.sweeper("status", "--json").json["workers"]) == count)
        return platform.sweeper("status").stdout

    toy.add(platform, app)
    start(platform, 2)
    assert "differ" not in status_with(2)

    platform.configure("toy", batch=7)
    start(platform, 1)
    assert "toy: its settings differ between the workers" in status_with(3)
