"""The how-tos, followed from their pages."""

from tests.support import docs


def test_a_large_first_cleanup(tmp_path, monkeypatch):
    monkeypatch.setenv("SWEEPER_ACTOR", "ops")
    assert docs.follow("how-to/first-cleanup.md", tmp_path) == 8


def test_adopting_a_database(tmp_path):
    assert docs.follow("how-to/adopt.md", tmp_path) == 14
