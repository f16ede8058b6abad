"""Retention on tables that others depend on: cascades, unlinking, chains, cycles and refusals."""

import re
import tomllib
import tracemalloc
from itertools import pairwise

import pytest

from sweeper_jobs.retention import archiving, referrers
from tests.jobs.retention.archiving import Site as Exports
from tests.jobs.retention.archiving import counts, objects, restore, versions
from tests.jobs.retention.test_retention import NEW, OLD, Site, postgres_only

CASCADE = "on delete cascade"


@pytest.fixture
def site(platform):
    return Site(platform)


def dump(site, *tables):
    return {table: sorted(site.db.execute(f"select * from {table}"), key=repr) for table in tables}


def series(count):
    return f"with recursive n(i) as (select 1 union all select i + 1 from n where i < {count})"


def add_chain(site, old, new=0, action="", ids="i"):
    """Each row refers to the one before. `ids` turns a row's place into its id."""
    before = ids.replace("i", "(i - 1)")
    site.make(
        f"create table t (id int primary key, at TIME, previous int references t {action})",
        "create index by_previous on t (previous)",
        f"{series(old + new)} insert into t select {ids},"
        f" cast(case when i > {old} then {NEW} else {OLD} end as TIME),"
        f" case when i > 1 then {before} end from n",
    )


def test_a_refusal_lists_every_table_in_the_way_and_its_config_passes(site):
    site.fill(2)
    site.make(
        f"create table parts (id int primary key, t int references t {CASCADE})",
        f"create table pages (part int references parts {CASCADE})",
        "create table likes (id int primary key, part int references parts on delete set null)",
        "insert into parts values (1, 1)",
        "insert into pages values (1), (1)",
        "insert into likes values (1, 1)",
    )
    before = dump(site, "t", "parts", "pages", "likes")

    reason = site.run("--dry-run").reason
    keys = tomllib.loads("\n".join(re.findall("`(.*?)`", reason)))
    plan, run = site.run("--dry-run", **keys), site.run(archive="lake", **keys)

    assert "remove rows of parts, pages and change rows of likes" in reason
    assert keys == {"cascade": True, "unlink": ["likes"]}
    eligible = {name: table["eligible"] for name, table in plan.report["tables"].items()}
    assert eligible == {"t": 2, "parts": 1, "pages": 2, "likes": 1}
    done = {name: (t["deleted"], t["unlinked"]) for name, t in run.report["tables"].items()}
    assert done == {"t": (2, 0), "parts": (1, 0), "pages": (2, 0), "likes": (0, 1)}
    assert site.db.execute("select * from likes") == [(1, None)]
    assert counts(restore(site.platform)) == {"restored": 2}
    assert dump(site, *before) == before


def test_the_guard_counts_rows_that_a_cascade_reaches_once(site):
    site.fill(1)
    site.make(
        f"create table a (id int primary key, t int references t {CASCADE})",
        f"create table b (t int references t {CASCADE}, a int references a {CASCADE})",
        "insert into a values (1, 1)",
        "insert into b values (1, 1), (1, 1), (null, 1)",
    )

    assert "5 is more than max_rows" in site.run(cascade=True, max_rows=4).reason
    assert site.run(cascade=True, max_rows=5).report["children_deleted"] == 4


def test_a_cascade_is_followed_twelve_tables_deep(site):
    site.fill(1)
    names = ["t", *(f"c{n}" for n in range(12))]
    for parent, child in pairwise(names):
        site.make(
            f"create table {child} (id int primary key, up int references {parent} {CASCADE})",
            f"insert into {child} values (1, 1)",
        )

    assert site.run(cascade=True, archive="lake").report["children_deleted"] == 12
    assert (counts(restore(site.platform)), site.left("c11")) == ({"restored": 1}, [1])


@postgres_only
def test_a_cascade_crosses_schemas_even_to_a_table_of_the_same_name(site):
    site.fill(2)
    site.make(
        "create schema other",
        f"create table other.t (id int primary key, t int references public.t {CASCADE})",
        "insert into other.t values (7, 1)",
    )

    run = site.run(cascade=True, archive="lake")

    assert {name: t["deleted"] for name, t in run.report["tables"].items()} == {
        "t": 2,
        "other.t": 1,
    }
    assert (counts(restore(site.platform)), site.left("other.t")) == ({"restored": 2}, [7])


def test_a_grandchild_with_no_key_is_declared_by_its_parent(site):
    site.fill(2)
    site.make(
        "create table shipments (id int primary key, t int references t)",
        "create table items (shipment text)",
        "insert into shipments values (5, 1), (6, null)",
        "insert into items values ('5'), ('6')",
    )
    items = {"table": "items", "parent": "shipments", "on": {"shipment": "id"}}

    assert "the parent of items" in site.run(children=[items]).reason
    assert site.run(children=[items, "shipments"], archive="lake").report["children_deleted"] == 2
    assert site.left("items") == ["6"]
    assert (counts(restore(site.platform)), site.left("items")) == ({"restored": 2}, ["5", "6"])


def test_a_restore_relinks_only_what_is_still_null_and_unlinking_spares_the_scope(site):
    site.make(
        "create table t (scope_id int, id int, at TIME, primary key (scope_id, id))",
        "create table notes (id int primary key, scope_id int, t int,"
        " foreign key (scope_id, t) references t)",
        f"insert into t values (9, 1, {OLD}), (9, 2, {NEW})",
        "insert into notes values (1, 9, 1), (2, 9, 1), (3, 9, 1), (4, 9, null)",
    )

    site.run(unlink=["notes"], archive="lake")
    assert site.db.execute("select distinct scope_id, t from notes") == [(9, None)]
    site.make("update notes set t = 2 where id = 2", "delete from notes where id = 3")

    assert counts(restore(site.platform)) == {"restored": 1}
    assert site.db.execute("select id, t from notes order by id") == [(1, 1), (2, 2), (4, None)]


@pytest.mark.parametrize(
    ("columns", "reason"),
    [
        ("id int primary key, t int not null references t", "must allow NULL"),
        ("id int primary key, t int", "has no key to t"),
        ("t int references t", "has no unique key"),
    ],
)
def test_what_cannot_be_unlinked_is_refused(site, columns, reason):
    site.fill(1)
    site.make(f"create table notes ({columns})")

    assert reason in site.run(unlink=["notes"], archive="lake").reason
    assert site.left() == [1]


@pytest.mark.parametrize("ids", ["i", "100 - i", "(i * 37) % 101"])
def test_an_old_chain_goes_in_one_pass_in_whatever_order_its_ids_are(site, ids):
    add_chain(site, old=20, ids=ids)
    before = dump(site, "t")

    run = site.run(batch=3, archive="lake")

    assert (run.outcome, run.report["eligible"], site.left()) == ("ok", 20, [])
    assert (counts(restore(site.platform)), dump(site, "t")) == ({"restored": 20}, before)


def test_a_chain_deeper_than_sqlite_can_cascade_goes(site):
    add_chain(site, old=1500, action=CASCADE)

    assert (site.run(max_share=1).report["deleted"], site.left()) == (1500, [])


def test_a_chain_too_long_to_hold_goes_over_several_passes(site, monkeypatch):
    monkeypatch.setattr(referrers, "_MOST_EDGES", 5)
    add_chain(site, old=12)
    site.configure(batch=2)

    runs = site.platform.passes("old", "--until-done")

    assert (len(runs) > 1, {run.outcome for run in runs}, site.left()) == (True, {"ok"}, [])


@pytest.mark.parametrize("action", ["", CASCADE, "on delete set null"])
def test_a_chain_that_young_rows_keep_is_no_success_and_unlink_cuts_it(site, action):
    add_chain(site, old=6, new=2, action=action)
    before = dump(site, "t")

    run = site.run(cascade=True)
    assert (run.code, run.report["kept"], dump(site, "t")) == (1, {"t": 6}, before)
    assert "t(previous)" in str(run.errors) and 'unlink = ["t"]' in run.errors[0]["error"]

    assert site.run(unlink=["t"], archive="lake", batch=4).outcome == "ok"
    assert site.db.execute("select id, previous from t order by id") == [(7, None), (8, 7)]
    assert (counts(restore(site.platform)), dump(site, "t")) == ({"restored": 6}, before)


def test_a_young_reply_keeps_its_thread_and_that_is_no_failure(site):
    add_chain(site, old=2, new=1)

    run = site.run()

    assert (run.outcome, run.report["kept"]) == ("ok", {"t": 2})


def test_tables_whose_keys_to_each_other_allow_no_null_expire_together(site):
    latest = "references drafts" if site.sqlite else ""
    site.make(
        f"create table t (id int primary key, at TIME, latest int not null {latest})",
        "create table drafts (id int primary key, t int not null references t)",
    )
    with site.db.transaction() as execute:
        if site.sqlite:
            execute("pragma defer_foreign_keys = on")
        execute(f"insert into t values (1, {OLD}, 11), (2, {NEW}, 20)")
        execute("insert into drafts values (10, 1), (11, 1), (20, 2)")
    if not site.sqlite:
        site.make("alter table t add foreign key (latest) references drafts")
    before = dump(site, "t", "drafts")

    assert site.run(children=["drafts"], archive="lake").outcome == "ok"
    assert (site.left(), site.left("drafts")) == ([2], [20])
    assert (counts(restore(site.platform)), dump(site, *before)) == ({"restored": 1}, before)


def refuse(site, condition):
    error = "select raise(abort, 'on hold')" if site.sqlite else "raise exception 'on hold'"
    body = f"{error} where {condition};" if site.sqlite else f"if {condition} then {error}; end if;"
    site.trigger("hold", "before delete on exports", body)


def test_a_refused_row_stops_no_other_and_is_not_archived_again(platform):
    site = Exports(platform, rows=5)
    refuse(site, "old.id = 3")

    first = platform.run("old")
    site.add(6)
    later = [platform.run("old") for _ in range(3)]

    assert (first.code, first.report["deleted"], first.report["kept"]) == (1, 4, {"refused": 1})
    assert [(run.code, run.report["kept"]) for run in later] == [(1, {"refused": 1})] * 3
    assert (site.ids(), len(objects(platform))) == ([3], 2)
    assert counts(restore(platform)) == {"restored": 5}


def test_passes_that_keep_failing_archive_a_batch_once(platform):
    site = Exports(platform)
    site.sql("create table totals (n int)")
    site.sql("insert into totals values (0)")
    site.trigger("count_them", "after delete on exports", "update totals set n = n + 1;")

    assert [platform.run("old").outcome for _ in range(4)] == ["failed"] * 4
    assert len(objects(platform)) == 1


@pytest.mark.slow
def test_a_parent_with_more_children_than_fit_in_memory(platform, monkeypatch):
    monkeypatch.setattr(archiving, "_OBJECT_BYTES", 1 << 18)
    monkeypatch.setattr("sweeper.sinks.folder.CHUNK", 1 << 16)
    site = Exports(platform, rows=3, max_share=1, unlink=["likes"])
    site.sql("create table likes (id int primary key, e int references exports)")
    site.sql(f"{series(600)} insert into likes select i, 2 from n")
    site.sql(f"{series(1500)} insert into parts select i + 9, 2, :v from n", v="x" * 40_000)
    before = site.dump()
    platform.configure("old", where="id = 1")
    assert platform.run("old").report["deleted"] == 1  # imports are not what is measured
    platform.configure("old", where="id > 0")

    tracemalloc.start()
    try:
        run, restored = platform.run("old"), restore(platform)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()

    assert (run.report["children_deleted"], counts(restored)) == (1502, {"restored": 3})
    assert peak < 1500 * 40_000 / 2
    assert (site.dump(), site.sql("select count(e) from likes")) == (before, [(600,)])
    assert (counts(restore(platform)), versions(platform)) == ({"present": 3}, [3] * 3)
    site.sql("delete from parts where id = 1000")
    assert counts(restore(platform)) == {"present": 2, "differing": 1}


def test_rows_in_a_cycle_too_large_for_one_object_go_and_come_back(site, monkeypatch):
    monkeypatch.setattr(archiving, "_OBJECT_BYTES", 1000)
    add_chain(site, old=4)
    site.make(
        "update t set previous = 4 where id = 1",
        f"create table parts (id int primary key, t int references t {CASCADE})",
        f"{series(40)} insert into parts select i, i % 4 + 1 from n",
    )
    before = dump(site, "t", "parts")

    assert site.run(cascade=True, archive="lake", batch=2).report["deleted"] == 4
    assert (counts(restore(site.platform)), dump(site, *before)) == ({"restored": 4}, before)


def test_a_row_with_no_children_that_changes_after_its_copy_stays(site, meanwhile):
    site.fill(3)
    meanwhile(lambda path: site.make("update t set at = '2020-02-02T00:00:00Z' where id = 2"))

    run = site.run(archive="lake")

    assert (run.report["deleted"], run.report["kept"], site.left()) == (2, {"changed": 1}, [2])


@pytest.mark.layouts(dialect="sqlite")
def test_a_childs_key_to_itself_is_followed_by_its_index_even_if_always_null(site):
    site.fill(1)
    site.make(
        f"create table posts (id int primary key, t int references t {CASCADE},"
        f" answers int references posts {CASCADE})",
        "create index by_answers on posts (answers)",
        f"{series(30_000)} insert into posts select i, 1, null from n",
        "analyze",
    )

    assert site.run("--dry-run", cascade=True).report["tables"]["posts"]["eligible"] == 30_000
