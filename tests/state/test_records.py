"""History, leases and backoff."""

from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

from sweeper.engine.housekeeping import tidy
from sweeper.errors import NotFound
from sweeper.ids import ulid
from sweeper.state import jobs, leases, runs, unit_failures
from sweeper.state.shards import Shard
from tests.engine import toy
from tests.support import wait_until


def record(state, outcome, days_ago, job="toy", **fields):
    with state.write() as tx:
        time = tx.now - timedelta(days=days_ago)
        settings = {"schedule": None, "shards": 1, "budget": 1, "destroys": False}
        jobs.register(tx, jobs.JobRecord(name=job, kind="toy", mode="on", **settings))
        run = runs.Run(
            id=ulid(time),
            job=job,
            kind="toy",
            trigger="manual",
            actor="test",
            outcome=outcome,
            requested_at=time,
            finished_at=None if outcome == "running" else time,
            **fields,
        )
        runs.save(tx, run)
    return run.id


@toy.BOTH_STATES
def test_pages_of_history_neither_skip_nor_repeat_as_runs_arrive(state):
    ids = [record(state, "ok", age, report={"done": 1}) for age in (5, 4, 3, 2, 1)]
    with state.read() as tx:
        first = runs.history(tx, limit=3, summary=True)
    record(state, "ok", 0)
    with state.read() as tx:
        second = runs.history(tx, limit=3, before=first[-1].id)

    assert [run.id for run in first + second] == ids[::-1]
    assert (first[0].report, second[0].report) == (None, {"done": 1})


@toy.BOTH_STATES
def test_pruning_spares_running_runs_and_each_jobs_newest_and_last_success(state):
    for outcome, age in [("ok", 40), ("failed", 39), ("planned", 38)]:
        record(state, outcome, age)
    spared = {
        record(state, "running", 50),
        record(state, "ok", 30),
        record(state, "failed", 20),
        record(state, "failed", 2, job="other"),
        record(state, "failed", 1, job="other"),
    }

    assert tidy(state)

    with state.read() as tx:
        assert {run.id for run in runs.history(tx)} == spared


@toy.BOTH_STATES
def test_an_expired_lease_is_neither_renewed_nor_confirmed_nor_frees_the_next(platform, state):
    term = timedelta(minutes=1)
    with state.write() as tx:
        old = leases.take(tx, "toy", Shard(), "first", term)
        assert not leases.revoke(tx, old)
    platform.advance(term * 2)

    with pytest.raises(leases.LeaseLost), state.write() as tx:
        leases.renew(tx, old, term)
    with state.write() as tx:
        assert leases.revoke(tx, old)
        new = leases.take(tx, "toy", Shard(), "second", term)
        leases.release(tx, old)
        assert leases.live(tx) == [new]
    with pytest.raises(leases.LeaseLost), state.write() as tx:
        leases.confirm(tx, old)


@pytest.mark.parametrize(
    ("tries", "minutes"), [(1, 0), (2, 1), (3, 2), (4, 4), (7, 32), (8, 60), (10_000, 60)]
)
def test_backoff_doubles_from_a_minute_to_an_hour_with_jitter(tries, minutes):
    waits = {unit_failures.backoff(tries).total_seconds() / 60 for _ in range(50)}

    assert minutes * 0.8 <= min(waits) <= max(waits) <= minutes
    assert len(waits) > 1 or tries <= 2


@toy.ONE_STATE
def test_a_blank_id_matches_no_run(state):
    only = record(state, "running", 0)
    with state.read() as tx:
        assert runs.find(tx, only[-4:].lower()).id == only
        with pytest.raises(NotFound):
            runs.find(tx, " ")


@toy.ONE_STATE
def test_writers_to_sqlite_go_in_the_order_that_they_came(state):
    order = []

    def write(number):
        with state.write():
            order.append(number)

    with ThreadPoolExecutor(5) as pool:
        with state.write():
            for number in range(5):
                pool.submit(write, number)
                wait_until(
                    lambda number=number: len(state._database._writers._waiting) == number + 2
                )
        write("again")

    assert order == [0, 1, 2, 3, 4, "again"]
