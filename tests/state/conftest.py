from contextlib import closing

import pytest

from sweeper.config.file import ConfigFile
from sweeper.state.database import State


@pytest.fixture
def state(platform):
    """The platform's state, migrated."""
    with closing(State(ConfigFile(platform.write_config()).state())) as state:
        state.prepare(create=True)
        yield state
