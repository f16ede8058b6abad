import threading
from datetime import timedelta

import pytest
import sqlalchemy as sa

from tests.support import Reply

JOB = "scope-schedules"
DIGEST = {"operation": "digest", "every": "1h", "input": {"limit": 5}}
ORDERS = {"event_type": "order.placed", "within": "1h"}


@pytest.fixture(autouse=True)
def configured(platform, app):
    platform.configure(JOB, hook={"url": app.url}, schedules=[DIGEST])
    platform.configure("schedule-state-migration", mode="on")


def migrated(platform, count=1, **columns):
    scopes = platform.add_scopes(count, **columns)
    assert platform.run("schedule-state-migration").outcome == "ok"
    return scopes


def statuses(scope):
    rows = scope.store.rows("schedule_state")
    return {(row["kind"], row["schedule_op"]): row["last_status"] for row in rows}


def ran(scope, at, operation="digest"):
    scope.store.insert("schedule_state", kind="schedule", schedule_op=operation, last_run_at=at)


@pytest.fixture
def frozen(platform):
    now = platform.now().replace(microsecond=0)
    platform.freeze(now)
    return now


@pytest.mark.every_layout
def test_an_operation_fires_once_a_period_on_the_scopes_that_may_be_called(platform, app):
    for columns in (
        {"status": "suspended"},
        {"forked_from": "x"},
        {"kind": "preview"},
        {"migration_failed_version": "2"},
    ):
        platform.add_scope(**columns)
    shop, [crm] = platform.add_scope(), migrated(platform, vertical="crm")
    platform.configure(JOB, schedules=[DIGEST, DIGEST | {"operation": "o'k", "vertical": "crm"}])

    plan = platform.run(JOB, "--dry-run")
    assert (plan.outcome, plan.report["due"], app.requests, statuses(crm)) == ("planned", 3, [], {})

    assert [platform.run(JOB).report["fired"] for _ in range(2)] == [3, 0]
    calls = {(r.scope_id, r.json["operation"], r.json["input"]["limit"]) for r in app.requests}
    assert calls == {(shop.id, "digest", 5), (crm.id, "digest", 5), (crm.id, "o'k", 5)}
    platform.advance(timedelta(hours=9))
    assert [platform.run(JOB).report["fired"] for _ in range(2)] == [3, 0]
    assert len({r.headers["idempotency-key"] for r in app.requests}) == 6
    assert statuses(shop) == {("schedule", "digest"): "ok"}


def test_an_operation_is_due_from_exactly_its_period(platform, app, frozen):
    due, early, never = migrated(platform, 3)
    ran(due, frozen - timedelta(hours=1))
    ran(early, frozen - timedelta(hours=1, milliseconds=-1))
    ran(never, None)

    platform.run(JOB)

    assert sorted(app.scope_ids) == [due.id, never.id]


def test_a_failed_operation_waits_its_period_and_delays_no_other(platform, app):
    [scope] = migrated(platform)
    replies = {"digest": Reply(500), "old": Reply(501), "well": None}
    platform.configure(JOB, schedules=[DIGEST | {"operation": name} for name in replies])
    app.respond = lambda request: replies[request.json["operation"]]

    for _ in range(3):
        run = platform.run(JOB)
        counts = [run.report[name] for name in ("failed", "unsupported", "fired")]
        assert (run.outcome, counts) == ("partial", [1, 1, 1])
        assert platform.run(JOB).report["due"] == 0
        platform.advance(timedelta(hours=1))

    assert [statuses(scope)["schedule", name] for name in replies] == ["failed", "skipped", "ok"]
    assert platform.sweeper("failing", "--json").lines[0]["count"] == 0


@pytest.mark.slow
@pytest.mark.parametrize("has_run", [False, True])
def test_two_sweepers_with_separate_states_never_fire_one_twice(platform, app, has_run):
    """Each has read that all are due, and claimed one, before either may go on."""
    if not platform.layout.shared:
        platform.configure(JOB, schedules=[DIGEST | {"operation": f"op{n}"} for n in range(12)])
    scopes = migrated(platform, 12 if platform.layout.shared else 1)
    for scope in scopes if has_run else []:
        for schedule in platform.config["jobs"][JOB]["schedules"]:
            ran(scope, platform.ago(days=1), schedule["operation"])
    both = threading.Event()
    app.respond = lambda request: both.set() if len(app.requests) > 1 else both.wait(60) and None
    platform.configure(JOB, concurrency=1)
    platform.config["state"]["url"] = "${STATE}"
    states = [platform.state.url, platform.create_database("other").url]

    rivals = [platform.spawn("run", JOB, "--json", env={"STATE": url}) for url in states]
    reports = [rival.result().lines[-1]["report"] for rival in rivals]

    assert len(app.requests) == len({(r.scope_id, r.json["operation"]) for r in app.requests}) == 12
    assert sum(report["fired"] for report in reports) == 12
    assert all(report["fired"] for report in reports)
    assert sum(report["claimed_elsewhere"] for report in reports) >= 11


@pytest.mark.every_layout
def test_freshness_is_judged_by_the_tightest_window(platform, frozen):
    never, edge, stale = scopes = migrated(platform, 3)
    never.add_event(type="other")
    edge.add_event(occurred_at=frozen - timedelta(days=9))
    edge.add_event(occurred_at=frozen - timedelta(hours=1))
    stale.add_event(occurred_at=frozen - timedelta(hours=1, milliseconds=1))
    stale.add_event(occurred_at=frozen + timedelta(days=9))
    key, wide = "freshness:order.placed", ORDERS | {"within": "1d"}
    platform.configure(JOB, freshness=[wide, ORDERS, wide], schedules=[DIGEST | {"operation": key}])

    plan, run = platform.run(JOB, "--dry-run"), platform.run(JOB)

    found = {"ok": 1, "stale": 1, "skipped": 1, "findings": [f"{stale.id}/order.placed"]}
    assert plan.report["freshness"] == found | {"recorded": 0}
    assert (run.outcome, run.report["freshness"]) == ("ok", found | {"recorded": 3})
    assert [statuses(scope) for scope in scopes] == [
        {("schedule", key): "ok", ("freshness", key): verdict}
        for verdict in ("skipped", "ok", "failed")
    ]


def test_a_verdict_is_recorded_when_it_changes_or_after_an_hour(platform):
    [scope] = migrated(platform)
    platform.configure(JOB, schedules=None, hook=None, freshness=[ORDERS | {"within": "1d"}])

    def recorded(**later):
        platform.advance(timedelta(**later))
        return platform.run(JOB).report["freshness"]["recorded"], *statuses(scope).values()

    assert [recorded(), recorded(minutes=59)] == [(1, "skipped"), (0, "skipped")]
    assert recorded(minutes=1) == (1, "skipped")
    scope.add_event(occurred_at=platform.now())
    assert recorded() == (1, "ok")
    scope.store.delete("outbox")
    assert recorded() == (1, "failed")


def test_a_store_on_the_old_key_waits_and_is_counted(platform, app):
    scope = platform.add_scope()

    run = platform.run(JOB)

    assert (run.outcome, run.report["awaiting_migration"], app.requests) == ("ok", 1, [])
    assert scope.store.rows("schedule_state") == []
    platform.run("schedule-state-migration")
    assert platform.run(JOB).report["fired"] == 1


@pytest.mark.layouts("sqlite-shared", "postgres-shared")
def test_a_shared_store_is_read_for_many_scopes_at_once(platform):
    migrated(platform, 30)
    platform.configure(JOB, freshness=[ORDERS], batch=10)
    platform.run(JOB)
    seen = []

    def listen(connection, cursor, statement, *rest):
        seen.extend(name for name in ("schedule_state", "outbox") if name in statement)

    sa.event.listen(sa.Engine, "before_cursor_execute", listen)
    try:
        assert platform.run(JOB).report["freshness"]["skipped"] == 30
    finally:
        sa.event.remove(sa.Engine, "before_cursor_execute", listen)
    assert sorted(seen) == ["outbox"] * 3 + ["schedule_state"] * 3


@pytest.mark.layouts("sqlite-files")
def test_a_bad_store_or_time_fails_alone_and_a_time_keeps_its_form(platform, app):
    broken, garbled, well = migrated(platform, 3)
    broken.store.corrupt()
    ran(garbled, "yesterday")
    ran(well, "2020-01-01 00:00:00")

    run = platform.run(JOB)

    assert (run.outcome, run.error_count, app.scope_ids) == ("partial", 2, [well.id])
    assert len(well.store.execute("SELECT last_run_at FROM schedule_state")[0][0]) == 19


@pytest.mark.layouts("sqlite-shared")
def test_mistakes_are_refused(platform):
    for settings, cause in [
        ({"schedules": []}, "nothing to do"),
        ({"schedules": [DIGEST, DIGEST | {"vertical": "crm"}]}, "declared twice"),
        ({"schedules": [DIGEST | {"every": "0s"}]}, "longer than zero"),
        ({"schedules": [DIGEST], "hook": None}, "need a `hook`"),
    ]:
        platform.configure(JOB, **settings)
        result = platform.sweeper("run", JOB)
        assert (result.code, cause in result.stderr) == (2, True), result.stderr
