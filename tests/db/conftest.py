import sqlite3
from contextlib import closing

import pytest

from sweeper.config.urls import DatabaseUrl
from sweeper.db.database import ConnectionOptions, Database


@pytest.fixture(params=["sqlite", "postgresql"])
def url(request, tmp_path):
    if request.param == "postgresql":
        return DatabaseUrl.parse(request.getfixturevalue("postgres").create_database(), tmp_path)
    sqlite3.connect(tmp_path / "app.db").close()
    return DatabaseUrl.parse("sqlite:///app.db", tmp_path)


@pytest.fixture
def database(url):
    with closing(Database(url, ConnectionOptions())) as database:
        yield database
