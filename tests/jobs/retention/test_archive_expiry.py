"""`keep_archive`, and the pages of `archive list`."""

import json
from datetime import UTC, datetime

import pytest

from sweeper import Pass
from sweeper.errors import PassFailed
from sweeper.sinks.folder import FolderSink
from sweeper.state.leases import LeaseLost
from tests.jobs.retention.archiving import Site, configure, lose_state, objects, restore, sweep

on_sqlite = pytest.mark.layouts("sqlite-files")


SINCE_MID_MARCH = f"{(datetime.now(UTC) - datetime(2021, 3, 15, tzinfo=UTC)).days}d"


def sweep_on(platform, monkeypatch, day):
    with monkeypatch.context() as patch:
        patch.setattr(Pass, "now", lambda _: datetime(2021, 3, day, tzinfo=UTC))
        return platform.run("old")


@pytest.fixture
def site(platform, monkeypatch):
    """Rows 1 and 2 archived on 5 March, and 3 on the 25th. Only the last is to be kept."""
    site = Site(platform, rows=2, batch=1, batch_pause="0s")
    sweep_on(platform, monkeypatch, day=5)
    site.add(3)
    sweep_on(platform, monkeypatch, day=25)
    sweep(platform)
    configure(platform, keep_archive=SINCE_MID_MARCH)
    return site


def listed(platform, *flags):
    result = platform.sweeper("archive", "list", "old", "--json", *flags)
    assert result.code == 0, result
    return [line["name"] for line in result.lines]


def stored(platform):
    return [str(path.relative_to(platform.root / "lake")) for path in objects(platform)]


def in_manifest(platform):
    manifest = json.loads((platform.root / "lake/old/manifests/2021-03.json").read_text())
    return [each["name"] for each in manifest["objects"]]


def verify(platform):
    return platform.sweeper("archive", "verify", "old", "--json").lines[-1]


def assert_all_agree(platform):
    left = stored(platform)
    assert listed(platform) == left[::-1]
    audit = verify(platform)
    assert (audit["verified"], audit["errors"]) == (len(left), [])
    plan = restore(platform, "--all", "--dry-run")
    assert (plan.code, plan.report["restorable"]) == (0, len(left))


def test_old_objects_expire_and_leave_nothing_behind(platform, site):
    plan = platform.run("old", "--dry-run")
    assert (plan.report["expirable"], plan.report["expired"], len(stored(platform))) == (2, 0, 3)

    run = platform.run("old")
    assert (run.outcome, run.report["expired"], run.warnings) == ("ok", 2, [])
    assert len(stored(platform)) == 1
    assert in_manifest(platform) == stored(platform)
    assert_all_agree(platform)

    configure(platform, keep_archive="30d")
    assert platform.run("old").report["expired"] == 1
    assert list((platform.root / "lake/old").iterdir()) == []
    assert (listed(platform), verify(platform)["errors"]) == ([], [])
    assert platform.run("old").outcome == "ok"


@on_sqlite
@pytest.mark.parametrize("method", ["put", "delete"])
@pytest.mark.parametrize("after", [False, True])
def test_the_archive_is_true_around_each_step(platform, site, monkeypatch, method, after):
    """Every pass dies one step further on, until one ends."""
    real, tried = getattr(FolderSink, method), set()

    def dying(sink, name, *data):
        is_new = name not in tried
        tried.add(name)
        if after or not is_new:
            real(sink, name, *data)
        if is_new:
            raise LeaseLost  # after which a pass writes nothing more

    monkeypatch.setattr(FolderSink, method, dying)
    own, lost = platform.config["state"]["url"], platform.create_database("lost").url
    for _ in range(12):
        outcome = platform.run("old").outcome
        for url in (lost, own):
            platform.config["state"]["url"] = url
            assert_all_agree(platform)
        if outcome == "ok":
            break
    assert (outcome, len(stored(platform))) == ("ok", 1)
    assert in_manifest(platform) == stored(platform)
    assert len(list((platform.root / "lake/old").glob("dt=*/*"))) == 2


@on_sqlite
def test_a_missing_object_is_still_reported(platform, site):
    objects(platform)[0].unlink()
    run = platform.run("old")
    assert (run.outcome, run.report["expired"]) == ("partial", 1)
    assert "was missing" in run.errors[0]["error"]

    for path in (platform.root / "lake/old").glob("dt=*/*"):
        path.unlink()
    assert verify(platform)["error_count"] == 1
    lose_state(platform)
    assert verify(platform)["error_count"] == 1


@on_sqlite
def test_a_refused_delete_is_an_error_and_hides_nothing(platform, site, monkeypatch):
    def refuse(sink, name):
        raise PassFailed("access denied")

    monkeypatch.setattr(FolderSink, "delete", refuse)
    run = platform.run("old")
    assert (run.code, run.report["expired"], len(stored(platform))) == (1, 0, 3)
    assert_all_agree(platform)

    objects(platform)[0].unlink()
    assert verify(platform)["error_count"] == 1


@on_sqlite
def test_the_guard_judges_expiry_with_the_deletes(platform, site):
    site.add(4)
    configure(platform, max_rows=2)
    assert platform.run("old").outcome == "blocked"
    (request,) = platform.sweeper("approvals", "--json").lines
    assert "to lake, and expire 2 archived rows (archived before 2021-03-15" in request["plan"]
    assert platform.sweeper("approve", request["id"]).code == 0

    configure(platform, keep_archive="1d")
    assert (platform.run("old").outcome, len(stored(platform))) == ("blocked", 3)
    (request,) = platform.sweeper("approvals", "--json").lines
    platform.sweeper("approve", request["id"])
    report = platform.run("old").report
    assert (report["deleted"], report["expired"]) == (1, 3)


def test_another_states_objects_stay_and_stay_foreign(platform, site, monkeypatch):
    own = platform.config["state"]["url"]
    lose_state(platform)
    site.add(4)
    run = sweep_on(platform, monkeypatch, day=10)
    assert (run.report["expired"], len(stored(platform))) == (0, 4)
    assert "under another state" in run.warnings[0]

    platform.config["state"]["url"] = own
    configure(platform, keep_archive="30d")
    assert platform.run("old").report["expired"] == 3
    assert len(stored(platform)) == 1
    restore(platform)
    assert site.ids() == []


@pytest.mark.parametrize("lost", [False, True])
def test_the_list_pages(platform, site, monkeypatch, lost):
    monkeypatch.setattr("sweeper.cli.archive._PAGE", 1)
    if lost:
        lose_state(platform)
    names = stored(platform)[::-1]
    assert listed(platform) == names
    assert listed(platform, "--limit", "2") == names[:2]
    assert listed(platform, "--before", names[1]) == names[2:]
    assert listed(platform, "--since", "2021-03-06T00:00:00Z") == names[:1]
    assert f"--before {names[0]}" in platform.sweeper("archive", "list", "old").stderr
    assert "--before" not in platform.sweeper("archive", "list", "old", "--limit", "3").stderr
    assert platform.sweeper("archive", "list", "old", "--before", "x").code == 2


@pytest.mark.layouts("sqlite-files", "postgres-shared")
def test_a_pause_or_a_narrowed_pass_keeps_a_scopes_objects(platform, monkeypatch):
    paused, other = platform.add_scopes(2)
    for scope in (paused, other):
        scope.add_events(1, occurred_at="2020-01-01T00:00:00Z")
    configure(platform, table="outbox", age_column="occurred_at")
    assert sweep_on(platform, monkeypatch, day=5).report["deleted"] == 2
    configure(platform, keep_archive="30d")

    assert platform.run("old", "--scope", other.id).report["expired"] == 0
    assert platform.sweeper("pause", "old", "--scope", paused.id).code == 0
    assert platform.run("old").report["expired"] == (0 if platform.layout.shared else 1)
    assert len(listed(platform, "--scope", paused.id)) == 1


@on_sqlite
def test_objects_expire_in_a_bucket(platform, minio, monkeypatch):
    platform.config["sinks"]["lake"] = minio.sink()
    Site(platform, rows=2)
    sweep_on(platform, monkeypatch, day=5)
    sweep(platform)
    configure(platform, keep_archive="30d")

    platform.config["sinks"]["lake"] = minio.sink(skip_signature=True)
    minio.allow_unsigned("s3:PutObject", "s3:GetObject", "s3:ListBucket")
    refused = platform.run("old")
    assert (refused.code, refused.report["expired"], len(listed(platform))) == (1, 0, 1)
    assert "cannot delete" in refused.errors[0]["error"]

    platform.config["sinks"]["lake"] = minio.sink()
    platform.sweeper("retry", "old")
    assert platform.run("old").report["expired"] == 2
    assert not any(path.is_file() for path in minio.download(platform.root / "copy").rglob("*"))
