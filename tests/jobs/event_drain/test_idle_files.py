"""A file that follows an idle one is only glanced at, which must hide nothing."""

import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from sweeper.db.dialects.sqlite import catalog

pytestmark = pytest.mark.layouts("sqlite-files")


@pytest.fixture
def last(platform, drain):
    """The scope that is visited after two idle ones."""
    drain.configure(concurrency=1)
    return max(platform.add_scopes(3), key=lambda scope: scope.id)


def test_its_events_ship(drain, last):
    ids = last.add_events(2)

    assert (drain.run().outcome, drain.shipped()) == ("ok", ids)


@pytest.mark.parametrize(
    ("change", "error"),
    [
        ("UPDATE outbox SET drained_at = 'NEW'", "holds 'NEW'"),
        ("ALTER TABLE outbox RENAME COLUMN payload TO body", "no column 'payload'"),
        ("DROP TABLE outbox", "no table 'outbox'"),
    ],
)
def test_its_faults_are_reported(platform, drain, last, change, error):
    last.add_event(drained_at=platform.ago(days=1))
    last.store.execute(change)

    (found,) = drain.run().errors

    assert found["unit"] == last.id and error in found["error"]


def test_a_missing_file_is_reported_and_not_made(platform, drain, last):
    (file,) = platform.root.rglob(Path(last.store.url).name)
    file.unlink()

    (found,) = drain.run().errors

    assert "does not exist" in found["error"] and not file.exists()


@pytest.mark.parametrize("linked", [False, True])
def test_events_that_are_only_in_its_log_ship(drain, last, linked):
    file = last.store.path
    if linked:
        file.symlink_to(file.rename(file.with_name("elsewhere")))
    with closing(sqlite3.connect(file)) as app:  # while it is open, nothing is checkpointed
        app.execute("PRAGMA journal_mode = WAL")
        app.execute("SELECT * FROM outbox").fetchall()
        ids = last.add_events(2)

        assert (drain.run().outcome, drain.shipped()) == ("ok", ids)


def test_it_is_read_again_if_it_changes_during_the_glance(drain, last, monkeypatch):
    ids, at_rest, looks = [], catalog._at_rest, []

    def write_before_the_second_look(path):
        looks.append(path)
        if looks.count(str(last.store.path)) == 2 and not ids:
            ids.extend(last.add_events(100))
        return at_rest(path)

    monkeypatch.setattr(catalog, "_at_rest", write_before_the_second_look)

    assert drain.run().outcome == "ok"
    assert ids and drain.shipped() == ids
