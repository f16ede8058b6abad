"""A stamp column in which new events would read as shipped is refused."""

import pytest

pytestmark = [pytest.mark.layouts("sqlite-shared", "postgres-shared"), pytest.mark.every_layout]


def make(shop, stamp, value=None):
    shop.execute("DROP TABLE IF EXISTS events")
    shop.execute(f"CREATE TABLE events (id bigint PRIMARY KEY, at text, drained_at {stamp})")
    given = (", drained_at", f", {value}") if value else ("", "")
    shop.execute("INSERT INTO events (id{}) VALUES (1{})".format(*given))


def test_flags_statuses_and_defaults_are_refused(platform, drain, shop):
    for stamp, value, why in [
        ("timestamp NOT NULL", "'2020-01-01 10:00:00'", "is NOT NULL"),
        ("timestamp DEFAULT CURRENT_TIMESTAMP", None, "has the default"),
        ("text GENERATED ALWAYS AS (at) STORED", None, "is generated"),
        ("boolean", None, "has the type"),
        ("char(1)", None, "has the type"),
        ("integer", "0", "holds 0"),
        ("text", "'NEW'", "holds 'NEW'"),
        ("text", "''", "holds ''"),
        ("timestamp", "'0001-01-01 00:00:00'", "holds '0001"),
    ]:
        make(shop, stamp, value)
        run = drain.run()
        assert run.outcome == "failed" and f"events.drained_at {why}" in run.reason, stamp
    assert platform.lake() == []


@pytest.mark.parametrize("column", [("boolean", "false"), ("text", "'NEW'")])
def test_a_plan_doctor_and_a_deleting_drain_also_refuse_a_bad_stamp_column(
    platform, drain, shop, column
):
    make(shop, *column)
    drain.configure(after_ship="delete")

    for run in (drain.run("--dry-run"), drain.run()):
        assert run.outcome == "failed" and "a flag or a status" in run.reason
    doctor = platform.sweeper("doctor")
    assert doctor.code == 1 and "a flag or a status" in " ".join(doctor.stdout.split())


def test_a_status_behind_many_pending_rows_is_not_overwritten(platform, drain, shop):
    make(shop, "text", "'SENT'")
    shop.insert("events", *({"id": n} for n in range(2, 50)))

    assert (drain.run().outcome, platform.lake()) == ("failed", [])


def test_a_default_of_null_is_fine(drain, shop):
    make(shop, "varchar(40) DEFAULT NULL")

    assert (drain.run().report["shipped"], drain.run().outcome) == (1, "ok")


@pytest.mark.layouts("postgres-shared")
def test_a_stamp_column_is_checked_through_domains_and_enums(drain, shop):
    shop.execute("CREATE TYPE state AS ENUM ('new')")
    shop.execute("CREATE DOMAIN filled AS timestamptz DEFAULT now()")
    shop.execute("CREATE DOMAIN required AS timestamptz NOT NULL")
    shop.execute("CREATE DOMAIN nested AS required")
    shop.execute("CREATE DOMAIN moment AS timestamptz")
    for stamp, why in {"state": "type", "filled": "default", "nested": "NOT NULL"}.items():
        make(shop, stamp, "now()" if stamp == "nested" else None)
        assert why in drain.run().reason

    make(shop, "moment")
    assert drain.run().report["shipped"] == 1
