"""Each built-in job, on twin platforms: three shards do and report what one whole pass does."""

from collections import Counter

import pytest

from tests.engine import toy
from tests.support import Raw
from tests.support.platform import Platform

pytestmark = pytest.mark.layouts("sqlite-files", "postgres-shared")


def add_scopes(platform, prefix, **columns):
    return [platform.add_scope(scope_id=f"{prefix}{n:025}", **columns) for n in range(6)]


def drain(platform, app):
    platform.configure("event-drain", sink="lake")
    for scope in add_scopes(platform, 1):
        scope.add_events(2)
        scope.add_event(pii_class="direct")
    return "event-drain", lambda: len(platform.lake())


def snapshots(platform, app):
    platform.configure("snapshot-sweep", mode="on", retain="7d", on_deleted={"url": app.url})
    old = platform.ago(days=30)
    for scope in add_scopes(platform, 1):
        for name, time in {"old": old, "pinned": old, "timeless": None}.items():
            run = {"run_id": name + scope.id, "status": "done", "updated_at": time}
            scope.store.insert("machine_snapshots", run)
        scope.store.insert("standing", run="pinned" + scope.id)
    add_scopes(platform, 2, forked_from="source", expires_at=old)
    if platform.layout.dialect == "sqlite":
        add_scopes(platform, 3, forked_from="source", expires_at=Raw("soon"))
        add_scopes(platform, 4, forked_from="source", expires_at=platform.ago(days=-1))
    return "snapshot-sweep", lambda: len(app.requests)


def reconcile(platform, app):
    platform.configure("provision-reconcile", hook={"url": app.url})
    add_scopes(platform, 1, vertical_version_id="v2")
    return "provision-reconcile", lambda: len(app.requests)


def migration(platform, app):
    platform.configure("schedule-state-migration", mode="on")
    for scope in add_scopes(platform, 1):
        scope.store.insert("schedule_state", schedule_op="nightly")
    remembered = "SELECT 1 FROM sweeper_memos WHERE topic = 'current'"
    return "schedule-state-migration", lambda: len(platform.state.execute(remembered))


def figures(report, path=""):
    found = Counter()
    for name, value in report.items():
        if isinstance(value, dict):
            found += figures(value, f"{path}{name}.")
        elif isinstance(value, int | list):
            found[path + name] = value if isinstance(value, int) else len(value)
    return +found


def two_rounds(platform, app, seed, shards):
    app.requests.clear()
    job, effects = seed(platform, app)
    seen = []
    for _ in range(2):
        passes = [platform.run(job, "--shard", f"{n}/{shards}") for n in range(shards)]
        assert {run.outcome for run in passes} == {"ok"}
        status = toy.status(platform, job)
        gauges = [status[name] for name in ("backlog", "levels", "quarantined_events")]
        seen.append((sum((figures(run.report) for run in passes), Counter()), gauges, effects()))
    return seen


@pytest.mark.slow
@pytest.mark.parametrize("seed", [drain, snapshots, reconcile, migration])
def test_the_shards_add_up_to_the_whole(platform, app, seed, request, monkeypatch):
    server = request.getfixturevalue("postgres") if platform.layout.shared else None
    (root := platform.root / "twin").mkdir()
    whole = two_rounds(platform, app, seed, shards=1)

    with Platform(platform.layout, root, server, monkeypatch) as twin:
        assert two_rounds(twin, app, seed, shards=3) == whole
    assert whole[0][0]
    assert whole[0][2]
