"""Asking, answering, and what an approval covers."""

from contextlib import contextmanager
from datetime import timedelta

import httpx
import pytest

from sweeper import Rows
from tests.engine import toy
from tests.engine.racing import die_at, race
from tests.support import wait_until
from tests.support.ids import ulid

pytestmark = toy.BOTH_STATES

NOW, LATE = timedelta(), timedelta(hours=25)
TOKEN, READER = "operator-0123456789", "reader-0123456789"


@pytest.fixture
def scopes(platform, monkeypatch):
    """Twelve old rows, where five would pass."""
    monkeypatch.setenv("SWEEPER_ACTOR", "first")
    scopes = platform.add_scopes(3)
    add(scopes, 4, platform.ago(days=90))
    table = {"kind": "retention", "table": "machine_snapshots", "age_column": "updated_at"}
    platform.configure("old", **table, retain="30d", mode="on", max_rows=5, batch_pause="1ms")
    return scopes


def add(scopes, count, time):
    for scope in scopes:
        rows = [{"run_id": ulid(), "status": "done", "updated_at": time} for _ in range(count)]
        scope.store.insert("machine_snapshots", *rows)


def left(scopes):
    return sum(len(scope.store.rows("machine_snapshots")) for scope in scopes)


def ask(platform):
    run = platform.run("old")
    [approval] = platform.sweeper("approvals", "--json").lines
    assert (run.code, run.outcome, approval["status"]) == (4, "blocked", "open")
    assert approval["id"] in run.reason
    return approval["id"]


def look(platform, id):
    record = platform.sweeper("approvals", id, "--json").json
    return record["approval"] | {"results": [a["result"] for a in record["attempts"]]}


def answer(platform, *argv):
    result = platform.sweeper(*argv, "--json")
    return result.code, result.json["attempt"]["result"]


def continuations(platform):
    return [r for r in platform.sweeper("runs", "--json").lines if r["trigger"] == "approval"]


def job_status(platform):
    return platform.sweeper("status", "--json").json["jobs"][0]


def test_later_passes_reuse_the_request_unchanged(platform, scopes):
    asked = look(platform, id := ask(platform))
    add(scopes, 1, platform.ago(days=90))

    assert look(platform, ask(platform)) == asked
    assert (asked["counts"], asked["default"], left(scopes)) == ({"rows": 12}, None, 15)
    assert "would delete 12 rows from machine_snapshots" in asked["plan"]
    assert f"approval {id} is open" in platform.sweeper("status").stdout
    assert len(job_status(platform)["incidents"]) == 1


def test_a_blocked_run_shows_the_command_that_releases_it(platform, scopes):
    blocked = platform.sweeper("run", "old")
    [approval] = platform.sweeper("approvals", "--json").lines
    command = f"sweeper approve {approval['id']}\n"
    assert command in blocked.stdout
    assert command in platform.sweeper("show", approval["run_id"]).stdout

    assert platform.sweeper("reject", approval["id"]).code == 0
    rejected = platform.sweeper("run", "old")
    assert (rejected.code, "sweeper approve" in rejected.stdout) == (4, False)


def test_the_first_answer_wins_and_every_attempt_is_kept(platform, scopes, monkeypatch):
    digest = look(platform, id := ask(platform))["digest"]
    for bad in (["--comment", "x" * 1001], ["--comment", "\0"], ["--digest", ""]):
        assert platform.sweeper("approve", id, *bad).code == 2
    assert answer(platform, "approve", id, "--digest", "abc") == (1, "refused")
    first = platform.sweeper("approve", id[-8:], "--digest", digest, "--comment", "it's\n100%")
    assert (first.code, "sweeper run old" in first.stdout) == (0, True)

    monkeypatch.setenv("SWEEPER_ACTOR", "second")
    for verb, code in [("approve", 0), ("reject", 1)]:
        later = platform.sweeper(verb, id)
        assert (later.code, "approved by first (command)" in later.stdout) == (code, True)

    approval = look(platform, id)
    assert approval["results"] == ["refused", "accepted", "adopted", "conflict"]
    assert (approval["decided_by"], approval["comment"]) == ("first", "it's\n100%")
    assert (len(continuations(platform)), job_status(platform)["incidents"]) == (1, [])


def test_a_rejection_lasts_one_deadline_and_its_idempotency_key_for_ever(platform, scopes):
    id, key = ask(platform), ["--idempotency-key", "k"]
    assert answer(platform, "reject", id, *key) == (0, "accepted")
    assert answer(platform, "reject", id, *key) == (0, "adopted")

    assert "rejected by first" in platform.run("old").reason
    assert platform.sweeper("approvals", "--json").lines == []
    assert (continuations(platform), job_status(platform)["incidents"]) == ([], [])

    platform.advance(timedelta(days=400))  # the audit trail outlives the runs
    again = ask(platform)
    assert answer(platform, "reject", again, *key) == (1, "conflict")
    listed = platform.sweeper("approvals", "--all", "--json").lines
    assert [(a["id"], a["status"]) for a in listed] == [(again, "open"), (id, "rejected")]
    assert (look(platform, id)["results"], left(scopes)) == (["accepted", "adopted"], 12)


def shrink_to_three(scopes):
    for scope in scopes:
        for run_id in scope.store.values("machine_snapshots", "run_id")[1:]:
            scope.store.delete("machine_snapshots", run_id=run_id)


def test_a_rejection_blocks_even_within_the_limits_until_a_later_approval(platform, scopes):
    answer(platform, "reject", ask(platform))
    shrink_to_three(scopes)

    assert platform.run("old").outcome == "blocked"
    assert "would be blocked" in platform.run("old", "--dry-run").warnings[0]
    platform.advance(LATE)
    expired = ask(platform)
    platform.advance(LATE)
    id = ask(platform)
    assert (id != expired, left(scopes)) == (True, 3)

    answer(platform, "approve", id)
    assert platform.run("old").report["deleted"] == 3
    add(scopes, 1, platform.ago(days=90))
    assert platform.run("old").report["deleted"] == 3


def test_withdrawing_a_rejection_leaves_only_the_limits(platform, scopes):
    answer(platform, "reject", id := ask(platform))
    shrink_to_three(scopes)

    assert platform.sweeper("approvals", id, "--withdraw").code == 0

    assert (platform.run("old").outcome, left(scopes)) == ("ok", 0)


@pytest.mark.parametrize("narrow_first", [True, False])
def test_a_rejection_blocks_passes_with_another_scope_or_tenant_filter(
    platform, scopes, narrow_first
):
    flags = [["--scope", scopes[0].id], []]
    first, second = flags if narrow_first else reversed(flags)
    platform.configure("old", max_rows=3)
    platform.run("old", *first)
    answer(platform, "reject", platform.sweeper("approvals", "--json").json["id"])
    shrink_to_three(scopes)

    assert platform.run("old", *second).outcome == "blocked"
    assert (left(scopes[:1]), left(scopes[1:])) == (1, 0 if narrow_first else 2)
    other = platform.run("old", "--scope", scopes[1].id)
    assert other.outcome == ("ok" if narrow_first else "blocked")


def test_a_rejection_cancels_the_requests_and_approvals_that_overlap_it(platform, scopes):
    platform.configure("old", max_rows=3)
    for flags in (["--scope", scopes[0].id], ["--scope", scopes[1].id], []):
        platform.run("old", *flags)
    whole, second, first = (it["id"] for it in platform.sweeper("approvals", "--json").lines)
    answer(platform, "approve", whole)

    answer(platform, "reject", first)

    assert [look(platform, id)["status"] for id in (whole, second)] == ["cancelled", "open"]
    assert (platform.run("old").outcome, left(scopes)) == ("blocked", 12)


def test_neither_a_default_nor_a_withdrawal_overrules_an_earlier_rejection(platform, scopes):
    platform.configure("old", approval={"default": "approve"})
    answer(platform, "reject", ask(platform))
    platform.advance(LATE)
    id = ask(platform)
    assert look(platform, id)["default"] is None
    answer(platform, "reject", id)
    platform.sweeper("approvals", id, "--withdraw")
    shrink_to_three(scopes)

    assert (platform.run("old").outcome, left(scopes)) == ("blocked", 3)


def test_an_approval_does_not_cover_a_scope_that_was_paused(platform, scopes):
    platform.run("old", "--dry-run")
    platform.sweeper("pause", "old", "--scope", scopes[0].id)
    answer(platform, "approve", ask(platform))
    platform.sweeper("resume", "old", "--scope", scopes[0].id)

    platform.run("old")

    assert (left(scopes[:1]), left(scopes[1:])) == (4, 0)


@pytest.mark.layouts("sqlite-files")
def test_counting_a_store_does_not_clear_its_failed_deletes(platform, scopes):
    refuse = "BEFORE DELETE ON machine_snapshots BEGIN SELECT RAISE(IGNORE); END"
    scopes[0].store.execute(f"CREATE TRIGGER refuse {refuse}")
    platform.configure("old", max_rows=None)
    assert platform.run("old").outcome == "partial"
    platform.configure("old", max_rows=1)

    ask(platform)

    assert scopes[0].id in platform.sweeper("failing").stdout


def test_after_a_withdrawal_even_a_small_delete_needs_approval(platform, scopes):
    answer(platform, "approve", id := ask(platform))
    platform.sweeper("approvals", id, "--withdraw")
    shrink_to_three(scopes)

    assert "withdrawn by first" in look(platform, ask(platform))["plan"]
    assert left(scopes) == 3


@contextmanager
def away(*scopes):
    for scope in scopes:
        scope.store.execute("ALTER TABLE machine_snapshots RENAME TO away")
    yield
    for scope in scopes:
        scope.store.execute("ALTER TABLE away RENAME TO machine_snapshots")


@pytest.mark.layouts("sqlite-files")
def test_a_request_stays_open_while_a_store_that_it_counted_is_down(platform, scopes):
    id = ask(platform)

    with away(*scopes[1:]):
        run = platform.run("old")

    assert (run.outcome, look(platform, id)["status"], left(scopes)) == ("blocked", "open", 12)


@pytest.mark.layouts("sqlite-files")
def test_an_approval_is_not_spent_while_its_stores_are_down(platform, scopes):
    answer(platform, "approve", id := ask(platform))

    with away(*scopes):
        assert (platform.run("old").code, look(platform, id)["status"]) == (1, "approved")

    assert platform.run("old").report["deleted"] == 12


@pytest.mark.layouts("sqlite-files")
def test_an_approval_does_not_cover_a_store_that_it_could_not_count(platform, scopes):
    platform.configure("old", concurrency=1)
    with away(scopes[0]):
        approval = look(platform, ask(platform))
    assert (approval["counts"], approval["uncounted"]) == ({"rows": 8}, [scopes[0].id])
    answer(platform, "approve", approval["id"])

    run = platform.run("old")

    assert (left(scopes[:1]), left(scopes[1:]), run.more) == (4, 0, True)
    assert look(platform, approval["id"])["status"] == "spent"


def test_every_pass_under_an_approval_is_in_its_lineage(platform, scopes):
    answer(platform, "approve", id := ask(platform))
    platform.sweeper("cancel", look(platform, id)["continuation"])

    run = platform.run("old")

    assert run.report["deleted"] == 12
    assert run.id in platform.sweeper("lineage", id).stdout


def test_a_request_names_the_table_that_the_fleet_maps(platform, scopes):
    platform.config["fleet"]["tables"] = {"hook_log": {"name": "machine_snapshots"}}
    platform.configure("old", table="hook_log")

    assert "12 rows from machine_snapshots," in look(platform, ask(platform))["plan"]


def test_a_new_token_or_a_default_spelt_out_is_no_change_of_settings(platform, scopes, app):
    def configure(token, **more):
        hook = {"url": app.url, "headers": {"authorization": f"Bearer {token}"}}
        platform.configure("old", on_deleted=hook, **more)

    platform.configure("old", kind="snapshot-sweep", table=None, age_column=None)
    configure(TOKEN)
    id = ask(platform)
    configure(READER, forks=True)

    assert ask(platform) == id


def test_a_change_of_settings_cancels_a_request_even_once_approved(platform, scopes):
    opened = ask(platform)
    platform.configure("old", retain="31d")
    approved = ask(platform)
    assert answer(platform, "approve", opened) == (1, "refused")
    assert answer(platform, "approve", approved) == (0, "accepted")
    platform.configure("old", retain="1d")

    ask(platform)

    assert [look(platform, id)["status"] for id in (opened, approved)] == ["cancelled"] * 2
    assert [run["outcome"] for run in continuations(platform)] == ["interrupted"]
    assert left(scopes) == 12


def test_the_default_is_applied_at_the_deadline_with_no_actor(platform, scopes):
    for default, status, rows in [
        (None, "expired", 12),
        ("reject", "rejected", 12),
        ("approve", "spent", 0),
    ]:
        platform.configure("old", approval={"default": default} if default else None)
        id = ask(platform)
        platform.advance(LATE)
        assert answer(platform, "approve", id) == (1, "refused")
        platform.run("old", "--dry-run")
        assert look(platform, id)["status"] == "open"

        platform.run("old")

        approval = look(platform, id)
        assert (approval["status"], approval["decided_by"], left(scopes)) == (status, None, rows)
        assert approval["channel"] == (default and "timeout")
        assert answer(platform, "approve", id) == (1, "refused")


def test_a_worker_applies_a_deadline_between_passes(platform, scopes):
    platform.configure("old", approval={"deadline": "1s", "default": "approve"})
    id = ask(platform)
    platform.worker(wait=False)

    wait_until(lambda: look(platform, id)["status"] == "spent")

    assert ([run["actor"] for run in continuations(platform)], left(scopes)) == (["timeout"], 0)


@pytest.mark.slow
def test_a_request_ends_when_its_job_leaves_the_workers_config(platform, scopes):
    id, first = ask(platform), platform.worker()
    wait_until(lambda: first.get("/readyz").is_success)
    first.stop()
    platform.config["jobs"]["new"] = platform.config["jobs"].pop("old")

    platform.worker(wait=False)

    assert wait_until(lambda: look(platform, id)["ending"]) == "the job has left the config"


def test_an_approval_that_is_withdrawn_covers_nothing(platform, scopes):
    answer(platform, "approve", id := ask(platform))

    assert platform.sweeper("approvals", id, "--withdraw").code == 0

    assert look(platform, id)["ending"] == "withdrawn by first"
    assert platform.sweeper("approvals", id, "--withdraw").code == 1
    assert [run["outcome"] for run in continuations(platform)] == ["interrupted"]
    assert (ask(platform) != id, left(scopes)) == (True, 12)


def test_a_pass_deletes_no_further_batch_once_its_approval_is_withdrawn(
    platform, scopes, monkeypatch
):
    platform.configure("old", batch=2, concurrency=1)
    answer(platform, "approve", id := ask(platform))
    delete = Rows.delete

    def withdraw_in_mid_batch(batch):
        platform.sweeper("approvals", id, "--withdraw")
        return delete(batch)

    monkeypatch.setattr(Rows, "delete", withdraw_in_mid_batch)

    run = platform.run("old")

    assert (run.outcome, run.report["deleted"], left(scopes)) == ("interrupted", 2, 10)
    assert run.reason == f"approval {id} has ended: withdrawn by first"


def test_a_manual_pass_continues_an_approval_with_its_original_cutoff(platform, scopes):
    add(scopes, 1, platform.ago(days=29))
    platform.sweeper("approve", id := ask(platform))
    platform.advance(timedelta(days=2))
    assert platform.run("old", "--dry-run").report["eligible"] == 12

    run, approval = platform.run("old"), look(platform, id)

    assert (run.id, run.caused_by) == (approval["continuation"], approval["run_id"])
    assert (run.report["deleted"], approval["status"], left(scopes)) == (12, "spent", 3)
    assert platform.run("old").report["deleted"] == 3


def test_passes_and_shards_together_delete_the_count_and_no_more(platform, scopes):
    platform.configure("old", batch=2, budget="1ms")
    platform.sweeper("approve", id := ask(platform))
    add(scopes, 3, platform.ago(days=100))

    deleted = []
    while look(platform, id)["status"] == "approved":
        assert len(deleted) < 60
        deleted.append(platform.run("old", "--shard", f"{len(deleted) % 2}/2").report["deleted"])

    assert (sum(deleted), max(deleted) < 12, left(scopes)) == (12, True, 9)
    assert look(platform, ask(platform))["counts"] == {"rows": 9}


def test_shards_that_race_share_one_count(platform, scopes):
    platform.configure("old", batch=1)
    platform.sweeper("approve", id := ask(platform))
    add(scopes, 3, platform.ago(days=100))

    race(platform, *[("first", NOW, ["run", "old", "--shard", f"{n}/2"]) for n in range(2)])

    assert (look(platform, id)["used"], left(scopes)) == ({"rows": 12}, 9)
    assert len(continuations(platform)) == 1


@pytest.mark.slow
def test_answers_that_race_have_one_winner(platform, scopes):
    id = ask(platform)

    results = race(platform, *[(verb, NOW, [verb, id]) for verb in ("approve", "reject")])

    approval = look(platform, id)
    winner = approval["decided_by"]
    assert (approval["results"], approval["answer"]) == (["accepted", "conflict"], winner)
    assert [result.code for result in results] == ([0, 1] if winner == "approve" else [1, 0])
    assert all(f"by {winner}" in result.stdout for result in results)
    assert len(continuations(platform)) == (winner == "approve")


def test_an_answer_that_races_the_deadline_wins_or_is_refused(platform, scopes):
    platform.configure("old", approval={"default": "reject"})
    id = ask(platform)

    said, ran = race(platform, ("first", NOW, ["approve", id]), ("clock", LATE, ["run", "old"]))

    approval = look(platform, id)
    assert (said.code, ran.code, approval["channel"], approval["results"], left(scopes)) in [
        (0, 0, "command", ["accepted"], 0),
        (1, 4, "timeout", ["refused"], 12),
    ]


@pytest.mark.slow
def test_a_kill_leaves_a_decision_with_its_effects_or_neither(platform, scopes):
    id = ask(platform)

    die_at(platform, "sweeper.state.approvals", "log", "approve", id)
    assert (look(platform, id)["status"], continuations(platform)) == ("open", [])
    assert job_status(platform)["incidents"]

    die_at(platform, "sweeper.cli.output", "say", "approve", id)
    assert (job_status(platform)["incidents"], left(scopes)) == ([], 12)
    platform.worker(wait=False)
    wait_until(lambda: look(platform, id)["status"] == "spent")
    assert ([run["outcome"] for run in continuations(platform)], left(scopes)) == (["ok"], 0)


def test_the_api_takes_answers_and_logs_refused_ones(platform, scopes):
    id = ask(platform)
    tokens = {
        "ci": {"token": TOKEN, "role": "operator"},
        "wall": {"token": READER, "role": "read-only"},
    }
    platform.config["api"] = {"tokens": tokens}
    worker = platform.worker()
    wait_until(lambda: worker.get("/readyz").is_success)
    assert 'sweeper_open_approvals{sweep="old"} 1.0' in worker.get("/metrics").text

    def call(method, path, token=TOKEN, **body):
        url, headers = f"{worker.url}/api/approvals{path}", {"Authorization": f"Bearer {token}"}
        return httpx.request(method, url, headers=headers, json=body, trust_env=False)

    assert [a["id"] for a in call("GET", "?job=old", READER).json()["approvals"]] == [id]
    assert call("POST", f"/{id}/approve", READER).status_code == 403
    assert call("POST", "/%20/approve").status_code == 404
    assert call("POST", f"/{id}/approve", comment="\0").status_code == 400
    assert call("POST", f"/{id}/approve", digest="abc").status_code == 409
    assert call("POST", f"/{id}/approve", comment="go").json()["served"]
    assert call("POST", f"/{id}/reject").status_code == 409

    wait_until(lambda: look(platform, id)["status"] == "spent")
    attempts = call("GET", f"/{id}").json()["attempts"]
    assert [a["result"] for a in attempts] == ["refused", "accepted", "conflict"]
    assert ({(a["actor"], a["channel"]) for a in attempts}, left(scopes)) == ({("ci", "api")}, 0)
    assert 'sweeper_open_approvals{sweep="old"} 0.0' in worker.get("/metrics").text
