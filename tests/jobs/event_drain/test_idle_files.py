"""A file that follows an idle one is only glanced at, which must hide nothing."""

from pathlib import Path

import pytest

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
