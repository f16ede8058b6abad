"""Writing and checking a config. It needs no state, and so no session."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from sweeper.config.interpolation import interpolate
from sweeper.config.json_schema import config_schema
from sweeper.config.urls import DatabaseUrl
from sweeper.doctor.examination import examine as examine
from sweeper.errors import Mistake, SweeperError
from sweeper.kind import installed_kinds
from sweeper.scaffold.proposals import Scaffold


def write_config(path: Path, database: DatabaseUrl, warn: Callable[[str], None]) -> Scaffold:
    """Write a first config from a database's tables. It never overwrites a file."""
    if os.path.lexists(path):
        raise Mistake(f"{path} exists and was left alone; name another file with -c")
    if not database.file and not database.password:
        database.password = interpolate("${DATABASE_PASSWORD:-}", path.parent) or None
    scaffold = Scaffold(database)
    for line in scaffold.left_out:
        warn(f"left out: {line}")
    if not scaffold.jobs:
        others = ", but for those left out" if scaffold.left_out else ""
        raise SweeperError(
            f"{database} has no outbox, and no table whose rows seem to grow old{others};"
            " nothing was written"
        )
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(scaffold.text)
    except OSError as error:
        raise Mistake(f"{path} cannot be written: {error.strerror}") from None
    return scaffold


def json_schema() -> dict[str, Any]:
    """The config's JSON Schema, with the settings of every installed kind."""
    kinds = installed_kinds()
    return config_schema({name: kinds[name].load().settings for name in sorted(kinds.names)})
