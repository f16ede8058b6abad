"""The how-to's own kind, on the bench and against the installed wheel."""

import json
import re
import sqlite3
import subprocess
from contextlib import closing
from datetime import timedelta

import pytest

import sweeper
from sweeper.testing import Bench
from tests.support import docs, wait_until
from tests.support.wheel import uses_the_wheel

PAGE = "how-to/own-kind.md"


def add_old_sessions(path, count):
    with closing(sqlite3.connect(path)) as db, db:
        db.execute("CREATE TABLE sessions (id INTEGER PRIMARY KEY, expires_at TEXT)")
        db.executemany("INSERT INTO sessions VALUES (NULL, '2020-01-01')", [()] * count)


@uses_the_wheel
def test_the_how_to_works_on_the_wheel_by_module_path_and_by_entry_point(installed, tmp_path):
    assert docs.follow(PAGE, tmp_path, programs=installed) == 2

    # What installing the page's entry point leaves on Python's path.
    entry_point = re.search(r'"sweeper.jobs"\]\n(.+)', (docs.DOCS / PAGE).read_text())[1]
    (package := tmp_path / "sessions-1.dist-info").mkdir()
    (package / "METADATA").write_text("Name: sessions\nVersion: 1\n")
    (package / "entry_points.txt").write_text("[sweeper.jobs]\n" + entry_point.replace('"', ""))
    config = tmp_path / "sweeper.toml"
    config.write_text(config.read_text().replace("sessions:kind", "sessions"))
    add_old_sessions(tmp_path / "app.db", 3)

    command = [installed / "sweeper", "run", "sessions", "--json"]
    output = subprocess.check_output(command, cwd=tmp_path, env={"PYTHONPATH": tmp_path})
    assert json.loads(output)["report"]["deleted"] == 3


def test_the_bench_skips_waits_and_lets_a_backoff_run_out(tmp_path):
    docs.write_files(PAGE, tmp_path)
    with closing(sqlite3.connect(tmp_path / "directory.db")) as db:
        db.executescript("CREATE TABLE scopes (scope_id); INSERT INTO scopes VALUES ('a')")
    (config := tmp_path / "sweeper.toml").write_text("""
        fleet = { directory = "sqlite:///directory.db", stores = "sqlite:///{scope_id}.db" }
        jobs.sessions = { kind = "sessions:kind", mode = "on", batch = 1, batch_pause = "1h" }
    """)

    with Bench(config) as bench:
        assert [bench.run("sessions").error_count for _ in range(3)] == [1, 1, 0]
        add_old_sessions(tmp_path / "a.db", 3)
        assert bench.run("sessions").report["deleted"] == 0
        bench.advance(timedelta(days=1))
        assert bench.run("sessions").report["deleted"] == 3
    assert not (tmp_path / "sweeper.db").exists()


@pytest.mark.layouts("sqlite-shared")
def test_a_worker_schedules_the_kind_and_exports_its_report(platform):
    docs.write_files(PAGE, platform.root)
    add_old_sessions(platform.root / "app.db", 3)
    platform.configure(
        "old", kind="sessions:kind", every="1s", mode="on", database="sqlite:///app.db"
    )

    worker = platform.worker()

    deleted = 'sweeper_items_total{result="deleted",sweep="old"} 3.0'
    wait_until(lambda: deleted in worker.get("/metrics").text)


def test_the_reference_has_every_public_name():
    named = re.findall(r"`(\w+)", (docs.DOCS / "python-api.md").read_text())
    assert set(sweeper.__all__) - set(named) == set()
