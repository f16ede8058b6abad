"""Refused rows: how they are reported, checked again and steered."""

from datetime import timedelta

import pytest

from tests.jobs.event_drain.drain import JOB, NEEDS_TOTAL, pending

pytestmark = pytest.mark.every_layout

one_of_each = pytest.mark.layouts("sqlite-files", "postgres-shared")


@pytest.fixture
def scope(platform, drain):
    drain.add_schema("order.placed", NEEDS_TOTAL)
    return platform.add_scope()


def repair(scope):
    scope.store.update("outbox", {"payload": {"total": 1}})


def test_a_bad_row_is_reported_on_every_pass_and_is_no_error(drain, scope):
    bad, good = scope.add_events(2, payload={}), scope.add_event()

    runs = [drain.run(), drain.run()]

    skipped = [{"tenant_id": scope.tenant_id, "scope_id": scope.id, "count": 2, "event_ids": bad}]
    for run in runs:
        assert (run.code, run.outcome, run.more, run.errors) == (0, "ok", False, [])
        assert (run.report["quarantined"], run.report["incomplete"]) == (2, 0)
        assert run.report["skipped"] == skipped
    assert (drain.shipped(), pending(scope)) == ([good], bad)


def test_any_number_of_bad_rows_never_stops_the_good_ones_behind(drain, scope):
    drain.configure(batch=7)
    bad = scope.add_events(120, payload={})
    first = scope.add_event()
    drain.run()
    second = scope.add_event()

    run = drain.run()

    assert drain.shipped() == [first, second]
    (skipped,) = run.report["skipped"]
    assert (run.report["quarantined"], skipped["count"]) == (120, 120)
    assert skipped["event_ids"] == bad[:50]


@pytest.mark.layouts("sqlite-shared")
def test_the_report_lists_fifty_scopes_and_counts_them_all(platform, drain):
    for scope in platform.add_scopes(55):
        scope.add_event(type="")

    report = drain.run().report

    assert (len(report["skipped"]), report["quarantined"]) == (50, 55)


@one_of_each
def test_an_entry_names_the_field_and_the_rule_but_no_value(platform, drain, scope):
    secret = "ann@example.com"
    drain.add_schema("order.closed", {"additionalProperties": False, "properties": {"a": {}}})
    drain.add_schema("order.mapped", {"additionalProperties": {"type": "number"}})
    wrong_type = scope.add_event(payload={"total": secret})
    others = [
        scope.add_event(type="order.closed", payload={secret: 1}),
        scope.add_event(type="order.mapped", payload={secret: secret}),
        scope.add_event(type="order.mapped", payload={"4111111111111111": secret}),
        *(scope.add_event(**{c: secret}) for c in ("pii_class", "subject_id", "actor", "type")),
        scope.add_event(actor={secret: "x"}),
    ]

    run = drain.run()

    entry = drain.quarantine("show", wrong_type, "--json").json
    assert (entry["event_id"], entry["scope_id"]) == (wrong_type, scope.id)
    assert (entry["field"], entry["rule"]) == ("payload.total", "type")
    assert drain.quarantined()[others[1]]["field"] == "payload.*"
    assert drain.quarantined()[others[2]]["field"] == "payload.*"
    assert drain.quarantined().keys() == {wrong_type, *others}
    assert secret not in f"{run} {run.stderr} {drain.quarantined()}"


@pytest.mark.layouts("sqlite-shared")
def test_a_field_is_named_through_references_and_lists(drain, scope):
    drain.add_schema("common/line", NEEDS_TOTAL)
    lines = {"items": {"$ref": "common/line.json"}}
    drain.add_schema("order.placed", {"properties": {"lines": lines}})
    event = scope.add_event(payload={"lines": [{"total": 1}, {}]})

    drain.run()

    entry = drain.quarantined()[event]
    assert (entry["field"], entry["rule"]) == ("payload.lines.1.total", "required")


def test_a_repaired_row_ships_at_the_hourly_check(platform, drain, scope):
    event = scope.add_event(payload={})
    drain.run()
    repair(scope)

    platform.advance(timedelta(minutes=58))
    assert (drain.run().report["quarantined"], drain.shipped()) == (1, [])

    platform.advance(timedelta(minutes=3))
    report = drain.run().report
    assert (report["quarantined"], report["skipped"], drain.shipped()) == (0, [], [event])
    assert drain.quarantined() == {}


@one_of_each
def test_a_row_that_is_still_bad_waits_another_hour_under_its_new_fault(platform, drain, scope):
    event = scope.add_event(payload={})
    drain.run()
    scope.store.update("outbox", {"payload": {"total": "1"}})
    platform.advance(timedelta(minutes=61))

    assert drain.run().report["quarantined"] == 1
    assert "total" in drain.quarantined()[event]["field"]

    repair(scope)
    assert drain.run().report["shipped"] == 0


@one_of_each
def test_a_change_to_any_schema_file_checks_the_rows_again(drain, scope):
    drain.add_schema("common/order", NEEDS_TOTAL)
    drain.add_schema("order.placed", {"$ref": "common/order.json"})
    event = scope.add_event(payload={})
    assert drain.run().report["quarantined"] == 1

    drain.add_schema("common/order", {"type": "object"})

    assert (drain.run().report["quarantined"], drain.shipped()) == (0, [event])


@one_of_each
def test_a_looser_setting_checks_the_rows_again(drain, scope):
    drain.configure(max_event_bytes=5)
    event = scope.add_event()
    assert drain.run().report["quarantined"] == 1

    drain.configure(max_event_bytes=None)

    assert (drain.run().report["quarantined"], drain.shipped()) == (0, [event])


def test_retry_checks_one_event_one_scope_or_the_whole_job(platform, drain, scope):
    other = platform.add_scope()
    ids = [*scope.add_events(2, payload={}), other.add_event(payload={})]
    drain.run()
    repair(scope)
    repair(other)

    for done, selector in enumerate([[ids[0]], ["--scope", scope.id], []], start=1):
        assert drain.quarantine("retry", *selector).code == 0
        assert drain.run().report["quarantined"] == 3 - done
        assert drain.shipped() == ids[:done]
    assert drain.quarantine("retry", "--scope", "mistyped").code == 2


def test_an_entry_is_removed_when_its_row_is_gone(platform, drain, scope):
    deleted, stamped, kept = scope.add_events(3, payload={})
    lonely = platform.add_scope()
    lonely.add_event(payload={})
    drain.run()

    scope.store.delete("outbox", id=deleted)
    scope.store.update("outbox", {"drained_at": platform.now()}, id=stamped)
    lonely.store.delete("outbox")

    assert drain.run().report["quarantined"] == 1
    assert list(drain.quarantined()) == [kept]


@one_of_each
def test_an_entry_is_removed_when_its_scope_is_gone(platform, drain, scope):
    reaped = platform.add_scope()
    for each in (scope, reaped):
        each.add_event(payload={})
    drain.run()

    platform.directory.delete("scopes", scope_id=scope.id)
    reaped.update(status="reaped")

    assert (drain.run().report["quarantined"], drain.quarantined()) == (0, {})


@one_of_each
def test_a_narrowed_pass_or_a_plan_removes_no_entry(platform, drain, scope):
    other = platform.add_scope()
    event = scope.add_event(payload={})
    drain.run()

    drain.run("--scope", other.id)
    repair(scope)
    drain.quarantine("retry")
    assert drain.run("--dry-run").report["eligible"] == 1

    assert list(drain.quarantined()) == [event]


@pytest.mark.layouts("sqlite-files")
def test_a_store_that_cannot_be_read_keeps_its_entries(platform, drain, scope):
    event = scope.add_event(payload={})
    drain.run()
    scope.store.path.unlink()
    platform.advance(timedelta(hours=2))

    run = drain.run()

    assert (run.outcome, run.report["quarantined"]) == ("failed", 1)
    assert list(drain.quarantined()) == [event]


@one_of_each
def test_a_repaired_row_survives_a_sink_outage(drain, scope):
    event = scope.add_event(payload={})
    drain.run()
    repair(scope)
    drain.quarantine("retry")
    obstacle = drain.break_sink()
    assert drain.run().outcome == "failed"

    obstacle.unlink()

    assert (drain.run().report["quarantined"], drain.shipped()) == (0, [event])


def test_discard_stops_reporting_a_row_and_leaves_it_untouched(platform, drain, scope):
    discarded, kept = scope.add_events(2, payload={})
    drain.run()
    before = scope.store.rows("outbox")

    assert drain.quarantine("discard", discarded).code == 0
    platform.advance(timedelta(hours=2))
    drain.add_schema("order.other", {})
    run = drain.run()

    assert (run.more, run.report["quarantined"], run.report["incomplete"]) == (False, 1, 0)
    assert [entry["event_ids"] for entry in run.report["skipped"]] == [[kept]]
    assert list(drain.quarantined()) == [kept]
    assert scope.store.rows("outbox") == before


@pytest.mark.layouts("sqlite-files")
def test_an_id_that_two_scopes_share_needs_its_scope(platform, drain, scope):
    other = platform.add_scope()
    event = scope.add_event(payload={})
    other.add_event(id=event, payload={})
    drain.run()

    for command in ("show", "discard"):
        refused = drain.quarantine(command, event)
        assert refused.code == 2 and "--scope" in refused.stderr
    assert drain.quarantine("discard", event, "--scope", scope.id).code == 0

    assert [entry["scope_id"] for entry in drain.run().report["skipped"]] == [other.id]


@one_of_each
def test_the_commands_print_readable_text_and_refuse_an_unknown_event(platform, drain, scope):
    event = scope.add_event(payload={"total": "1"})
    drain.run()

    for result in (platform.sweeper("quarantine", "list"), drain.quarantine("show", event)):
        assert result.code == 0
        assert all(text in result.stdout for text in (JOB, event, "total"))
    for command in ("show", "discard"):
        refused = drain.quarantine(command, "no-such-event")
        assert refused.code == 2 and "no-such-event" in refused.stderr
