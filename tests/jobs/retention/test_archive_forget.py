"""`archive forget` and `archive protected`."""

import json
import shutil
from datetime import UTC, datetime

import pytest

from sweeper import Pass
from tests.jobs.retention.archiving import Site, objects, restore, sweep

pytestmark = pytest.mark.layouts("sqlite-shared", "postgres-shared")


def archive(platform, command, *flags):
    return platform.sweeper("archive", command, "old", "--json", *flags)


def is_incident_open(platform):
    return any(not each["ended_at"] for each in platform.sweeper("incidents", "--json").lines)


@pytest.mark.parametrize("has_manifest", [False, True])
def test_a_lost_object_is_forgotten_and_the_incident_ends(platform, monkeypatch, has_manifest):
    Site(platform, batch=2, batch_pause="0s")
    with monkeypatch.context() as patch:
        patch.setattr(Pass, "now", lambda _: datetime(2021, 3, 5, tzinfo=UTC))
        sweep(platform)
    if has_manifest:
        sweep(platform)
    lost, left = objects(platform)
    lost.unlink()
    platform.run("old")
    assert archive(platform, "verify").code == 1
    platform.sweeper("pause", "--all")

    plan = archive(platform, "forget", "--missing", "--dry-run").json
    assert plan["report"] == {"missing": 1, "forgotten": 0, "present": 1}
    assert lost.name in plan["notes"][0] and is_incident_open(platform)

    assert archive(platform, "forget", "--missing").json["report"]["forgotten"] == 1
    assert not is_incident_open(platform)
    assert archive(platform, "verify").code == 0
    platform.sweeper("resume", "--all")
    sweep(platform)
    manifest = json.loads((platform.root / "lake/old/manifests/2021-03.json").read_text())
    assert [each["name"].rpartition("/")[2] for each in manifest["objects"]] == [left.name]
    assert sorted(left.parent.iterdir()) == [left, left.with_name(left.name + ".receipt.json")]


def test_only_what_is_selected_and_gone_is_forgotten(platform):
    site = Site(platform)
    first = platform.run("old")
    site.add(9)
    sweep(platform)

    assert archive(platform, "forget").code == 2
    kept = archive(platform, "forget", "--run", first.id).json
    assert kept["report"] == {"missing": 0, "forgotten": 0, "present": 1}
    assert len(objects(platform)) == 2

    shutil.rmtree(platform.root / "lake/old")
    refused = archive(platform, "forget", "--missing")
    assert refused.code == 1 and "mounted" in refused.json["reason"]
    assert archive(platform, "forget", "--run", first.id).json["report"]["forgotten"] == 1
    assert archive(platform, "verify").json["error_count"] == 1


def test_restored_rows_are_protected_until_that_is_cleared(platform):
    Site(platform)
    sweep(platform)
    until = restore(platform, "--key", "id=2").report["protected_until"]

    assert archive(platform, "protected").lines == [{"store": "", "until": until, "keys": [[2]]}]
    assert sweep(platform) == 0
    cleared = platform.sweeper("archive", "protected", "old", "--clear")
    assert "1 items are no longer protected" in cleared.stdout
    assert sweep(platform) == 1
