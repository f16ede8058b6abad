"""Sinks that other packages register, beginning with the one in the docs."""

import sqlite3
import sys
import tomllib
from contextlib import closing

import pytest

from tests.support.docs import write_files
from tests.support.process import invoke

JOB = """
[jobs.events]
kind = "event-drain"
database = "sqlite:///app.db"
table = "outbox"
envelope = "plain"
sink = "log"
[sinks.log]
url = "journal://events.log"
"""


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Write the docs' package, and install its entry points or others, as pip would."""
    write_files("sinks.md", tmp_path)
    package = tmp_path / "journal"
    (tmp_path / "sweeper.toml").write_text(JOB)
    with closing(sqlite3.connect(tmp_path / "app.db")) as db:
        db.executescript("""CREATE TABLE outbox (id INTEGER PRIMARY KEY, payload, drained_at TEXT);
            INSERT INTO outbox (payload) VALUES ('1'), (json_quote(hex(zeroblob(40000)))), ('3')""")
    project = tomllib.loads((package / "pyproject.toml").read_text())["project"]

    def install(*targets):
        for n, target in enumerate(targets or project["entry-points"]["sweeper.sinks"].values()):
            (info := package / f"p{n}-1.dist-info").mkdir()
            (info / "METADATA").write_text(f"Name: p{n}\nVersion: 1\n")
            (info / "entry_points.txt").write_text(f"[sweeper.sinks]\njournal = {target}\n")
        monkeypatch.syspath_prepend(package)
        return lambda *arguments: invoke("-c", tmp_path / "sweeper.toml", *arguments)

    yield install
    sys.modules.pop("journal_sink", None)


def test_the_sink_in_the_docs_takes_events_and_rejects_one(install, tmp_path):
    sweeper = install()

    report = sweeper("run", "events", "--json").json["report"]

    assert (report["shipped"], report["quarantined"]) == (2, 1)
    assert len((tmp_path / "events.log").read_text().splitlines()) == 2
    assert "too large" in sweeper("quarantine", "list", "events").stdout
    assert "can be written" in sweeper("doctor").stdout


def test_an_event_that_a_sink_does_not_answer_for_fails_the_pass(install, tmp_path):
    source = tmp_path / "journal/journal_sink.py"
    source.write_text(source.read_text().replace("yield range(len(lines))", "yield []"))

    run = install()("run", "events", "--json").json

    assert (run["outcome"], run["report"]["shipped"]) == ("failed", 0)
    assert "the sink log answered for 0 of" in run["reason"]


@pytest.mark.parametrize(
    ("targets", "message"),
    [
        (["absent:Driver"], "absent:Driver, cannot be loaded: ModuleNotFoundError"),
        (["journal_sink:Absent"], "cannot be loaded: AttributeError"),
        (["journal_sink:Journal"], "is not a subclass of sweeper.SinkDriver"),
        (["sweeper:SinkDriver"], "cannot be started: TypeError"),
        (["a:Driver", "b:Driver"], "a:Driver and b:Driver both take journal://"),
    ],
)
def test_a_broken_plugin_is_a_mistake_in_the_config(install, targets, message):
    result = install(*targets)("run", "events")

    assert (result.code, "Traceback" in result.stderr) == (2, False)
    assert message in result.stderr
    assert "sinks.log" in result.stderr
