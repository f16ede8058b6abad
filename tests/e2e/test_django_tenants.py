"""A fleet that django-tenants itself creates, drained through the command line."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.first_config import init, plan, switch_on

PROJECT = Path(__file__).parent / "django_project"


@pytest.mark.slow
@pytest.mark.layouts("postgres-shared")
def test_each_tenant_is_drained_from_its_own_schema(platform):
    database = platform.create_database("django")
    subprocess.run([sys.executable, PROJECT / "populate.py", database.url], check=True)
    platform.config["fleet"] = {
        "directory": database.url,
        "schema": "{schema_name}",
        "tables": {
            "scopes": {"name": "customers_client", "columns": {"scope_id": "schema_name"}},
            "outbox": {"name": "shop_event", "columns": {"occurred_at": "created"}},
        },
    }
    platform.configure("event-drain", sink="lake", envelope="plain")

    def pending(schema):
        query = f'SELECT count(*) FROM "{schema}".shop_event WHERE drained_at IS NULL'
        return database.execute(query)[0][0]

    run = platform.run("event-drain")

    assert (run.code, run.outcome, run.report["shipped"]) == (1, "partial", 6)
    [error] = run.errors
    assert error["unit"] == "missing"
    assert "the schema 'missing' does not exist" in error["error"]
    shipped = sorted((event["payload"]["tenant"], event["id"]) for event in platform.lake())
    assert shipped == [(tenant, n) for tenant in ("Big-Co", "acme") for n in (1, 2, 3)]
    assert [pending(schema) for schema in ("Big-Co", "acme", "public")] == [0, 0, 3]
    assert platform.run("event-drain").report["shipped"] == 0


@pytest.mark.slow
@pytest.mark.layouts("postgres-shared")
def test_init_writes_the_fleet(platform):
    database = platform.create_database("django")
    subprocess.run([sys.executable, PROJECT / "populate.py", database.url], check=True)

    path, _ = init(platform, database.url)

    assert plan(path)["shop-event"]["eligible"] == 6
    assert switch_on(path)["shop-event"]["shipped"] == 6
