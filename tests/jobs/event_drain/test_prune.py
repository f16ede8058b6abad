"""`prune_after`: ship, stamp, and later remove."""

from datetime import UTC, datetime, timedelta

import pytest

from sweeper_jobs.event_drain.pruning import Pruner

pytestmark = pytest.mark.every_layout

OLD = datetime(2020, 1, 1, tzinfo=UTC)


def left(scope):
    return scope.store.values("outbox", "id", scope_id=scope.id)


def test_only_rows_stamped_long_enough_ago_go(platform, drain):
    scope, other = platform.add_scopes(2)
    scope.add_events(3, drained_at=OLD)
    other.add_events(1, drained_at=OLD)
    kept = [scope.add_event(occurred_at=OLD), scope.add_event(occurred_at=OLD, pii_class="?")]
    drain.configure(prune_after="1d")

    plan = drain.run("--dry-run")
    assert (plan.report["prunable"], plan.report["pruned"], len(left(scope))) == (4, 0, 5)
    assert drain.run("--scope", other.id).report["pruned"] == 1

    runs = [drain.run("--shard", f"{n}/3") for n in range(3)]
    assert [sum(run.report[field] for run in runs) for field in ("prunable", "pruned")] == [3, 3]
    assert (sorted(left(scope)), left(other)) == (kept, [])


def test_shards_count_a_store_once(platform, drain):
    platform.add_scope().add_events(2, drained_at=OLD)
    drain.configure(prune_after="1d")

    plans = [drain.run("--dry-run", "--shard", f"{n}/3") for n in range(3)]

    assert sorted(plan.report["prunable"] for plan in plans) == [0, 0, 2]


def test_pausing_deletes_waits_for_a_pruning_batch_and_lets_shipping_go_on(
    platform, drain, monkeypatch
):
    scope = platform.add_scope()
    scope.add_events(3, drained_at=OLD)
    drain.configure(prune_after="1d")
    remove, waits = Pruner.apply, []

    def pause_in_mid_batch(*args):
        waits.append(platform.sweeper("pause", "--deletes", "--wait", "--timeout", "1ms"))
        return remove(*args)

    monkeypatch.setattr(Pruner, "apply", pause_in_mid_batch)
    monkeypatch.setattr("sweeper_jobs.event_drain.pruning._BATCH", 1)
    first = drain.run()
    assert (first.outcome, first.report["pruned"]) == ("ok", 1)
    assert first.id in waits[0].stdout
    assert waits[0].code != 0

    scope.add_event()
    second = drain.run()
    assert (second.outcome, second.report["shipped"], second.report["pruned"]) == ("ok", 1, 0)
    assert "deletes paused" in second.notes[0]


@pytest.mark.layouts("sqlite-shared", "postgres-shared")
def test_an_access_log_with_no_payload_is_shipped_stamped_and_pruned(platform, drain):
    log = platform.create_database("log")
    log.execute("CREATE TABLE access (id integer PRIMARY KEY, path text, drained_at text)")
    log.execute("INSERT INTO access VALUES (1, '/a', NULL), (2, '/b', NULL), (3, '/c', '1/2/2020')")
    del platform.config["fleet"]
    drain.configure(database=log.url, table="access", envelope="plain", prune_after="1h")

    assert [drain.run().report[field] for field in ("shipped", "pruned")] == [2, 0]
    assert platform.lake()[0].items() > {"id": 1, "path": "/a", "drained_at": None}.items()
    platform.advance(timedelta(minutes=61))
    assert (drain.run().report["pruned"], drain.shipped()) == (2, [1, 2])
    assert log.values("access", "id") == [3]


@pytest.mark.layouts("sqlite-shared")
def test_a_slowed_drain_prunes_in_small_batches(platform, drain, monkeypatch):
    platform.add_scope().add_events(150, drained_at=OLD)
    drain.configure(prune_after="1d", holds={"replica_lag": "1s"})
    remove, sizes = Pruner.apply, []
    monkeypatch.setattr(Pruner, "apply", lambda *args: sizes.append(remove(*args)) or sizes[-1])

    assert (drain.run().outcome, sizes) == ("ok", [100, 50])


@pytest.mark.layouts("sqlite-shared")
def test_it_is_refused_where_no_stamped_row_can_be_reached(drain):
    drain.configure(prune_after="1d", after_ship="delete")
    assert "prune_after" in drain.refusal()
    drain.configure(after_ship=None, source={"url": "http://127.0.0.1:1"})
    assert "prune_after" in drain.refusal()


@pytest.mark.layouts("sqlite-shared")
def test_a_limit_on_pruning_does_not_pass_for_one_on_shipping(drain):
    drain.configure(max_rows=10)

    assert "max_rows: applies to `prune_after`" in drain.refusal()
