"""A small drain, to show that an installed sweeper works."""

import json

# A Python program that puts a database and a config in the current folder.
SET_UP = """
import pathlib, sqlite3

sqlite3.connect("app.db").executescript('''
    CREATE TABLE events (id INTEGER PRIMARY KEY, type TEXT, payload TEXT, drained_at TEXT);
    INSERT INTO events (type, payload) VALUES ('a', '{}'), ('b', '{}'), ('c', '{}');
''')
pathlib.Path("sweeper.toml").write_text('''
    sinks.lake.url = "lake"
    [jobs.event-drain]
    database = "sqlite:///app.db"
    table = "events"
    envelope = "plain"
    sink = "lake"
''')
"""
ARGUMENTS = ["--config=sweeper.toml", "run", "event-drain", "--json"]


def shipped(output):
    return json.loads(output)["report"]["shipped"]
