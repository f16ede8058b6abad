"""The overview reads the state in bulk."""

from datetime import timedelta

import sqlalchemy as sa

from sweeper.config.schedule import Every
from sweeper.ids import ulid
from sweeper.state import health, holds, jobs, leases, runs
from sweeper.state.overview import overview
from sweeper.state.shards import Shard
from tests.engine import toy

HOUR = timedelta(hours=1)


def add_pass(tx, job, shard, outcome, hours_ago, **fields):
    time = tx.now - hours_ago * HOUR
    run = runs.Run(
        id=ulid(time),
        job=job,
        kind="toy",
        trigger="manual",
        actor="test",
        outcome=outcome,
        shard=shard.number,
        shards=shard.of,
        requested_at=time,
        started_at=time,
        finished_at=None if outcome == "running" else time,
        **fields,
    )
    runs.save(tx, run)
    lease = leases.take(tx, job, shard, run.id, HOUR)
    if run.finished:
        leases.release(tx, lease)
        health.record(tx, run, health.Measures(backlog=1))
    return run.id


def add_job(state, name):
    """A job of two shards, with a history and holds. Gives the runs that its status should name."""
    first, second = Shard.every(2)
    settings = {"kind": "toy", "mode": "on", "budget": 1, "destroys": False, "start_delay": 1}
    record = jobs.JobRecord(name=name, schedule=Every(HOUR), shards=2, after="none", **settings)
    with state.write() as tx:
        jobs.register(tx, record)
        holds.record(tx, name, "test", [holds.Hold("sql", f"{name} is busy")])
        add_pass(tx, name, first, "failed", 6)
        add_pass(tx, name, second, "failed", 5)
        add_pass(tx, name, first, "ok", 4)
        narrowed = add_pass(tx, name, second, "partial", 3, scope="one")
        add_pass(tx, name, first, "ok", 2)
        return narrowed, [add_pass(tx, name, first, "running", 1)]


def read_counting_queries(state):
    queries = []

    def count(connection, cursor, statement, *_):
        queries.append(statement)

    sa.event.listen(sa.Engine, "before_cursor_execute", count)
    try:
        return overview(state), len(queries)
    finally:
        sa.event.remove(sa.Engine, "before_cursor_execute", count)


@toy.BOTH_STATES
def test_ten_jobs_take_no_more_queries_than_one(state):
    expected = {"job-0": add_job(state, "job-0")}
    _, for_one = read_counting_queries(state)
    expected |= {f"job-{n}": add_job(state, f"job-{n}") for n in range(1, 10)}

    view, for_ten = read_counting_queries(state)

    assert 0 < for_ten <= for_one < 30
    assert {job.job: (job.last_run.id, job.running) for job in view.jobs} == expected
    for job in view.jobs:
        assert (job.last_pass_failed, job.backlog) == (True, 2)
        assert [hold.name for hold in job.holds] == ["after", "sql"]
        assert job.holds[1].reason == f"{job.job} is busy"
