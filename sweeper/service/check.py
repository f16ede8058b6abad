"""Checking a config with no database and no secret, as for a pull request."""

import sys
from pathlib import Path

import msgspec

from sweeper.config.api import load_callers
from sweeper.config.channels import load_channels
from sweeper.config.file import ConfigFile
from sweeper.config.offline import Unchecked, load_offline
from sweeper.config.worker import load_worker
from sweeper.loader import load_jobs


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
    for load in (ConfigFile.state, load_worker, load_callers, load_channels):
        load(file)
    return list(load_jobs(file))
