import pytest

from tests.jobs.event_drain.drain import Drain


@pytest.fixture
def drain(platform):
    return Drain(platform)


@pytest.fixture
def shop(platform, drain):
    """A database that the drain names. Each test makes its table `events`."""
    database = platform.create_database("shop")
    del platform.config["fleet"]
    drain.configure(database=database.url, table="events", envelope="plain")
    return database
