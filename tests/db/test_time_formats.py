"""Numbers in each `time_format`, and Go's default text."""

from datetime import UTC, datetime, timedelta

import pytest
import sqlalchemy as sa

from sweeper.db import samples, times, unreadable
from tests.db.test_times import NOON, SECOND, TICK, column, count

AT_NOON = {
    "epoch_ns": 1767614400000000000,
    "dotnet_ticks": 639032112000000000,
    "julian_day": 2461046,
    "apple_s": 789307200,
    "webkit_us": 13412088000000000,
}
GO_NOONS = [
    "2026-01-05 12:00:00 +0000 UTC",
    "2026-01-05 05:00:00.000000999 -0700 PDT m=+0.490000001",
    "2026-01-05 15:30:00 +0330 +0330 m=-84.123456789",
    "2026-01-06 02:00:00 +1400 +14",
    "2026-01-05 20:00:00 +0800 UTC+8",
]


def add(database, time, *values):
    database.change(sa.insert(time.stored.table), [{"at": value} for value in values])


def drop(database):
    database.change(sa.text("DROP TABLE t"))


def test_each_format_is_exact_at_the_cutoff_and_is_written_as_it_is_read(database):
    for time_format, noon in AT_NOON.items():
        for declared, held in [("bigint", int), ("numeric", int), ("text", str)]:
            time = column(database, declared, [], time_format=time_format)
            add(database, time, *map(held, [noon - 1, noon, 0, -1]))

            assert count(database, time, time.before(NOON)) == 1, (time_format, declared)
            assert count(database, time, time.before(NOON + TICK)) == 2
            assert count(database, time, time.before(NOON.replace(year=1500))) == 0
            assert count(database, time, time.unreadable) == 2
            assert time.read_instant(database.value(sa.select(sa.func.max(time.instant)))) == NOON
            assert time.read(held(noon)) == time.read(time.write(NOON, held(noon))) == NOON
            drop(database)


def test_a_julian_day_is_the_millisecond_that_it_was_written_for(database):
    time = column(database, "float8", [], time_format="julian_day")
    moments = [NOON + timedelta(milliseconds=1001 * n) for n in range(20)]
    add(database, time, *map(time.write, moments))

    rows = database.rows(sa.select(time.stored, time.instant).order_by(time.stored))
    assert [time.read(stored) for stored, _ in rows] == moments
    assert [time.read_instant(instant) for _, instant in rows] == moments
    assert [count(database, time, time.before(at)) for at in moments] == list(range(20))


def test_each_format_can_use_an_index(database):
    for time_format in AT_NOON:
        time = column(database, "float8", [], time_format=time_format)
        database.change(sa.text("CREATE INDEX by_time ON t (at)"))
        with database.transaction(write=False) as db:
            query = sa.select(time.stored).where(time.before(NOON)).compile(db)
            if database.url.dialect == "sqlite":
                values = tuple(query.params[name] for name in query.positiontup)
                plan = db.exec_driver_sql(f"EXPLAIN QUERY PLAN {query}", values).all()
            else:
                db.exec_driver_sql("SET LOCAL enable_seqscan = off")
                plan = db.exec_driver_sql(f"EXPLAIN {query}", query.params).all()
        assert "SEARCH" in str(plan) or "Index Cond" in str(plan), time_format
        drop(database)


def test_gos_text_is_read_by_its_offset(database):
    spoilt = ["0001-01-01 00:00:00 +0000 UTC", "2020-01-05 12:00:00 PDT", f"{GO_NOONS[0]} or so"]
    time = column(database, "text", GO_NOONS + spoilt)

    assert set(map(time.read, GO_NOONS)) == {NOON}
    assert count(database, time, time.before(NOON)) == 0
    assert count(database, time, time.before(NOON + TICK)) == len(GO_NOONS)
    assert count(database, time, time.unreadable) == len(spoilt)
    assert time.write(NOON + SECOND, GO_NOONS[1]) == "2026-01-05 05:00:01.000000000 -0700 PDT"
    assert {time.read(time.write(NOON, like)) for like in GO_NOONS} == {NOON}


@pytest.mark.parametrize("time_format", times.SCALES)
def test_the_guess_is_the_format_that_wrote_the_number(time_format):
    for days in (-365, 0, 3650):
        moment = datetime.now(UTC) - timedelta(days=days)
        number = int(times.SCALES[time_format].number((moment - times.EPOCH) // TICK))

        assert samples.time_format([number]) == time_format
        assert f'time_format = "{time_format}"' in unreadable.describe([number])
