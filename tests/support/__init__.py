"""What tests import by name. The fixtures are in `tests/conftest.py`."""

from tests.support.app import Reply
from tests.support.database import Raw
from tests.support.ids import ulid
from tests.support.lake import read_lake
from tests.support.process import free_port, need, wait_until

__all__ = ["Raw", "Reply", "free_port", "need", "read_lake", "ulid", "wait_until"]
