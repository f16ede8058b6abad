"""Partitions and formats, as DuckDB reads them."""

import duckdb
import pytest

FORMATS = pytest.mark.parametrize("format", ["ndjson", "parquet"])


def query(platform, format, columns):
    source = f"read_{format}('{platform.root}/lake/**/*.{format}*', hive_partitioning = true)"
    return duckdb.connect().sql(f"SELECT {columns} FROM {source} ORDER BY id").fetchall()


@FORMATS
def test_duckdb_reads_partitioned_events(platform, drain, format):
    keys = ["tenant", "scope", "type"]
    platform.config["sinks"]["lake"] |= {"format": format, "partition_by": keys}
    events = [
        (scope.add_event(type=type), scope.tenant_id, scope.id, type)
        for scope in platform.add_scopes(2)
        for type in ("order.placed", "order.paid", "order.placed")
    ]

    assert drain.run().report["shipped"] == 6

    rest = "entity.entityId, epoch(occurredAt::TIMESTAMPTZ), payload::JSON->>'total', schemaVersion"
    assert query(platform, format, f"id, tenant, scope, type, {rest}") == [
        (*event, "order-1", 1767607200, "1", 1) for event in events
    ]
    assert len(list(platform.root.glob("lake/event-drain/dt=*/tenant=*/scope=*/type=*/*"))) == 4


@FORMATS
def test_any_partition_value_is_one_path_segment(platform, drain, format):
    platform.config["sinks"]["lake"] |= {"format": format, "partition_by": ["scope", "type"]}
    drain.configure(envelope="plain")
    scope = platform.add_scope()
    types = ["../x", "a/b=c", "..", "50% ü+?*", "a\\b", "NULL", "%2F"]
    for type in [*types, "é" * 300]:
        scope.add_event(type=type)

    assert drain.run().report["shipped"] == 8

    *found, (_, long) = query(platform, format, "scope, type")
    assert found == [(scope.id, type) for type in types]
    assert long.startswith("é" * 14 + "-")
    assert len(list(platform.root.glob(f"lake/*/dt=*/scope=*/type=*/*.{format}*"))) == 8
