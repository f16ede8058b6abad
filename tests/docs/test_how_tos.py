"""The how-tos, followed from their pages."""

from tests.support import docs
from tests.support.app import Reply


def test_the_how_to_for_a_large_first_cleanup_works(tmp_path, monkeypatch):
    monkeypatch.setenv("SWEEPER_ACTOR", "ops")
    assert docs.follow("how-to/first-cleanup.md", tmp_path) == 8


def test_the_how_to_for_adopting_a_database_works(tmp_path):
    assert docs.follow("how-to/adopt.md", tmp_path) == 14


def test_the_how_to_for_moving_a_crontab_works(tmp_path, monkeypatch, app):
    monkeypatch.setenv("STATUS_URL", app.url)
    app.respond = lambda request: Reply(200)
    assert docs.follow("how-to/crontab.md", tmp_path) == 6
    assert [(request.method, request.path) for request in app.requests] == [("GET", "/ping")]


def test_the_how_to_for_tenants_works(tmp_path, monkeypatch):
    monkeypatch.setenv("SWEEPER_ACTOR", "ops")
    assert docs.follow("how-to/tenants.md", tmp_path) == 12
