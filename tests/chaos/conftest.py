"""Faults against real processes. `make chaos` runs the long form, and CI the quick one."""

import os
import random
from dataclasses import dataclass

import pytest


@dataclass(frozen=True)
class Chaos:
    long: bool
    seed: int

    def random(self, purpose):
        """A generator for one thread or purpose, so that each draws the same on a rerun."""
        return random.Random(f"{self.seed} {purpose}")


@pytest.fixture(scope="session")
def chaos():
    """CHAOS=long picks the long form. SEED repeats a run's choices, though not its timing."""
    return Chaos(os.environ.get("CHAOS") == "long", int(os.environ.get("SEED") or 1))
