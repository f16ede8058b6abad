"""The figures of a request for approval, for each sort of change."""

from datetime import timedelta

import pytest

from sweeper import service
from tests.engine import toy

ALWAYS = {"mode": "on", "approval": {"always": True}}
SNAPSHOTS = {"table": "machine_snapshots", **ALWAYS}


def shares(platform, job):
    """Those of the request that a pass of the job makes, by what they are of."""
    run = platform.run(job)
    assert run.outcome == "blocked", (run.reason, run.errors)
    with service.Session.open(platform.write_config(), "reader", print) as session:
        (approval,) = service.approvals.history(session, job, False, 1)
        return {it.what: it for it in service.approvals.find(session, approval.id).shares}


def owners(share):
    return [(it.tenant, it.unit, it.eligible, it.total) for it in share.owners]


def add_snapshots(platform, scope, **counts):
    rows = [
        {"run_id": f"{scope.id}{status}{n}", "status": status, "updated_at": platform.ago(days=99)}
        for status, count in counts.items()
        for n in range(count)
    ]
    scope.store.insert("machine_snapshots", *rows)


@toy.ONE_STATE
def test_a_backfill_is_a_share_of_its_table_and_has_no_cutoff(platform):
    add_snapshots(platform, platform.add_scope(), done=2, active=8)
    change = {"set": {"status": "'over'"}, "where": "status = 'done'"}
    platform.configure("backfill", **change, **SNAPSHOTS)

    (share,) = shares(platform, "backfill").values()

    assert (share.verb, share.eligible, share.total, share.cutoff) == ("update", 2, 10, None)


@pytest.mark.layouts("sqlite-files")
def test_a_tenant_with_rows_in_several_stores_is_listed_for_each(platform):
    first, second = platform.add_scopes(2)
    add_snapshots(platform, first, acme=5)
    add_snapshots(platform, second, acme=3)
    aged = {"age_column": "updated_at", "retain": "30d", "tenant_column": "status"}
    platform.configure("old", kind="retention", **aged, **SNAPSHOTS)

    (share,) = shares(platform, "old").values()

    assert owners(share) == [("acme", first.id, 5, 5), ("acme", second.id, 3, 3)]
    assert share.other_owners == 0


@toy.ONE_STATE
def test_a_reap_names_each_scope_and_tenant_with_its_own_cutoff(platform):
    long_ago = platform.ago(days=99)
    platform.directory.insert("tenants", tenant_id="gone", status="deleting", deleting_at=long_ago)
    archived, _ = platform.add_scope(status="archived", archived_at=long_ago), platform.add_scope()
    platform.configure("reap", archived_after="30d", deleting_after="60d", **ALWAYS)

    found = shares(platform, "reap")

    assert owners(found["scopes"]) == [(archived.tenant_id, archived.id, 1, 1)]
    assert owners(found["tenants"]) == [("gone", None, 1, 1)]
    assert (found["scopes"].cutoff - found["tenants"].cutoff).days == 30


@toy.ONE_STATE
def test_an_expiry_is_for_good_and_its_months_are_not_owners(platform):
    add_snapshots(platform, platform.add_scope(), done=3)
    aged = {"table": "machine_snapshots", "age_column": "updated_at", "retain": "30d"}
    platform.configure("old", kind="retention", mode="on", archive="lake", **aged)
    assert platform.run("old").outcome == "ok"
    platform.advance(timedelta(days=40))
    platform.configure("old", keep_archive="30d", **ALWAYS)

    share = shares(platform, "old")["archived rows"]

    assert (share.eligible, share.total) == (3, 3)
    assert (share.archive, share.cutoff, share.owners) == (None, None, [])


@toy.ONE_STATE
def test_an_erasure_is_for_good_and_has_no_cutoff(site):
    site.keep("users").platform.configure("users", **ALWAYS)
    site.ask("erase", "users", "--key", "id=1")

    (share,) = shares(site.platform, "users").values()

    assert (share.archive, share.cutoff, owners(share)) == (None, None, [("acme", None, 1, 3)])


@pytest.mark.layouts("postgres-shared")
def test_a_cast_that_fails_does_not_quote_the_row(platform):
    add_snapshots(platform, platform.add_scope(), private=1)
    change = {"set": {"status": "'over'"}, "where": "CAST(status AS integer) = 1"}
    platform.configure("backfill", **change, **SNAPSHOTS)

    run = platform.run("backfill")

    assert "invalid input syntax" in str(run) and "private" not in str(run)
