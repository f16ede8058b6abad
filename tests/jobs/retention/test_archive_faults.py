"""Nothing is deleted that the archive does not hold, whatever goes wrong on the way."""

import errno
import itertools
import json
import os
from datetime import timedelta

from tests.jobs.retention.archiving import Site, counts, lose_state, objects, restore, sweep


def verify(platform):
    result = platform.sweeper("archive", "verify", "old", "--json")
    return result.code, result.lines[0]["verified"], result.lines[0]["error_count"]


def troubles(platform):
    return [it["topic"] for it in platform.sweeper("status", "--json").json["jobs"][0]["incidents"]]


def test_a_family_that_changes_stays_and_its_stale_copy_is_never_restored(platform, meanwhile):
    site = Site(platform)
    changes = [
        "update exports set v = 'new' where id = 1",
        "update parts set v = 'new' where id = 2",
        "insert into parts values(9, 3, 'new')",
    ]
    meanwhile(lambda _: list(map(site.sql, changes)))
    run = platform.run("old")
    assert (run.report["kept"], site.ids()) == ({"changed": 3}, [1, 2, 3])

    site.sql("delete from parts")
    site.sql("delete from exports")
    lose_state(platform)
    assert (counts(restore(platform)), site.ids()) == ({"restored": 1}, [4])


def test_a_corrupted_object_deletes_nothing(platform, meanwhile):
    site = Site(platform)
    before = site.dump()
    meanwhile(lambda path: path.write_bytes(path.read_bytes()[:-1]))
    assert (platform.run("old").outcome, site.dump()) == ("failed", before)
    assert troubles(platform) == ["verification"]
    assert (sweep(platform), troubles(platform)) == (4, [])
    assert verify(platform) == (0, 1, 0)
    assert (restore(platform).code, site.dump()) == (0, before)


def test_a_pause_during_the_write_deletes_nothing(platform, meanwhile):
    site = Site(platform)
    pause = "pause", "--deletes"
    meanwhile(lambda _: platform.spawn(*pause).wait())
    assert (platform.run("old").report["deleted"], site.ids()) == (0, [1, 2, 3, 4])
    assert platform.sweeper("archive", "list", "old", "--json").lines == []


def test_a_disk_that_fills_at_any_write_loses_nothing(platform, monkeypatch):
    site, fsync = Site(platform, rows=0), os.fsync
    for step in itertools.count(1):
        site.add(step)
        calls = itertools.count(1)

        def fill(descriptor, calls=calls, step=step):
            if next(calls) >= step:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            fsync(descriptor)

        with monkeypatch.context() as patch:
            patch.setattr(os, "fsync", fill)
            run = platform.run("old")
        if run.code == 0:
            break
        assert "No space left" in json.dumps(run)
    assert step > 2
    assert (restore(platform).code, site.ids()) == (0, list(range(1, step + 1)))


def test_a_month_is_sealed_and_an_unreadable_manifest_stops_deletion(platform):
    site = Site(platform, batch=2)
    sweep(platform)
    manifests, first = platform.root / "lake/old/manifests", objects(platform)[0]
    assert not manifests.exists()
    platform.advance(timedelta(days=32))

    whole = first.read_bytes()
    first.write_bytes(whole[:-1])
    assert (platform.run("old").code, manifests.exists()) == (1, False)
    assert verify(platform) == (1, 1, 1)
    first.write_bytes(whole)
    platform.sweeper("retry", "old")
    sweep(platform)
    (manifest,) = manifests.iterdir()
    assert [each["items"] for each in json.loads(manifest.read_text())["objects"]] == [2, 2]

    site.add(5)
    manifest.write_text("{")
    assert (platform.run("old").outcome, site.ids()) == ("failed", [5])
    assert troubles(platform) == ["verification"]
    assert verify(platform) == (1, 2, 1)
    manifest.unlink()
    assert (sweep(platform), verify(platform)) == (1, (0, 3, 0))
    assert troubles(platform) == []


def test_a_damaged_object_costs_a_restore_only_its_own_rows(platform):
    Site(platform, batch=2)
    sweep(platform)
    objects(platform)[0].write_bytes(b"junk")
    run = restore(platform)
    assert (run.code, counts(run)) == (1, {"restored": 2})


def test_an_older_copy_is_not_taken_for_the_newest_unsaid(platform):
    site = Site(platform, rows=1)
    sweep(platform)
    site.add(1, "second")
    sweep(platform)
    objects(platform)[1].write_bytes(b"junk")
    run = restore(platform)
    assert (run.code, counts(run)) == (1, {"restored": 1})
    assert "may hold newer copies" in run.warnings[0]


def test_objects_alone_are_enough(platform):
    site = Site(platform, batch=3)
    before = site.dump()
    sweep(platform)
    lose_state(platform)
    for receipt in list(platform.root.glob("lake/**/*.receipt.json")):
        receipt.unlink()
    assert verify(platform) == (0, 2, 0)
    assert (counts(restore(platform)), site.dump()) == ({"restored": 4}, before)


def test_an_archive_on_minio(platform, minio):
    platform.config["sinks"]["lake"] = minio.sink()
    site = Site(platform, batch=3)
    before = site.dump()
    assert sweep(platform) == 4
    platform.advance(timedelta(days=32))
    sweep(platform)
    lose_state(platform)
    assert verify(platform) == (0, 2, 0)
    assert (counts(restore(platform)), site.dump()) == ({"restored": 4}, before)
