"""Checking a config with no database and no secret, as for a pull request."""

import sys
from pathlib import Path

import msgspec

from sweeper.config.file import ConfigFile
from sweeper.config.offline import Unchecked, load_offline
from sweeper.errors import Mistake
from sweeper.service.worker import WorkerConfig


class Checked(msgspec.Struct, frozen=True):
    """A config that a worker would accept, given good values for those that are `unchecked`."""

    jobs: list[str]
    unchecked: list[Unchecked]


def check(config: Path) -> Checked:
    """Load all that a worker would, or raise the first mistake."""
    was_set = sys.dont_write_bytecode
    sys.dont_write_bytecode = True  # importing the user's kinds must leave no __pycache__
    try:
        return Checked(*load_offline(config, _load))
    finally:
        sys.dont_write_bytecode = was_set


def _load(file: ConfigFile) -> list[str]:
    if not file.text.strip():
        raise Mistake(f"{file.path} is empty")
    file.state()
    return list(WorkerConfig.load(file).jobs)
