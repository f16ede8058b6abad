"""What ships, from which scopes, in which order, and what is stamped."""

import re
from datetime import timedelta

import pytest

from tests.jobs.event_drain.drain import JOB, NEEDS_TOTAL, pending
from tests.support import ulid, wait_until

pytestmark = pytest.mark.every_layout

both_dialects = pytest.mark.layouts("sqlite-shared", "postgres-shared")


def test_every_event_ships_once_and_is_stamped(platform, drain):
    first, second, _ = platform.add_scopes(3)
    ids = first.add_events(3) + second.add_events(2)
    started = platform.ago(seconds=1)

    run, idle = drain.run(), drain.run()

    assert (run.code, run.outcome, run.more, run.errors) == (0, "ok", False, [])
    expected = {"shipped": 5, "incomplete": 0, "quarantined": 0, "skipped": []}
    assert expected.items() <= run.report.items()
    assert (idle.outcome, idle.report["shipped"]) == ("ok", 0)
    assert sorted(drain.shipped()) == ids
    stamps = [at for s in (first, second) for at in s.store.values("outbox", "drained_at")]
    assert len(stamps) == 5
    assert all(started <= at <= platform.now() for at in stamps)


def test_a_row_that_is_already_stamped_is_left_alone(platform, drain):
    scope = platform.add_scope()
    old = scope.add_event(drained_at=platform.ago(days=3))
    new = scope.add_event()
    before = scope.store.rows("outbox", id=old)

    drain.run()

    assert drain.shipped() == [new]
    assert scope.store.rows("outbox", id=old) == before


def test_one_pass_drains_in_rounds_oldest_id_first(platform, drain):
    scope = platform.add_scope()
    events = [scope.event() for _ in range(25)]
    scope.store.insert("outbox", *reversed(events))
    drain.configure(batch=4)

    run = drain.run()

    assert (run.report["shipped"], run.report["incomplete"], run.more) == (25, 0, False)
    assert drain.shipped() == [event["id"] for event in events]


def test_a_busy_scope_gets_one_batch_before_the_others_get_theirs(platform, drain):
    busy, quiet = platform.add_scopes(2)
    flood, trickle = busy.add_events(30), quiet.add_events(2)
    drain.configure(batch=5)

    drain.run()

    assert sorted(drain.shipped()[:7]) == flood[:5] + trickle


def test_a_row_that_commits_late_with_an_older_id_still_ships(platform, drain):
    scope = platform.add_scope()
    late = scope.event()
    early = scope.add_event()
    drain.run()

    scope.store.insert("outbox", late)
    drain.run()

    assert drain.shipped() == [early, late["id"]]


@both_dialects
def test_a_row_that_commits_between_the_read_and_the_stamp_is_not_lost(platform, drain):
    scope = platform.add_scope()
    first, late, last = scope.add_events(3)
    scope.store.update("outbox", {"drained_at": platform.now()}, id=late)

    # This writer makes the middle row pending, unseen, and holds up the stamp until it commits.
    with scope.store.transaction() as execute:
        execute("UPDATE outbox SET drained_at = NULL WHERE id = :id", id=late)
        if platform.layout.dialect == "postgresql":
            execute("LOCK TABLE outbox IN SHARE MODE")
        process = platform.spawn("run", JOB)
        assert wait_until(drain.shipped) == [first, last]
    assert process.result().code == 0
    drain.run()

    assert drain.shipped() == [first, last, late]


def test_every_scope_with_storage_is_drained(platform, drain):
    statuses = ["active", "suspended", "archived", "provisioning", "reaped"]
    scopes = {status: platform.add_scope(status=status) for status in statuses}
    ids = {status: scope.add_event() for status, scope in scopes.items()}
    platform.add_scope(status="provisioning", storage=False)
    preview = platform.add_scope(kind="preview").add_event()

    run = drain.run()

    assert (run.outcome, run.more, run.report["incomplete"]) == ("ok", False, 0)
    assert sorted(drain.shipped()) == [ids["active"], ids["suspended"], ids["archived"], preview]
    assert pending(scopes["provisioning"]) == [ids["provisioning"]]
    assert pending(scopes["reaped"]) == [ids["reaped"]]


@pytest.mark.layouts(shared=False)
def test_a_forks_copies_of_its_sources_events_are_ignored(platform, drain):
    source = platform.add_scope()
    originals = source.add_events(5)
    fork = platform.add_scope(forked_from=source.id)
    fork.store.insert("outbox", *source.store.rows("outbox"))
    grandchild = platform.add_scope(forked_from=fork.id)
    own = fork.add_event()
    grandchild.store.insert("outbox", *fork.store.rows("outbox"))
    drain.configure(batch=2)

    run = drain.run()

    assert sorted(drain.shipped()) == [*originals, own]
    assert (run.more, run.report["incomplete"], run.report["quarantined"]) == (False, 0, 0)
    assert pending(fork) == originals


def test_after_ship_delete_removes_only_what_shipped(platform, drain):
    scope = platform.add_scope()
    stamped = scope.add_event(drained_at=platform.ago(days=1))
    good, bad = scope.add_events(3), scope.add_event(type="")
    drain.configure(after_ship="delete", batch=2)

    assert drain.run().report["shipped"] == 3

    assert drain.shipped() == good
    assert scope.store.values("outbox", "id") == [stamped, bad]


def test_a_pass_can_be_narrowed_to_a_scope_or_a_tenant(platform, drain):
    chosen, sibling = platform.add_scopes(2)
    stranger = platform.add_scope(tenant_id=ulid())
    ids = [scope.add_event() for scope in (chosen, sibling, stranger)]

    drain.run("--scope", chosen.id)
    assert drain.shipped() == [ids[0]]

    drain.run("--tenant", stranger.tenant_id)
    assert drain.shipped() == [ids[0], ids[2]]


def test_a_paused_scope_keeps_its_events_until_it_is_resumed(platform, drain):
    paused, other = platform.add_scopes(2)
    drain.run()
    held, free = paused.add_event(), other.add_event()

    platform.sweeper("pause", JOB, "--scope", paused.id)
    assert (drain.run().more, drain.shipped()) == (False, [free])

    platform.sweeper("resume", JOB, "--scope", paused.id)
    drain.run()
    assert drain.shipped() == [free, held]


def test_a_plan_counts_what_would_ship_and_changes_nothing(platform, drain):
    drain.add_schema("order.placed", NEEDS_TOTAL)
    scope = platform.add_scope()
    ids = [*scope.add_events(5), scope.add_event(payload={})]
    drain.configure(batch=2)

    run = drain.run("--dry-run")

    assert (run.code, run.outcome) == (0, "planned")
    assert (run.report["eligible"], run.report["shipped"]) == (5, 0)
    assert [entry["event_ids"] for entry in run.report["skipped"]] == [ids[-1:]]
    assert pending(scope) == ids
    assert not (platform.root / "lake").exists()
    assert drain.quarantined() == {}


@pytest.mark.layouts("postgres-shared")
def test_a_plan_needs_only_the_right_to_read(platform, drain):
    platform.add_scope().add_events(2)
    reader = f"reader_{ulid().lower()}"
    platform.directory.execute(f"CREATE ROLE {reader} LOGIN IN ROLE pg_read_all_data")
    platform.config["fleet"]["directory"] = platform.directory.url.replace(
        "postgres@", f"{reader}@"
    )
    drain.configure(mode="plan")

    run = drain.run()

    assert (run.outcome, run.report["eligible"]) == ("planned", 2)


@both_dialects
def test_a_stop_before_the_last_chunk_leaves_it_in_the_backlog(platform, drain, monkeypatch):
    monkeypatch.setattr("sweeper_jobs.event_drain.drain._ROWS_AT_A_TIME", 3)
    platform.add_scope().add_events(5)
    drain.configure(budget="1ms")

    run = drain.run()

    assert (run.report["shipped"], run.report["backlog"], run.more) == (3, 2, True)


def test_rows_that_are_read_ahead_ship_in_order_and_are_deleted(platform, drain, monkeypatch):
    monkeypatch.setattr("sweeper_jobs.event_drain.drain._ROWS_AT_A_TIME", 2)
    scope = platform.add_scope()
    ids = scope.add_events(9)
    drain.configure(batch=1, after_ship="delete")

    run = drain.run()

    assert (run.report["shipped"], drain.shipped(), pending(scope)) == (9, ids, [])


@both_dialects
def test_passes_that_stop_early_skip_no_scope(platform, drain, monkeypatch):
    monkeypatch.setattr("sweeper_jobs.event_drain.drain._ROWS_AT_A_TIME", 2)
    scopes = platform.add_scopes(4)
    for scope in scopes:
        scope.add_events(5)
    drain.configure(batch=1, budget="1ms")

    for _ in scopes:
        drain.run()

    assert all(len(pending(scope)) < 5 for scope in scopes)


@both_dialects
def test_a_pass_out_of_budget_says_that_work_is_left_and_the_next_goes_on(platform, drain):
    scope = platform.add_scope()
    ids = scope.add_events(3000)
    drain.configure(batch=1, budget="1ms")

    cut = drain.run()

    assert (cut.code, cut.outcome, cut.more, cut.report["incomplete"]) == (0, "ok", True, 1)
    assert drain.shipped() + pending(scope) == ids

    drain.configure(batch=1000, budget="1m")
    assert (drain.run().more, drain.shipped()) == (False, ids)


@both_dialects
def test_a_batch_may_hold_more_ids_than_a_statement_has_parameters(platform, drain):
    scope = platform.add_scope()
    scope.store.execute("CREATE TABLE big (id integer PRIMARY KEY, payload text, drained_at text)")
    scope.store.execute(
        "INSERT INTO big (id, payload) WITH RECURSIVE n(i) AS"
        " (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 66000) SELECT i, '1' FROM n"
    )
    drain.configure(database=scope.store.url, table="big", envelope="plain", batch=70_000)

    assert drain.run().report["shipped"] == 66_000
    assert scope.store.rows("big", drained_at=None) == []


@pytest.mark.layouts("sqlite-files", "postgres-shared")
def test_many_scopes_share_one_object_in_the_folder_of_the_day(platform, drain):
    for scope in platform.add_scopes(10):
        scope.add_events(2)
    platform.advance(timedelta(days=3))
    days = {f"{platform.now():%F}"}

    drain.run()
    drain.run()

    days.add(f"{platform.now():%F}")
    lake = platform.root / "lake"
    (name,) = [path.relative_to(lake).as_posix() for path in lake.rglob("*") if path.is_file()]
    assert re.fullmatch(rf"{JOB}/dt=({'|'.join(days)})/[^/]+\.ndjson\.gz", name)


@pytest.mark.layouts("sqlite-shared")
def test_shipping_the_same_event_again_never_overwrites_an_object(platform, drain):
    scope = platform.add_scope()
    event = scope.add_event()
    drain.run()

    scope.store.update("outbox", {"drained_at": None})
    drain.run()

    assert drain.shipped() == [event, event]


@pytest.mark.layouts("sqlite-shared")
def test_two_drains_of_one_table_are_a_config_mistake(platform, drain):
    platform.configure("second", kind="event-drain", sink="lake")

    message = drain.refusal()

    assert "second" in message and JOB in message


@pytest.mark.layouts("sqlite-shared")
def test_naming_the_fleets_outbox_as_a_database_is_the_same_mistake(platform, drain):
    platform.configure("second", kind="event-drain", sink="lake", database="sqlite:///directory.db")

    assert "second" in drain.refusal()


@pytest.mark.layouts("sqlite-shared")
@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("sink", "laek"),
        ("sink", None),
        ("batch", 0),
        ("after_ship", "keep"),
        ("envelope", "cloud"),
        ("unknown_types", "drop"),
        ("max_event_bytes", 0),
        ("schemas", "nowhere"),
    ],
)
def test_a_bad_setting_is_refused_by_name(drain, key, value):
    drain.configure(**{key: value})

    assert key in drain.refusal()
