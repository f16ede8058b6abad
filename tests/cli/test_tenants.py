"""The operator's side of tenants: legal holds, the audit, and one tenant's page."""

import csv
import io
from contextlib import contextmanager
from datetime import timedelta

import pytest

from sweeper.config.file import ConfigFile
from sweeper.service.spreadsheets import as_text
from sweeper.state import audit, audit_lines, leases, tables, workers
from sweeper.state.audit import Line, OpenBatch
from sweeper.state.database import State
from sweeper.state.shards import Shard
from tests.server.test_triggers import READER, bearer, start
from tests.support import wait_until

pytestmark = pytest.mark.layouts("sqlite-shared", "postgres-shared")

HOUR = timedelta(hours=1)
LATE_RUN = "7" * 26


@pytest.fixture
def notes(platform):
    """A job on two old notes for each of three tenants."""
    db = platform.directory
    db.execute("CREATE TABLE notes (id integer PRIMARY KEY, at text, org text)")
    orgs = enumerate(["Acme", "007", "=1+1"] * 2)
    db.insert("notes", *({"id": n, "at": "2020-01-01T00:00:00Z", "org": org} for n, org in orgs))
    keys = {"database": db.url, "table": "notes", "age_column": "at", "tenant_column": "org"}
    platform.configure("toy", kind="retention", mode="on", retain="1d", archive="lake", **keys)


@contextmanager
def writing(platform):
    state = State(ConfigFile(platform.write_config()).state())
    state.prepare(create=True)
    with state.write() as tx:
        yield tx
    state.close()


def open_batch(platform, run=LATE_RUN, live=False):
    batch = OpenBatch(run, run, "toy", "2026-01-05", [(Line("notes", "deleted", "Acme"), 9)])
    with writing(platform) as tx:
        audit.begin(tx, batch)
        if live:
            leases.take(tx, "other", Shard(), run, HOUR)
    return batch


def add(platform, *whom):
    return platform.sweeper("legal-hold", "add", *whom, "--reason", "a case", "--json")


def test_who_placed_and_released_a_hold_stays_on_record(platform, notes, monkeypatch):
    monkeypatch.setenv("SWEEPER_ACTOR", "ann")
    hold = add(platform, "--tenant", "acme").json
    assert (hold["binding"], hold["warnings"]) == (True, [])
    assert add(platform, "--tenant", "acme").json["id"] == hold["id"]
    assert "on tenant acme, by ann: a case" in platform.sweeper("status").stdout

    monkeypatch.setenv("SWEEPER_ACTOR", "bob")
    assert platform.sweeper("legal-hold", "release", hold["id"], "--reason", "settled").code == 0
    again = platform.sweeper("legal-hold", "release", hold["id"], "--reason", "other")

    assert again.code == 2 and "already released by bob" in again.stderr
    assert platform.sweeper("legal-hold", "list", "--json").lines == []
    shown = platform.sweeper("legal-hold", "list", "--all").stdout
    assert "by ann: a case" in shown and "by bob: settled" in shown


def test_a_hold_says_what_the_directory_has_of_its_id(platform):
    scope = platform.add_scope()

    assert add(platform, "--tenant", scope.tenant_id).json["related"] == [scope.id]
    assert add(platform, "--scope", scope.id.lower()).json["related"] == [scope.tenant_id]
    assert "is a tenant's id, not a scope's" in add(platform, "--scope", scope.tenant_id).stderr
    assert "no directory or job knows" in add(platform, "--tenant", "acne").stderr
    assert add(platform, "--tenant", "a", "--scope", "b").code == 2


def test_a_hold_is_stored_with_the_directory_down_and_a_job_misconfigured(platform):
    platform.config["fleet"]["directory"] = "sqlite:///absent/directory.db"
    platform.configure("broken", kind="no-such-kind")

    result = add(platform, "--tenant", "acme")

    assert result.code == 0 and "could not be checked" in result.stderr
    assert platform.sweeper("legal-hold", "list", "--json").json["id"] == result.json["id"]


def test_a_hold_fails_while_an_older_release_is_at_work(platform):
    with writing(platform) as tx:
        row = {"id": "old-1", "jobs": ["toy"], "started_at": tx.now, "expires_at": tx.now + HOUR}
        tx.put(tables.workers, [row])
        leases.take(tx, "toy", Shard(), LATE_RUN, HOUR)
        tx.execute(tables.leases.update().values(generation=2))

    result = add(platform, "--tenant", "acme")
    assert (result.code, result.json["binding"]) == (1, False)
    assert result.json["ignored_by"] == ["worker old-1", f"run {LATE_RUN} of toy"]

    with writing(platform) as tx:
        workers.leave(tx, "old-1")
        leases.release(tx, leases.live(tx)[0])
    assert add(platform, "--tenant", "acme").code == 0


@pytest.mark.slow
def test_a_hold_returns_only_once_the_open_batch_has_ended(platform):
    batch = open_batch(platform, live=True)
    adding = platform.spawn("legal-hold", "add", "--tenant", "acme", "--reason", "a case")
    wait_until(lambda: f"waiting for the batches under way in run {LATE_RUN}" in adding.log)
    assert adding.returncode is None

    with writing(platform) as tx:
        audit.end(tx, batch, {}, {})
    assert adding.result().code == 0


def test_the_audit_is_filtered_and_includes_what_a_kill_left(platform, notes, monkeypatch):
    monkeypatch.setattr(audit_lines, "_WINDOW", 2)
    run = platform.run("toy")
    open_batch(platform)

    def found(*flags):
        lines = platform.sweeper("audit", "--json", *flags).lines
        return [(line["tenant_id"], line["rows"], line["exact"]) for line in lines]

    assert len(found()) == len(found("--job", "toy", "--table", "NOTES")) == 4
    assert found("--tenant", "ACME") == [("Acme", 2, True), ("Acme", 9, False)]
    assert found("--until", "2026-01-05T00:01") == [("Acme", 9, False)]
    assert found("--until", "2026-01-05") == found("--scope", "acme") == []
    assert platform.sweeper("audit", "--json", "--tenant", "007").json == {
        "day": run.started_at[:10],
        "job": "toy",
        "table": "notes",
        "tenant_id": "007",
        "scope_id": None,
        "run_id": run.id,
        "action": "deleted",
        "rows": 2,
        "exact": True,
    }
    with writing(platform) as tx:
        tx.execute(tables.audit.update().values(table="app.notes"))
    counts = [len(found("--table", name)) for name in ("notes", "app.notes", "otes", "n_tes")]
    assert counts == [4, 3, 0, 0]
    assert "at most 9" in platform.sweeper("audit").stdout
    assert platform.sweeper("audit", "--job", "toys").code == 2
    rows = csv.DictReader(io.StringIO(platform.sweeper("audit", "--csv").stdout))
    assert {row["tenant_id"] for row in rows} == {"Acme", "'007", "'=1+1"}


def test_only_what_a_spreadsheet_would_change_gets_an_apostrophe():
    changed = ["=A1", "+1", "-1", "@x", "\t=1", "'a", "007", "9" * 20, "1e5", "1-2", "MARCH1"]
    changed += ["2026-01-05T10:00Z", "3 Jan", "TRUE", "1:30 pm", "5%", "$5", "(5)"]
    same = ["", "acme", "t-1", "may", "marketing-1", "3m", "01KE6RZ3V9T8Q2M4X7B5C1D0FA"]

    assert [as_text(text) for text in changed + same] == [f"'{text}" for text in changed] + same


def test_a_tenants_page_has_only_what_is_its_own(platform, notes):
    scope, other = platform.add_scope(tenant_id="acme"), platform.add_scope(tenant_id="globex")
    platform.run("toy")
    open_batch(platform)
    platform.configure("event-drain", sink="lake")
    for each in (scope, other):
        each.add_event(payload="not JSON")
    platform.run("event-drain")
    for each in (scope, other):
        add(platform, "--scope", each.id)
        platform.sweeper("pause", "event-drain", "--scope", each.id)

    page = platform.sweeper("tenant", "ACME", "--json").json

    assert page["scopes"] == [hold["scope_id"] for hold in page["legal_holds"]] == [scope.id]
    assert page["periods"] == {"toy": {"period": "1d"}}
    assert [pause["scope"] for pause in page["pauses"]] == [scope.id]
    assert [event["scope_id"] for event in page["refused"]["events"]] == [scope.id]
    assert [(d["table"], d["rows"], d["at_most_more"]) for d in page["deletions"]] == [
        ("notes", 2, 9)
    ]
    assert [(a["job"], a["objects"], a["shared"]) for a in page["archives"]] == [("toy", 1, 1)]
    assert "2 to 11" in platform.sweeper("tenant", "acme").stdout
    assert platform.sweeper("tenant", "globex", "--json").json["archives"] == []


@pytest.mark.slow
def test_the_api_does_the_same(platform, notes):
    platform.run("toy")
    open_batch(platform, run="0" * 26)
    batch = open_batch(platform, live=True)
    worker, api = start(platform)
    wanted = {"tenant": "acme", "reason": "a case"}

    assert api.post("/api/legal-holds", json=wanted, headers=bearer(READER)).status_code == 403
    early = api.post("/api/legal-holds?wait=300ms", json=wanted)
    assert (early.status_code, early.json()["waiting_for"]) == (409, [LATE_RUN])

    lines, query = [], {"limit": 1}
    while query.get("after", True):
        page = api.get("/api/audit", params=query, headers=bearer(READER)).json()
        lines, query["after"] = lines + page["lines"], page["after"]
    assert len(lines) == 5 and lines == platform.sweeper("audit", "--json").lines
    assert api.get("/api/audit?after=x").status_code == 400

    with writing(platform) as tx:
        audit.end(tx, batch, {}, {})
    hold = api.post("/api/legal-holds", json=wanted).raise_for_status().json()
    assert (hold["id"], hold["binding"]) == (early.json()["id"], True)
    assert "sweeper_legal_holds 1.0" in worker.get("/metrics").text
    assert api.post(f"/api/legal-holds/{hold['id']}/release").json()["released_by"] == "ci"
    assert api.get("/api/legal-holds").json() == {"legal_holds": []}
    assert len(api.get("/api/tenant?id=acme").json()["legal_holds"]) == 1

    forgot = api.post("/api/jobs/toy/archive/forget", json={"missing": True})
    assert (forgot.status_code, forgot.json()["report"]["present"]) == (200, 1)
    assert api.post("/api/jobs/toy/archive/forget").status_code == 400
    assert api.get("/api/jobs/toy/archive/protected").json() == {"protections": []}
    assert api.post("/api/jobs/toy/archive/protected/clear").status_code == 200
