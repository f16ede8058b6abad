"""The guard, through every kind that destroys data."""

import os
from datetime import UTC, datetime

import pytest
import sqlalchemy as sa

from sweeper import DestructiveSettings, Kind, Report, Rows, Tally, delete, visit

OLD = datetime(2020, 1, 1, tzinfo=UTC)
SHARED = pytest.mark.layouts("sqlite-shared", "postgres-shared")


def add_runs(scope, old, new=0):
    times = [OLD] * old + [datetime.now(UTC)] * new
    rows = [
        {"run_id": f"{scope.id}-{n}", "status": "done", "updated_at": time}
        for n, time in enumerate(times)
    ]
    scope.store.insert("machine_snapshots", *rows)


def left(*scopes):
    return sum(len(scope.store.rows("machine_snapshots")) for scope in scopes)


@pytest.fixture
def retention(platform):
    keys = {"table": "machine_snapshots", "age_column": "updated_at", "retain": "30d"}
    platform.configure("old", kind="retention", mode="on", **keys)


@SHARED
@pytest.mark.parametrize(
    ("old", "new", "settings", "outcome"),
    [
        (501, 499, {}, "blocked"),
        (500, 500, {}, "ok"),
        (999, 0, {}, "ok"),
        (1000, 0, {"max_share": 1}, "ok"),
        (300, 700, {"max_share": 0.3}, "ok"),
        (301, 699, {"max_share": 0.3, "batch": 1}, "blocked"),
        (3, 0, {"max_rows": 3}, "ok"),
        (4, 0, {"max_rows": 3, "max_share": 1}, "blocked"),
        (1, 0, {"approval": {"always": True}}, "blocked"),
        (0, 1, {"approval": {"always": True}}, "ok"),
    ],
)
def test_the_limits_block_at_their_exact_boundaries(
    platform, retention, old, new, settings, outcome
):
    add_runs(scope := platform.add_scope(), old, new)
    platform.configure("old", **settings)

    plan, run = platform.run("old", "--dry-run"), platform.run("old")

    blocked = outcome == "blocked"
    assert (plan.outcome, any("would be blocked" in w for w in plan.warnings)) == (
        "planned",
        blocked,
    )
    assert (run.outcome, run.code, run.report["eligible"]) == (outcome, 4 * blocked, old)
    assert left(scope) == new + old * blocked


def test_every_store_counts_whatever_the_budget_and_the_shard(platform, retention):
    scopes = platform.add_scopes(4)
    for scope in scopes:
        add_runs(scope, 2)
    platform.configure("old", max_rows=7, budget="1ms", batch=1)

    runs = [platform.run("old", "--shard", f"{n}/3") for n in range(3)]

    assert {run.reason for run in runs} == {platform.run("old").reason}
    assert runs[0].reason.endswith("is open: 8 is more than max_rows = 7")
    assert left(*scopes) == 8


@pytest.mark.layouts("sqlite-files", "postgres-schemas")
def test_a_count_that_is_cut_short_deletes_nothing_and_asks_nothing(
    platform, retention, monkeypatch
):
    scopes = platform.add_scopes(3)
    for scope in scopes:
        add_runs(scope, 2)
    platform.configure("old", max_rows=1, concurrency=1)
    count = Rows.count

    def pause_after_one_store(rows):
        monkeypatch.setattr(Rows, "count", count)
        platform.sweeper("pause", "old")
        return count(rows)

    monkeypatch.setattr("sweeper.engine.stopping._FRESH_FOR", 0)
    monkeypatch.setattr(Rows, "count", pause_after_one_store)
    run = platform.run("old")

    assert (run.outcome, run.report["backlog"], left(*scopes)) == ("held", None, 6)
    assert platform.state.rows("sweeper_approvals") == []


@SHARED
def test_rows_that_turn_up_after_the_count_wait_for_the_next(platform, retention, monkeypatch):
    add_runs(scope := platform.add_scope(), 2)
    platform.configure("old", max_rows=2)
    page = Rows.page

    def backdate(rows, *arguments):
        monkeypatch.setattr(Rows, "page", page)
        add_runs(platform.add_scope(), 5)
        return page(rows, *arguments)

    monkeypatch.setattr(Rows, "page", backdate)
    first = platform.run("old")

    assert (first.report["deleted"], first.more) == (2, True)
    assert len(scope.directory.rows("machine_snapshots")) == 5
    assert platform.run("old").outcome == "blocked"


@SHARED
def test_the_table_is_counted_only_as_far_as_the_candidates_need(platform, retention, monkeypatch):
    add_runs(platform.add_scope(), 600, 2400)
    count, totals = Rows.count, []

    def record(rows, limit=None):
        found = count(rows, limit)
        totals.extend([found] if limit else [])
        return found

    monkeypatch.setattr(Rows, "count", record)

    assert (platform.run("old").report["deleted"], totals) == (600, [1200])


@SHARED
@pytest.mark.parametrize(("forks", "primaries", "deleted"), [(6, 4, 0), (5, 5, 5), (8, 1, 8)])
def test_forks_are_a_share_of_the_fleet(platform, forks, primaries, deleted):
    add_runs(primary := platform.add_scopes(primaries)[0], 1)
    platform.add_scopes(forks, forked_from=primary.id, expires_at=OLD)
    platform.configure("snapshot-sweep", mode="on", retain="7d")

    run = platform.run("snapshot-sweep")

    assert (run.report["forks"]["eligible"], run.report["forks"]["deleted"]) == (forks, deleted)
    assert (run.outcome, left(primary)) == (("ok", 0) if deleted else ("blocked", 1))


@SHARED
def test_the_snapshot_sweeps_runs_and_log_lines_count_together(platform):
    add_runs(scope := platform.add_scope(), 2)
    scope.store.insert("hook_log", id=1, at=OLD)
    platform.configure("snapshot-sweep", mode="on", retain="7d", max_rows=2)

    assert (platform.run("snapshot-sweep").outcome, left(scope)) == ("blocked", 2)


@SHARED
def test_a_drain_that_may_not_prune_still_ships(platform):
    scope = platform.add_scope()
    scope.add_events(2, drained_at=OLD)
    scope.add_event()
    platform.configure("event-drain", sink="lake", prune_after="1d", max_rows=1)

    run = platform.run("event-drain")

    assert (run.outcome, run.report["shipped"], run.report["pruned"]) == ("blocked", 1, 0)


@SHARED
def test_pruning_never_cascades(platform):
    scope = platform.add_scope()
    scope.add_events(1, drained_at=OLD)
    scope.store.execute("CREATE TABLE acks (event text REFERENCES {outbox} ON DELETE CASCADE)")
    platform.configure("event-drain", sink="lake", prune_after="1d")

    run = platform.run("event-drain")

    assert (run.outcome, "acks" in run.reason, len(scope.store.rows("outbox"))) == (
        "failed",
        True,
        1,
    )


@pytest.mark.layouts("sqlite-shared")
def test_files_are_counted_over_all_shards(platform):
    paths = [platform.root / "files" / owner / "log" for owner in "abcd"]
    for path in paths:
        path.parent.mkdir(parents=True)
        path.touch()
        os.utime(path, (0, 0))
    keys = {"folder": "files", "retain": "1d", "archive": "lake", "mode": "on"}
    platform.configure("file-archive", max_rows=3, **keys)

    runs = [platform.run("file-archive", "--shard", f"{n}/2") for n in range(2)]

    assert [run.outcome for run in runs] == ["blocked", "blocked"]
    assert sum(run.report["eligible"] for run in runs) == 4
    assert all(path.exists() for path in paths)


def forget_the_guard(sweep, settings, report):
    def clear(store):
        sum(delete(sweep, Rows(store.database, store.tables["machine_snapshots"], sa.true())))

    visit(sweep, sweep.fleet.stores(), clear)


CARELESS = Kind(DestructiveSettings, Report, forget_the_guard)


@pytest.mark.layouts("sqlite-shared")
def test_a_kind_cannot_delete_without_the_guard(platform):
    add_runs(scope := platform.add_scope(), 1)
    platform.configure("careless", kind=f"{__name__}:CARELESS", mode="on")

    run = platform.run("careless")

    assert (run.outcome, "must pass the guard" in run.reason, left(scope)) == ("failed", True, 1)


@pytest.mark.parametrize(
    ("count", "what", "text"),
    [
        (1, "tenants", "1 tenant"),
        (2, "tenants", "2 tenants"),
        (1, "hook log lines", "1 hook log line"),
        (1, "rows of steps", "1 row of steps"),
        (1, "entries", "1 entries"),
    ],
)
def test_a_tally_of_one_drops_a_regular_plural(count, what, text):
    assert str(Tally(what, count, lambda enough: count)) == text
