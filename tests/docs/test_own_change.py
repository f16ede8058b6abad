"""The last kind in the how-to for your own, which updates rows."""

import sqlite3
from contextlib import closing

from tests.support import docs
from tests.support.process import invoke


def test_the_how_tos_update_is_planned_approved_and_made(tmp_path, monkeypatch):
    docs.write_files("how-to/own-kind.md", tmp_path)
    config = tmp_path / "sweeper.toml"
    config.write_text(config.read_text().replace("sessions:kind", "anonymize:kind"))
    monkeypatch.chdir(tmp_path)

    with closing(sqlite3.connect("app.db", isolation_level=None)) as db:
        db.execute("CREATE TABLE sessions (id INTEGER PRIMARY KEY, expires_at TEXT, ip TEXT)")
        expiries = ["2020-01-01"] * 101 + ["2999-01-01"]
        db.executemany("INSERT INTO sessions VALUES (NULL, ?, '192.0.2.1')", zip(expiries))

        def rows_and_addresses():
            return db.execute("SELECT count(*), count(ip) FROM sessions").fetchone()

        plan = invoke("run", "sessions", "--dry-run", "--json")
        assert plan.code == 0
        assert plan.lines[0]["report"] == {"eligible": 101, "anonymized": 0}
        assert invoke("run", "sessions").code == 4
        assert rows_and_addresses() == (102, 102)

        (request,) = invoke("approvals", "--json").lines
        assert "would anonymize 101 rows" in request["plan"]
        assert invoke("approve", request["id"]).code == 0
        assert invoke("run", "sessions").code == 0
        assert rows_and_addresses() == (102, 1)
