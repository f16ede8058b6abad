"""Whatever a table holds, it is the same after its rows are archived, deleted and restored."""

import itertools
import json
import sqlite3
from contextlib import closing

import psycopg
import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from tests.jobs.retention.archiving import OLD, configure, counts, restore

# An example is a whole table, since a pass costs far more than a row. Shrinking one would take
# minutes, and the failed comparison shows the value that changed.
few_tables = settings(
    max_examples=6, phases=[Phase.generate], suppress_health_check=list(HealthCheck)
)


def tables(columns):
    row = st.tuples(*(st.none() | values for values in columns))
    return st.lists(row, min_size=15, max_size=25)


BIGINTS = st.integers(-(2**63), 2**63 - 1)
SQLITE_VALUES = BIGINTS | st.floats() | st.text() | st.binary()
SQLITE_AFFINITIES = ["blob", "text", "integer", "real", "numeric"]

TEXTS = st.text(st.characters(codec="utf-8", exclude_characters="\0"))
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(-1e300, 1e300) | TEXTS,
    lambda inner: st.lists(inner) | st.dictionaries(TEXTS, inner),
    max_leaves=4,
).map(json.dumps)
POSTGRESQL_TYPES = {
    "bigint": BIGINTS,
    "numeric": st.decimals().filter(lambda number: not number.is_nan()),
    "float8": st.floats(),
    "real": st.floats(width=32),
    "boolean": st.booleans(),
    "text": TEXTS,
    "bytea": st.binary(),
    "json": JSON,
    "jsonb": JSON,
    "text[]": st.lists(st.none() | TEXTS, max_size=3),
    "date": st.dates(),
    "time": st.times(),
    "timestamp": st.datetimes(),
    "timestamptz": st.datetimes(),
    "interval": st.timedeltas().map(lambda span: span / 100),
    "uuid": st.uuids(),
    "inet": st.ip_addresses(),
}


def make_table(platform, types):
    site = platform.create_database("site")
    columns = ", ".join(f"c{n} {type_}" for n, type_ in enumerate(types))
    site.execute(f"create table exports(id integer primary key, at text, {columns})")
    configure(platform, database=site.url, max_share=1)
    return site


def check_round_trip(platform, dump):
    before = dump()
    run = platform.run("old")
    assert (run.code, run.report["deleted"], dump()) == (0, len(before), [])

    assert counts(restore(platform, "--run", run.id)) == {"restored": len(before)}
    assert dump() == before


@pytest.mark.layouts("sqlite-files")
def test_sqlite_values_of_every_type_come_back_from_columns_of_every_affinity(platform):
    site = make_table(platform, SQLITE_AFFINITIES)
    marks = ", ".join("?" for _ in SQLITE_AFFINITIES)

    @few_tables
    @given(tables([SQLITE_VALUES] * len(SQLITE_AFFINITIES)))
    def check(rows):
        with closing(sqlite3.connect(site.path, isolation_level=None)) as db:
            db.execute("delete from exports")
            numbered = [(next(ids), OLD, *row) for row in rows]
            db.executemany(f"insert into exports values(?, ?, {marks})", numbered)
            # By `repr`, 1 differs from 1.0, and 0.0 from -0.0.
            query = "select * from exports order by id"
            check_round_trip(platform, lambda: [repr(row) for row in db.execute(query)])

    ids = itertools.count()
    check()


@pytest.mark.layouts("postgres-shared")
def test_postgresql_values_of_every_common_type_come_back(platform):
    site = make_table(platform, POSTGRESQL_TYPES)
    marks = ", ".join(f"cast(%s as {type_})" for type_ in POSTGRESQL_TYPES)

    @few_tables
    @given(tables(POSTGRESQL_TYPES.values()))
    def check(rows):
        with psycopg.connect(site.url, autocommit=True) as db:
            db.execute("delete from exports")
            for row in rows:
                db.execute(f"insert into exports values(%s, %s, {marks})", (next(ids), OLD, *row))
            query = "select cast(t as text) from exports t order by id"
            check_round_trip(platform, lambda: db.execute(query).fetchall())

    ids = itertools.count()
    check()
