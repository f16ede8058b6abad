from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
import sqlalchemy as sa

from sweeper.config.settings import TableSettings
from sweeper.db import sql, times
from sweeper.db.table import Table
from sweeper.errors import SweeperError

NOON = datetime(2026, 1, 5, 12, tzinfo=UTC)
SECOND = timedelta(seconds=1)
SPELLINGS_OF_NOON = [
    "2026-01-05T12:00:00Z",
    "2026-01-05T12:00:00.000000000Z",
    "2026-01-05 12:00:00+00",
    "2026-01-05 12:00:00 UTC",
    "2026-01-06T02:00:00+14:00",
    "2026-01-05T00:00-1200",
    "2026-01-05 17:30:00 +05:30",
    "2026-01-05 13:00",  # in Berlin
    "2026-01-05T13:00:00",
]
UNREADABLE = [
    None,
    "",
    "yesterday",
    "05/01/2020",
    "2020-02-30",
    "2021-02-29",
    "1900-02-29",
    "2020-01-05T24:00",
    "2020-01-05T10:00+25:00",
    "2020-01-05\n",
    "0001-01-01T00:00:00Z",
    "-infinity",
    "0",
    "1600000000",
]


def column(database, declared, values, **settings):
    database.write(lambda c: sql.execute(c, f"CREATE TABLE t (at {declared})"))
    table = Table(database.shape("t", None), TableSettings(**settings))
    for value in values:
        database.change(sa.insert(table.sql).values({table["at"]: value}))
    return table.time("at")


def count(database, time, condition):
    return len(database.rows(sa.select(time.stored).where(condition)))


def assert_all_are_noon(database, time, expected):
    assert count(database, time, time.before(NOON)) == 0
    assert count(database, time, time.before(NOON + SECOND)) == expected
    assert {time.read(value) for (value,) in database.rows(sa.select(time.stored))} == {NOON}
    assert time.read_instant(database.value(sa.select(sa.func.min(time.instant)))) == NOON


def test_every_spelling_of_an_instant_compares_as_that_instant(database):
    time = column(database, "text", SPELLINGS_OF_NOON, time_zone=ZoneInfo("Europe/Berlin"))

    assert_all_are_noon(database, time, len(SPELLINGS_OF_NOON))


@pytest.mark.parametrize(
    ("declared", "value", "settings"),
    [
        ("timestamptz", "2026-01-05 12:00:00+00", {"time_zone": ZoneInfo("Asia/Tokyo")}),
        ("timestamp", "2026-01-05 21:00:00", {"time_zone": ZoneInfo("Asia/Tokyo")}),
        ("date", "2026-01-06", {"time_zone": ZoneInfo("Etc/GMT-12")}),
        ("bigint", 1767614400, {"time_format": "epoch_s"}),
        ("bigint", 1767614400000, {"time_format": "epoch_ms"}),
        ("bigint", 1767614400000000, {"time_format": "epoch_us"}),
        ("double precision", 1767614400.0, {"time_format": "epoch_s"}),
        ("text", "1767614400", {"time_format": "epoch_s"}),
    ],
)
def test_each_type_is_read_compared_and_written_as_it_is_held(database, declared, value, settings):
    time = column(database, declared, [value], **settings)
    database.change(sa.insert(time.stored.table).values({time.stored: time.write(NOON, value)}))

    assert_all_are_noon(database, time, 2)


def test_what_cannot_be_read_is_never_old(database):
    time = column(database, "text", UNREADABLE)

    assert count(database, time, time.before(NOON)) == 0
    assert count(database, time, time.unreadable) == len(UNREADABLE)


def test_seconds_taken_for_milliseconds_are_unreadable_rather_than_ancient(database):
    time = column(database, "bigint", [1767614400, 0], time_format="epoch_ms")

    assert count(database, time, time.before(NOON)) == 0
    assert count(database, time, time.unreadable) == 2


@pytest.mark.parametrize("url", ["sqlite"], indirect=True)
@pytest.mark.parametrize("declared", ["", "DATETIME", "INTEGER", "TEXT"])
def test_one_sqlite_column_may_mix_encodings(database, declared):
    old, young = [1600000000, "2020-01-05 23:00"], [4102444800, "2026-01-05 23:00", b"2020-01-05"]
    time = column(database, declared, old + young, time_format="epoch_s")

    found = database.rows(sa.select(time.stored).where(time.before(NOON)))

    assert sorted(str(value) for (value,) in found) == sorted(map(str, old))


@pytest.mark.parametrize(
    ("local", "later"),
    [("2025-10-26 02:30", "2025-10-26T01:30Z"), ("2025-03-30 02:30", "2025-03-30T01:30Z")],
)
def test_a_time_that_a_clock_change_blurs_is_read_as_the_later_one(database, local, later):
    time = column(database, "text", [local], time_zone=ZoneInfo("Europe/Berlin"))
    in_sql = time.read_instant(database.value(sa.select(time.instant)))

    assert in_sql == times.read(local, None, "Europe/Berlin") == datetime.fromisoformat(later)


def test_a_number_is_not_written_by_guesswork(database):
    with pytest.raises(SweeperError, match="time_format"):
        column(database, "bigint", []).write(NOON)
