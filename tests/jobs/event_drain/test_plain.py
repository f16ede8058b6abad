"""The `plain` envelope: anyone's outbox, with no fleet."""

import json
import uuid
from decimal import Decimal

import pytest

from tests.jobs.event_drain.drain import NEEDS_TOTAL

pytestmark = [pytest.mark.layouts("sqlite-shared", "postgres-shared"), pytest.mark.every_layout]


def test_a_row_ships_as_an_object_with_its_payload_embedded(platform, drain, shop):
    shop.execute("CREATE TABLE events (id integer, topic text, payload text, drained_at text)")
    shop.execute("""INSERT INTO events VALUES (10, NULL, NULL, NULL), (9, 'a', '{"n": 1}', NULL)""")

    run = drain.run()

    assert (run.outcome, run.report["shipped"]) == ("ok", 2)
    lines = [(line["id"], line["topic"], line["payload"]) for line in platform.lake()]
    assert lines == [(9, "a", {"n": 1}), (10, None, None)]
    assert shop.rows("events", drained_at=None) == []


def test_a_table_that_is_emptied_needs_only_id_and_payload(platform, drain, shop):
    shop.execute("CREATE TABLE events (id bigint PRIMARY KEY, payload text)")
    shop.execute("INSERT INTO events VALUES (1, '[1]'), (2, '{'), (3, '3')")
    drain.configure(after_ship="delete")

    drain.run()

    assert platform.lake() == [
        {"id": 1, "payload": [1], "_event_id": "event-drain//1"},
        {"id": 3, "payload": 3, "_event_id": "event-drain//3"},
    ]
    assert shop.values("events", "id") == [2]
    assert list(drain.quarantined()) == ["2"]


def test_stamping_a_table_with_no_drained_at_fails_before_anything_ships(platform, drain, shop):
    shop.execute("CREATE TABLE events (id integer PRIMARY KEY, payload text)")
    shop.execute("INSERT INTO events VALUES (1, '1')")

    run = drain.run()

    assert (run.outcome, platform.lake()) == ("failed", [])
    assert "drained_at" in str(run)


def test_mapped_columns_pick_the_schema_and_keep_their_own_names(platform, drain, shop):
    shop.execute('CREATE TABLE events ("Key" integer, "event type" text, body text, sent text)')
    shop.execute(
        """INSERT INTO events ("Key", "event type", body) VALUES
        (1, 'OrderPlaced', '{}'), (2, 'OrderPlaced', '{"total": 1}'), (3, 'Other', '{}')"""
    )
    drain.add_schema("OrderPlaced", NEEDS_TOTAL)
    columns = {"id": "Key", "type": "event type", "payload": "body", "drained_at": "sent"}
    drain.configure(columns=columns)

    drain.run()

    lines = [(line["Key"], line["event type"], line["body"]) for line in platform.lake()]
    assert lines == [(2, "OrderPlaced", {"total": 1}), (3, "Other", {})]
    assert shop.values("events", "Key", sent=None) == [1]


def test_order_by_loses_no_row_to_ties_or_nulls(platform, drain, shop):
    shop.execute("CREATE TABLE events (id integer, seq integer, payload text, drained_at text)")
    sequence = {1: 30, 2: 20, 3: 20, 4: 20, 5: 10, 6: None, 7: None, 8: None}
    shop.insert("events", *({"id": i, "seq": seq, "payload": "1"} for i, seq in sequence.items()))
    drain.configure(order_by="seq", batch=2)

    assert drain.run().more is False

    assert sorted(drain.shipped()) == list(sequence)
    assert [event for event in drain.shipped() if sequence[event]] == [5, 2, 3, 4, 1]


def test_a_row_with_no_id_never_ships_since_it_could_not_be_stamped(platform, drain, shop):
    shop.execute("CREATE TABLE events (id integer, payload text, drained_at text)")
    shop.execute("INSERT INTO events (id, payload) VALUES (NULL, '1'), (NULL, '1'), (1, '1')")
    drain.configure(batch=1)

    drain.run()
    run = drain.run()

    assert (run.outcome, run.report["backlog"], run.more) == ("failed", 2, False)
    assert "id or key is NULL" in str(run.errors) and drain.shipped() == [1]


def test_a_reused_id_does_not_inherit_the_quarantine_of_the_row_before(platform, drain, shop):
    shop.execute("CREATE TABLE events (id bigint PRIMARY KEY, payload text)")
    shop.execute("INSERT INTO events VALUES (1, '{')")
    drain.configure(after_ship="delete")
    drain.run()
    shop.delete("events")
    assert drain.run().report["quarantined"] == 0

    shop.execute("INSERT INTO events VALUES (1, '{}')")
    drain.run()

    assert drain.shipped() == [1]


@pytest.mark.layouts("postgres-shared")
def test_postgresql_types_ship_without_loss(platform, drain, shop):
    key = str(uuid.uuid4())
    shop.execute(
        "CREATE TABLE events (id uuid PRIMARY KEY, payload json, headers jsonb, amount numeric,"
        " created_at timestamptz, due timestamptz, tags text[], urgent boolean)"
    )
    shop.execute(
        """INSERT INTO events VALUES (:key, E'{\\n"n": 1.10}', '{"n": 0.10000000000000000001}',
        12345678901234567890.10, '2026-01-05 10:00:00.123456Z', 'infinity', '{a,b}', true)""",
        key=key,
    )
    drain.configure(after_ship="delete", order_by="created_at")

    assert drain.run().outcome == "ok"

    (line,) = platform.lake(lambda raw: json.loads(raw, parse_float=Decimal))
    assert (line["id"], line["tags"], line["urgent"]) == (key, ["a", "b"], True)
    assert (str(line["payload"]["n"]), str(line["amount"])) == ("1.10", "12345678901234567890.10")
    assert line["headers"] == {"n": Decimal("0.10000000000000000001")}
    assert line["created_at"].startswith("2026-01-05T10:00:00.123456")
    assert line["due"] == "infinity"
    assert shop.rows("events") == []


def test_a_drain_with_no_fleet_refuses_to_filter_by_scope(drain, shop):
    assert "cannot be narrowed" in drain.refusal("--scope", "any")


def test_two_tables_of_one_database_may_each_have_a_drain(platform, drain, shop):
    for table in ("events", "audit"):
        shop.execute(f"CREATE TABLE {table} (id integer, payload text, drained_at text)")
        shop.insert(table, id=1, payload=f'"{table}"')
    twin = platform.config["jobs"]["event-drain"] | {"kind": "event-drain"}
    platform.configure("audit", **twin)
    assert "audit" in drain.refusal()

    platform.configure("audit", table="audit")
    assert platform.sweeper("run", "--all").code == 0

    assert [line["payload"] for line in platform.lake()] == ["audit", "events"]


@pytest.mark.layouts("sqlite-files", "postgres-shared")
def test_a_fleet_can_be_drained_in_the_plain_envelope(platform, drain):
    scopes = platform.add_scopes(2)
    ids = [scope.add_event(type="any type at all") for scope in scopes]
    drain.configure(envelope="plain")

    drain.run()

    lines = sorted((line["id"], line["scope_id"], line["payload"]) for line in platform.lake())
    assert lines == [(i, scope.id, {"total": 1}) for i, scope in zip(ids, scopes, strict=True)]


def test_shipped_rows_are_not_deleted_where_that_would_cascade(platform, drain, shop):
    shop.execute("CREATE TABLE events (id bigint PRIMARY KEY, payload text)")
    shop.execute("CREATE TABLE attachments (event integer REFERENCES events ON DELETE CASCADE)")
    shop.execute("INSERT INTO events VALUES (1, '{}')")
    shop.execute("INSERT INTO attachments VALUES (1)")
    drain.configure(after_ship="delete")

    for run in (drain.run("--dry-run"), drain.run()):
        assert run.outcome == "failed" and "would cascade into" in run.reason
    assert (len(shop.rows("attachments")), platform.lake()) == (1, [])
    assert platform.sweeper("doctor").code == 1


def test_a_plan_says_once_why_it_would_refuse_events(drain, shop):
    shop.execute("CREATE TABLE events (id integer PRIMARY KEY, payload text, drained_at text)")
    shop.execute("INSERT INTO events VALUES (1, '{', NULL), (2, '{', NULL)")

    [note] = drain.run("--dry-run").notes

    assert note.startswith("would refuse 1, for one: payload ")


def test_a_scope_cannot_be_paused_in_a_drain_with_no_fleet(platform, drain, shop):
    shop.execute("CREATE TABLE events (id integer, scope_id text, payload text, drained_at text)")
    shop.execute("INSERT INTO events VALUES (1, 'a', '{}', NULL)")
    platform.configure("other", kind="event-drain", sink="lake", mode="off", database=shop.url)
    platform.run("other")  # so that there is a state, which does not know the drain yet
    assert platform.sweeper("pause", "event-drain", "--scope", "a").code == 0

    run = drain.run()

    assert (run.outcome, platform.lake()) == ("failed", [])
    assert "cannot tell scopes apart" in run.reason
    assert platform.sweeper("pause", "event-drain", "--scope", "b").code == 2


@pytest.mark.layouts("postgres-shared")
def test_half_a_surrogate_pair_in_another_column_is_quarantined(platform, drain, shop):
    shop.execute("CREATE TABLE events (id integer, meta json, drained_at text)")
    for n, text in enumerate([r'"\ud83d"', r'"\ud83d\ude00"']):
        shop.execute("INSERT INTO events VALUES (:n, CAST(:text AS json))", n=n, text=text)

    assert (drain.run().report["quarantined"], platform.lake()[0]["meta"]) == (1, "😀")
