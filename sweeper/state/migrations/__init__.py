"""The state's migrations. They only add, so that the previous release works through a rollout."""

import threading
from pathlib import Path

import sqlalchemy as sa

HEAD = "0007"
VERSION_TABLE = "sweeper_version"

_ADVISORY_LOCK = 0x5357_4545_5045_52  # "SWEEPER"
_alembic_lock = threading.Lock()  # Alembic keeps its context in a global


def revision(connection: sa.Connection) -> str | None:
    if not sa.inspect(connection).has_table(VERSION_TABLE):
        return None
    found: str | None = connection.scalar(sa.text(f"SELECT version_num FROM {VERSION_TABLE}"))
    return found


def upgrade(connection: sa.Connection, target: str = HEAD) -> None:
    """Migrate within the caller's write transaction, one worker at a time."""
    from alembic import command
    from alembic.config import Config

    if connection.dialect.name == "postgresql":
        connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_ADVISORY_LOCK)))
    if (revision(connection) or "") >= target:
        return
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(Path(__file__).parent).replace("%", "%%"))
    with _alembic_lock:
        command.upgrade(config, target)
