import pytest

from tests.console.site import Site
from tests.support.app import App
from tests.support.layouts import choose_layouts
from tests.support.platform import Platform


@pytest.fixture
def state_template(layout, request):
    return request.getfixturevalue(f"{layout.dialect}_state")


@pytest.fixture
def site(platform, app):
    """Not yet started, so that a test can change its config."""
    return Site(platform, app)


@pytest.fixture
def running(site):
    return site.make_history().start()


@pytest.fixture(scope="module")
def shared(tmp_path_factory, sqlite_state):
    """A running site on SQLite, for all of a module's tests that change nothing."""
    (layout,), root = choose_layouts("sqlite-shared"), tmp_path_factory.mktemp("site")
    with (
        pytest.MonkeyPatch.context() as monkeypatch,
        Platform(layout, root, None, monkeypatch, sqlite_state) as platform,
        App() as app,
    ):
        yield Site(platform, app).make_history().start()
