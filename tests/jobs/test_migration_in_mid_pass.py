"""A batch is not deleted once a migration has changed what its delete would take."""

from datetime import UTC, datetime

import pytest

from sweeper import Pass
from tests.jobs.retention.archiving import Site, counts, restore, sweep

CHANGED = "changed during the pass"


@pytest.fixture
def between_batches(monkeypatch):
    """Do something once, in the pause after a pass's first batch."""
    actions = []

    def act(_sweep, _seconds):
        if actions:
            actions.pop()()

    monkeypatch.setattr(Pass, "sleep", act)
    return actions.append


def new_column(site):
    site.sql("alter table exports add note text default 'new'")


def childs_new_column(site):
    site.sql("alter table parts add note text default 'new'")


def new_cascading_table(site):
    site.sql("create table notes(e integer references exports on delete cascade)")
    site.sql("insert into notes select id from exports")


def new_trigger(site):
    site.trigger("tidy", "after delete on parts", "update exports set v = null;")


@pytest.mark.parametrize("archive", ["lake", None])
@pytest.mark.parametrize(
    "migrate", [new_column, childs_new_column, new_cascading_table, new_trigger]
)
def test_retention_stops_and_what_went_before_comes_back(
    platform, between_batches, migrate, archive
):
    site = Site(platform, batch=2, archive=archive)
    between_batches(lambda: migrate(site))

    run = platform.run("old")

    assert (run.outcome, CHANGED in run.reason, run.report["deleted"]) == ("failed", True, 2)
    assert [[(row[0], row[2]) for row in rows] for rows in site.dump()] == [
        [(3, "v3"), (4, "v4")],
        [(3, "part"), (4, "part")],
    ]
    if archive:
        assert (counts(restore(platform)), site.ids()) == ({"restored": 2}, [1, 2, 3, 4])


def test_the_next_pass_archives_the_new_column(platform, between_batches):
    site = Site(platform, batch=2)

    def migrate():
        site.sql("alter table exports add note text")
        site.sql("update exports set note = 'new'")

    between_batches(migrate)
    assert platform.run("old").code == 1

    assert sweep(platform) == 2
    assert counts(restore(platform)) == {"restored": 4}
    assert site.sql("select note from exports order by id") == [(None,)] * 2 + [("new",)] * 2


def test_the_copy_of_a_failed_batch_is_never_restored(platform, between_batches):
    site = Site(platform, batch=2)

    def migrate():
        new_column(site)
        site.sql("update exports set v = 'migrated'")

    between_batches(migrate)
    assert platform.run("old").code == 1
    site.sql("delete from parts")
    site.sql("delete from exports")

    assert (counts(restore(platform)), site.ids()) == ({"restored": 2}, [1, 2])


def cascade_from(store, table, key):
    store.execute(f"create unique index referable on {{{table}}} ({{{table}.{key}}})")
    keys = store.execute(f"select {{{table}.{key}}} as k from {{{table}}}")
    store.execute(
        f"create table notes(k text references {{{table}}} ({{{table}.{key}}}) on delete cascade)"
    )
    for (value,) in keys:
        store.execute("insert into notes values(:k)", k=value)


@pytest.mark.layouts("sqlite-files", "postgres-shared")
def test_snapshot_sweep_stops(platform, between_batches):
    scope = platform.add_scope()
    row = {"status": "done", "updated_at": platform.ago(days=30)}
    scope.store.insert("machine_snapshots", *({"run_id": run} | row for run in "abc"))
    platform.configure("snapshot-sweep", mode="on", retain="7d", batch=1)
    between_batches(lambda: cascade_from(scope.store, "machine_snapshots", "run_id"))

    run = platform.run("snapshot-sweep")

    assert (run.code, CHANGED in str(run)) == (1, True)
    assert len(scope.store.execute("select * from notes")) == 2


@pytest.mark.layouts("sqlite-files", "postgres-shared")
def test_a_purge_stops(platform, between_batches, monkeypatch):
    monkeypatch.setattr("sweeper_jobs.event_drain.pruning._BATCH", 1)
    scope = platform.add_scope()
    scope.add_events(3, drained_at=datetime(2020, 1, 1, tzinfo=UTC))
    platform.configure("event-drain", sink="lake", prune_after="1d")
    between_batches(lambda: cascade_from(scope.store, "outbox", "id"))

    run = platform.run("event-drain")

    assert (run.code, CHANGED in str(run)) == (1, True)
    assert len(scope.store.execute("select * from notes")) == 2
