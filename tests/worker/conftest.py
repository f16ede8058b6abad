import pytest

from tests.support.pgbouncer import PgBouncer


@pytest.fixture
def bouncer(platform, postgres):
    """Puts PgBouncer between the sweeper and its state. `platform.state` stays direct."""
    with PgBouncer(postgres) as bouncer:
        platform.config["state"]["url"] = bouncer.url(platform.state.url)
        yield bouncer


@pytest.fixture(params=["direct", "pgbouncer"])
def either_route(request, platform):
    if request.param == "pgbouncer":
        request.getfixturevalue("bouncer")
