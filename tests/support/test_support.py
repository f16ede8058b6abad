"""The fixtures behave as the other suites assume."""

import os
import subprocess
import sys
from datetime import UTC, datetime, timedelta

import pytest

from tests.support import Raw


def test_rows_read_back_as_written_and_only_in_their_own_scope(platform):
    scope, other = platform.add_scopes(2)
    moment = datetime(2026, 2, 3, 4, 5, 6, 7000, tzinfo=UTC)
    first = scope.add_event(payload={"a": [1, None]})
    second = scope.add_event(payload=Raw('"text"'))
    other.add_events(2)

    scope.store.update("outbox", {"drained_at": moment}, id=first)

    assert scope.store.values("outbox", "payload") == [{"a": [1, None]}, "text"]
    assert scope.store.values("outbox", "id", drained_at=None) == [second]
    assert scope.store.values("outbox", "id", drained_at=moment) == [first]
    assert scope.store.values("outbox", "drained_at") == [moment, None]
    scope.store.delete("outbox")
    assert other.store.execute("SELECT count({outbox.id}) FROM {outbox}") == [(2,)]


def test_a_frozen_clock_stands_still_until_it_is_advanced(platform):
    platform.configure("event-drain", sink="lake")

    platform.freeze(datetime(2026, 2, 3, 4, tzinfo=UTC))
    first = platform.run("event-drain")
    platform.advance(timedelta(hours=1))
    second = platform.run("event-drain")

    assert first.started_at == first.finished_at == "2026-02-03T04:00:00.000Z"
    assert second.started_at == "2026-02-03T05:00:00.000Z"


@pytest.mark.parametrize(("forbid", "code"), [("1", 1), ("", 0)])
def test_a_skip_fails_the_run_only_when_skips_are_forbidden(tmp_path, pytestconfig, forbid, code):
    (tmp_path / "test_it.py").write_text("import pytest\ndef test_it(): pytest.skip('no server')")

    result = subprocess.run(
        [sys.executable, "-m", "pytest", "-ra", "-p", "tests.conftest"],
        cwd=tmp_path,
        env=os.environ | {"SWEEPER_FORBID_SKIPS": forbid, "PYTHONPATH": str(pytestconfig.rootpath)},
        capture_output=True,
        text=True,
    )

    assert (result.returncode, "no server" in result.stdout) == (code, True)
