"""Where SQLite reads a statement otherwise than its author would."""

import pytest

from tests.jobs.retention.archiving import OLD, Site, configure, restore, sweep

pytestmark = pytest.mark.layouts("sqlite-files")


@pytest.mark.parametrize("key", ["where", "age_sql"])
def test_a_misspelt_name_in_double_quotes_is_no_string(platform, key):
    misspelt = {"where": {"where": '"w" IS NOT 1'}, "age_sql": {"age_sql": 'min(at, "w")'}}[key]
    site = Site(platform, age_column="at" if key == "where" else None, **misspelt)

    assert "no such column: w" in platform.run("old").reason
    assert (site.ids(), platform.sweeper("doctor").code) == ([1, 2, 3, 4], 1)


def test_quotes_in_names_strings_and_comments_keep_their_meaning(platform):
    where = """"a""`b" IS NULL /* " */ AND "v" <> '"v1"' -- it's"""
    site = Site(platform, rows=1, columns=', "a""`b"', where=where)
    site.add(2, '"v1"')

    assert (sweep(platform), site.ids()) == (1, [2])


def test_a_misspelt_name_in_a_query_is_no_string_either(platform):
    Site(platform, holds={"sql": 'SELECT 1 FROM exports WHERE "w" = 1'})

    assert "no such column: w" in platform.sweeper("doctor").stdout


@pytest.mark.parametrize(
    ("parent", "child", "parents", "left"),
    [("", "COLLATE NOCASE", ["ab", "AB"], [(2, "AB")]), ("COLLATE NOCASE", "", ["ab"], [])],
)
def test_children_are_matched_by_their_parents_collation(platform, parent, child, parents, left):
    db = platform.create_database("site")
    db.execute(f"CREATE TABLE exports (id text {parent} PRIMARY KEY, at text)")
    db.execute(f"CREATE TABLE parts (n integer, e text {child} REFERENCES exports)")
    db.insert("exports", *({"id": id, "at": OLD if id == "ab" else "2999-01-01"} for id in parents))
    db.execute("INSERT INTO parts VALUES (1, 'ab'), (2, 'AB')")
    configure(platform, database=db.url, children=["parts"])

    assert (sweep(platform), db.execute("SELECT * FROM parts")) == (1, left)
    assert restore(platform).code == 0
    assert db.execute("SELECT n FROM parts ORDER BY n") == [(1,), (2,)]


@pytest.mark.parametrize("archive", ["lake", None])
def test_null_in_a_primary_key_loses_no_child_and_no_count(platform, archive):
    db = platform.create_database("site")
    db.execute("CREATE TABLE exports (id text PRIMARY KEY, at text)")
    db.execute("CREATE TABLE parts (e text REFERENCES exports, lang text, PRIMARY KEY (e, lang))")
    db.insert("exports", {"id": "a", "at": OLD}, {"id": None, "at": OLD})
    db.execute("INSERT INTO parts VALUES ('a', 'en'), ('a', NULL)")
    configure(platform, database=db.url, children=["parts"], archive=archive)

    report = platform.run("old").report

    assert (report["children_deleted"], report["kept"], report["backlog"]) == (
        2,
        {"null_key": 1},
        0,
    )
