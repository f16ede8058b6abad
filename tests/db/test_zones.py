"""The zone in which SQL runs, and in which a time with no zone is read."""

from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest
import sqlalchemy as sa

from sweeper.config.fleet import TableSettings
from sweeper.config.urls import DatabaseUrl
from sweeper.db import sql
from sweeper.db.database import ConnectionOptions, Database
from sweeper.db.table import Table
from sweeper.errors import UnknownZone
from tests.db.test_database import execute, only_postgres
from tests.support.pgbouncer import PgBouncer

WEST, EAST = "America/Los_Angeles", "Asia/Tokyo"
NOON = datetime(2026, 7, 5, 12, tzinfo=UTC)
TICK = timedelta(microseconds=1)


def configure(database, **settings):
    name = database.value(sa.text("SELECT current_database()"))
    execute(database, *(f"ALTER DATABASE {name} SET {k} = '{v}'" for k, v in settings.items()))
    database.close()


def times(database, columns, value):
    execute(database, f"CREATE TABLE t ({columns})")
    table = Table(database.table_info("t", None), TableSettings())
    database.change(sa.insert(table.sql).values({table["at"]: value}))
    return table.time("at")


def is_before(database, time, cutoff):
    return bool(database.rows(sa.select(time.stored).where(time.before(cutoff))))


def assert_is_noon(database, time):
    assert time.read(database.value(sa.select(time.stored))) == NOON
    assert [is_before(database, time, at) for at in (NOON, NOON + TICK)] == [False, True]


@only_postgres
def test_sql_means_what_it_does_in_psql_even_through_pgbouncer(database, url, postgres, tmp_path):
    configure(database, TimeZone=WEST, DateStyle="SQL, DMY", IntervalStyle="sql_standard")
    query = sql.query(
        "SELECT '01/07/2026 05:00'::timestamptz AS at, '-1 2:00'::interval = '-26h' AS negative"
    )
    theirs, fixed = ("2026-07-01 12:00:00+00", True), ("2026-07-01 05:00:00+00", False)
    in_iso = sql.query("SELECT '2026-07-01 05:00'::timestamptz, '-1 2:00'::interval = '-26h'")

    with PgBouncer(postgres) as bouncer:
        bounced = DatabaseUrl.parse(bouncer.url(url.address), tmp_path)
        for route in (url, bounced):
            with closing(Database(route, ConnectionOptions())) as each:
                assert each.in_utc().rows(in_iso) == [fixed]
                assert each.rows(query) == [theirs]
                with each.transaction(write=False) as connection:
                    with each.utc_block(connection):
                        assert connection.execute(in_iso).all() == [fixed]
                    assert connection.execute(query).all() == [theirs]
    as_text = sa.text("SELECT date '2026-07-01'::text")
    assert database.write(lambda db: db.scalar(as_text), ddl=True) == "01/07/2026"


@only_postgres
@pytest.mark.parametrize("zone", ["Asia/Kathmandu", WEST])
def test_an_instant_has_the_same_text_in_every_zone(database, zone):
    configure(database, TimeZone=zone)
    instants = ["2026-12-31 23:59:59.1204", "1850-01-01", "0001-01-01", "0001-12-31 23:00 BC"]
    instants += ["0044-03-15 BC", "2400-02-29 23:00", "9999-12-31 23:00", "20000-01-01", "infinity"]
    for text in instants:
        at = f"('{text}'::timestamp AT TIME ZONE 'UTC')"
        forms = [at, f"ARRAY[{at}, NULL]", f"tstzrange({at}, NULL)"]
        printed = sa.text(f"SELECT {', '.join(form + '::text' for form in forms)}")

        assert database.rows(sa.text(f"SELECT {', '.join(forms)}")) == (
            database.in_utc().rows(printed)
        )


@only_postgres
@pytest.mark.parametrize(
    ("zone", "local"),
    [
        (WEST, "05:00"),
        ("Asia/Kathmandu", "17:45"),
        ("CET", "14:00"),
        ("EST", "07:00"),
        ("UTC+3", "09:00"),
        ("+05:45", "06:15"),
        ("<+0545>-5:45", "17:45"),
        ("-7", "05:00"),
        ("AAA5BBB", "08:00"),
        ("CET-1CEST,M3.5.0,M10.5.0/3", "14:00"),
    ],
)
def test_a_time_is_read_and_written_in_the_zone_of_its_database(database, zone, local):
    configure(database, TimeZone=zone)
    time = times(database, "at timestamp DEFAULT now()", f"2026-07-05 {local}")

    assert_is_noon(database, time)
    assert time.write(NOON) == f"2026-07-05 {local}:00"


@only_postgres
def test_the_servers_localtime_is_used_only_if_its_offset_is_fixed(database):
    if not database.rows(sa.text("SELECT 1 FROM pg_timezone_names WHERE name = 'localtime'")):
        pytest.skip("this PostgreSQL has no localtime")
    configure(database, TimeZone="localtime")
    local = database.value(sa.text("SELECT timestamptz '2026-07-05 12:00Z'::timestamp"))
    time = times(database, "at timestamp DEFAULT now()", local)

    if time.zone == "localtime":
        with pytest.raises(UnknownZone, match="time_zone"):
            is_before(database, time, NOON)
    else:
        assert_is_noon(database, time)


@only_postgres
@pytest.mark.parametrize(
    ("zone", "columns", "rival"),
    [
        (EAST, "at timestamp", "UTC"),
        (EAST, "at date", "UTC"),
        (EAST, "at text", "UTC"),
        ("Europe/London", "at timestamp", "UTC"),
        (EAST, "at timestamp DEFAULT '2001-01-01', made timestamp DEFAULT now()", "UTC"),
        (EAST, "at timestamp(3) DEFAULT now()); CREATE TABLE _prisma_migrations (", "UTC"),
        ("UTC", f"at timestamp, made timestamp DEFAULT timezone('{WEST}', now())", WEST),
    ],
)
def test_nothing_is_old_by_a_guess_that_may_be_early(database, zone, columns, rival):
    configure(database, TimeZone=zone)
    time = times(database, columns, "2026-07-05")

    with pytest.raises(UnknownZone, match=f'`time_zone` to "{zone}" or to "{rival}"'):
        is_before(database, time, NOON)


@only_postgres
@pytest.mark.parametrize(
    ("zone", "columns", "value"),
    [
        (WEST, "at timestamp", "2026-07-05 05:00"),
        (WEST, "at text", "2026-07-05 05:00"),
        (WEST, "at timestamp DEFAULT (now() AT TIME ZONE 'utc')", "2026-07-05 12:00"),
        (EAST, "at timestamp DEFAULT timezone('utc', now())", "2026-07-05 12:00"),
        (EAST, "at timestamp DEFAULT localtimestamp + interval '1 day'", "2026-07-05 21:00"),
        (EAST, "at text", "2026-07-05T17:41:16+05:41:16"),
    ],
)
def test_a_zone_that_is_shown_or_can_only_be_late_is_taken(database, zone, columns, value):
    configure(database, TimeZone=zone)

    assert_is_noon(database, times(database, columns, value))


@pytest.mark.parametrize("url", ["sqlite"], indirect=True)
def test_sqlite_is_in_utc_unless_the_table_speaks_of_localtime(database):
    columns = "at text, made text DEFAULT (datetime('now', 'LocalTime'))"
    time = times(database, columns, "2026-07-05T12:00:00Z")
    assert_is_noon(database, time)

    execute(database, "UPDATE t SET at = '2026-07-05 12:00:00'")
    with pytest.raises(UnknownZone, match="in UTC or in localtime"):
        is_before(database, time, NOON)

    execute(database, "DROP TABLE t")
    assert_is_noon(database, times(database, "at text", "2026-07-05 12:00:00"))


@only_postgres
@pytest.mark.parametrize(
    ("scope", "zone", "writes", "doubted"),
    [
        ("IN DATABASE {here}", WEST, False, True),
        ("", WEST.lower(), True, True),
        ("", "-7", True, True),
        ("", WEST, False, False),
        ("", "utc", True, False),
        ("IN DATABASE template1", WEST, True, False),
    ],
)
def test_the_zone_of_another_role_casts_doubt(database, scope, zone, writes, doubted):
    configure(database, TimeZone="UTC")
    here = database.value(sa.text("SELECT current_database()"))
    role = f"app_{here}"
    execute(
        database,
        "CREATE TABLE t (at timestamp DEFAULT now())",
        f"CREATE ROLE {role} LOGIN",
        f"GRANT {'INSERT' if writes else 'SELECT'} ON t TO {role}",
        f"ALTER ROLE {role} {scope.format(here=here)} SET timezone = '{zone}'",
    )

    doubt = Table(database.table_info("t", None), TableSettings()).time("at").doubt

    assert ("`time_zone`" in (doubt or "")) == doubted
