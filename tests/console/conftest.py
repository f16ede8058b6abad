import pytest

from tests.console.site import Site


@pytest.fixture
def site(platform, app):
    """Not yet started, so that a test can change its config."""
    return Site(platform, app)


@pytest.fixture
def running(site):
    return site.make_history().start()
