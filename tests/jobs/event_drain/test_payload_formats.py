"""Payloads that are text or bytes."""

import base64
import sqlite3
from contextlib import closing

import pyarrow.parquet as pq
import pytest

pytestmark = pytest.mark.layouts("sqlite-shared", "postgres-shared")


def make(shop, drain, column, payloads, payload_format):
    shop.execute(f"CREATE TABLE events (id bigint PRIMARY KEY, payload {column}, drained_at text)")
    shop.insert("events", *({"id": n, "payload": each} for n, each in enumerate(payloads)))
    drain.configure(payload_format=payload_format)


def test_base64_loses_no_byte(platform, drain, shop):
    payloads = [b"\0\n\xff", b"", bytes(range(256)) * 100, None]
    make(shop, drain, "bytea", payloads, "json")
    assert 'payload_format = "base64"' in " ".join(platform.sweeper("doctor").stdout.split())

    drain.configure(payload_format="base64")
    drain.run()

    shipped = [event["payload"] for event in platform.lake()]
    assert shipped == [
        each if each is None else base64.b64encode(each).decode() for each in payloads
    ]


def test_text_ships_whole_and_other_bytes_are_quarantined(platform, drain, shop):
    texts = ['<a b="é">\r\n\0</a> ', "null", "é" * 20_000]
    make(shop, drain, "bytea", [*(text.encode() for text in texts), b"\xff"], "text")

    drain.run()

    assert [event["payload"] for event in platform.lake()] == texts
    assert "base64" in drain.quarantined()["3"]["rule"]
    drain.configure(payload_format="base64")
    assert drain.run().report["shipped"] == 1


@pytest.mark.layouts("sqlite-shared")
def test_parquet_holds_the_text_itself(platform, drain, shop):
    make(shop, drain, "text", ['a,"b"\n'], "text")
    platform.config["sinks"]["lake"]["format"] = "parquet"

    drain.run()

    (file,) = (platform.root / "lake").rglob("*.parquet")
    assert pq.ParquetFile(file).read()["payload"].to_pylist() == ['a,"b"\n']


@pytest.mark.layouts("sqlite-shared")
def test_utf16_and_schemas_are_refused(platform, drain, shop):
    path = platform.root / "wide.db"
    with closing(sqlite3.connect(path)) as wide:
        wide.execute("PRAGMA encoding = 'UTF-16le'")
        wide.execute("CREATE TABLE events (id int PRIMARY KEY, payload text, drained_at text)")
    drain.configure(database=f"sqlite:///{path}", payload_format="text")
    assert "UTF-16" in drain.run().reason

    drain.add_schema("a", {})
    assert "schemas: checks JSON" in drain.refusal()
