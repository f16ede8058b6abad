"""The folder sink's promises, which no pass can be made to show on demand."""

import os
from pathlib import Path

import pytest

from sweeper.errors import PassFailed
from sweeper.sinks.folder import FolderSink


@pytest.fixture
def sink(tmp_path):
    return FolderSink("lake", tmp_path)


def files(sink):
    return {path.name: path.read_bytes() for path in sink.root.rglob("*") if path.is_file()}


def test_an_object_is_never_replaced(sink):
    sink.put("day/a", b"first")

    with pytest.raises(PassFailed, match="day/a"):
        sink.put("day/a", b"second")

    assert files(sink) == {"a": b"first"}


def test_an_object_is_synced_before_it_appears_and_its_folder_after(sink, monkeypatch):
    path, synced = sink.root / "day/a", []
    monkeypatch.setattr(os, "fsync", lambda fd: synced.append((os.fstat(fd).st_ino, path.exists())))

    sink.put("day/a", b"data")

    assert synced[-2:] == [(path.stat().st_ino, False), (path.parent.stat().st_ino, True)]
    assert (sink.root.stat().st_ino, False) in synced


def test_a_killed_writers_staging_files_are_removed_and_a_live_writers_are_kept(sink, monkeypatch):
    sink.put("a", b"")
    (sink.root / ".staging/left").touch()
    link = os.link

    def let_another_writer_in(source, target):
        monkeypatch.setattr(os, "link", link)
        sink.put("c", b"")
        link(source, target)

    monkeypatch.setattr(os, "link", let_another_writer_in)
    sink.put("b", b"")

    assert files(sink).keys() == {"a", "b", "c"}


def test_a_file_url_names_a_folder(tmp_path):
    FolderSink((tmp_path / "my lake").as_uri(), Path("elsewhere")).put("a", b"data")

    assert (tmp_path / "my lake/a").read_bytes() == b"data"


def test_a_shared_folder_keeps_its_group_for_all_that_is_made_in_it(tmp_path):
    tmp_path.chmod(0o2750)

    FolderSink("lake", tmp_path, 0o660).put("day/a", b"data")

    assert {path.stat().st_mode & 0o7777 for path in tmp_path.rglob("*")} == {0o2770, 0o660}
