"""Outboxes that are marked by a status, or narrowed by `where`."""

import pytest

STATUS = {"column": "state", "pending": ["NEW", "RETRY"], "shipped": "SENT"}
on_postgres = pytest.mark.layouts("postgres-shared")
pytestmark = pytest.mark.layouts("sqlite-shared", "postgres-shared")


def make(shop, state, values, more=""):
    shop.execute("DROP TABLE IF EXISTS events")
    shop.execute(f"CREATE TABLE events (id bigint PRIMARY KEY, state {state}, topic text{more})")
    for n, value in enumerate(values, 1):
        shop.execute(f"INSERT INTO events (id, state, topic) VALUES ({n}, {value}, 't{n}')")


def states(shop):
    return shop.values("events", "state")


def marked(shop, **conditions):
    return sorted(shop.values("events", "id", **conditions))


def test_only_pending_rows_ship_and_the_others_are_counted(platform, drain, shop):
    make(shop, "text", ["'NEW'", "'SENT'", "'RETRY'", "'FAILED'", "NULL"])
    drain.configure(status=STATUS)

    plan, run, again = drain.run("--dry-run").report, drain.run().report, drain.run().report

    assert (plan["eligible"], run["shipped"], again["shipped"]) == (2, 2, 0)
    assert plan["other_status"] == run["other_status"] == 2
    assert drain.shipped() == [1, 3]
    assert (marked(shop, state="SENT"), marked(shop, state="FAILED")) == ([1, 2, 3], [4])


def test_numbers_flags_and_odd_text_mark_rows(drain, shop):
    for column, literal, pending, shipped in [
        ("smallint NOT NULL", "0", 0, -1),
        ("boolean NOT NULL", "false", False, True),
        ("text", "'it''s'", "it's", "100% :done ?"),
    ]:
        make(shop, column, [literal])
        drain.configure(status={"column": "state", "pending": pending, "shipped": shipped})
        assert (drain.run().report["shipped"], states(shop)) == (1, [shipped])


@on_postgres
def test_an_enum_marks_rows_and_unfit_values_are_refused(platform, drain, shop):
    shop.execute("CREATE TYPE stage AS ENUM ('NEW', 'RETRY', 'SENT')")
    for column, value, change, why in [
        ("stage", "'NEW'", {"shipped": "DONE"}, "cannot hold 'DONE'"),
        ("stage", "'NEW'", {"pending": "new"}, "cannot hold 'new'"),
        ("varchar(5)", "'NEW'", {"shipped": "SHIPPED"}, "cannot hold 'SHIPPED'"),
        ("boolean", "true", {"pending": "t", "shipped": "yes"}, "both pending and shipped"),
    ]:
        make(shop, column, [value])
        drain.configure(status=STATUS | change)
        assert why in drain.run().reason
    assert platform.lake() == []

    make(shop, "stage", ["'NEW'"])
    drain.configure(status=STATUS)
    assert (drain.run().report["shipped"], states(shop)) == (1, ["SENT"])


def test_a_value_that_a_constraint_or_the_type_forbids_ships_nothing(platform, drain, shop):
    drain.configure(status=STATUS)
    make(shop, "text CHECK (state IN ('NEW', 'DONE'))", ["'NEW'"])
    assert "cannot be set to the value in `status.shipped`" in drain.run().reason
    make(shop, "integer", ["0"])
    assert "cannot hold 'NEW'" in drain.run().reason
    assert platform.lake() == []


@pytest.mark.layouts("sqlite-shared")
def test_a_trigger_that_undoes_the_mark_ships_nothing(platform, drain, shop):
    make(shop, "text", ["'NEW'"])
    shop.execute(
        "CREATE TRIGGER t AFTER UPDATE ON events BEGIN UPDATE events SET state = 'NEW'; END"
    )
    drain.configure(status=STATUS)

    assert "keeps the row pending" in drain.run().reason and platform.lake() == []


def test_a_status_that_changes_in_flight_is_not_overwritten(drain, shop, monkeypatch):
    make(shop, "text", ["'NEW'"] * 3)
    drain.configure(status=STATUS)
    change = (
        "UPDATE events SET state = CASE id WHEN 1 THEN 'CANCELLED' ELSE 'RETRY' END WHERE id < 3"
    )
    drain.while_shipping(monkeypatch, lambda: shop.execute(change))

    report = drain.run().report

    assert (report["shipped"], report["backlog"]) == (1, 1)
    assert [marked(shop, state=s) for s in ("CANCELLED", "RETRY", "SENT")] == [[1], [2], [3]]


def test_deleting_takes_only_pending_rows_within_where(drain, shop):
    make(shop, "text", ["'NEW'", "'NEW'", "'SENT'", "'FAILED'"])
    drain.configure(status=STATUS, after_ship="delete", where="topic = 't1' OR id > 2 -- a note")

    assert drain.run().report["other_status"] == 1
    assert (drain.shipped(), marked(shop)) == ([1], [2, 3, 4])


def test_a_time_is_set_with_the_status_and_only_shipped_rows_are_pruned(platform, drain, shop):
    make(shop, "text", ["'NEW'", "'FAILED'", "'SENT'"])
    drain.configure(status=STATUS, prune_after="1d", max_share=1, where="topic <> 't3'")
    assert "`prune_after` needs the time" in drain.run().reason

    shop.execute("ALTER TABLE events ADD sent timestamp NOT NULL DEFAULT '2001-01-01 00:00:00'")
    drain.configure(columns={"drained_at": "sent"}, time_zone="UTC")
    report = drain.run().report
    assert (report["shipped"], report["pruned"]) == (1, 0)

    shop.execute("UPDATE events SET sent = '2001-01-01 00:00:00'")
    assert (drain.run().report["pruned"], marked(shop)) == (1, [2, 3])
    assert len({event["_event_id"] for event in platform.lake()}) == 1


def test_two_drains_share_a_table_only_if_each_has_its_own_where(platform, drain, shop):
    make(shop, "text", ["NULL"] * 3, ", drained_at timestamp")
    drain.configure(where="id = 1")
    other = {"kind": "event-drain", **platform.config["jobs"]["event-drain"]}
    platform.config["jobs"]["other"] = other
    assert "same table" in drain.refusal()
    del other["where"]
    assert "same table" in drain.refusal()

    other["where"] = "id < 3"
    assert "also meet the `where` of other" in drain.run().reason and platform.lake() == []

    other["where"] = "id = 2"
    assert drain.run().report["shipped"] == platform.run("other").report["shipped"] == 1
    assert marked(shop, drained_at=None) == [3]


@on_postgres
def test_where_is_judged_in_the_zone_of_the_database(drain, shop):
    make(shop, "text", ["'NEW'"])
    drain.configure(status=STATUS, where="current_setting('TimeZone') <> 'UTC'")

    assert drain.run().report["shipped"] == 1


def test_doctor_advises_an_index_and_checks_where(platform, drain, shop):
    make(shop, "text", ["'NEW'"])
    drain.configure(status=STATUS, where="nothing = 1")
    index = """WHERE "state" IS NULL OR "state" < 'SENT' OR "state" > 'SENT'"""

    said = " ".join(platform.sweeper("doctor").stdout.split())

    assert index in said and "correct `where`" in said


@pytest.mark.layouts("sqlite-shared")
def test_senseless_settings_are_refused(drain, shop):
    for status, why in [
        (STATUS | {"shipped": "NEW"}, "both `pending` and `shipped`"),
        (STATUS | {"pending": 1, "shipped": True}, "both `pending` and `shipped`"),
        (STATUS | {"pending": []}, "must list"),
        (STATUS | {"pending": "a\\"}, "backslash"),
        ({"column": "state", "pending": "NEW"}, "needs `shipped`"),
    ]:
        drain.configure(status=status)
        assert why in drain.refusal()
    drain.configure(status=STATUS, where="a) OR (b")
    assert "parentheses" in drain.refusal()
