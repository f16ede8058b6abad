"""Shards: how they are spread, what keeps them apart, and how they add up."""

import string
from collections import Counter
from contextlib import closing
from datetime import timedelta
from itertools import combinations
from threading import Event

import pytest
import sqlalchemy as sa

from sweeper.config.file import ConfigFile
from sweeper.engine.runner import Runner
from sweeper.loader import load_jobs
from sweeper.state.database import State
from sweeper.state.shards import Shard
from tests.engine import toy
from tests.support import wait_until
from tests.worker.replicas import ON_POSTGRES, runs, start, stop_the_clock

UNITS = string.ascii_lowercase


def assert_none_overlapped(platform):
    for one, later in combinations(runs(platform, "finished_at IS NOT NULL"), 2):
        if one.shards != later.shards or one.shard == later.shard:
            assert one.finished_at <= later.started_at


@ON_POSTGRES
@pytest.mark.slow
def test_shards_spread_over_the_replicas_and_do_each_unit_once(platform, app, either_route):
    stop_the_clock(platform.state, "2040-01-01 23:59:59Z")
    toy.add(platform, app, units=UNITS, cron="@daily", shards=6)
    workers = start(platform, 3)

    platform.state.execute("UPDATE clock SET at = '2040-01-02 00:00Z'")
    wait_until(lambda: toy.status(platform)["last_success_at"])

    done = runs(platform, "outcome = 'ok'")
    assert sorted(app.scope_ids) == list(UNITS)
    assert sorted(run.shard for run in done) == list(range(6))
    assert list(Counter(run.actor for run in done).values()) == [2, 2, 2]
    assert 'sweeper_backlog_items{sweep="toy"} 0.0' in workers[0].get("/metrics").text


@ON_POSTGRES
@pytest.mark.slow
def test_two_numbers_of_shards_and_a_manual_pass_take_turns(platform, app, bouncer):
    toy.add(platform, app, units="abcdef", every="50ms", shards=2)
    (old,) = start(platform)
    platform.configure("toy", shards=3)
    start(platform)

    manual = platform.spawn("run", "toy", "--wait", env=toy.ENV).result()
    old.stop()
    wait_until(lambda: len({run.shard for run in runs(platform, "shards = 3")}) == 3)

    assert manual.code == 0
    assert {run.shards for run in runs(platform)} == {1, 2, 3}
    assert_none_overlapped(platform)


@toy.BOTH_STATES
def test_a_running_shard_admits_only_other_shards_of_the_same_split(platform, app):
    toy.add(platform, app, units=UNITS)
    app.respond = lambda request: app.hang() if Shard(0, 2).owns(request.scope_id) else None
    platform.spawn("run", "toy", "--shard", "0/2", env=toy.ENV)
    wait_until(lambda: app.requests)

    expected = {"0/2": "busy", "1/3": "busy", "0/1": "busy", "1/2": "ok"}
    assert {s: platform.run("toy", "--shard", s).outcome for s in expected} == expected


@toy.BOTH_STATES
def test_status_adds_the_shards_up_and_takes_their_oldest_success(platform, app):
    toy.add(platform, app, units=UNITS, batch=1)
    first = platform.run("toy", "--shard", "0/2")
    assert toy.status(platform)["last_success_at"] is None
    platform.advance(timedelta(hours=1))
    platform.run("toy", "--shard", "1/2")

    status = toy.status(platform)
    assert (status["backlog"], status["last_success_at"]) == (len(UNITS) - 2, first.finished_at)


@toy.ONE_STATE
def test_a_new_number_of_shards_follows_up_what_the_old_one_left(platform, app):
    toy.add(platform, app, units=UNITS, every="1000d", dawdles=True)
    (old,) = start(platform)
    wait_until(lambda: toy.status(platform)["running"])
    old.stop()
    platform.configure("toy", shards=2, dawdles=False)

    start(platform)

    wait_until(lambda: set(app.scope_ids) == set(UNITS))
    assert [run.trigger for run in runs(platform, "shards = 2")] == ["follow-up"] * 2


@toy.ONE_STATE
def test_checking_what_is_due_costs_the_same_for_any_number_of_shards(platform, app):
    costs = []
    for shards in (2, 64):
        toy.add(platform, app, units="", every="1000d", shards=shards)
        platform.run("toy")
        file, statements = ConfigFile(platform.write_config()), []
        with closing(State(file.state())) as state:
            with state.read() as tx:
                note = lambda *args, seen=statements: seen.append(args[2])  # noqa: E731
                sa.event.listen(tx.connection.engine, "before_cursor_execute", note)
            assert len(Runner(state, Event()).due(load_jobs(file)["toy"], "worker")) == shards
        costs.append(len(statements))

    assert costs[0] == costs[1] > 0


@ON_POSTGRES
@pytest.mark.slow
def test_an_idle_worker_with_many_shards_holds_few_connections(platform, app):
    toy.add(platform, app, units=UNITS, every="1000d", shards=64)
    start(platform)
    wait_until(lambda: len(runs(platform, "outcome = 'ok'")) == 64)

    held = "SELECT 1 FROM pg_stat_activity WHERE application_name = 'sweeper'"
    wait_until(lambda: len(platform.state.execute(held)) <= 8)
    assert sorted(app.scope_ids) == list(UNITS)
