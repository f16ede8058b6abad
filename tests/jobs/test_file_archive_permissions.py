"""A copy is no more readable than its source, and a restore gives the permissions back."""

import os
import shutil
import struct

import pytest

from sweeper_jobs.file_archive import permissions
from sweeper_jobs.file_archive.tree import FileTree

pytestmark = pytest.mark.layouts("sqlite-files")

JOB = "file-archive"
ACL = "system.posix_acl_access"


@pytest.fixture(autouse=True, params=[0o000, 0o077], ids="umask {:03o}".format)
def umask(request):
    earlier = os.umask(request.param)
    yield
    os.umask(earlier)


@pytest.fixture
def file(platform):
    platform.config.pop("fleet")
    platform.configure(JOB, folder="files", retain="1d", archive="lake", mode="on", headroom=0)
    file = platform.root / "files/acme/2024/pay.csv"
    file.parent.mkdir(parents=True)
    file.write_text("salaries")
    os.utime(file, (1e9, 1e9))
    for path, mode in zip(chain(file), (0o664, 0o2770, 0o751), strict=True):
        path.chmod(mode)
    return file


def chain(file):
    return [file, *file.parents[:2]]


def modes(paths):
    return [path.stat().st_mode & 0o7777 for path in paths]


def archive_and_restore(platform, file):
    assert platform.run(JOB).report["archived"] == 1
    shutil.rmtree(file.parents[1])
    assert platform.sweeper("archive", "restore", JOB, "--all").code == 0


@pytest.mark.parametrize(
    ("file_mode", "expected"), [(None, {0o600, 0o700}), ("0640", {0o640, 0o750})]
)
def test_a_sink_is_private_unless_it_is_shared(platform, file, file_mode, expected):
    platform.config["sinks"]["lake"] = {"url": "new/lake"}
    if file_mode:
        platform.config["sinks"]["lake"]["file_mode"] = file_mode

    assert platform.run(JOB).report["archived"] == 1
    assert set(modes([platform.root / "new", *platform.root.glob("new/**/*")])) == expected


def test_a_file_mode_that_makes_no_sense_is_refused(platform, file):
    platform.config["sinks"]["lake"]["file_mode"] = "rw-r-----"

    result = platform.sweeper("run", JOB)

    assert result.code == 2 and "must be a mode such as" in result.stderr


def test_a_new_state_is_private_with_its_log(platform, file, monkeypatch):
    platform.config["state"] = {"url": "sqlite:///new.db"}
    seen, walk = {}, FileTree.walk

    def look(*given):
        seen.update({path.name: modes([path])[0] for path in platform.root.glob("new.db*")})
        return walk(*given)

    monkeypatch.setattr(FileTree, "walk", look)
    platform.run(JOB)

    assert seen == dict.fromkeys(["new.db", "new.db-wal", "new.db-shm"], 0o600)


def test_a_database_that_a_restore_makes_is_private(platform, file):
    platform.directory.execute("CREATE TABLE pay (id integer PRIMARY KEY, at text)")
    platform.directory.execute("INSERT INTO pay VALUES (1, '2001-01-01T00:00:00Z')")
    table = {"database": platform.directory.url, "table": "pay", "age_column": "at"}
    platform.configure("retention", mode="on", retain="1d", archive="lake", **table)
    platform.run("retention")
    copy = platform.root / "copy.db"

    platform.sweeper("archive", "restore", "retention", "--all", "--into", f"sqlite:///{copy}")

    assert copy.stat().st_size and modes([copy]) == [0o600]


def test_a_restore_gives_back_the_modes_and_owners_of_a_file_and_its_folders(platform, file):
    owner = (1234, 5678) if os.geteuid() == 0 else (os.geteuid(), os.getegid())
    for path in chain(file):
        os.chown(path, *owner)

    archive_and_restore(platform, file)

    assert modes(chain(file)) == [0o664, 0o2770, 0o751]
    assert {(path.stat().st_uid, path.stat().st_gid) for path in chain(file)} == {owner}


def test_folders_that_an_object_does_not_describe_are_private(platform, file, monkeypatch):
    monkeypatch.setattr(FileTree, "permissions_above", lambda *_: ())

    archive_and_restore(platform, file)

    assert modes(chain(file)) == [0o664, 0o700, 0o700]


def test_another_group_does_not_get_the_access_of_one_that_cannot_be_set(
    platform, file, monkeypatch
):
    def another_group(descriptor):
        return permissions.Permissions(read(descriptor).mode, os.geteuid(), os.getegid() + 1)

    def refuse(*_):
        raise PermissionError

    read = permissions.read
    monkeypatch.setattr(permissions, "read", another_group)
    monkeypatch.setattr(os, "fchown", refuse)

    archive_and_restore(platform, file)

    assert modes(chain(file)) == [0o644, 0o700, 0o711]


@pytest.mark.skipif(not hasattr(os, "setxattr"), reason="ACLs are read only on Linux")
def test_an_acl_comes_back_so_that_its_mask_is_not_given_to_the_group(platform, file):
    # The owner, user 1234, the group, the mask and others.
    entries = [(1, 6, -1), (2, 6, 1234), (4, 0, -1), (16, 6, -1), (32, 0, -1)]
    acl = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)
    os.setxattr(file, ACL, acl)

    archive_and_restore(platform, file)

    assert os.getxattr(file, ACL) == acl
