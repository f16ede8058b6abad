"""States that are migrated already, for tests to copy, since making one takes long."""

import pytest

from sweeper.state import migrations
from tests.support.database import open_engine


def migrate(url):
    with open_engine(url, pooled=False).begin() as connection:
        migrations.upgrade(connection)


@pytest.fixture(scope="session")
def sqlite_state(tmp_path_factory):
    path = tmp_path_factory.mktemp("template") / "state.db"
    migrate(f"sqlite:///{path}")
    return path


@pytest.fixture(scope="session")
def postgresql_state(postgres_server):
    postgres_server.execute("CREATE DATABASE migrated_state")
    migrate(postgres_server.url("migrated_state"))
    return "migrated_state"
