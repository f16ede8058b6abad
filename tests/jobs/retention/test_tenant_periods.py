"""Retention by tenant: `--tenant`, pauses, the guard and each tenant's own period."""

from collections import Counter
from datetime import timedelta
from itertools import count, product
from uuid import UUID

import pytest

from sweeper import Pass, RetentionPeriod
from sweeper.state import pauses
from sweeper_jobs.retention.period_values import read_period

shared = pytest.mark.layouts("sqlite-shared", "postgres-shared")
AGES = (5, 20, 50, 100)  # days
QUERY = "SELECT id, days FROM orgs"
_ids = count()


def add_notes(platform, db, *orgs, ages=AGES, **columns):
    times = [platform.ago(days=age).isoformat() for age in ages]
    rows = [{"id": next(_ids), "at": at, "org": org} for org, at in product(orgs, times)]
    db.insert("notes", *(row | columns for row in rows))


def make(platform, periods=None, id_type="text", period_type="text", **keys):
    """A job with no fleet, which keeps notes for 30 days unless `periods` say otherwise."""
    db = platform.directory
    db.execute(f"CREATE TABLE notes (id integer PRIMARY KEY, at text, org {id_type})")
    db.execute(f"CREATE TABLE orgs (id {id_type}, days {period_type})")
    if periods is not None:
        keys = {"tenant_retain": {"query": QUERY, "min": "7d", "grace": "1d"}} | keys
        for id, days in periods.items():
            db.insert("orgs", id=id, days=days)
    job = {"database": db.url, "table": "notes", "age_column": "at", "retain": "30d"}
    job |= {"mode": "on", "tenant_column": "org", "batch_pause": "0s"}
    platform.configure("retention", **job | keys)
    return db


def left(db):
    return dict(Counter(db.values("notes", "org")))


def restore(platform, tenant):
    result = platform.sweeper("archive", "restore", "retention", "--tenant", tenant, "--json")
    return result.json["report"]["restored"]


@pytest.mark.parametrize(
    ("period", "values"),
    [
        ("30d", [30, 30.0, "30", " 30.00", "30 days", "720:00:00", "P30D", "4w2d"]),
        ("1y2mo3d4h", ["1 year 2 mons 3 days 04:00:00", "P1Y2M3DT4H"]),
        ("below_min", [0, -1, 6.5, "0d", "00:00:00", "-30 days", "PT0S", "1 day"]),
        (None, ["", "soon", "30m", 99999, 1e300, float("nan"), b"30", "1 mon -29 days", "P"]),
    ],
)
def test_a_period_is_read_as_users_hold_it(period, values):
    least = RetentionPeriod.parse("7d")
    assert [read_period(value, least) for value in values] == [period] * len(values)


@shared
@pytest.mark.parametrize("archived", [False, True])
def test_each_tenant_keeps_its_own_period(platform, archived):
    periods = {"a": "10", "b": "2mo", "c": None, "zero": "0", "odd": "soon", "twice": "10"}
    db = make(platform, periods, batch=2, **({"archive": "lake"} if archived else {}))
    db.insert("orgs", id="twice", days="90")
    add_notes(platform, db, *periods, "A", None)

    plan, run = platform.run("retention", "--dry-run"), platform.run("retention")

    assert (run.outcome, plan.report["eligible"], run.report["deleted"]) == ("ok", 7, 7)
    assert left(db) == {"a": 1, "b": 3, "c": 2, "twice": 3, "zero": 4, "odd": 4, "A": 4, None: 4}
    assert run.report["kept"] == {"no_policy": 6, "below_min": 2}
    assert "'odd' cannot be read" in run.warnings[0]


@shared
def test_many_batches_are_found_at_a_time(platform, monkeypatch):
    monkeypatch.setattr("sweeper_jobs.retention.period_batches._MOST_KEYS", 5)
    db = make(platform, {"a": "10", "b": "60"}, batch=2)
    add_notes(platform, db, "a", "b", ages=[20, 100] * 5)

    assert platform.run("retention").report["deleted"] == 15
    assert left(db) == {"b": 5}


@pytest.mark.layouts("postgres-shared")
def test_a_period_may_be_an_interval(platform):
    db = make(platform, {"a": "10 days", "b": "2 months"}, period_type="interval")
    add_notes(platform, db, "a", "b")

    platform.run("retention")
    assert left(db) == {"a": 1, "b": 3}


@shared
def test_a_period_that_becomes_shorter_in_any_way_waits_for_the_grace(platform):
    orgs = ["row", "null", "default", "new", "again", "longer"]
    db = make(platform, {"row": "90", "null": "90", "default": None, "again": "10", "longer": "10"})
    platform.run("retention")
    db.delete("orgs", id="again")
    platform.run("retention")
    for id, days in {"row": "10", "null": None, "longer": "60"}.items():
        db.update("orgs", {"days": days}, id=id)
    db.insert("orgs", {"id": "new", "days": "10"}, {"id": "again", "days": "10"})
    platform.configure("retention", retain="10d")
    add_notes(platform, db, *orgs)

    platform.run("retention", "--dry-run")
    platform.advance(timedelta(hours=25))  # since a plan, which starts no grace
    platform.run("retention")
    platform.advance(timedelta(hours=23))
    platform.run("retention", "--tenant", "row")
    assert left(db) == {"row": 3, "null": 3, "default": 2, "new": 4, "again": 4, "longer": 3}
    shown = platform.sweeper("tenant", "row", "--json").json["periods"]["retention"]
    assert (shown["period"], shown["next"]) == ("90d", "10d")

    platform.advance(timedelta(hours=2))
    platform.run("retention")
    assert left(db) == dict.fromkeys(orgs, 1) | {"longer": 3}


@shared
@pytest.mark.parametrize("query", ["SELECT id FROM orgs", f"{QUERY} WHERE 1 = 0", f"{QUERY}_gone"])
def test_a_query_that_fails_or_is_empty_deletes_nothing(platform, query):
    db = make(platform, {"a": "10"}, tenant_retain={"query": query})
    add_notes(platform, db, "a")

    run = platform.run("retention")
    assert (run.outcome, left(db)) == ("failed", {"a": 4})
    assert "tenant_retain" in run.reason


@shared
def test_an_approval_covers_no_more_once_a_period_is_shorter(platform):
    db = make(platform, {"a": "60", "b": "60"}, approval={"always": True, "deadline": "7d"})
    add_notes(platform, db, "a", "b")
    platform.run("retention")
    db.update("orgs", {"days": "10"}, id="a")
    for _ in range(3):
        platform.advance(timedelta(hours=25))
        assert platform.run("retention").outcome == "blocked"
    platform.sweeper("approve", platform.state.values("sweeper_approvals", "id")[0])

    assert platform.run("retention").report["deleted"] == 2
    assert left(db) == {"a": 3, "b": 3}


@shared
@pytest.mark.parametrize("sort", ["text", "integer", "uuid", "bytes"])
def test_tenants_are_narrowed_paused_and_given_periods_whatever_their_ids(platform, sort):
    uuids = [UUID(int=n + 0xAB) for n in range(3)]
    ids = {"text": ["o'a", "%s:b", "é"], "integer": [0, 1, 2], "uuid": list(map(str, uuids))}
    ids = ids.get(sort) or [each.bytes for each in uuids]
    typed = [id.hex() if sort == "bytes" else str(id) for id in ids]
    db = make(platform, dict.fromkeys(ids, "10"), sort.replace("bytes", "bytea"), archive="lake")
    add_notes(platform, db, *ids)

    assert platform.run("retention", "--tenant", typed[0]).report["deleted"] == 3
    paused = platform.sweeper("pause", "retention", "--tenant", typed[1], "--json").json["pause"]
    assert (paused["target"], paused["tenant"], paused["scope"]) == ("tenant", typed[1], "")
    assert platform.run("retention", "--tenant", typed[1]).outcome == "held"
    assert platform.run("retention").report["deleted"] == 3
    platform.sweeper("resume", "retention", "--tenant", typed[1])
    assert platform.run("retention", "--tenant", typed[1]).report["deleted"] == 3
    assert restore(platform, typed[2]) == 3


@shared
def test_a_misspelt_tenant_or_column_fails(platform):
    db = make(platform)
    add_notes(platform, db, "a", "b", ages=[100])

    assert "no row has the tenant 'c'" in platform.run("retention", "--tenant", "c").reason
    for _ in range(2):  # a tenant whose rows have all gone is still known
        assert platform.run("retention", "--tenant", "a").outcome == "ok"
    assert platform.sweeper("run", "retention", "--scope", "a").code == 2
    platform.sweeper("pause", "retention", "--tenant", "B")
    assert "the paused tenant 'B'" in platform.run("retention").reason
    platform.sweeper("resume", "retention", "--tenant", "B")
    platform.configure("retention", tenant_column="orgg")
    assert "no column 'orgg'" in platform.run("retention").reason
    assert left(db) == {"b": 1}


@shared
def test_the_guard_judges_each_tenant(platform):
    db = make(platform, batch=1000)
    add_notes(platform, db, "all", ages=[100] * 1000)
    add_notes(platform, db, "some", None, ages=[1] * 1000 + [100])

    run = platform.run("retention")
    assert (run.outcome, left(db)) == ("blocked", {"all": 1000, "some": 1000, None: 1000})
    assert "in tenant all, 1000 of 1000 rows" in run.reason

    platform.sweeper("approve", platform.state.values("sweeper_approvals", "id")[0])
    assert platform.run("retention").report["deleted"] == 1000


@shared
def test_each_tenant_keeps_its_own_newest_and_held_rows_are_counted(platform):
    db = make(platform, keep_newest=1)
    add_notes(platform, db, "a", "held", ages=[40, 50])
    add_notes(platform, db, "b", ages=[60, 70])
    platform.sweeper("legal-hold", "add", "--tenant", "held", "--reason", "a case")

    assert platform.run("retention").report["kept"] == {"newest": 2, "legal_hold": 2}
    assert left(db) == {"a": 1, "b": 1, "held": 2}


@pytest.mark.layouts("postgres-shared")
def test_a_partition_is_dropped_only_if_every_row_may_go(platform):
    db = make(platform, {"a": "10", "b": "60", "c": "10"}, partitions="drop")
    db.execute("DROP TABLE notes")
    columns = "id integer, at timestamptz, org text, PRIMARY KEY (id, at)"
    db.execute(f"CREATE TABLE notes ({columns}) PARTITION BY RANGE (at)")
    for start, end in (300, 150), (150, 70), (70, 30), (30, -1):
        bounds = f"FROM ('{platform.ago(days=start):%F}') TO ('{platform.ago(days=end):%F}')"
        db.execute(f"CREATE TABLE notes_{start} PARTITION OF notes FOR VALUES {bounds}")
    add_notes(platform, db, "a", "b")
    add_notes(platform, db, "c", ages=[200])
    platform.sweeper("pause", "retention", "--tenant", "c")

    assert platform.run("retention").report["partitions"]["dropped"] == 1
    assert left(db) == {"a": 1, "b": 3, "c": 1}


@pytest.mark.layouts("sqlite-files", "postgres-shared")
def test_a_fleet_finds_its_tenants_in_the_directory(platform):
    scopes = [platform.add_scope(tenant_id=f"t{n}") for n in range(4)]
    db, (_, _, paused, held) = platform.directory, scopes
    db.execute("CREATE TABLE orgs (id text, days integer)")
    for scope, days in zip(scopes, (10, 60, 10, 10), strict=True):
        db.insert("orgs", id=scope.tenant_id, days=days)
        for age in AGES:
            scope.add_event(occurred_at=platform.ago(days=age))
    job = {"table": "outbox", "age_column": "occurred_at", "retain": "30d", "mode": "on"}
    platform.configure("retention", tenant_retain={"query": QUERY}, archive="lake", **job)
    platform.sweeper("pause", "retention", "--tenant", paused.tenant_id)
    platform.sweeper("legal-hold", "add", "--tenant", held.tenant_id, "--reason", "a case")

    assert platform.run("retention").report["kept"] == {"legal_hold": 3}
    assert [len(scope.store.rows("outbox")) for scope in scopes] == [1, 3, 4, 4]

    assert restore(platform, "t1") == 1
    assert [len(scope.store.rows("outbox")) for scope in scopes] == [1, 4, 4, 4]


@shared
def test_a_paused_tenant_keeps_its_archives(platform):
    db = make(platform, archive="lake", keep_archive="1d", max_share=1)
    add_notes(platform, db, "a")
    platform.run("retention")
    platform.advance(timedelta(days=2))

    platform.sweeper("pause", "retention", "--tenant", "a")
    assert platform.run("retention").report["expired"] == 0
    platform.sweeper("resume", "retention", "--tenant", "a")
    assert platform.run("retention").report["expired"] == 2


@shared
@pytest.mark.parametrize("periods", [None, {"a": "10", "b": "10"}])
def test_a_pause_is_obeyed_from_the_next_batch(platform, monkeypatch, periods):
    db = make(platform, periods, batch=2)
    add_notes(platform, db, "a", "b", ages=[100] * 4)

    def pause(sweep, seconds):
        with sweep.job_state.state.write() as tx:
            common = {"actor": "ops", "reason": None, "since": tx.now, "until": None}
            pauses.put(tx, pauses.Pause("tenant", "retention", tenant="a", **common))

    monkeypatch.setattr(Pass, "sleep", pause)
    assert platform.run("retention").outcome == "ok"
    assert left(db) == {"a": 2}


@shared
def test_a_directory_may_spell_a_tenant_unlike_its_rows(platform):
    db = platform.directory
    for tenant in ("ACME", "globex", "idle"):
        platform.add_scope(tenant_id=tenant)
    db.execute("CREATE TABLE notes (id integer PRIMARY KEY, at text, org text)")
    add_notes(platform, db, "acme", "globex")
    job = {"table": "notes", "age_column": "at", "retain": "30d", "tenant_column": "org"}
    platform.configure("retention", mode="on", **job)

    assert "did you mean 'acme'?" in platform.run("retention", "--tenant", "ACME").reason
    assert platform.run("retention", "--tenant", "idle").outcome == "ok"
    platform.sweeper("pause", "retention", "--tenant", "ACME")
    assert platform.run("retention").outcome == "ok"
    assert left(db) == {"acme": 4, "globex": 2}


@shared
def test_each_of_many_periods_in_one_batch_is_kept(platform):
    periods = {f"t{days}": days for days in range(11, 200, 6)}
    db = make(platform, periods, period_type="integer")
    add_notes(platform, db, *periods)

    assert platform.run("retention").outcome == "ok"
    assert left(db) == {id: sum(age < days for age in AGES) for id, days in periods.items()}


@pytest.mark.layouts("sqlite-shared")
def test_too_many_distinct_periods_are_refused(platform):
    db = make(platform, {})
    db.insert("orgs", *({"id": f"t{days}", "days": days} for days in range(10, 1011)))
    add_notes(platform, db, "t10")

    assert "1001 distinct periods" in platform.run("retention").reason
    assert left(db) == {"t10": 4}


@pytest.mark.layouts("sqlite-shared")
def test_a_renamed_job_still_waits_for_a_shorter_period(platform):
    db = make(platform, {"a": "200"})
    add_notes(platform, db, "a")
    assert platform.run("retention").outcome == "ok"
    db.update("orgs", {"days": "10"}, id="a")
    platform.configure(
        "renamed", **platform.config["jobs"].pop("retention") | {"kind": "retention"}
    )

    assert (platform.run("renamed").outcome, left(db)) == ("ok", {"a": 4})
    platform.advance(timedelta(days=1, minutes=1))
    assert (platform.run("renamed").outcome, left(db)) == ("ok", {"a": 1})
