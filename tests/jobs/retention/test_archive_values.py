"""Every value comes back exactly."""

import random
import sqlite3
import struct
import tracemalloc
from contextlib import closing

import pytest

from sweeper_jobs.retention import archiving
from tests.jobs.retention.archiving import OLD, Site, configure, counts, objects, restore, sweep

TEXTS = ["", " ", "NULL", "é\u2028😀", "a\r\nb", "%s ? :x '\"\\", '{"hex":"00"}', "007", "1e3"]
POSTGRES = {
    "numeric": ["NaN", "1.10", "0." + "123456789" * 9, "-1e40"],
    "bigint": [str(2**63 - 1), str(-(2**63)), str(2**53 + 1)],
    "float8": ["NaN", "Infinity", "-Infinity", "-0", "5e-324", "0.30000000000000004"],
    "real": ["3.4028235e38", "1.0000001"],
    "bytea": ["", "\\x00ff"],
    "text": TEXTS,
    "char(3)": ["", "a"],
    "boolean": ["t", "f"],
    "json": ['{"a": 1,  "a":1.10}', "null", "1e999"],
    "jsonb": ['{"n": 0.12345678901234567890123}', "null", '""'],
    "int[]": ["{}", "{{1,2},{NULL,4}}", "[0:1]={1,2}"],
    "text[]": ['{"",NULL,"NULL"}'],
    "bytea[]": ['{"\\\\x00"}'],
    "numrange": ["empty", "[1.10,)"],
    "tstzrange": ["[2020-01-02 03:04+05,infinity)"],
    "mood": ["sad", ""],
    "pair": ['(1,"")', "(,)"],
    "interval": ["1 mon -1 day 00:00:00.000001", "-1 day -02:00", "25:00"],
    "timestamptz": ["infinity", "2021-10-31 02:30:00.000001+02", "0044-03-15 12:00+00 BC"],
    "timestamp": ["-infinity", "12345-01-02 03:04"],
    "date": ["2020-01-02"],
    "timetz": ["24:00+05:45"],
    "uuid": ["a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"],
    "varbit": ["", "0101"],
    "inet": ["::1/64"],
}


@pytest.mark.layouts("postgres-shared")
def test_postgresql_types_under_unusual_defaults(platform):
    rng, db = random.Random(5), platform.create_database("site")
    db.execute("create type mood as enum ('sad', ''); create type pair as (a int, b text)")
    columns = ", ".join(f"c{n} {type_}" for n, type_ in enumerate(POSTGRES))
    db.execute(
        "create table exports(id bigint generated always as identity primary key,"
        f' twice bigint generated always as (id * 2) stored, "a%b" int, at timestamptz, {columns})'
    )
    marks = ", ".join(f"cast(:c{n} as {type_})" for n, type_ in enumerate(POSTGRES))
    for _ in range(60):
        row = {f"c{n}": rng.choice([None, *some]) for n, some in enumerate(POSTGRES.values())}
        db.execute(f"insert into exports values(default, default, 1, :at, {marks})", at=OLD, **row)
    dump = "select cast(t as text) from exports t order by id"
    before = db.execute(dump)  # this connection stays open, and so keeps its settings
    for odd in ("extra_float_digits=-3", "datestyle='SQL,DMY'", "intervalstyle=sql_standard"):
        db.execute(f'alter database "{db.engine.url.database}" set {odd}')
    configure(platform, database=db.url)

    assert sweep(platform) == 60
    assert counts(restore(platform)) == {"restored": 60}
    assert db.execute(dump) == before
    assert counts(restore(platform)) == {"present": 60}

    other = platform.create_database("other")
    for url in (other.url, f"sqlite:///{platform.root}/copy.db"):
        assert counts(restore(platform, "--all", "--into", url)) == {"restored": 60}
        assert counts(restore(platform, "--all", "--into", url)) == {"present": 60}
    assert other.execute(dump) == before


@pytest.mark.layouts("sqlite-files")
def test_sqlite_keeps_each_value_and_its_type(platform):
    rng, db = random.Random(5), platform.create_database("site")
    db.execute(
        "create table exports(id blob primary key, at, a, b text, c integer, d real, e numeric,"
        " raw text, g as (typeof(a)))"
    )

    def value():
        edges = [None, b"", 1, 1.0, -0.0, 2**63 - 1, -(2**63), float("inf"), float("-inf"), "a\0b"]
        drawn = [rng.randbytes(5), struct.unpack("d", rng.randbytes(8))[0], rng.getrandbits(63)]
        return rng.choice([*edges, *drawn * 3, *TEXTS])

    def dump(path):
        with closing(sqlite3.connect(path)) as raw:
            raw.text_factory = lambda data: ("text", data)
            return repr(raw.execute("select * from exports order by id").fetchall())

    with closing(sqlite3.connect(db.path)) as raw, raw:
        rows = [
            (rng.randbytes(8), OLD, *(value() for _ in range(5)), rng.randbytes(3))
            for _ in range(300)
        ]
        raw.executemany("insert into exports values(?, ?, ?, ?, ?, ?, ?, cast(? as text))", rows)
    before, copy = dump(db.path), platform.root / "copy.db"
    configure(platform, database=db.url)

    assert sweep(platform) == 300
    assert counts(restore(platform)) == {"restored": 300}
    assert counts(restore(platform, "--all", "--into", f"sqlite:///{copy}")) == {"restored": 300}
    assert dump(db.path) == dump(copy) == before


@pytest.mark.slow
def test_wide_rows_are_not_held_all_at_once(platform, monkeypatch):
    monkeypatch.setattr(archiving, "_OBJECT_BYTES", 1 << 20)
    monkeypatch.setattr("sweeper.sinks.folder.CHUNK", 1 << 16)
    site = Site(platform, rows=1, batch_pause="1ms", max_share=1)
    assert sweep(platform) == 1  # imports are not what is measured
    site.sql(
        "with recursive n(i) as (select 2 union all select i + 1 from n where i < 1201)"
        " insert into exports select i, :at, :v from n",
        at=OLD,
        v="x" * 50_000,
    )
    tracemalloc.start()
    try:
        assert (sweep(platform), restore(platform).report["restored"]) == (1200, 1201)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 1200 * 50_000 / 2
    assert len(objects(platform)) > 10


@pytest.mark.layouts("postgres-shared")
def test_times_are_kept_in_utc_while_the_users_sql_runs_in_the_databases_zone(platform):
    db = platform.create_database("site")
    db.execute(
        "create table exports(id int, at timestamptz, primary key (id, at));"
        "create table parts(e int, at timestamptz, v text unique,"
        " foreign key (e, at) references exports);"
        "insert into exports values(1, '2020-01-01 20:00+00'), (2, '2020-01-01 10:00+00');"
        "insert into parts select id, at from exports;"
        f"alter database \"{db.engine.url.database}\" set timezone = 'Asia/Tokyo'"
    )
    configure(platform, database=db.url, children=["parts"], where="at::date = '2020-01-02'")

    assert sweep(platform) == 1
    assert counts(restore(platform, "--key", "at=2020-01-01 20:00:00+00")) == {"restored": 1}
    assert counts(restore(platform)) == {"present": 1}

    db.execute("insert into exports values(3, '2020-01-01 21:00+00')")
    assert sweep(platform) == 1
    assert db.execute("select id from exports order by id") == [(1,), (2,)]
