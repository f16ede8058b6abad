"""`sweeper demo`, as a newcomer meets it. tests/deploy/test_compose.py keeps one running."""

import os
import re
import socket
import sqlite3
import subprocess
from contextlib import closing

import pytest

from tests.support import read_lake
from tests.support.process import Process, invoke
from tests.support.wheel import uses_the_wheel


def query(path, statement):
    with closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True)) as db:
        return db.execute(statement).fetchall()


def in_stores(folder, statement):
    return [row for path in folder.glob("scopes/*.sqlite") for row in query(path, statement)]


@pytest.fixture(scope="module")
def finished(installed, tmp_path_factory):
    """The folder and the output of a demo that ran to its end with no arguments, from the wheel."""
    root = tmp_path_factory.mktemp("it's a 100% demo?")
    command, env = [installed / "sweeper", "demo"], {"PATH": os.defpath}
    demo = subprocess.run(command, cwd=root, env=env, capture_output=True, text=True)
    assert (demo.returncode, demo.stderr) == (0, ""), demo.stdout
    return root / "sweeper-demo", demo.stdout


@uses_the_wheel
def test_the_demo_does_all_the_work_that_can_be_done(finished):
    folder, _ = finished
    directory = folder / "directory.sqlite"

    behind = """SELECT vertical, count(*) FROM scopes JOIN verticals ON slug = vertical
        WHERE kind = 'app' AND status = 'active' AND provisioned_version_id != serving_version_id
        GROUP BY 1"""
    assert query(directory, behind) == [("reports", 3), ("wiki", 5)]

    stamped = in_stores(folder, "SELECT id FROM outbox WHERE drained_at IS NOT NULL")
    assert len(stamped) > 1000
    assert sorted((event["id"],) for event in read_lake(folder / "lake")) == sorted(stamped)

    assert query(directory, "SELECT count(*) FROM scopes WHERE kind != 'app'") == [(16,)]
    assert len(list(folder.glob("scopes/*.sqlite"))) == 56 + 16
    for table, count in [("scopes", 6), ("tenants", 1)]:
        assert len(query(directory, f"SELECT 1 FROM {table} WHERE status = 'reaped'")) == count

    old = """SELECT 1 FROM machine_snapshots
        WHERE status != 'live' AND updated_at < date('now', '-7 days')"""
    assert len(in_stores(folder, old)) == len(in_stores(folder, "SELECT 1 FROM standing")) == 6

    keys = "SELECT group_concat(name) FROM (SELECT name FROM pragma_table_info('schedule_state')"
    keys += " WHERE pk ORDER BY pk)"
    assert set(in_stores(folder, keys)) == {("kind,schedule_op",)}

    assert in_stores(folder, "SELECT 1 FROM schedule_state WHERE schedule_op = 'send-invoices'")
    assert query(directory, "SELECT sum(unsynced) FROM connections") == [(0,)]


@uses_the_wheel
def test_only_the_job_that_calls_the_broken_app_has_errors(finished):
    folder, _ = finished

    runs = invoke("-c", folder / "sweeper.toml", "runs", "--json").lines

    assert {run["job"] for run in runs if run["error_count"]} == {"provision-reconcile"}


@uses_the_wheel
def test_the_demo_interrupts_no_pass_and_ends_with_known_backlogs(finished):
    config = finished[0] / "sweeper.toml"

    jobs = invoke("-c", config, "status", "--json").json["jobs"]

    assert invoke("-c", config, "runs", "--json", "--outcome", "interrupted").lines == []
    left = {job["job"]: job["backlog"] for job in jobs if job["backlog"] != 0}
    assert left == {"provision-reconcile": 8, "fan-out": None, "scope-schedules": None}


@uses_the_wheel
def test_every_command_that_the_demo_suggests_works_after_it_has_ended(finished):
    folder, output = finished
    suggested, _, console = output.partition("Try next")[2].partition("To open the console")
    commands = re.findall(r"^  (\S.*?)(?: +#.*)?$", suggested, re.MULTILINE)

    shell = subprocess.run(
        ["sh", "-ec", "\n".join(commands)], cwd=folder.parent, capture_output=True, text=True
    )

    assert shell.returncode == 0, shell.stdout + shell.stderr
    assert "500" in shell.stdout, "`failing` names the broken app's answer"
    assert "amount" in shell.stdout, "`quarantine list` names the bad field"
    assert "demo sweeper-demo --keep-running" in console


@pytest.mark.parametrize("target", [".", "sweeper.toml"])
def test_the_demo_refuses_a_folder_or_file_that_it_did_not_make(tmp_path, target):
    (tmp_path / "sweeper.toml").write_text("mine")

    result = invoke("demo", tmp_path / target)

    assert result.code == 2
    assert "folder" in result.stderr
    assert list(tmp_path.iterdir()) == [tmp_path / "sweeper.toml"]
    assert (tmp_path / "sweeper.toml").read_text() == "mine"


def test_a_worker_that_cannot_start_ends_the_demo_with_its_reason(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        result = Process(["demo", "--listen", address], tmp_path).result()

    assert result.code != 0
    assert address in result.stderr
    assert "Traceback" not in result.stderr
