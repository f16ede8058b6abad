"""Archives open whole in every later release. A fixture is as its version first wrote it."""

import shutil
from pathlib import Path

import pytest

from tests.jobs.retention.archiving import configure, counts, restore

FIXTURES = Path(__file__).parents[2] / "fixtures"
TABLES = """
create table exports(id int primary key, at timestamptz, body oid);
create table exports_eu(primary key (id)) inherits (exports);
create table parts(id int primary key, e int, pages oid[]);
create table parts_eu(primary key (id)) inherits (parts)"""


@pytest.mark.layouts("postgres-shared")
def test_version_2(platform):
    db = platform.create_database("site")
    db.execute(TABLES)
    shutil.copytree(FIXTURES / "sweeper_archive_2", platform.root / "lake", dirs_exist_ok=True)
    configure(platform, database=db.url, children=[{"table": "parts", "on": {"e": "id"}}])

    assert platform.sweeper("archive", "verify", "old").code == 0
    assert counts(restore(platform)) == {"restored": 2}

    assert db.execute("select id, body from only exports") == [(1, None)]
    assert db.execute("select id, body, lo_get(body) from exports_eu") == [(2, 9001, b"\0\xff")]
    assert db.execute("select pages, lo_get(pages[1]) from parts_eu") == [([9002, 7], b"page")]


TABLES_3 = [
    "create table exports(id int primary key, at text, previous int references exports)",
    "create table parts(id int primary key, e int references exports on delete cascade,"
    " also int references exports on delete cascade)",
    "create table likes(id int primary key, e int references exports)",
]


def test_version_3(platform):
    db = platform.create_database("site")
    for statement in [*TABLES_3, "insert into likes values (1, null)"]:
        db.execute(statement)
    shutil.copytree(FIXTURES / "sweeper_archive_3", platform.root / "lake", dirs_exist_ok=True)
    configure(platform, database=db.url, cascade=True, unlink=["likes"])

    assert platform.sweeper("archive", "verify", "old").code == 0
    assert counts(restore(platform)) == {"restored": 3}

    assert db.execute("select id, previous from exports order by 1") == [(1, 2), (2, 1), (3, None)]
    assert db.execute("select e, count(*) from parts group by e order by e") == [(1, 1), (3, 20)]
    assert db.execute("select * from likes") == [(1, 3)]
