"""Reaping a deleted tenant's archives."""

import gzip
import os
from datetime import timedelta

import pytest

from tests.support import ulid
from tests.support.crash import Blow

pytestmark = pytest.mark.layouts("sqlite-files", "sqlite-shared", "postgres-shared")


@pytest.fixture
def scopes(platform):
    """A scope of a tenant that is due, and one of another, each with archived rows and a file."""
    scopes = [platform.add_scope(tenant_id=ulid()) for _ in range(2)]
    for scope in scopes:
        scope.add_events(2, drained_at=platform.ago(days=9))
        (folder := platform.root / "files" / scope.id).mkdir(parents=True)
        (folder / "a.txt").write_text("a")
        os.utime(folder / "a.txt", (1e9, 1e9))
    keys = {"mode": "on", "archive": "lake"}
    ages = {"table": "outbox", "age_column": "drained_at", "retain": "1d"}
    platform.configure("rows", kind="retention", **keys, **ages)
    platform.configure("files", kind="file-archive", folder="files/{scope_id}", retain="1d", **keys)
    assert [platform.run(job).outcome for job in ("rows", "files")] == ["ok", "ok"]
    due = {"status": "deleting", "deleting_at": platform.ago(days=8)}
    platform.directory.insert("tenants", tenant_id=scopes[0].tenant_id, **due)
    reaping = {"deleting_after": "7d", "delete_hook": platform.delete_hook}
    platform.configure("reap", mode="on", archives=["rows", "files"], **reaping)
    return scopes


def is_archived(platform, scope):
    files = [path for path in (platform.root / "lake").rglob("*") if path.is_file()]
    data = [gzip.decompress(f.read_bytes()) if f.suffix == ".gz" else f.read_bytes() for f in files]
    return any(id.encode() in each for each in data for id in (scope.id, scope.tenant_id))


def status(platform, scope):
    return platform.directory.values("tenants", "status", tenant_id=scope.tenant_id)[0]


def test_only_the_deleted_tenants_rows_and_files_go(platform, scopes):
    gone, other = scopes
    assert platform.run("reap", "--dry-run").report["tenants"]["archived"] == 3
    assert is_archived(platform, gone)

    run = platform.run("reap")

    assert (run.outcome, run.report["tenants"]["archived_removed"]) == ("ok", 3)
    assert (status(platform, gone), is_archived(platform, gone)) == ("reaped", False)
    for job in ("rows", "files"):
        assert platform.sweeper("archive", "verify", job).code == 0
        assert platform.sweeper("archive", "restore", job, "--all").code == 0
    assert len(other.store.rows("outbox")) == 2
    assert (platform.root / "files" / other.id / "a.txt").exists()


@pytest.mark.layouts("sqlite-shared")
@pytest.mark.parametrize("obstacle", ["hold", "guard", "unmounted", "misspelt"])
def test_a_tenant_whose_archives_stay_is_not_marked(platform, scopes, obstacle):
    lake = platform.root / "lake"
    if obstacle == "hold":
        platform.sweeper("legal-hold", "add", "--scope", scopes[0].id, "--reason", "a case")
    elif obstacle == "guard":
        platform.configure("reap", approval={"always": True})
    elif obstacle == "unmounted":
        lake.rename(platform.root / "away")
    else:
        platform.configure("reap", archives=["row"])

    platform.run("reap")

    assert status(platform, scopes[0]) == "deleting"
    assert len(platform.state.rows("sweeper_archives")) == 3


@pytest.mark.slow
@pytest.mark.layouts("sqlite-files")
@pytest.mark.parametrize("point", [27, 48])
def test_a_tenants_archives_go_after_a_kill(platform, scopes, point):
    gone, other = scopes
    assert platform.fork("run", "reap", blow=Blow(point)).wait() < 0
    assert status(platform, gone) == "deleting"
    platform.advance(timedelta(minutes=5))

    assert platform.run("reap").outcome == "ok"
    assert (status(platform, gone), is_archived(platform, gone)) == ("reaped", False)
    assert is_archived(platform, other)
    for job in ("rows", "files"):
        assert platform.sweeper("archive", "verify", job).code == 0
