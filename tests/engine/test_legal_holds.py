"""What a legal hold keeps from a pass, and what the audit then says."""

import pytest

pytestmark = pytest.mark.layouts("sqlite-shared", "postgres-shared")

OLD = "2020-01-01T00:00:00Z"


@pytest.fixture
def db(platform):
    """Four old notes for each of two tenants, and four that are nobody's."""
    db = platform.directory
    db.execute("CREATE TABLE notes (id integer PRIMARY KEY, at text, org text)")
    orgs = ["Acme", "globex", None] * 4
    db.insert("notes", *({"id": n, "at": OLD, "org": org} for n, org in enumerate(orgs)))
    return db


def retain(platform, db, **keys):
    keys |= {"database": db.url, "table": "notes", "age_column": "at", "retain": "1d"}
    platform.configure("retention", mode="on", batch=5, batch_pause="1ms", **keys)


def hold(platform, *whom):
    result = platform.sweeper("legal-hold", "add", *whom, "--reason", "a case", "--json")
    assert result.code == 0, result.stderr
    return result.json["id"]


def audited(platform):
    rows = platform.state.rows("sweeper_audit")
    return sorted((r["table"], r["tenant_id"], r["rows"], bool(r["exact"])) for r in rows)


def test_a_held_tenant_keeps_its_rows_until_the_hold_is_released(platform, db):
    retain(platform, db, tenant_column="org")
    placed = hold(platform, "--tenant", "acme")

    assert platform.run("retention").outcome == "ok"
    assert [row["org"] for row in db.rows("notes")] == ["Acme"] * 4
    assert audited(platform) == [("notes", "", 4, True), ("notes", "globex", 4, True)]

    platform.sweeper("legal-hold", "release", placed)
    assert platform.run("retention").report["deleted"] == 4


@pytest.mark.parametrize(("tenantless", "outcome", "left"), [(False, "held", 12), (True, "ok", 0)])
def test_a_job_that_cannot_tell_whose_rows_it_has_is_held(platform, db, tenantless, outcome, left):
    retain(platform, db, tenantless=tenantless)
    hold(platform, "--tenant", "acme")

    assert platform.run("retention").outcome == outcome
    assert len(db.rows("notes")) == left


def test_a_held_job_names_the_hold_whose_rows_it_cannot_tell(platform, db):
    retain(platform, db, tenant_column="org")
    hold(platform, "--tenant", "acme")
    on_scope = hold(platform, "--scope", "nobodys")
    hold(platform, "--tenant", "globex")

    assert on_scope in platform.run("retention", "--dry-run").warnings[0]
    run = platform.run("retention")
    assert (run.outcome, on_scope in run.reason) == ("held", True)
