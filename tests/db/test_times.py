from datetime import UTC, datetime, timedelta
from itertools import cycle
from random import Random
from zoneinfo import ZoneInfo

import hypothesis
import pytest
import sqlalchemy as sa
from hypothesis import given
from hypothesis import strategies as st

from sweeper.config.fleet import TableSettings
from sweeper.db import dialects, sql, times
from sweeper.db.table import Table
from sweeper.db.table_info import Column
from sweeper.errors import SweeperError
from sweeper.plain import instant

NOON = datetime(2026, 1, 5, 12, tzinfo=UTC)
SECOND = timedelta(seconds=1)
TICK = timedelta(microseconds=1)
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
    table = Table(database.table_info("t", None), TableSettings(**settings))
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
def test_a_time_made_ambiguous_by_a_clock_change_is_read_as_the_later_one(database, local, later):
    time = column(database, "text", [local], time_zone=ZoneInfo("Europe/Berlin"))
    in_sql = time.read_instant(database.value(sa.select(time.instant)))

    assert in_sql == times.read(local, None, "Europe/Berlin") == datetime.fromisoformat(later)


def test_writing_a_time_as_a_number_needs_a_time_format(database):
    with pytest.raises(SweeperError, match="time_format"):
        column(database, "bigint", []).write(NOON)


@pytest.mark.parametrize("url", ["sqlite"], indirect=True)
def test_text_that_is_not_utf8_is_unreadable_and_spares_the_other_rows(database):
    time = column(database, "text", ["2020-01-05"])
    database.change(sa.text("INSERT INTO t VALUES (CAST(x'3230ff' AS text))"))

    assert count(database, time, time.before(NOON)) == 1
    assert count(database, time, time.unreadable) == 1


def test_a_time_is_written_in_the_form_of_those_beside_it(database):
    time = column(database, "text", [], time_zone=ZoneInfo("Asia/Tokyo"), time_format="epoch_ms")
    forms = {
        "2020-07-01T01:02:03.456Z": "2026-01-05T12:00:07.123Z",
        "2020-07-01 01:02:03+00:00": "2026-01-05 12:00:07+00:00",
        "2020-07-01 01:02:03.000000001 UTC": "2026-01-05 12:00:07.123456000 UTC",
        "2020-07-01T01:02-0530": "2026-01-05T06:30-0530",
        "2020-07-01 01:02:03.000001": "2026-01-05 21:00:07.123456",
        "2020-07-01 01:02:03": "2026-01-05 21:00:07",
        "2020-07-01": "2026-01-05",
        "1600000000000": "1767614407123",
        1600000000000: 1767614407123,
    }

    assert {like: time.write(NOON + 7.123456 * SECOND, like) for like in forms} == forms


def test_a_comparison_uses_the_index(database):
    epochs = {"time_format": "epoch_s"}
    in_utc = {"time_zone": ZoneInfo("UTC")}
    cases = [("timestamptz", {}), ("timestamp", in_utc), ("date", in_utc)]
    cases += [("integer", epochs), ("bigint", epochs), ("numeric", epochs), ("float8", epochs)]
    sqlite = database.url.dialect == "sqlite"
    for declared, settings in cases + ([("text", {}), ("", epochs)] if sqlite else []):
        time = column(database, f"{declared}, other text", [], **settings)
        query = sa.select(sa.text("other")).where(time.before(NOON))
        with database.transaction(write=True) as connection:
            sql.execute(connection, "CREATE INDEX by_time ON t (at)")
            plan = explain(connection, query)
            sql.execute(connection, "DROP TABLE t")

        assert ("SEARCH t USING INDEX by_time" if sqlite else "Index Cond") in plan, declared


def explain(connection, query):
    """The plan of the statement as it is really sent, bound values and all."""
    prefix = "EXPLAIN QUERY PLAN "
    if connection.dialect.name == "postgresql":
        sql.execute(connection, "SET LOCAL enable_seqscan = off")  # the table is tiny
        prefix = "EXPLAIN "
    compiled = query.compile(connection)
    values = compiled.params
    if compiled.positional:
        values = tuple(values[name] for name in compiled.positiontup)
    return str(connection.exec_driver_sql(prefix + str(compiled), values).all())


def random_moment(random):
    """Often within hours of a change of the clocks, in Europe, America or Australia."""
    change = random.choice(["2025-03-30T01", "2025-10-26T01", "2025-11-02T06", "2025-04-05T15"])
    spread = random.choice([3 * 3600, 3 * 3600, 10**7, 9 * 10**8])
    offset = timedelta(seconds=random.uniform(-spread, spread))
    return datetime.fromisoformat(f"{change}:00Z") + offset


def random_spelling(random, zone, per_second):
    moment = random_moment(random)
    if random.random() < 0.25:
        count = moment.timestamp() * per_second * random.choice([1, 1, 1, 50, 1000, 0.001])
        return random.choice([int(count), count, f"{count:.0f}", f"{count:.9f}"])
    suffix = random.choice(["", "", "", "Z", " UTC", "+00", "-0930", "+14:00", " -12:00"])
    digits = moment.astimezone(zone).isoformat(random.choice("T "), "microseconds")[:26] + "987"
    text = digits[: random.choice([10, 16, 19, 21, 23, 26, 27, 29])] + suffix
    if random.random() < 0.3:  # spoilt, or changed into another time
        at = random.randrange(len(text))
        text = text[:at] + random.choice(["", *"0123456789:-+. TZ"]) + text[at + 1 :]
    return text


def assert_sql_agrees_with_python(database, declared, values, random, **settings):
    time = column(database, declared, [], **settings)
    database.change(sa.insert(time.stored.table), [{"at": value} for value in values])
    rows = database.rows(sa.select(time.stored, time.instant))
    read = {stored: time.read(stored) for stored, _ in rows}

    assert {stored: time.read_instant(instant) for stored, instant in rows} == read, settings
    unreadable = database.rows(sa.select(time.stored).where(time.unreadable))
    assert {row[0] for row in unreadable} == {stored for stored in read if not read[stored]}
    moments = [moment for moment in read.values() if moment]
    assert len(moments) > len(read) / 3
    for cutoff in [m + step for m in random.sample(moments, 3) for step in (0 * TICK, TICK)]:
        old = {row[0] for row in database.rows(sa.select(time.stored).where(time.before(cutoff)))}
        assert old == {stored for stored, moment in read.items() if moment and moment < cutoff}
        quickly = time.before(cutoff, if_readable=True) & ~time.unreadable
        assert {row[0] for row in database.rows(sa.select(time.stored).where(quickly))} == old
    database.change(sa.text("DROP TABLE t"))


@pytest.mark.parametrize("url", ["sqlite"], indirect=True)
@pytest.mark.parametrize("declared", ["", "TEXT COLLATE NOCASE", "DATETIME"])
def test_sqlites_fast_path_accepts_no_time_that_python_cannot_read(database, declared):
    endings = ["", "Z", ".999", ".120Z", "+00:00", ".999999", ".000001Z", ".123456+00:00"]
    starts = ["2020-02-29T23:59:59", "1000-01-01 00:00:00", "1900-02-28 20:00:00"]
    values = [
        text[:at] + other + text[at + 1 :]
        for text in (start + ending for start in starts for ending in endings)
        for at in range(len(text) + 1)
        for other in ["", *"0123469:-+. TtZzé\0"]
    ]
    time = column(database, declared, [], time_zone=ZoneInfo("America/Adak"))
    blobs = [start.encode() for start in starts]
    database.change(sa.insert(time.stored.table), [{"at": value} for value in values + blobs])

    for stored, unreadable, old in database.rows(
        sa.select(time.stored, time.unreadable, time.before(NOON))
    ):
        moment = time.read(stored)
        assert (unreadable, bool(old)) == (not moment, bool(moment and moment < NOON)), stored


def test_python_and_the_database_agree_on_every_time(database):
    random = Random(4)
    zones = ["UTC", "CET", "EET", "Europe/Dublin", "America/New_York", "Australia/Lord_Howe"]
    units = cycle([("epoch_s", 1), ("epoch_ms", 10**3), ("epoch_us", 10**6)])
    for zone, (time_format, per_second) in zip(map(ZoneInfo, zones), units, strict=False):
        spellings = [random_spelling(random, zone, per_second) for _ in range(300)]
        moments = [random_moment(random).astimezone(zone) for _ in range(50)]
        columns = {
            "text": list(map(str, spellings)),
            "timestamptz": [moment.isoformat() for moment in moments],
            "timestamp": [moment.isoformat(" ")[:19] for moment in moments],
            "date": [moment.date().isoformat() for moment in moments],
            "bigint": [int(moment.timestamp() * per_second) for moment in moments],
            "float8": [moment.timestamp() * per_second for moment in moments],
        }
        if database.url.dialect == "sqlite":
            columns |= {"": spellings, "DATETIME": spellings}
        for declared, values in columns.items():
            settings = {"time_zone": zone, "time_format": time_format}
            assert_sql_agrees_with_python(database, declared, values, random, **settings)


def test_a_respelt_time_is_the_time_that_is_read():
    time = dialects.named("sqlite").time_column(sa.null(), None, None, "Europe/Berlin")
    in_utc = [
        f"{day}{clock}{fraction}{zone}"
        for day in ("2024-02-29T", "2023-02-29T", "9999-12-31 ", "0999-01-01 ")
        for clock in ("23:59:59", "24:00:00", "00:00:60", "12:00")
        for fraction in ("", ".", ".5", ".05", ".999", ".9999", ".999999999", ".9999999999")
        for zone in ("Z", "+00", "+00:00", "+00:30", "Z\n")
    ]
    for value in [*SPELLINGS_OF_NOON, *UNREADABLE, *in_utc]:
        moment = time.read(value)
        assert time.text(value) == (moment and instant(moment)), value


MOMENTS = st.timedeltas(timedelta(days=-45 * 365), timedelta(days=175 * 365)).map(NOON.__add__)
ZONES = ["UTC", "CET", "Europe/Dublin", "America/St_Johns", "Australia/Lord_Howe", "Asia/Kathmandu"]


@st.composite
def iso_texts(draw):
    """A time in one of the forms that are read. Half of them have one character changed."""
    moment = draw(MOMENTS)
    digits = (
        moment.replace(tzinfo=None).isoformat(draw(st.sampled_from("T ")), "microseconds") + "987"
    )
    text = digits[: draw(st.sampled_from([10, 16, 19, 21, 23, 26, 29]))]
    text += draw(st.sampled_from(["", "", "Z", " UTC", "+00", "-0930", "+14:00", " -12:00"]))
    if draw(st.booleans()):
        at = draw(st.integers(4, len(text)))  # zone databases differ on the distant past
        text = text[:at] + draw(st.sampled_from(["", *"0123469:-+. TZé"])) + text[at + 1 :]
    return text


numbers = st.one_of(st.integers(0, 10**18), st.integers(10**8, 10**11), st.floats(0, 1e18))


@hypothesis.settings(max_examples=30)
@given(
    values=st.lists(st.one_of(iso_texts(), numbers.map(str)), min_size=10, max_size=30),
    zone=st.sampled_from(ZONES).map(ZoneInfo),
    time_format=st.sampled_from([None, "epoch_s", "epoch_ms", "epoch_us"]),
    cutoff=MOMENTS,
)
def test_sql_and_python_read_any_text_alike(database, values, zone, time_format, cutoff):
    database.change(sa.text("DROP TABLE IF EXISTS t"))
    time = column(database, "text", [], time_zone=zone, time_format=time_format)
    database.change(sa.insert(time.stored.table), [{"at": value} for value in values])

    query = sa.select(time.stored, time.instant, time.unreadable, time.before(cutoff))
    for stored, in_sql, unreadable, old in database.rows(query):
        moment = time.read(stored)
        assert (time.read_instant(in_sql), unreadable) == (moment, moment is None), stored
        assert bool(old) == (moment is not None and moment < cutoff), stored


@given(
    moment=MOMENTS,
    like=iso_texts(),
)
def test_a_time_is_never_written_as_a_later_one(moment, like):
    text = Column("at", "text", "text", nullable=True)
    time = dialects.named("sqlite").time_column(sa.null(), text, None, "UTC")

    assert moment - timedelta(days=1) < time.read(time.write(moment, like)) <= moment
