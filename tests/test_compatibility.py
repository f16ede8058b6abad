"""What earlier commits stored opens whole, and programs that follow the released docs still run."""

import json
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import psycopg
import pytest

import sweeper
from sweeper.config.file import ConfigFile
from sweeper.loader import load_jobs
from tests.support.process import invoke

FIXTURES = Path(__file__).parent / "fixtures"
RELEASED = FIXTURES / "released"


def sqlite(path, script="", query="SELECT 1"):
    with closing(sqlite3.connect(path)) as db:
        db.executescript(script)
        return db.execute(query).fetchall()


@pytest.fixture
def site(tmp_path, monkeypatch):
    """The release's installation in `tmp_path`, with no state yet. It runs a command as JSON."""
    shutil.copytree(RELEASED, tmp_path, dirs_exist_ok=True)
    (tmp_path / "files").mkdir()
    sqlite(tmp_path / "site.db", (RELEASED / "site.sql").read_text())
    monkeypatch.setenv("STATE_URL", "sqlite:///state.db")

    def command(*argv):
        result = invoke("-c", tmp_path / "sweeper.toml", *argv, "--json")
        assert result.code == 0, result
        return result.lines

    return command


@pytest.mark.parametrize("dialect", ["sqlite", "postgresql"])
def test_the_released_state_opens_whole(site, tmp_path, monkeypatch, request, dialect):
    script = (RELEASED / f"state-{dialect}.sql").read_text()
    if dialect == "sqlite":
        sqlite(tmp_path / "state.db", script)
    else:
        monkeypatch.setenv(
            "STATE_URL", url := request.getfixturevalue("postgres").create_database()
        )
        with psycopg.connect(url) as connection:
            connection.execute(script)

    approval = site("approvals", "--all")[0]
    [status] = site("status")

    assert (approval["status"], approval["comment"]) == ("rejected", "keep them")
    assert (approval["counts"], approval["units"]) == ({"rows": 2}, [])
    assert [pause["reason"] for pause in status["pauses"]] == ["a repair"]
    assert {run["job"] for run in site("runs")} >= {"exports", "files", "logs"}
    assert site("quarantine", "list")[0]["events"][0]["rule"] == "is not JSON"
    assert site("run", "scope-migration")[0]["report"]["current"] == 1


@pytest.mark.parametrize("state", [(RELEASED / "state-sqlite.sql").read_text(), None], ids=bool)
def test_released_archives_verify_and_restore_with_or_without_their_state(site, tmp_path, state):
    if state:
        sqlite(tmp_path / "state.db", state)

    for job in ("exports", "files"):
        [audit] = site("archive", "verify", job)
        assert (audit["verified"], audit["manifests"]) == (1, 1)
        site("archive", "restore", job, "--all")

    rows = sqlite(tmp_path / "site.db", query="SELECT id, file FROM exports ORDER BY id")
    assert rows == [(1, b"\x00\xff"), (2, "ä")]
    assert sqlite(tmp_path / "site.db", query="SELECT * FROM parts") == [(1, 1, 0.1), (2, 1, None)]
    file = tmp_path / "files/acme/report.csv"
    assert (file.read_text(), file.stat().st_mode & 0o777) == ("total\n7\n", 0o640)


def test_state_0007_keeps_the_units_of_a_request(site, tmp_path):
    sqlite(tmp_path / "state.db", (FIXTURES / "state-0007/state.sql").read_text())

    [approval], [run] = site("approvals", "--all"), site("runs")

    assert (approval["status"], approval["units"]) == ("rejected", ["a"])
    assert (run["id"], run["report"]["eligible"]) == (approval["run_id"], 1000)


def test_digests_are_as_released():
    """A digest that changes cancels the job's approvals and drops its vetoes."""
    jobs = load_jobs(ConfigFile(RELEASED / "digests.toml"))

    released = json.loads((RELEASED / "digests.json").read_text())
    assert {name: job.digest for name, job in jobs.items()} == released


def test_every_released_name_imports():
    names = (RELEASED / "names.txt").read_text().split()

    assert [name for name in names if not hasattr(sweeper, name)] == []


def test_the_released_how_tos_kind_passes_its_own_tests(tmp_path):
    for file in (RELEASED / "own-kind").iterdir():
        shutil.copy(file, tmp_path / file.name.removesuffix(".txt"))

    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q"], cwd=tmp_path, capture_output=True, text=True
    )

    assert "2 passed" in done.stdout, done.stdout
