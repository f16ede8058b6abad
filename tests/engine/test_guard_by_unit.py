"""The guard judges each store and each scope on its own, and counts child rows."""

import os
from datetime import timedelta

import pytest

from tests.engine.test_guard import OLD, add_runs, left, retention  # noqa: F401

pytestmark = pytest.mark.usefixtures("retention")


@pytest.fixture
def fleet(platform):
    """A tenant whose times were all zeroed, a busy one, and a quiet one."""
    scopes = platform.add_scopes(3)
    for scope, counts in zip(scopes, [(1000, 0), (20, 200), (3, 0)], strict=True):
        add_runs(scope, *counts)
    return scopes


def request(platform):
    [approval] = platform.sweeper("approvals", "--json").lines
    return approval


def sizes(scopes):
    return [left(scope) for scope in scopes]


@pytest.mark.every_layout
def test_a_tenant_over_the_limit_waits_and_the_others_go_on(platform, fleet):
    plan, run = platform.run("old", "--dry-run"), platform.run("old")

    why = f"in {fleet[0].id}, 1000 of 1000 rows is more than max_share = 0.5"
    assert (run.code, why in run.reason, why in plan.warnings[0]) == (4, True, True)
    assert (sizes(fleet), run.report["backlog"]) == ([1000, 200, 0], 1000)
    asked = request(platform)
    assert (asked["units"], asked["counts"]) == ([fleet[0].id], {"rows": 1000})

    add_runs(late := platform.add_scope(), 2)
    assert (platform.run("old").code, left(late), request(platform)) == (4, 0, asked)

    platform.sweeper("approve", asked["id"])
    assert (platform.run("old").outcome, sizes(fleet)) == ("ok", [0, 200, 0])
    assert platform.sweeper("approvals", "--json").lines == []


def test_an_approval_covers_only_the_tenants_that_it_names(platform, fleet):
    platform.run("old")
    platform.sweeper("approve", request(platform)["id"])
    fleet[0].store.delete("machine_snapshots")
    add_runs(other := platform.add_scope(), 1000)

    runs = platform.run("old"), platform.run("old")

    assert ([run.outcome for run in runs], left(other)) == (["ok", "blocked"], 1000)
    assert request(platform)["units"] == [other.id]


def test_a_rejection_blocks_only_that_tenant_however_it_grows(platform, fleet):
    platform.run("old")
    platform.sweeper("reject", request(platform)["id"])
    fleet[0].store.execute(
        "DELETE FROM {machine_snapshots} WHERE {machine_snapshots.run_id} NOT LIKE '%-7'"
    )
    add_runs(other := platform.add_scope(), 2)

    whole, narrowed = platform.run("old"), platform.run("old", "--scope", fleet[0].id)

    assert (whole.outcome, narrowed.outcome, "was no" in whole.reason) == (
        "blocked",
        "blocked",
        True,
    )
    assert (left(fleet[0]), left(other)) == (1, 0)


def test_a_request_is_cancelled_once_its_tenant_is_within_the_limits(platform, fleet):
    platform.run("old")
    fleet[0].store.update("machine_snapshots", {"updated_at": platform.now()})
    add_runs(other := platform.add_scope(), 1000)

    assert (platform.run("old").code, request(platform)["units"]) == (4, [other.id])


def test_small_tenants_wait_too_when_the_whole_fleet_is_over(platform):
    add_runs(large := platform.add_scope(), 1000)
    add_runs(small := platform.add_scope(), 300, 10)

    assert (platform.run("old").code, sizes([large, small])) == (4, [1000, 310])
    assert request(platform)["units"] == []


@pytest.mark.layouts("sqlite-shared", "postgres-shared")
def test_rows_of_no_scope_are_judged_together(platform):
    add_runs(scope := platform.add_scope(), 5, 2000)
    strays = [{"run_id": str(n), "status": "done", "updated_at": OLD} for n in range(1000)]
    platform.directory.insert("machine_snapshots", *strays)

    assert (platform.run("old").code, left(scope)) == (4, 2000)
    assert len(platform.directory.rows("machine_snapshots", scope_id=None)) == 1000


@pytest.mark.parametrize("job", ["snapshot-sweep", "event-drain"])
def test_the_other_kinds_that_delete_rows_judge_each_tenant(platform, fleet, job):
    table, keys = "machine_snapshots", {"retain": "7d"}
    if job == "event-drain":
        table, keys = "outbox", {"prune_after": "7d", "sink": "lake"}
        for scope, count in zip(fleet, [1000, 20, 3], strict=True):
            scope.add_events(count)
        platform.configure(job, **keys)
        platform.run(job)
        platform.advance(platform.now() - platform.ago(days=8))
        fleet[1].add_events(200)
    platform.configure(job, mode="on", **keys)

    assert platform.run(job).code == 4
    assert [len(scope.store.rows(table)) for scope in fleet] == [1000, 200, 0]


@pytest.mark.layouts("sqlite-shared")
def test_each_scopes_files_are_judged(platform):
    scopes = platform.add_scopes(2)
    for scope, old, new in [(scopes[0], 1000, 0), (scopes[1], 1, 5)]:
        (folder := platform.root / "files" / scope.id).mkdir(parents=True)
        for n in range(old + new):
            (folder / str(n)).touch()
            os.utime(folder / str(n), (0, 0) if n < old else None)
    keys = {"folder": "files/{scope_id}", "retain": "1d", "archive": "lake", "mode": "on"}
    platform.configure("file-archive", **keys)

    run = platform.run("file-archive")

    assert (run.code, run.report["archived"], request(platform)["units"]) == (4, 1, [scopes[0].id])


def add_steps(scope, run, count):
    scope.store.execute(
        "CREATE TABLE IF NOT EXISTS steps (id text PRIMARY KEY,"
        " run text REFERENCES {machine_snapshots}, {machine_snapshots.status} text)"
    )
    rows = [{"id": f"{scope.id}-{run}-{n}", "run": f"{scope.id}-{run}"} for n in range(count)]
    scope.store.insert("steps", *rows)


@pytest.mark.every_layout
def test_child_rows_count_for_the_tenant_of_their_parent(platform):
    scopes = platform.add_scopes(2)
    for scope, of_old, of_young in zip(scopes, [1000, 10], [0, 1200], strict=True):
        add_runs(scope, 1, 1)
        add_steps(scope, 0, of_old)
        add_steps(scope, 1, of_young)
    status = platform.layout.column("machine_snapshots", "status")  # both tables have one
    platform.configure("old", children=["steps"], where=f"{status} = 'done'")

    run = platform.run("old")

    assert (run.code, sizes(scopes), run.report["children_deleted"]) == (4, [2, 1], 10)
    assert "with 1000 rows of steps" in request(platform)["plan"]
    platform.sweeper("approve", request(platform)["id"])
    assert platform.run("old").report["children_deleted"] == 1000
    assert platform.sweeper("approvals", "--json").lines == []


@pytest.mark.layouts("sqlite-shared")
def test_child_rows_count_towards_max_rows(platform):
    add_runs(scope := platform.add_scope(), 1)
    add_steps(scope, 0, 5)
    platform.configure("old", children=["steps"], max_rows=5)

    assert platform.run("old").reason.endswith("6 is more than max_rows = 5")


def test_a_tenant_that_goes_over_after_a_request_for_all_is_not_covered_by_it(platform):
    add_runs(first := platform.add_scope(), 1100, 1200)
    platform.configure("old", max_rows=1000)
    platform.run("old")
    platform.sweeper("approve", request(platform)["id"])
    first.store.delete("machine_snapshots", updated_at=OLD)
    add_runs(late := platform.add_scope(), 1000)

    runs = platform.run("old"), platform.run("old")

    assert ([run.outcome for run in runs], left(late)) == (["ok", "blocked"], 1000)


@pytest.mark.layouts("sqlite-shared")
def test_a_job_that_names_the_shared_database_still_judges_each_scope(platform, fleet):
    platform.configure("old", database=platform.directory.url)

    assert (platform.run("old").code, sizes(fleet)) == (4, [1000, 200, 0])


@pytest.mark.layouts("sqlite-shared")
def test_an_answer_for_one_scope_applies_only_to_that_scope(platform, fleet):
    one = "--scope", fleet[0].id
    platform.run("old", *one)
    platform.sweeper("reject", request(platform)["id"])

    assert (platform.run("old").code, sizes(fleet)) == (4, [1000, 200, 0])
    assert platform.sweeper("approvals", "--json").lines == []

    platform.advance(timedelta(days=2))
    platform.run("old", *one)
    platform.sweeper("approve", request(platform)["id"])
    platform.run("old", *one)
    add_runs(fleet[0], 1)
    assert (platform.run("old").outcome, left(fleet[0])) == ("ok", 0)


@pytest.mark.layouts("sqlite-shared")
def test_a_rejected_tenant_does_not_keep_another_from_asking(platform, fleet):
    platform.run("old")
    platform.sweeper("reject", request(platform)["id"])
    add_runs(other := platform.add_scope(), 1000)

    assert (platform.run("old").code, request(platform)["units"]) == (4, [other.id])
