"""A restore puts back what was asked for, over nothing, and says what came of each row."""

import shutil
from datetime import datetime, timedelta

import pytest

from tests.jobs.retention.archiving import OLD, Site, configure, counts, lose_state, restore, sweep
from tests.support.process import wait_until


def test_it_never_overwrites(platform):
    sqlite = platform.layout.dialect == "sqlite"
    unique = ", unique(v) " + ("on conflict replace" if sqlite else "deferrable")
    site = Site(platform, rows=5, columns=unique)
    sweep(platform)
    site.sql("insert into exports values(1, null, 'reused'), (9, null, 'v2')")
    site.sql("insert into parts values(3, 9, 'reused')")
    site.sql("insert into exports values(4, :at, 'v4')", at=OLD)  # equal, but with no part

    run = restore(platform)

    assert (run.code, counts(run)) == (1, {"restored": 1, "differing": 3, "failed": 1})
    assert "exports id=2 was not restored" in str(run.warnings)
    assert site.dump() == [
        [(1, None, "reused"), (4, OLD, "v4"), (5, OLD, "v5"), (9, None, "v2")],
        [(3, 9, "reused"), (5, 5, "part")],
    ]


def test_it_takes_the_newest_selected_copy(platform):
    site = Site(platform, rows=1)
    sweep(platform)
    site.add(1, "second")
    sweep(platform)
    copy = platform.create_database("copy")

    assert counts(restore(platform)) == {"restored": 1, "superseded": 1}
    assert counts(restore(platform, "--key", "v=v1", "--into", copy.url)) == {"restored": 1}
    assert (site.dump()[0], site.dump(copy)[0]) == ([(1, OLD, "second")], [(1, OLD, "v1")])


def test_it_says_what_a_trigger_rewrote(platform):
    site = Site(platform)
    sweep(platform)
    for table, n in (("exports", 1), ("parts", 2)):
        body = f"update {table} set v = 'rewritten' where id = new.id and id = {n};"
        site.trigger(f"t{n}", f"after insert on {table}", body)

    run = restore(platform)

    assert counts(run) == {"restored": 4, "altered": 2}
    assert [warning.split(" is back")[0] for warning in run.warnings] == [
        "exports id=1",
        "exports id=2",
    ]
    assert counts(restore(platform)) == {"present": 2, "differing": 2}


@pytest.mark.layouts("postgres-shared")
def test_it_sees_what_a_deferred_trigger_rewrote(platform):
    site = Site(platform, rows=1)
    sweep(platform)
    site.trigger("late", "after insert on exports", "update exports set v = 'rewritten';")
    site.sql(
        "drop trigger late on exports; create constraint trigger late after insert on exports"
        " initially deferred for each row execute function late()"
    )
    assert counts(restore(platform)) == {"restored": 1, "altered": 1}


def test_children_without_a_key_and_with_null_in_it(platform):
    site = Site(platform, rows=1, children=["parts", "bits", "tags"])
    for table, unique in (("bits", ""), ("tags", "unique")):
        site.sql(f"create table {table}(e integer references exports, v text {unique})")
        site.sql(f"insert into {table} values(1, null), (1, null), (1, 'x')")
    sweep(platform)
    copy = platform.create_database("copy")
    for db, flags in ((site.db, []), (copy, ["--into", copy.url])):
        assert counts(restore(platform, "--all", *flags)) == {"restored": 1}
        assert counts(restore(platform, "--all", *flags)) == {"present": 1}
        assert len(db.execute("select * from bits union all select * from tags")) == 6
    for table in ("bits", "tags"):
        copy.execute(f"delete from {table} where v is null")
        copy.execute(f"insert into {table} values(1, null)")
        assert counts(restore(platform, "--all", "--into", copy.url)) == {"differing": 1}
        copy.execute(f"insert into {table} values(1, null)")


def test_selectors_and_dry_runs(platform):
    site = Site(platform)
    first = platform.run("old")
    between = platform.now().isoformat()
    platform.advance(timedelta(hours=1))
    site.add(5)
    sweep(platform)
    later = (datetime.fromisoformat(between) + timedelta(minutes=30)).isoformat()
    missing = platform.root / "missing.db"
    for flags, rows, objects in [
        (["--run", first.id], 4, 1),
        (["--key", "id=1", "--key", "id=5"], 2, 2),
        (["--key", "id=1", "--key", "v=v1"], 1, 1),
        (["--since", later], 1, 1),
        (["--until", later], 4, 1),
    ]:
        assert restore(platform, "--dry-run", *flags).report["restorable"] == rows, flags
        assert len(platform.sweeper("archive", "list", "old", "--json", *flags).lines) == objects
    plan = restore(platform, "--all", "--dry-run", "--into", f"sqlite:///{missing}")
    assert (plan.code, plan.report["restorable"], missing.exists()) == (0, 5, False)
    assert restore(platform, "--key", "id=6").outcome == "failed"
    assert platform.sweeper("archive", "restore", "old").code == 2
    assert site.ids() == []


def test_one_scope_comes_back_alone(platform):
    scopes = platform.add_scopes(2)
    for scope in scopes:
        scope.add_events(2)
    before = scopes[0].store.rows("outbox")
    configure(platform, table="outbox", age_column="occurred_at", retain="1s")
    platform.advance(timedelta(days=3650))
    assert sweep(platform) == 4
    assert counts(restore(platform, "--scope", scopes[0].id)) == {"restored": 2}
    assert [scope.store.rows("outbox") for scope in scopes] == [before, []]


@pytest.mark.parametrize(("retain", "days"), [("1d", 7), ("30d", 30)])
def test_what_is_restored_is_protected_for_a_time(platform, retain, days):
    Site(platform, retain=retain)
    sweep(platform)
    until = datetime.fromisoformat(restore(platform).report["protected_until"])
    assert abs(until - platform.now() - timedelta(days=days)) < timedelta(minutes=1)
    platform.advance(timedelta(days=days, minutes=-2))
    assert sweep(platform) == 0
    platform.advance(timedelta(minutes=4))
    assert sweep(platform) == 4


def test_pauses_and_mode_do_not_stop_it(platform):
    site = Site(platform)
    sweep(platform)
    for target in ("old", "--deletes", "--all"):
        assert platform.sweeper("pause", target).code == 0
    for n, mode in enumerate(("on", "plan", "off"), 1):
        platform.configure("old", mode=mode)
        assert counts(restore(platform, "--key", f"id={n}")) == {"restored": 1}
    assert site.ids() == [1, 2, 3]


def test_a_running_pass_yields(platform):
    site = Site(platform, rows=40, batch=1, batch_pause="1s")
    running = platform.spawn("run", "old")
    wait_until(lambda: 1 not in site.ids())
    assert counts(restore(platform, "--key", "id=1")) == {"restored": 1}
    running.wait()
    assert "held" in [run["outcome"] for run in platform.sweeper("runs", "--json").lines]
    assert {1, 40} <= set(site.ids())


def test_selecting_nothing_fails_but_troubles_nobody_else(platform):
    Site(platform)
    sweep(platform)

    run = restore(platform, "--key", "id=99999")

    assert (run.code, "nothing in the archive matches" in run.reason) == (1, True)
    [job] = platform.sweeper("status", "--json").json["jobs"]
    assert (job["incidents"], job["last_run"]["outcome"]) == ([], "ok")


@pytest.mark.layouts("postgres-shared")
def test_a_role_that_may_not_insert_is_warned_beforehand_and_told_once(platform):
    site = Site(platform)
    sweep(platform)
    configure(platform, database=site.db.read_only_url(), children=["parts"])

    assert "may not INSERT parts, which a restore needs" in platform.sweeper("doctor").stdout
    run = restore(platform)

    assert (run.code, run.error_count, run.report["protected_until"]) == (1, 1, None)


def test_a_measured_hold_does_not_stop_it(platform):
    site = Site(platform)
    sweep(platform)
    configure(platform, database=site.db.url, children=["parts"], holds={"sql": "SELECT 1"})

    assert platform.run("old").outcome == "held"
    assert counts(restore(platform)) == {"restored": 4}


def test_an_approver_is_told_of_the_children_and_the_archive(platform):
    Site(platform, max_rows=1)

    assert platform.run("old").outcome == "blocked"

    plan = platform.sweeper("approvals", "--json").lines[0]["plan"]
    assert "4 rows from exports with 4 rows of parts" in plan
    assert "after archiving them to lake" in plan


def test_what_is_asked_for_and_not_found_is_not_passed_over(platform):
    Site(platform)
    sweep(platform)

    run = restore(platform, "--key", "id=1", "--key", "id=999")

    assert (run.code, counts(run), run.error_count) == (1, {"restored": 1}, 1)
    assert "id=999" in str(run.errors)
    verify = ["archive", "verify", "old"]
    selectors = [["--run", "NOPE"], ["--key", "id=999"], ["--until", "2020-01-01"]]
    assert [platform.sweeper(*verify, *selector).code for selector in selectors] == [1, 1, 0]
    shutil.rmtree(platform.root / "lake")
    lose_state(platform)
    assert platform.sweeper(*verify).code == 1


def test_another_installations_objects_in_the_same_sink_are_left_out(platform):
    ours, state = Site(platform, rows=1), platform.config["state"]["url"]
    sweep(platform)
    lose_state(platform)
    ours.add(1, "from staging")
    sweep(platform)
    assert "older than this state" in restore(platform, "--all", "--dry-run").warnings[0]
    platform.config["state"]["url"] = state

    run = restore(platform)

    assert ours.dump()[0] == [(1, OLD, "v1")]
    assert (run.code, "--any-origin" in run.errors[0]["error"]) == (1, True)
    ours.sql("delete from parts")
    ours.sql("delete from exports")
    assert restore(platform, "--all", "--any-origin").code == 0
    assert ours.dump()[0] == [(1, OLD, "from staging")]
