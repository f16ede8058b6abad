"""Erasing a subject from an archive, through a kind that does nothing else."""

import base64
import gzip
import itertools
import json
import re
import shutil
from datetime import timedelta
from pathlib import Path

import pytest

from sweeper import DestructiveSettings, Kind, Report, Subject, scrub_archive, search_archive
from sweeper_jobs.retention import archiving
from tests.jobs.retention.archiving import OLD, configure, counts, lose_state, objects, restore
from tests.jobs.retention.archiving import sweep as archive
from tests.support import wait_until
from tests.support.crash import Blow

FIXTURES = Path(__file__).parents[2] / "fixtures"

pytestmark = pytest.mark.layouts("sqlite-shared", "postgres-shared")
on_sqlite = pytest.mark.layouts("sqlite-shared")


class Settings(DestructiveSettings, frozen=True, kw_only=True):
    source: str = "old"
    column: str = "who"
    value: str = "ada"
    tenant: str | None = None


class Scrubbed(Report):
    items: int = 0
    held: int = 0
    problems: list[str] = []  # noqa: RUF012
    unreached: list[str] = []  # noqa: RUF012
    clean: bool = False


def scrub(sweep, settings, report):
    subject = Subject([settings.column], [settings.value], tenant_id=settings.tenant)
    traces = scrub_archive(sweep, settings.source, subject)
    report.items, report.held, report.problems = traces.items, traces.held, traces.problems
    report.unreached, report.clean = (
        traces.unreached,
        search_archive(sweep, settings.source, subject).is_clean,
    )


kind = Kind(Settings, Scrubbed, scrub)


def erase(platform, *flags, **settings):
    platform.configure("scrub", kind=f"{__name__}:kind", mode="on", **settings)
    run = platform.run("scrub", *flags)
    assert run.code == 0, run
    return run.report


def add(db, n, who, org="acme"):
    db.insert("exports", {"id": n, "at": OLD, "who": who, "org": org})
    db.insert("parts", {"id": n, "e": n, "who": "eve", "v": f"of {who}"})


@pytest.fixture
def db(platform):
    """Objects of three rows: one with some of Ada's, one with only hers, and one with none."""
    db = platform.create_database("site")
    db.execute("create table exports(id integer primary key, at text, who text, org text)")
    db.execute(
        "create table parts(id integer primary key, e integer references exports, who text, v text)"
    )
    db.execute("create table notes(id integer primary key, p integer references parts, v text)")
    for n, who in enumerate(["ada", "bob", "cy", "ada", "ada", "ada", "bob"], 1):
        add(db, n, who)
    configure(platform, database=db.url, children=["parts", "notes"], batch=3, tenant_column="org")
    return db


def everything(platform):
    files = [path for path in (platform.root / "lake").rglob("*") if path.is_file()]
    return b"".join(
        gzip.decompress(f.read_bytes()) if f.suffix == ".gz" else f.read_bytes() for f in files
    )


def holds_ada(platform):
    return re.search(rb"\bada\b", everything(platform)) is not None


def verified(platform):
    result = platform.sweeper("archive", "verify", "old", "--json")
    assert result.code == 0, result.stdout + result.stderr
    return result.json["verified"], result.json["manifests"]


def ids(db, table="exports"):
    return sorted(row["id"] for row in db.rows(table))


def seal(platform):
    archive(platform)
    platform.advance(timedelta(days=33))
    archive(platform)


@on_sqlite
@pytest.mark.parametrize("state", ["kept", "lost before", "lost after"])
def test_only_the_subject_goes_and_the_archive_still_verifies(platform, db, state):
    seal(platform)
    first = objects(platform)[0].name[:26]
    if state == "lost before":
        lose_state(platform)

    assert erase(platform, "--dry-run")["items"] == 4
    assert holds_ada(platform)
    report = erase(platform)

    assert (report["items"], report["clean"], holds_ada(platform)) == (4, True, False)
    if state == "lost after":
        lose_state(platform)
    assert verified(platform) == (2, 1)
    assert objects(platform)[0].name[:26] == first
    assert not list((platform.root / "lake").rglob("*.expired"))
    assert counts(restore(platform)) == {"restored": 3}
    assert ids(db) == ids(db, "parts") == [2, 3, 7]


def test_the_subjects_rows_go_from_anothers_family_with_what_refers_to_them(platform, db):
    db.insert("parts", {"id": 20, "e": 2, "who": "ada", "v": "hers"})
    db.insert("notes", {"id": 1, "p": 20, "v": "on hers"}, {"id": 2, "p": 2, "v": "on his"})
    archive(platform)

    assert erase(platform)["items"] == 6

    assert b"hers" not in everything(platform)
    assert counts(restore(platform)) == {"restored": 3}
    assert (ids(db, "parts"), ids(db, "notes")) == ([2, 3, 7], [2])


@on_sqlite
def test_a_childs_own_id_is_not_the_subjects(platform, db):
    db.execute("update parts set id = id + 10")
    db.execute("update parts set id = 1 where e = 2")
    archive(platform)

    assert erase(platform, column="id", value="1")["items"] == 1

    restore(platform)
    assert 1 in ids(db, "parts")


@on_sqlite
def test_a_row_that_stayed_is_still_known_at_its_new_position(platform, db):
    archive(platform)
    (receipt, *_) = sorted((platform.root / "lake").rglob("*.receipt.json"))
    receipt.write_text(json.dumps(json.loads(receipt.read_text()) | {"kept": [2], "deleted": 2}))
    lose_state(platform)

    erase(platform)

    restore(platform)
    assert ids(db) == [2, 7]


@on_sqlite
@pytest.mark.parametrize("lost", ["state", "tombstones"])
def test_an_older_copy_does_not_bring_the_subject_back_but_a_namesake_returns(platform, db, lost):
    archive(platform)
    lake, backup = platform.root / "lake", platform.root / "backup"
    shutil.copytree(lake, backup)
    erase(platform)
    add(db, 9, "ada")
    archive(platform)
    shutil.copytree(backup, lake, dirs_exist_ok=True)
    if lost == "state":
        lose_state(platform)
    else:
        shutil.rmtree(lake / "old/erased")

    assert restore(platform).code == 0
    assert ids(db) == [2, 3, 7, 9]


@on_sqlite
def test_another_tenants_namesake_stays_and_a_held_one_does(platform, db):
    add(db, 8, "ada", org="globex")
    archive(platform)
    platform.sweeper("legal-hold", "add", "--tenant", "globex", "--reason", "a case")

    assert erase(platform, tenant="acme")["clean"]
    report = erase(platform, tenant="globex")

    assert (report["held"], report["clean"]) == (1, False)
    lines = platform.state.rows("sweeper_audit", job="scrub")
    assert [(r["table"], r["tenant_id"], r["rows"]) for r in lines] == [
        ("archive of old", "acme", 4)
    ]
    restore(platform)
    assert ids(db) == [2, 3, 7, 8]


@on_sqlite
@pytest.mark.parametrize("fault", ["damaged", "missing", "misspelt"])
def test_what_cannot_be_searched_is_never_called_clean(platform, db, fault):
    archive(platform)
    if fault == "damaged":
        objects(platform)[0].write_bytes(b"junk")
    elif fault == "missing":
        objects(platform)[0].unlink()

    report = erase(platform, column="whom" if fault == "misspelt" else "who")

    assert report["problems"]
    assert not report["clean"]


@on_sqlite
@pytest.mark.parametrize(("change", "clean"), [("add owner", True), ("rename who to owner", False)])
def test_an_object_from_before_the_column_is_clean_unless_it_was_renamed(
    platform, db, change, clean
):
    archive(platform)
    db.execute(f"alter table exports {change}")

    assert erase(platform, column="owner")["clean"] == clean


@on_sqlite
def test_a_protected_key_that_is_the_subjects_is_forgotten(platform, db):
    archive(platform)
    restore(platform, "--key", "id=2", "--key", "id=3")

    erase(platform, column="id", value="2")

    (memo,) = platform.state.rows("sweeper_memos", topic="protected")
    assert json.loads(memo["value"])["keys"] == [[3]]


@on_sqlite
@pytest.mark.slow
def test_a_kill_at_any_step_loses_no_other_row_and_the_next_pass_finishes(platform, db):
    seal(platform)
    platform.configure("scrub", kind=f"{__name__}:kind", mode="on")
    lake, backup = platform.root / "lake", platform.root / "backup"
    shutil.copytree(lake, backup)
    tables = ("sweeper_archives", "sweeper_memos")
    before = {table: platform.state.rows(table) for table in tables}
    for point in itertools.count(6, 9):
        if platform.fork("run", "scrub", blow=Blow(point)).wait() == 0:
            break
        platform.state.execute("update sweeper_leases set run_id = null")
        verified(platform)

        assert erase(platform)["clean"]

        assert (verified(platform)[0], holds_ada(platform)) == (2, False)
        assert restore(platform, "--all", "--dry-run").report["restorable"] == 3
        shutil.rmtree(lake)
        shutil.copytree(backup, lake)
        for table, rows in before.items():
            platform.state.execute(f"delete from {table}")
            platform.state.insert(table, *rows)
    assert point > 30


@on_sqlite
def test_objects_in_a_bucket_are_rewritten_and_old_versions_are_reported(platform, db, minio):
    platform.config["sinks"]["lake"] = minio.sink()
    archive(platform)

    report = erase(platform)

    assert (report["clean"], verified(platform)) == (True, (2, 0))
    assert "old versions" in report["unreached"][0]
    minio.download(platform.root / "lake")
    assert b'"bob"' in everything(platform)
    assert not holds_ada(platform)


@on_sqlite
@pytest.mark.slow
def test_it_waits_for_whoever_has_the_archiving_job(platform, db):
    archive(platform)
    platform.configure("scrub", kind=f"{__name__}:kind", mode="on")
    platform.state.execute("update sweeper_leases set run_id = 'rival', expires_at = '2999-01-01'")

    child = platform.fork("run", "scrub")
    wait_until(lambda: platform.state.values("sweeper_jobs", "urgent", name="old") == [True])
    assert holds_ada(platform)
    platform.state.execute("update sweeper_leases set run_id = null where job = 'old'")

    assert (child.wait(), holds_ada(platform)) == (0, False)


@pytest.mark.layouts("postgres-shared")
def test_overflow_lines_and_large_objects_go_with_their_rows(platform, db, monkeypatch):
    monkeypatch.setattr(archiving, "_OBJECT_BYTES", 300)
    db.execute("alter table parts add body oid")
    more = "select n, 2, case n % 2 when 0 then 'ada' else 'bob' end from generate_series(20, 39) n"
    db.execute(f"insert into parts(id, e, who) {more}")
    db.execute("update parts set body = lo_from_bytea(0, convert_to(who || '!!!', 'utf8'))")
    archive(platform)
    assert b'"of":0' in everything(platform)
    assert base64.b64encode(b"ada!!!") in everything(platform)

    assert erase(platform)["items"] == 14

    assert base64.b64encode(b"ada!!!") not in everything(platform)
    db.execute("select lo_unlink(oid) from pg_largeobject_metadata")
    assert counts(restore(platform)) == {"restored": 3}
    assert db.execute("select count(*) from parts where lo_get(body) = 'bob!!!'") == [(10,)]


@on_sqlite
@pytest.mark.parametrize(
    ("fixture", "job", "left"),
    [
        ("released/lake", "exports", 1),
        ("sweeper_archive_2", "old", 1),
        ("sweeper_archive_3", "old", 2),
    ],
)
def test_every_version_is_rewritten(platform, db, fixture, job, left):
    shutil.copytree(FIXTURES / fixture, platform.root / "lake", dirs_exist_ok=True)
    platform.config["jobs"][job] = platform.config["jobs"].pop("old")

    assert erase(platform, source=job, column="id", value="1")["clean"]

    assert platform.sweeper("archive", "verify", job).code == 0
    listed = platform.sweeper("archive", "list", job, "--json").lines
    assert sum(entry["items"] for entry in listed) == left


@on_sqlite
def test_the_first_tombstone_format_is_obeyed(platform, db):
    shutil.copytree(FIXTURES / "sweeper_tombstone_1", platform.root / "lake", dirs_exist_ok=True)

    scratch = platform.create_database("scratch")

    assert restore(platform, "--all", "--into", scratch.url).code == 0

    assert b'"ada"' in everything(platform)
    assert ids(scratch) == [2, 3]


@on_sqlite
def test_a_hold_keeps_only_the_objects_with_its_tenant_from_expiring(platform, db):
    db.execute("update exports set org = 'globex' where id = 2")
    archive(platform)
    first = objects(platform)[0]
    platform.sweeper("legal-hold", "add", "--tenant", "GLOBEX", "--reason", "a case")
    configure(platform, database=db.url, keep_archive="30d")
    platform.advance(timedelta(days=33))

    assert platform.run("old").report["expired"] == 4
    assert objects(platform) == [first]
