"""Which rows retention deletes from one database, and what it says of them."""

import re
import threading
import uuid
from datetime import UTC, datetime, timedelta

import pytest

from sweeper import Pass
from sweeper.toolkit.rows import Rows
from tests.support import wait_until

OLD, NEW = "'2020-01-01T00:00:00Z'", "'2999-01-01T00:00:00Z'"
postgres_only = pytest.mark.layouts("postgres-shared")


class Site:
    """A database whose table `t` is kept for 30 days by its column `at`."""

    def __init__(self, platform):
        self.platform = platform
        self.db = platform.create_database("site")
        self.sqlite = platform.layout.dialect == "sqlite"

    def make(self, *statements):
        for statement in statements:
            self.db.execute(statement.replace("TIME", "text" if self.sqlite else "timestamptz"))

    def fill(self, count, table="t"):
        rows = ", ".join(f"({n}, {OLD})" for n in range(1, count + 1))
        self.make(
            f"create table {table} (id int primary key, at TIME)",
            f"insert into {table} values {rows}",
        )

    def configure(self, **settings):
        job = {"kind": "retention", "database": self.db.url, "table": "t", "age_column": "at"}
        job |= {"retain": "30d", "mode": "on", "batch_pause": "1ms"}
        self.platform.config["jobs"].pop("old", None)
        self.platform.configure("old", **job | settings)

    def run(self, *flags, **settings):
        self.configure(**settings)
        return self.platform.run("old", *flags)

    def left(self, table="t"):
        return [row[0] for row in self.db.execute(f"select * from {table} order by 1")]

    def swallow_deletes(self, table="t", name="guard"):
        if self.sqlite:
            body = "begin select raise(ignore); end"
        else:
            self.make(
                f"create function {name}() returns trigger language plpgsql as "
                "'begin return null; end'"
            )
            body = f"for each row execute function {name}()"
        self.make(f"create trigger {name} before delete on {table} {body}")

    def create_missing_indexes(self, plan):
        statements = re.findall("CREATE INDEX.*", "\n".join(plan.notes))
        with self.db.engine.connect().execution_options(isolation_level="AUTOCOMMIT") as db:
            for statement in statements:
                db.exec_driver_sql(statement)
        return len(statements)


@pytest.fixture
def site(platform):
    return Site(platform)


def counts(run):
    assert (run.code, run.outcome) == (0, "ok"), run
    return run.report["eligible"], run.report["deleted"], run.report["kept"]


@pytest.mark.parametrize(
    ("settings", "days"),
    [
        ({}, 30),
        ({"age_column": None, "age_sql": "coalesce(never, at) -- whichever"}, 30),
        ({"age_column": None, "expires_column": "at", "retain": None}, 0),
    ],
)
def test_a_second_either_side_of_the_cutoff(site, settings, days):
    now = datetime.now(UTC).replace(microsecond=0)
    site.platform.freeze(now)
    cutoff = now - timedelta(days)
    site.make("create table t (id int primary key, at TIME, never TIME)")
    for n in (-1, 0, 1):
        site.db.insert("t", id=n, at=cutoff + timedelta(seconds=n))
    site.db.insert("t", id=2)

    run = site.run(**settings)

    assert counts(run) == (1, 1, {"null_time": 1})
    assert datetime.fromisoformat(run.report["cutoff"]) == cutoff
    assert site.left() == [0, 1, 2]


def test_unreadable_times_and_null_keys_are_kept_and_counted(site):
    site.make(
        "create table t (id int unique, at text)",
        f"insert into t values (1, {OLD}), (2, ''), (3, 'now'), (4, '2020-13-45'), (null, {OLD})",
    )

    assert counts(site.run()) == (1, 1, {"unreadable_time": 3, "null_key": 1})
    assert set(site.left()) == {2, 3, 4, None}


def test_where_only_ever_narrows(site):
    site.make("create table t (id int primary key, at TIME, s text)")
    cases = {
        "s = 'a' or s = 'b' -- (either": {"a", "b"},
        "/* ) */ s like '%:x%' or s = ':x)'": {"5% :x", ":x)"},
        "s like '5%s' or s like '%(x)s' or s = '?'": {"?"},
    }
    texts = ["a", "b", "5% :x", ":x)", "?", None]
    for where, gone in cases.items():
        site.make("delete from t")
        for n, s in enumerate(texts):
            site.db.insert("t", {"id": n, "at": OLD[1:-1], "s": s})
            site.db.insert("t", {"id": n + 10, "at": NEW[1:-1], "s": s})

        assert counts(site.run(where=where)) == (len(gone), len(gone), {})
        assert site.left() == [n for n, s in enumerate(texts) if s not in gone] + [*range(10, 16)]


def test_settings_that_could_delete_too_much_are_refused(site):
    site.fill(1)
    site.make("create table heap (at TIME)", f"insert into heap values ({OLD})")
    for settings, reason in [
        ({"retain": "0s"}, "retain"),
        ({"retain": None}, "retain: is required"),
        ({"expires_column": "at"}, "exactly one"),
        ({"where": "id = 1) or (id = 2"}, "parentheses"),
        ({"per": ["id"]}, "keep_newest"),
        ({"age_column": "att"}, "no column 'att'"),
        ({"table": "heap"}, "no unique key"),
        ({"children": ["heap"]}, "no foreign key"),
    ]:
        site.configure(**settings)
        result = site.platform.sweeper("run", "old")
        assert result.code != 0
        assert reason in result.stdout + result.stderr
    assert len(site.left()) == len(site.left("heap")) == 1


def test_the_newest_are_kept_with_ties_and_null_groups(site):
    site.make("create table t (id int primary key, at TIME, u text)")
    rows = [(OLD, "'a'")] * 3 + [(OLD, "null")] * 3 + [(OLD, "'b'"), (OLD, "'c'")]
    for n, (at, user) in enumerate([*rows, (NEW, "'c'"), (NEW, "'c'"), ("null", "'a'")]):
        site.make(f"insert into t values ({n}, {at}, {user})")

    assert counts(site.run(keep_newest=2, per=["u"], batch=2)) == (
        3,
        3,
        {"newest": 5, "null_time": 1},
    )
    assert site.left() == [1, 2, 4, 5, 6, 8, 9, 10]
    assert counts(site.run(keep_newest=3, batch=2)) == (4, 4, {"newest": 1, "null_time": 1})
    assert site.left() == [6, 8, 9, 10]


def test_every_sort_of_key(site):
    keys = {
        "text": ["", "'", "é\n", "1", "01", "NULL", "{a,b}"],
        "char(4)": ["a", "ab", "abc"],
        "bigint": [-(2**63), 2**53 + 1, 2**53, 2**63 - 1],
        "uuid": [str(uuid.uuid4()) if site.sqlite else uuid.uuid4() for _ in range(4)],
        "blob" if site.sqlite else "bytea": [b"", b"\0", b"\0\xff", b"\xff"],
    }
    for type_, values in keys.items():
        for key, sides in (("k", [1]), ("k, n", [1, 2])):
            site.make(
                "drop table if exists t",
                f"create table t (k {type_}, n int, at TIME, primary key ({key}))",
            )
            site.db.insert("t", *({"k": k, "n": n, "at": OLD[1:-1]} for k in values for n in sides))
            gone = len(values) - 1

            run = site.run(batch=2, where="n = 1", keep_newest=1)

            assert counts(run) == (gone, gone, {"newest": 1}), (type_, key)
            assert len(site.left()) == len(values) * len(sides) - gone


def test_referenced_rows_stay_and_do_not_fail_their_batch(site):
    site.make(
        "create table t (id int primary key, at TIME, parent int references t on delete cascade)",
        "create table pins (t int references t)",
        f"insert into t values (1, {OLD}, null), (2, {OLD}, null), (3, {NEW}, 2), (4, {OLD}, 4)",
        "insert into pins values (1), (null)",
    )

    assert counts(site.run()) == (1, 1, {"pins": 1, "t": 1})
    assert site.left() == [1, 2, 3]


def test_children_go_with_their_parent_whatever_their_key_does(site):
    site.fill(3)
    actions = ["cascade", "set null", "set default", "restrict", "no action"]
    for n, action in enumerate(actions):
        site.make(
            f"create table c{n} (id int primary key, t int references t on delete {action})",
            f"insert into c{n} values (1, 1), (2, 2), (3, 3), (4, null)",
        )
    site.make(
        "create table grand (c int references c0)",
        "insert into grand values (1), (2), (3), (4)",
        "create table loose (t text)",
        "insert into loose values ('1'), ('2'), ('3'), ('4')",
        "create table pins (c int references c1)",
        "insert into pins values (2)",
    )
    names = ["grand", *(f"c{n}" for n in range(len(actions)))]

    run = site.run(children=[*names, {"table": "loose", "on": {"t": "id"}}], batch=1)

    assert counts(run) == (2, 2, {"pins": 1})
    assert run.report["children_deleted"] == 14
    assert [site.left(name) for name in names] == [[2, 4]] * 6
    assert site.left("loose") == ["2", "4"]


@pytest.mark.parametrize("action", ["cascade", "set null"])
def test_an_undeclared_cascade_is_refused_by_name(site, action):
    site.fill(2)
    site.make(
        "create table parts (id int primary key, t int references t)",
        f"create table bystanders (part int references parts on delete {action})",
        "insert into parts values (1, 1)",
        "insert into bystanders values (1)",
    )

    for flags in (["--dry-run"], []):
        run = site.run(*flags, children=["parts"])
        assert (run.outcome, "bystanders" in str(run)) == ("failed", True)
    assert (site.left(), site.left("bystanders")) == ([1, 2], [1])


def test_a_row_referenced_or_renewed_after_it_was_chosen_stays(site, monkeypatch):
    site.fill(3)
    site.make("create table pins (t int references t on delete cascade)")
    page = Rows.page

    def then_write(*args):
        chosen = page(*args)
        site.make("insert into pins values (1)", f"update t set at = {NEW} where id = 2")
        return chosen

    monkeypatch.setattr(Rows, "page", then_write)

    assert site.run().report["deleted"] == 1
    assert (site.left(), site.left("pins")) == ([1, 2], [1])


@postgres_only
def test_a_reference_that_commits_while_the_delete_waits_is_not_cascaded(site):
    site.fill(2)
    site.make("create table pins (t int references t on delete cascade)")
    waiting = "select 1 from pg_stat_activity where wait_event_type = 'Lock'"
    sweeper = threading.Thread(target=site.run)

    with site.db.transaction() as execute:
        execute("insert into pins values (1)")
        sweeper.start()
        wait_until(lambda: site.db.execute(f"{waiting} and datname = current_database()"))
    sweeper.join()

    assert site.left() == site.left("pins") == [1]


@postgres_only
def test_partitioned_tables(site):
    for table, columns in (
        ("t", "at TIME"),
        ("parts", "t int references t"),
        ("pins", "t int references t"),
    ):
        site.make(
            f"create table {table} (id int primary key, {columns}) partition by range (id)",
            f"create table {table}_a partition of {table} for values from (0) to (2)",
            f"create table {table}_b partition of {table} default",
        )
    site.make(
        f"insert into t select n, {OLD} from generate_series(1, 3) n",
        "insert into parts select id, id from t",
        "insert into pins values (1, 3)",
    )
    site.swallow_deletes("t_b")

    plan = site.run("--dry-run", children=["parts"])

    assert "trigger guard" in str(plan.notes)
    assert site.create_missing_indexes(plan) == 3
    site.make("drop trigger guard on t_b")
    assert counts(site.run(children=["parts"])) == (2, 2, {"pins": 1})
    assert site.left() == site.left("parts") == [3]


def test_the_plan_only_reads_and_its_indexes_can_be_made(site):
    site.fill(3)
    site.make(
        "update t set at = '2021-02-03T04:05:06Z' where id = 2",
        f"update t set at = {NEW} where id = 3",
        'create table "Odd parts" ("Of t" int references t)',
    )
    site.swallow_deletes()
    if site.sqlite:
        site.make(
            "create trigger on_delete_log /* delete on */ after update on t"
            " begin delete from t where 'on begin' = ''; end"
        )
    url = site.db.url if site.sqlite else site.db.read_only_url()

    plan = site.run("--dry-run", database=url)

    report = plan.report
    assert (plan.code, report["eligible"], report["deleted"], report["backlog"]) == (0, 2, 0, 2)
    assert (report["oldest"], report["newest"]) == (
        "2020-01-01T00:00:00.000Z",
        "2021-02-03T04:05:06.000Z",
    )
    assert re.findall(r"the trigger (\w+)", str(plan.notes)) == ["guard"]
    assert site.create_missing_indexes(plan) == 2
    assert site.create_missing_indexes(site.run("--dry-run")) == 0
    assert site.left() == [1, 2, 3]


def test_a_trigger_that_swallows_deletes_fails_the_run_and_no_child_goes(site):
    site.fill(2)
    site.swallow_deletes()
    alone = site.run()
    site.make("create table parts (t int references t)", "insert into parts values (1)")

    for run in (alone, site.run(children=["parts"])):
        assert (run.outcome, run.report["deleted"], run.report["backlog"]) == ("failed", 0, 2)
        assert "a trigger or policy" in str(run)
    assert site.left("parts") == [1]


@postgres_only
def test_batches_shrink_after_a_timeout_and_grow_back(site):
    site.fill(40)
    site.make(
        "create table sizes (id serial, size int)",
        """create function slow() returns trigger language plpgsql as $$ begin
            if (select count(*) > 2 and min(id) = 1 from gone) then perform pg_sleep(30); end if;
            insert into sizes (size) select count(*) from gone; return null; end $$""",
        "create trigger s after delete on t referencing old table as gone execute function slow()",
    )

    run = site.run(batch=8, statement_timeout="500ms")

    assert counts(run) == (40, 40, {})
    assert site.db.values("sizes", "size") == [2, 3, 4, 6, 8, 8, 8, 1]
    assert "smaller" in str(run.notes)


def test_a_pass_cut_short_reports_its_backlog(site):
    site.fill(5)

    report = site.run(batch=2, batch_pause="50ms", budget="1ms").report

    assert (report["deleted"], report["backlog"], site.left()) == (2, 3, [3, 4, 5])


def test_a_writer_gets_in_during_the_pause_between_batches(site, monkeypatch):
    site.fill(5)
    pauses = []

    def write(sweep, seconds):
        pauses.append((seconds, len(site.left())))
        site.make("update t set at = at")

    monkeypatch.setattr(Pass, "sleep", write)

    assert counts(site.run(batch=2, batch_pause="2s")) == (5, 5, {})
    assert pauses == [(2, 3), (2, 1)]


@pytest.mark.slow
def test_a_lock_that_is_never_released_fails_the_run(site):
    site.fill(2)

    with site.db.transaction() as execute:
        execute("update t set at = at")
        run = site.run()

    assert (run.outcome, run.report["deleted"], run.report["backlog"]) == ("failed", 0, 2)
    assert ("database is locked" if site.sqlite else "lock timeout") in str(run)


@pytest.mark.layouts("sqlite-renamed")
def test_a_time_that_becomes_unreadable_after_the_count_keeps_its_row(platform, monkeypatch):
    site, page = Site(platform), Rows.page
    site.fill(3)

    def spoil_first(rows, *position):
        site.make("update t set at = '2020-02-30T00:00:00Z' where id = 2")
        return page(rows, *position)

    monkeypatch.setattr(Rows, "page", spoil_first)

    assert site.run(max_share=1).report["deleted"] == 2
    assert site.left() == [2]
