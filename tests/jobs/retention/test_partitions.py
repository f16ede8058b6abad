"""A partition is dropped only where that is the same as deleting its rows."""

import re
import signal
import threading
import time
from contextlib import contextmanager
from datetime import timedelta
from functools import partial

import pytest
import sqlalchemy as sa

from sweeper import Archive
from sweeper.db.dialects.postgresql import partitions
from sweeper_jobs.retention.partitions_journal import Journal
from tests.jobs.retention.archiving import Site, configure, counts, objects, restore
from tests.support.crash import Blow

pytestmark = pytest.mark.layouts("postgres-shared")

RANGES = {
    "jan": ("2020-01-01", "2020-02-01"),
    "feb": ("2020-02-01", "2020-03-01"),
    "rest": ("2020-03-01", "2999-01-01"),
}
DAYS = ["2020-01-05", "2020-01-06", "2020-02-05", "2020-03-05", "2998-01-01"]


class Log:
    """Two old partitions with three rows, and a third with one old row and one young."""

    def __init__(self, platform, at="timestamptz", **settings):
        self.db = platform.create_database("log")
        self.sql = self.db.execute
        self.sql(
            f"create table log(id int, at {at} not null, v text, unique(id, at))"
            " partition by range (at)"
        )
        self.fill()
        usual = {"database": self.db.url, "table": "log", "partitions": "drop", "max_share": 1.0}
        configure(platform, **usual | {"batch_pause": "0s"} | settings)

    def fill(self):
        for name, (lower, upper) in RANGES.items():
            self.sql(
                f"create table if not exists {name} partition of log"
                f" for values from ('{lower}') to ('{upper}')"
            )
        for n, day in enumerate(DAYS, 1):
            self.sql(f"insert into log values({n}, '{day}', 'v') on conflict do nothing")

    def ids(self):
        return [n for (n,) in self.sql("select id from log order by 1")]

    def tables(self):
        query = "select relname from pg_class where relname in ('jan', 'feb', 'rest')"
        return {name for (name,) in self.sql(query)}

    @contextmanager
    def reading(self, table="log"):
        with self.db.engine.connect() as reader:
            reader.execution_options(isolation_level="READ COMMITTED")
            reader.exec_driver_sql(f"select count(*) from {table}")
            yield

    def detach_by_half(self, name):
        with self.reading(), self.db.engine.connect() as other:
            other.execution_options(isolation_level="AUTOCOMMIT")
            other.exec_driver_sql("set lock_timeout = '50ms'")
            with pytest.raises(sa.exc.OperationalError):
                other.exec_driver_sql(f"alter table log detach partition {name} concurrently")
            other.exec_driver_sql("reset lock_timeout")


def dropped(run):
    assert run.code == 0, run
    return run.report["partitions"]["dropped"], run.report["deleted"]


def said(run):
    return "\n".join([*run.notes, *run.warnings])


def test_old_partitions_are_planned_dropped_and_restored(platform):
    log = Log(platform, batch=1)
    plan = platform.run("old", "--dry-run")
    assert plan.report["partitions"] == {"eligible": 2, "dropped": 0}
    assert "would drop the partition jan, with 2 rows" in plan.notes

    run = platform.run("old")
    assert (dropped(run), run.report["archived"], run.report["backlog"]) == ((2, 4), 4, 0)
    assert (log.tables(), log.ids()) == ({"rest"}, [5])

    refused = restore(platform)
    assert (refused.code, counts(refused)) == (1, {"restored": 1, "failed": 3})
    (statement,) = re.findall("CREATE TABLE .*", said(refused))
    log.sql(statement)
    assert (restore(platform).code, log.ids()) == (0, [1, 2, 3, 4, 5])

    again = platform.run("old")
    assert (dropped(again), "3 of its 3 rows must stay" in said(again)) == ((0, 0), True)


def test_its_rows_count_against_the_guard(platform):
    log = Log(platform, max_share=0.5, archive=None)
    log.sql("insert into log select n, '2020-01-09' from generate_series(10, 2000) n")
    log.sql("delete from feb")
    assert (platform.run("old").outcome, log.tables()) == ("blocked", set(RANGES))


TRIGGER = [
    "create function f() returns trigger language plpgsql as 'begin return old; end'",
    "create trigger t after delete on jan for each row execute function f()",
]
REFERRER = "create table r(id int, at timestamptz, foreign key(id, at) references log(id, at))"
PUBLISHED = ["alter table jan replica identity full", "create publication p for table jan"]


@pytest.mark.parametrize(
    ("statements", "settings", "reason", "left"),
    [
        ([], {"where": "id > 1"}, "`where` judges", "jan feb"),
        ([], {"age_column": None, "age_sql": "at"}, "`age_sql` judges", "jan feb"),
        ([], {"keep_newest": 3}, "1 of its 1 rows must stay", "feb"),
        (["alter table log add seen date"], {"age_column": "seen"}, "not by seen", "jan feb"),
        ([REFERRER], {}, "r refers to it", "jan feb"),
        (TRIGGER, {}, "the trigger t", "jan feb"),
        (PUBLISHED, {}, "the publication p", "jan"),
        (["create view w as select * from jan"], {}, "view w depends on it", "jan"),
        (["insert into jan values(null, '2020-01-09')"], {}, "1 of its 3 rows must stay", "jan"),
    ],
)
def test_a_drop_that_would_differ_is_not_made(platform, statements, settings, reason, left):
    log = Log(platform, archive=None, time_zone="UTC", **settings)
    for statement in statements:
        log.sql(statement)
    run = platform.run("old")
    assert (run.code, log.tables()) == (0, {"rest", *left.split()})
    assert reason in said(run)
    assert run.report["deleted"] == run.report["eligible"]


def test_subpartitions_empty_ones_and_the_default_in_any_zone_and_style(platform):
    log = Log(platform)
    for statement in [
        "create table other partition of log default",
        "create table \"a:%b\" partition of log for values from (minvalue) to ('2019-01-01')"
        " partition by hash (id)",
        'create table leaf partition of "a:%b" for values with (modulus 1, remainder 0)',
        "create table void partition of log for values from ('2019-01-01') to ('2019-02-01')",
        "insert into log values(6, '2018-01-01'), (7, '2019-06-01'), (8, '-infinity')",
    ]:
        log.sql(statement.replace(":", r"\:"))
    ((name,),) = log.sql("select current_database()")
    log.sql(f"alter database \"{name}\" set timezone = 'Asia/Kolkata'")
    log.sql(f"alter database \"{name}\" set datestyle = 'SQL, DMY'")
    run = platform.run("old")
    assert (dropped(run), log.ids()) == ((3, 6), [5, 8])
    log.sql("delete from log where id = 8")
    log.sql("insert into log values(9, '2018-01-01')")
    assert dropped(platform.run("old")) == (1, 1)
    assert counts(restore(platform)) == {"restored": 7}


def test_a_key_of_epoch_seconds(platform):
    log = Log(platform, table="n", time_format="epoch_s", archive=None)
    log.sql("create table n(at bigint primary key) partition by range (at)")
    log.sql("create table n1 partition of n for values from (1500000000) to (1600000000)")
    log.sql("create table n2 partition of n for values from (1600000000) to (maxvalue)")
    log.sql("insert into n values (1500000001), (9000000000)")
    assert dropped(platform.run("old")) == (1, 1)


@pytest.mark.parametrize(
    "change", ["update log set v = 'new' where id = 1", "insert into log values(0, '2020-01-09')"]
)
def test_a_row_written_just_before_the_detach_is_not_lost(platform, monkeypatch, change):
    log, before, detach = Log(platform), [], partitions._Partitioner.detach

    def write_and_detach(*arguments):
        if not before:
            log.sql(change)
            before.extend(log.sql("select * from log order by 1"))
        detach(*arguments)

    monkeypatch.setattr(partitions._Partitioner, "detach", write_and_detach)
    assert "its rows changed" in said(platform.run("old"))
    platform.run("old")
    assert (log.tables(), log.ids()) == ({"rest"}, [5])
    log.sql("create table other partition of log default")
    assert counts(restore(platform)) == {"restored": len(before) - 1}
    assert log.sql("select * from log order by 1") == before


def test_a_partition_with_a_large_object_is_emptied_by_row_first(platform):
    log = Log(platform)
    log.sql("alter table log add o oid; update log set o = lo_from_bytea(0, 'x') where id = 1")
    run = platform.run("old")
    assert (dropped(run), "dropped the partition jan, with 0 rows" in run.notes) == ((2, 4), True)


def test_a_damaged_object_drops_nothing(platform, meanwhile):
    log = Log(platform)
    meanwhile(lambda path: path.write_bytes(b"junk"))
    assert (platform.run("old").outcome, log.ids()) == ("failed", [1, 2, 3, 4, 5])
    assert (dropped(platform.run("old")), len(objects(platform))) == ((2, 4), 3)


def test_a_reader_stalls_no_writer_beyond_the_lock_timeout(platform):
    log, waits, done = Log(platform), [], threading.Event()

    def write():
        while not done.wait(0.02):
            start = time.monotonic()
            log.sql("insert into log values(5, '2998-01-01') on conflict do nothing")
            waits.append(time.monotonic() - start)

    writer = threading.Thread(target=write)
    with log.reading():
        writer.start()
        try:
            run = platform.run("old")
        finally:
            done.set()
    writer.join()
    assert (dropped(run), max(waits) < 2) == ((0, 4), True)
    assert dropped(platform.run("old")) == (2, 0)


def test_a_reader_of_a_table_that_it_refers_to_delays_only_the_drop(platform, monkeypatch):
    monkeypatch.setattr(partitions, "_WAITS", (0.01,))
    log = Log(platform, archive=None)
    log.sql("create table kinds(v text primary key); insert into kinds values('v')")
    log.sql("alter table log add foreign key (v) references kinds")
    with log.reading("kinds"):
        platform.run("old")
    platform.sweeper("retry", "old")
    assert (platform.run("old").code, log.tables(), log.ids()) == (0, {"rest"}, [5])
    with pytest.raises(sa.exc.IntegrityError):
        log.sql("insert into log values(6, '2998-01-01', 'unknown')")


def test_an_interrupted_concurrent_detach_is_finished(platform):
    log = Log(platform)
    log.sql("create table young partition of log for values from ('2999-01-01') to (maxvalue)")
    log.detach_by_half("jan")
    assert "jan is half detached" in said(platform.run("old", "--dry-run"))
    run = platform.run("old")
    assert (dropped(run), run.report["archived"], log.tables()) == ((2, 4), 4, {"rest"})

    log.fill()
    log.detach_by_half("young")  # which is not the job's, and is not in its way
    assert dropped(platform.run("old")) == (2, 4)


STEPS = {
    "recorded": (Journal, "record"),
    "copied": (Archive, "store"),
    "detached": (partitions._Partitioner, "detach"),
    "dropped": (partitions._Partitioner, "drop"),
    "receipted": (Archive, "write_receipt"),
}


@contextmanager
def dying_after(step):
    """Die after one of `STEPS`, or else between the statement with these words and its commit."""

    def after_statement(connection, cursor, statement, *_):
        if step in statement:
            Blow(0).strike()

    if step in STEPS:
        real = getattr(*STEPS[step])
        setattr(*STEPS[step], lambda *args, **more: (real(*args, **more), Blow(0).strike()))
    else:
        sa.event.listen(sa.Engine, "after_cursor_execute", after_statement)
    yield


def kill_after(platform, step):
    assert platform.fork("run", "old", fault=partial(dying_after, step)).wait() == -signal.SIGKILL
    platform.advance(timedelta(minutes=10))  # past its lease


def test_a_detached_table_is_never_forgotten(platform):
    log = Log(platform)
    log.sql("create table other partition of log default")
    kill_after(platform, "detached")
    log.sql("insert into log values(0, '2020-01-09')")  # which keeps jan from being attached
    platform.configure("old", partitions="keep", retain="100y")
    run = platform.run("old")
    assert (run.code, "jan is detached" in str(run.errors)) == (1, True)

    log.sql("delete from other")
    assert (dropped(platform.run("old")), log.ids()) == ((0, 0), [1, 2, 3, 4, 5])
    assert platform.sweeper("archive", "list", "old", "--json").lines == []


def test_a_kill_at_any_step_loses_nothing(platform):
    log, steps = Log(platform), [*STEPS, "DETACH PARTITION", "DROP TABLE"]
    log.sql("drop table jan, feb; create table other partition of log default")
    log.sql("delete from log where id = 4")
    jan = "create table jan partition of log for values from ('2020-01-01') to ('2020-02-01')"
    for n, step in enumerate(steps, 100):
        log.sql(f"{jan}; insert into log values({n}, '2020-01-05', 'v')")
        kill_after(platform, step)
        assert (platform.run("old").code, log.tables(), log.ids()) == (0, {"rest"}, [5]), step
    assert counts(restore(platform)) == {"restored": len(steps)}  # and none is superseded


def test_scopes_that_are_paused_or_not_asked_for_keep_their_partition(platform):
    one, other = platform.add_scopes(2)
    sql = platform.directory.execute
    sql("create table log(scope_id text, at date, unique(scope_id, at)) partition by range (at)")
    sql("create table jan partition of log for values from ('2020-01-01') to ('2020-02-01')")
    sql(f"insert into log values('{one.id}', '2020-01-05'), ('{other.id}', '2020-01-05')")
    configure(platform, table="log", partitions="drop", max_share=1.0, time_zone="UTC")
    assert dropped(platform.run("old", "--scope", one.id)) == (0, 1)
    assert platform.sweeper("pause", "old", "--scope", other.id).code == 0
    assert "1 of its 1 rows must stay" in said(platform.run("old"))
    platform.sweeper("resume", "old", "--scope", other.id)
    assert dropped(platform.run("old")) == (1, 1)


def test_a_role_that_is_not_the_owner_deletes_by_row_and_doctor_says_so(platform):
    log = Log(platform, archive=None)
    ((role,),) = log.sql("select 'r_' || md5(current_database())")
    log.sql(f"create role {role} login password 'secret-word'; grant all on log to {role}")
    url = sa.make_url(log.db.url).set(username=role, password="secret-word")
    platform.configure("old", database=url.render_as_string(hide_password=False))
    doctor = platform.sweeper("doctor")
    assert (doctor.code, "ALTER TABLE public.jan OWNER TO" in doctor.stdout) == (1, True)
    run = platform.run("old")
    assert (dropped(run), "does not own" in said(run)) == ((0, 4), True)


def test_beside_pg_partman(platform):
    log = Log(platform, table="p")
    if not log.sql("select 1 from pg_available_extensions where name = 'pg_partman'"):
        pytest.skip("pg_partman is not installed")
    log.sql("create schema partman; create extension pg_partman schema partman")
    log.sql("create table p(at timestamptz primary key) partition by range (at)")
    ((is_old,),) = log.sql("select extversion < '5' from pg_extension where extname = 'pg_partman'")
    sort = "native" if is_old else "range"
    log.sql(
        f"select partman.create_parent('public.p', 'at', p_type => '{sort}',"
        " p_interval => '1 day', p_start_partition => (now() - interval '33 days')::text)"
    )
    log.sql("insert into p select now() - n * interval '1 day' from unnest('{0,32,90}'::int[]) n")
    assert dropped(platform.run("old")) == (3, 2)
    log.sql("select partman.run_maintenance()")
    assert counts(restore(platform)) == {"restored": 2}

    platform.advance(timedelta(days=400))
    platform.run("old")
    assert log.sql("select count(*) from partman.show_partitions('public.p')") == [(1,)]


@pytest.mark.layouts("sqlite-files")
def test_a_table_with_no_partitions_is_deleted_by_row(platform):
    Site(platform, partitions="drop")
    run = platform.run("old")
    assert (dropped(run), "it is not partitioned" in said(run)) == ((0, 4), True)
