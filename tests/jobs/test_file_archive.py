import errno
import os
import shutil
import subprocess
import tempfile
import time
from datetime import timedelta

import pytest

from sweeper.sinks.folder import FolderSink
from sweeper.toolkit.archive.writer import Archive
from sweeper_jobs.file_archive import limits, objects
from sweeper_jobs.file_archive.tree import Location
from tests.support.ids import ulid
from tests.support.platform import Run

JOB = "file-archive"
LONG_AGO = 1_500_000_000_123_456_789


@pytest.fixture
def files(platform, monkeypatch):
    """One plain folder, on a platform with no fleet."""
    platform.fleet = platform.config.pop("fleet")
    platform.configure(JOB, folder="files", retain="1d", archive="lake", mode="on", headroom=0)
    for name in ("files", "scratch"):
        (platform.root / name).mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(platform.root / "scratch"))
    return platform.root / "files"


def put(path, data=b"data", mtime=LONG_AGO, mode=0o640):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
    path.chmod(mode)
    os.utime(path, ns=(mtime, mtime))
    return path


def contents(folder):
    return {
        str(path.relative_to(folder)): (path.read_bytes(), found.st_mtime_ns, found.st_mode)
        for path in folder.rglob("*")
        if path.is_file() and (found := path.lstat())
    }


def restore(platform, *flags):
    result = platform.sweeper("archive", "restore", JOB, "--json", *(flags or ["--all"]))
    return Run(result.lines[-1], result)


def counts(run, *fields):
    return tuple(run.report[field] for field in fields)


def stored(platform):
    return sorted((platform.root / "lake").rglob("*.tar.gz"))


def before(monkeypatch, owner, name, action):
    """Run `action` ahead of the next call of `owner.name`."""
    original = getattr(owner, name)

    def once(*args, **kwargs):
        monkeypatch.setattr(owner, name, original)
        action()
        return original(*args, **kwargs)

    monkeypatch.setattr(owner, name, once)


def close(platform, *owners):
    database = platform.create_database("app")
    database.execute("CREATE TABLE closed (name text)")
    for owner in owners:
        database.execute(f"INSERT INTO closed VALUES ('{owner}')")
    query = "select name from closed where name like '%';"
    platform.configure(JOB, database=database.url, closed_sql=query)
    return database


def test_old_files_are_archived_and_restored_unchanged(platform, files):
    names = ["top", "a/new\nline", os.fsdecode(b"a/\xff\xfe"), "a/b\\n", "é/" + "x" * 250, "a/-%s"]
    for n, name in enumerate(names):
        put(files / name, os.urandom(n * 100_001), LONG_AGO + n, 0o600 + n)
    put(files / "a/recent", mtime=time.time_ns())
    original = contents(files)

    assert counts(platform.run(JOB, "--dry-run"), "files", "eligible", "archived") == (7, 6, 0)
    assert contents(files) == original and not stored(platform)
    run = platform.run(JOB)
    assert (run.outcome, counts(run, "archived", "backlog", "live_bytes")) == ("ok", (6, 0, 4))
    assert list(contents(files)) == ["a/recent"]
    assert platform.sweeper("archive", "verify", JOB, "--json").lines[0]["verified"] == 6

    assert counts(restore(platform, "--all", "--dry-run"), "restorable", "restored") == (6, 0)
    assert restore(platform, "--key", r"path=a/new\nline").report["restored"] == 1
    back = restore(platform)
    assert counts(back, "restored", "present") == (5, 1) and back.report["protected_until"]
    assert contents(files) == original

    platform.advance(timedelta(days=6))
    assert platform.run(JOB).report["kept"] == {"restored": 6}
    platform.advance(timedelta(days=2))
    assert platform.run(JOB).report["archived"] == 6


def test_objects_can_be_read_without_the_state_or_the_sweeper(platform, files, tmp_path):
    put(files / "a/one"), put(files / "b/two")
    original = contents(files)
    platform.run(JOB)
    (unpacked := tmp_path / "unpacked").mkdir()
    for path in stored(platform):
        subprocess.run(["tar", "-xpzf", path, "-C", unpacked], check=True)
    assert contents(unpacked) == original

    platform.config["state"]["url"] = platform.create_database("fresh").url
    for receipt in (platform.root / "lake").rglob("*.receipt.json"):
        receipt.unlink()
    assert len(platform.sweeper("archive", "list", JOB, "--key", "owner=a", "--json").lines) == 1
    assert restore(platform, "--key", "owner=a").report["restored"] == 1
    assert counts(restore(platform), "restored", "present") == (1, 1)
    assert contents(files) == original


def test_links_are_never_followed_and_nothing_is_overwritten(platform, files):
    outside = put(platform.root / "outside/secret").parent
    put(files / "a/sub/one"), put(files / "a/two"), put(files / "a/three", b"first")
    (files / "a/out").symlink_to(outside)
    os.mkfifo(files / "a/pipe")
    platform.advance(timedelta(days=2))
    assert counts(platform.run(JOB), "archived", "kept") == (3, {"link": 1, "special": 1})
    put(files / "a/three", b"second")
    platform.run(JOB)

    (files / "a/sub").rmdir()
    (files / "a/sub").symlink_to(outside)
    put(files / "a/two", b"newer")
    run = restore(platform)
    assert (run.outcome, counts(run, "restored", "differing", "failed")) == ("partial", (1, 1, 1))
    assert list(contents(outside)) == ["secret"]
    assert [(files / "a" / name).read_bytes() for name in ("two", "three")] == [b"newer", b"second"]


def test_a_file_that_changes_at_any_step_stays(platform, files, monkeypatch):
    for step in [(objects, "write"), (Archive, "store"), (Location, "rename_to")]:
        path = put(files / "a/log")
        before(monkeypatch, *step, lambda path=path: path.write_bytes(b"DATA"))
        assert counts(platform.run(JOB), "archived", "changed") == (0, 1)
        assert [(p.name, p.read_bytes()) for p in path.parent.iterdir()] == [("log", b"DATA")]
    with put(path).open("ab"):
        assert counts(platform.run(JOB), "archived", "changed") == (0, 1)
    assert platform.sweeper("archive", "list", JOB, "--json").lines == []


def test_a_damaged_object_removes_nothing_and_restores_nothing(platform, files, monkeypatch):
    path = put(files / "a/one", os.urandom(50_000))
    before(monkeypatch, FolderSink, "read", lambda: stored(platform)[0].write_bytes(b"junk"))
    assert platform.run(JOB).outcome == "failed" and path.exists()

    assert platform.run(JOB).report["archived"] == 1
    good = max(stored(platform), key=lambda path: path.stat().st_size)
    data = bytearray(good.read_bytes())
    data[30_000] ^= 1
    good.write_bytes(data)
    assert platform.sweeper("archive", "verify", JOB).code == 1
    assert restore(platform).report["failed"] == 1
    assert contents(files) == {}


def test_the_next_pass_recovers_from_a_crash_at_any_step(platform, files, monkeypatch):
    def die():
        raise SystemExit

    for n, step in enumerate(
        [(FolderSink, "put"), (Location, "unlink"), (Archive, "write_receipt")]
    ):
        put(files / f"{n}/file")
        before(monkeypatch, *step, die)
        assert platform.run(JOB).outcome == "partial"
        put(files / f"{n}/.sweeper-{ulid()}.partial")
        put(platform.root / "scratch/sweeper-file-archive-left")
        assert platform.run(JOB).outcome == "ok"
        assert contents(files) == contents(platform.root / "scratch") == {}
    assert len(platform.sweeper("archive", "list", JOB, "--json").lines) == 3
    assert restore(platform).report["restored"] == 3
    assert sorted(contents(files)) == ["0/file", "1/file", "2/file"]


def test_only_closed_owners_move_and_reopened_ones_come_back(platform, files, monkeypatch):
    for name in ("a/one", "a/two", "b/one", "c/one"):
        put(files / name)
    original = contents(files)
    database = close(platform, "a", "b")
    platform.configure(JOB, concurrency=1)
    reopen_b = "DELETE FROM closed WHERE name = 'b'"
    before(monkeypatch, Archive, "store", lambda: database.execute(reopen_b))
    assert counts(platform.run(JOB), "archived", "kept") == (2, {"open_owner": 1})

    database.execute("DELETE FROM closed")
    shutil.rmtree(files / "a")
    assert counts(platform.run(JOB, "--dry-run"), "reopened", "returned") == (1, None)
    assert platform.run(JOB).report["returned"]["restored"] == 2
    assert contents(files) == original
    database.execute("INSERT INTO closed VALUES ('a')")
    assert counts(platform.run(JOB), "archived", "reopened") == (0, 0)

    for query in ("select name from missing", "delete from closed returning name"):
        platform.configure(JOB, closed_sql=query)
        run = platform.run(JOB)
        assert run.outcome == "failed" and "closed_sql" in run.reason
    assert contents(files) == original and len(database.execute("SELECT * FROM closed")) == 1


def test_a_failed_restore_waits_six_hours_unless_asked_for(platform, files):
    paths = [put(files / "a/sub/one"), put(files / "b/sub/one")]
    database = close(platform, "a", "b")
    platform.run(JOB)
    database.execute("DELETE FROM closed")
    for path in paths:
        path.parent.rmdir()
        path.parent.touch()
    assert platform.run(JOB).report["returned"]["failed"] == 2
    assert platform.sweeper("incidents", "--json").json["topic"] == "restore"

    for path in paths:
        path.parent.unlink()
    platform.advance(timedelta(hours=5))
    assert platform.run(JOB).outcome == "partial" and contents(files) == {}
    assert restore(platform, "--key", "owner=a").report["restored"] == 1
    platform.advance(timedelta(hours=1, minutes=1))
    assert platform.run(JOB).outcome == "ok" and all(path.exists() for path in paths)
    assert platform.sweeper("incidents", "--json").json["ended_at"]


def test_a_finished_month_of_files_gets_a_manifest(platform, files):
    put(files / "a/one")
    platform.run(JOB)
    platform.advance(timedelta(days=32))

    assert platform.run(JOB).outcome == "ok"

    audit = platform.sweeper("archive", "verify", JOB, "--json").json
    assert (audit["verified"], audit["manifests"], audit["error_count"]) == (1, 1, 0)
    assert "nothing in the archive matches" in restore(platform, "--key", "owner=b").reason


def test_a_file_that_does_not_fit_or_cannot_be_read_stops_no_other(platform, files, monkeypatch):
    put(files / "a/large", bytes(501)), put(files / "a/small", bytes(10)), put(files / "a/shut/x")
    platform.configure(JOB, headroom=1000, live_cap=100)
    real_open = os.open

    def guarded(path, *args, **kwargs):  # root would ignore a mode
        if path == "shut":
            raise PermissionError(errno.EACCES, "Permission denied")
        return real_open(path, *args, **kwargs)

    monkeypatch.setattr(limits, "free_space", lambda path: 1500)
    with monkeypatch.context() as patch:
        patch.setattr(os, "open", guarded)
        run = platform.run(JOB)
    assert counts(run, "archived", "no_room", "over_cap_bytes") == (1, 1, 401)
    assert (run.outcome, len(run.errors)) == ("partial", 2) and "live_cap" in run.warnings[0]

    monkeypatch.setattr(limits, "free_space", lambda path: 1009)
    assert restore(platform).report["failed"] == 1
    monkeypatch.setattr(limits, "free_space", lambda path: 1010)
    assert restore(platform).report["restored"] == 1


def test_the_rate_is_shared_by_all_owners(platform, files):
    put(files / "a/one", bytes(20_000)), put(files / "b/one", bytes(20_000))
    platform.configure(JOB, max_bytes_per_s="100kB")
    began = time.monotonic()
    assert platform.run(JOB).report["archived"] == 2
    assert time.monotonic() - began >= 0.4


def test_each_scope_has_its_folder(platform, files):
    platform.config["fleet"] = platform.fleet
    first, second = platform.add_scopes(2, storage=False)
    platform.add_scope(storage=False, vertical="..")
    for scope in (first, second):
        put(files / "shop" / scope.id / "one")
    platform.configure(JOB, folder="files/{vertical}/{scope_id}")

    assert platform.run(JOB, "--scope", first.id).report["archived"] == 1
    run = platform.run(JOB)
    assert run.report["archived"] == 1 and "cannot be part" in run.errors[0]["error"]
    assert restore(platform, "--scope", second.id).report["restored"] == 1
    assert list(contents(files)) == [f"shop/{second.id}/one"]


def test_bad_settings_get_a_clear_error(platform, files):
    put(files / "one")
    (platform.root / "lake").mkdir(exist_ok=True)
    good = platform.config["jobs"][JOB]
    for settings, words in [
        ({"folder": "files/{scope_id}"}, "needs a [fleet]"),
        ({"closed_sql": "select 1"}, "or a `database`"),
        ({"max_bytes_per_s": 0}, "more than zero"),
        ({"folder": "unmounted"}, "there is no folder"),
        ({"folder": "."}, "holds the config"),
        ({"folder": "lake"}, "overlap"),
    ]:
        platform.config["jobs"][JOB] = good | settings
        result = platform.sweeper("run", JOB, "--json")
        assert result.code and words in result.stdout + result.stderr
    assert list(contents(files)) == ["one"]


@pytest.mark.slow
def test_a_file_of_several_chunks_goes_to_an_object_store_and_back(platform, files, minio):
    put(files / "a/large", os.urandom(20 << 20))
    original = contents(files)
    platform.config["sinks"]["lake"] = minio.sink()
    assert platform.run(JOB).report["archived"] == 1 and contents(files) == {}
    assert restore(platform).report["restored"] == 1 and contents(files) == original


def test_a_scope_that_is_paused_in_mid_pass_keeps_the_rest(platform, files, monkeypatch):
    platform.config["fleet"] = platform.fleet
    scope = platform.add_scope(storage=False)
    for name in "abc":
        put(files / scope.id / name)
    platform.configure(JOB, folder="files/{scope_id}")
    before(
        monkeypatch, Archive, "store", lambda: platform.sweeper("pause", JOB, "--scope", scope.id)
    )

    assert (platform.run(JOB).report["archived"], len(contents(files))) == (1, 2)


def test_a_restore_names_what_it_left_alone_and_what_it_did_not_find(platform, files):
    put(files / "one")
    platform.run(JOB)
    put(files / "one", b"other")

    run = restore(platform, "--key", "path=one", "--key", "path=two")

    assert (run.code, run.errors[0]["unit"]) == (1, "path=two")
    assert "another file has its place" in run.warnings[0]


def test_a_reaped_scopes_files_are_not_brought_back(platform, files):
    platform.config["fleet"] = platform.fleet
    scope = platform.add_scope(storage=False, status="archived")
    put(files / scope.id / "one")
    closed = platform.directory.sql(
        "select {scopes.scope_id} from {scopes} where {scopes.status} = 'archived'"
    )
    platform.configure(JOB, folder="files/{scope_id}", closed_sql=closed)
    assert platform.run(JOB).report["archived"] == 1
    scope.update(status="reaped")

    assert (platform.run(JOB).report["reopened"], contents(files)) == (0, {})
