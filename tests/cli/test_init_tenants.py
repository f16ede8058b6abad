"""`init` on a database with a schema for each tenant."""

import pytest

from tests.support.first_config import init, own_database, plan, switch_on, uncomment

pytestmark = pytest.mark.layouts("postgres-shared")

TENANT = """
CREATE SCHEMA "@";
CREATE TABLE "@".log (id int PRIMARY KEY, at timestamptz);
CREATE TABLE "@".lines (id int PRIMARY KEY, log int REFERENCES "@".log ON DELETE CASCADE);
CREATE TABLE "@".invoices (id int PRIMARY KEY, log int REFERENCES "@".log ON DELETE SET NULL);
INSERT INTO "@".log VALUES (1, '{old}'), (2, '{old}'), (3, '{new}'), (4, '{new}');
INSERT INTO "@".invoices VALUES (1, 2)"""


def tenants(platform, names, shared):
    return own_database(platform, ";".join([*(TENANT.replace("@", n) for n in names), shared]))


@pytest.mark.parametrize(
    ("names", "directory"),
    [
        (
            ["acme", "Big-Co"],
            "CREATE TABLE shops (id int PRIMARY KEY, slug text UNIQUE);"
            "INSERT INTO shops VALUES (1, 'acme'), (2, 'Big-Co'), (3, 'public'), (4, 'to-come')",
        ),
        (
            ["tenant_11", "tenant_12"],
            "CREATE TABLE tenants (id int PRIMARY KEY); INSERT INTO tenants VALUES (11), (12)",
        ),
    ],
)
def test_the_table_that_lists_the_schemas_gives_a_working_fleet(platform, names, directory):
    billing = "CREATE SCHEMA ops; CREATE TABLE ops.call_log (id int PRIMARY KEY, at timestamptz)"
    database = tenants(platform, names, f"{directory};{billing}")

    path, jobs = init(platform, database.url)

    assert {job["table"]: "database" in job for job in jobs.values()} == {
        "log": False,
        "ops.call_log": True,
    }
    assert plan(path)["log"]["eligible"] == 2
    switch_on(path)
    for name in names:
        assert database.execute(f'SELECT id FROM "{name}".log ORDER BY id') == [(2,), (3,), (4,)]


def test_a_shared_outbox_drains_beside_the_tenants(platform):
    outbox = """CREATE TABLE {0} (id int PRIMARY KEY, payload text, drained_at timestamptz);
        INSERT INTO {0} VALUES (1, '{{}}', NULL);"""
    shared = "".join(map(outbox.format, ["a.outbox", "b.outbox", "shared_outbox"]))
    shared += "CREATE TABLE clients (schema_name text); INSERT INTO clients VALUES ('a'), ('b')"

    path, _ = init(platform, tenants(platform, ["a", "b"], shared).url)
    plan(path)
    reports = switch_on(path)

    assert (reports["outbox"]["shipped"], reports["shared-outbox"]["shipped"]) == (2, 1)


def test_with_no_table_of_tenants_the_fleet_is_commented_out(platform):
    database = tenants(platform, ["acme", "globex"], "CREATE TABLE lines (id int)")

    path, live = init(platform, database.url)
    uncomment(path)

    assert live == {}
    assert plan(path)["log"]["eligible"] == 2


def test_a_question_about_one_tenant_comments_the_job_out(platform):
    shared = """
        CREATE TABLE clients (schema_name text); INSERT INTO clients VALUES ('a'), ('b');
        CREATE TABLE a.new_log (id int PRIMARY KEY, at timestamptz);
        UPDATE b.log SET at = '1970-01-01' WHERE id = 1"""

    path, live = init(platform, tenants(platform, ["a", "b"], shared).url)

    assert live == {}
    assert list(uncomment(path)) == ["log", "new-log"]
    assert "It would fail in b." in path.read_text()
