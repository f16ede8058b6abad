"""The documented queries return every event once."""

import json
import re
from datetime import timedelta
from pathlib import Path

import duckdb
import pytest

DOCS = Path(__file__).parents[3] / "docs/jobs/event-drain.md"
BY_ID, PLAIN = re.findall(r"SELECT DISTINCT ON.*?;", DOCS.read_text(), re.S)
REUSING = "CREATE TABLE events (id integer PRIMARY KEY, payload text, drained_at text)"

sqlite = pytest.mark.layouts("sqlite-shared")


def payloads(platform, query, format="ndjson"):
    if format == "parquet":
        query = query.replace("ndjson.gz", "parquet").replace("read_ndjson", "read_parquet")
    found = duckdb.connect().sql(query.replace("'lake/", f"'{platform.root}/lake/"))
    return sorted(int(payload) for (payload,) in found.select("payload").fetchall())


@sqlite
def test_deleting_is_refused_until_sqlite_no_longer_reuses_ids(platform, drain, shop):
    shop.execute(REUSING)
    shop.insert("events", payload="0")
    drain.configure(after_ship="delete")
    assert "AUTOINCREMENT" in drain.run().reason and platform.lake() == []

    shop.execute("DROP TABLE events")
    shop.execute(REUSING.replace("KEY", "KEY AUTOINCREMENT"))
    for _ in range(3):
        shop.insert("events", payload="7")
        drain.run()

    assert payloads(platform, BY_ID) == [7, 7, 7]


@sqlite
def test_pruning_keeps_the_highest_id_so_that_none_is_reused(platform, drain, shop):
    shop.execute(REUSING)
    drain.configure(prune_after="1h")
    for _ in range(3):
        shop.insert("events", payload="7")
        drain.run()
        platform.advance(timedelta(hours=2))
        assert drain.run().outcome == "ok"

    assert (payloads(platform, BY_ID), shop.values("events", "id")) == ([7, 7, 7], [3])


@sqlite
def test_an_id_reused_after_the_apps_delete_is_a_new_event(platform, drain, shop):
    shop.execute(REUSING)
    for n in range(3):
        shop.delete("events")
        shop.insert("events", payload=str(n))
        drain.run()
    shop.execute("UPDATE events SET drained_at = NULL")
    drain.run()

    assert (drain.shipped(), payloads(platform, PLAIN)) == ([1, 1, 1, 1], [0, 1, 2])


@sqlite
def test_a_row_that_takes_a_shipping_rows_id_is_not_stamped(platform, drain, shop, monkeypatch):
    shop.execute(REUSING)
    shop.insert("events", payload="1")
    replace = "REPLACE INTO events (id, payload) VALUES (1, '2')"
    drain.while_shipping(monkeypatch, lambda: shop.execute(replace))

    assert (drain.run().report["backlog"], drain.run().report["backlog"]) == (1, 0)
    assert payloads(platform, PLAIN) == [1, 2]


@pytest.mark.layouts("sqlite-files", "postgres-schemas")
@pytest.mark.parametrize("format", ["ndjson", "parquet", "http"])
def test_equal_row_ids_in_stores_and_forks_get_different_event_ids(platform, drain, app, format):
    first = platform.add_scope()
    scopes = [first, platform.add_scope(), platform.add_scope(forked_from=first.id)]
    drain.configure(envelope="plain", table="events")
    lake = {"url": app.url} if format == "http" else {"url": "lake", "format": format}
    platform.config["sinks"]["lake"] = lake
    for scope in scopes:
        scope.store.execute(REUSING.replace("integer", "bigint"))
        scope.store.execute("INSERT INTO events VALUES (1, '7', NULL)")
    drain.run()
    first.store.execute("UPDATE events SET drained_at = NULL")

    assert drain.run().report["shipped"] == 1

    if format == "http":
        events = [json.loads(line) for r in app.requests for line in r.body.splitlines()]
        distinct = {event["_event_id"]: event["_scope_id"] for event in events}
        assert sorted(distinct.values()) == sorted(scope.id for scope in scopes)
    else:
        assert payloads(platform, PLAIN, format) == [7, 7, 7]
