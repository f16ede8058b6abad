"""The field that every report has."""

from sweeper import Done, Report
from sweeper.engine.report import as_stored


class Endless(Report):
    moved: Done = 0


class Finite(Endless):
    complete: bool = False


def test_complete_is_stored_only_once_a_kind_declares_or_sets_it():
    assert as_stored(Endless()) == {"moved": 0}
    assert as_stored(Endless(complete=True)) == {"moved": 0, "complete": True}
    assert as_stored(Finite()) == {"moved": 0, "complete": False}
