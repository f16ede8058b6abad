import pytest

from tests.jobs.event_drain.drain import Drain


@pytest.fixture
def drain(platform):
    return Drain(platform)
