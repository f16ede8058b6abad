"""The how-tos, followed from their pages."""

from tests.support import docs


def test_a_large_first_cleanup(tmp_path, monkeypatch):
    monkeypatch.setenv("SWEEPER_ACTOR", "ops")
    assert docs.follow("how-to/first-cleanup.md", tmp_path) == 8
