"""Each version of the state, as the commit that introduced it wrote it, opens whole."""

import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

pytestmark = pytest.mark.layouts("sqlite-shared")
FIXTURES = Path(__file__).parents[1] / "fixtures"


def load(platform, version):
    with closing(sqlite3.connect(path := platform.root / "stored.db")) as db:
        db.executescript((FIXTURES / f"state-{version}" / "state.sql").read_text())
    platform.config["state"]["url"] = f"sqlite:///{path}"


def test_0007_keeps_the_units_of_a_request(platform):
    load(platform, "0007")

    [approval] = platform.sweeper("approvals", "--all", "--json").lines
    [run] = platform.sweeper("runs", "--json").lines

    assert (approval["status"], approval["units"]) == ("rejected", ["a"])
    assert (run["id"], run["report"]["eligible"]) == (approval["run_id"], 1000)
