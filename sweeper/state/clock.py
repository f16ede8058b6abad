"""The one clock that every worker agrees on: that of the state's database."""

from datetime import datetime

import sqlalchemy as sa

from sweeper.db import dialects


def read(connection: sa.Connection) -> datetime:
    return dialects.of(connection).now(connection)
