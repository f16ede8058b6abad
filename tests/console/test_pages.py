"""What the pages show, and what their forms do, by plain HTTP."""

import csv
import re
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from tests.console.site import MARKUP, OLD, TOKENS, Page
from tests.engine import toy
from tests.support import Reply, wait_until
from tests.support.app import App

pytestmark = toy.BOTH_STATES


def twice(client, page, label, **filled):
    """Send one form twice at once, and then again. Return the last answer."""
    page = client.get(page) if isinstance(page, str) else page
    with ThreadPoolExecutor(2) as pool:
        answers = list(pool.map(lambda _: client.press(page, label, **filled), range(2)))
    answers.append(client.press(page, label, **filled))
    assert len({(it.status_code, it.url) for it in answers}) == 1, [it.text for it in answers]
    assert answers[0].status_code == 200, answers[0].text
    return answers[-1]


def finished(client, response):
    """The page of a run, once that has ended."""
    return wait_until(lambda: "data-live" not in (it := client.get(response.url)).text and it)


def done(site):
    return [(it["actor"], it["what"]) for it in reversed(site.ask("actions"))]


def test_an_approver_sees_what_would_go_and_whose_and_answers_once(site):
    site.keep("tickets").make_history().start()
    client, place = site.client("approver"), f"approvals/{site.approval}"
    assert "tickets waits for an answer about 1,200 rows" in client.read("")

    page = client.read(place)

    assert "asks to delete 1,200 rows of tickets and 600 rows of comments" in page
    assert "This cannot be undone" in page and "Deletes the rows of tickets that are older" in page
    assert "1,200 of 1,300 92%" in page and "600 of 650 92%" in page
    assert f"acme 900 1,000 90% {MARKUP} 300 300 100%" in page
    stale = Page(client.press(place, "Approve", digest="0123456789abcdef")).text
    assert (
        "Your answer did not count: the digest is stale" in stale and site.count("tickets") == 1300
    )

    page = Page(twice(client, place, "Approve", comment="fine\r\nby me")).text

    assert "You answered approve" in page and "fine by me" in page
    wait_until(lambda: site.count("tickets") == 100)
    record = site.ask("approvals", site.approval)[0]
    assert [it["result"] for it in record["attempts"]] == ["refused", "accepted"]
    assert (record["approval"]["decided_by"], record["approval"]["channel"]) == ("legal", "console")


@pytest.mark.layouts("sqlite-files")
def test_a_request_for_one_scope_names_its_tenant_and_says_that_it_can_be_undone(site):
    platform = site.keep().platform
    large, other = platform.add_scope(tenant_id="acme"), platform.add_scope(tenant_id="globex")
    for scope, old, new in [(large, 1100, 100), (other, 10, 3000)]:
        times = [platform.ago(days=99)] * old + [platform.now()] * new
        rows = [
            {"run_id": f"{scope.id}{n}", "status": "done", "updated_at": at}
            for n, at in enumerate(times)
        ]
        scope.store.insert("machine_snapshots", *rows)
    table = {"table": "machine_snapshots", "age_column": "updated_at", "retain": "30d"}
    platform.configure(
        "old", kind="retention", mode="on", archive="cold", keep_archive="1y", **table
    )

    run = platform.run("old")
    assert run.outcome == "blocked", run.reason

    (approval,) = site.ask("approvals")
    client = site.start().client("operator")
    page = client.read(f"approvals/{approval['id']}")
    assert f"acme in {large.id} 1,100 1,200 92%" in page
    assert "1,100 of 4,210" in page and "globex" not in page
    assert "This can be undone for 1y" in page and "archived to cold" in page
    assert "longer ago than that is deleted for good" in client.press("jobs/old", "Run").text

    platform.state.execute("DELETE FROM sweeper_memos")  # as if an earlier release had asked
    page = client.read(f"approvals/{approval['id']}")
    assert "asks to change 1,100 rows" in page and "No breakdown was stored" in page
    assert "be undone" not in page and "after archiving them to cold" in page


@toy.ONE_STATE
def test_a_job_is_previewed_run_paused_resumed_and_retried_for_one_tenant(site):
    site.keep("exports", "toy").platform.run("toy")
    client, job = site.start().client("operator"), "jobs/exports"
    assert "Deletes the rows of exports that are older than 30d" in client.read(job)

    preview = finished(client, twice(client, job, "Preview", tenant="acme "))
    assert "eligible 3" in Page(preview).text and site.count("exports") == 6

    question = client.press(job, "Run", tenant="acme")
    assert "Run exports now for tenant acme?" in Page(question).text
    assert (
        "can be restored from cold" in Page(question).text
        and len(site.ask("runs", "--job", "exports")) == 1
    )
    assert "deleted 3" in Page(finished(client, twice(client, question, "Run"))).text
    assert (site.count("exports"), len(site.ask("runs", "--job", "exports"))) == (3, 2)
    assert "Work done in each run 3 in 1 run" in client.read(job).replace("run3", "run 3")

    twice(client, client.press(job, "Pause", tenant="globex"), "Pause", reason="why", length="2h")
    assert "Tenant globex of exports By sre" in client.read("")
    twice(client, "", "Resume")
    twice(client, "jobs/toy/failing", "Retry")
    assert site.ask("status")[0]["pauses"] == []
    assert done(site) == [
        ("sre", "asked for a preview of exports for tenant acme"),
        ("sre", "asked for a pass of exports for tenant acme"),
        ("sre", "paused tenant globex of exports for 2h"),
        ("sre", "resumed tenant globex of exports"),
        ("sre", "cleared the backoff in toy; failing units: 1"),
    ]


@toy.ONE_STATE
def test_a_pause_is_resumed_and_its_tenant_found_whatever_the_id(site):
    client = site.keep("exports").start().client("operator")

    for id in (" a ", "a\nb", "../é?&#", "long" * 100):
        site.ask("pause", "exports", "--tenant", id)
        link = next(
            it["href"] for _, it in Page(client.get("")).tags if "?id=" in it.get("href", "")
        )
        assert client.get(client.base_url.join(link)).status_code == 200
        assert "Nothing is waiting for you" in client.press("", "Resume").text, id


def test_a_retry_for_a_tenant_takes_its_scopes_alone(platform, app):
    ours, _ = platform.add_scope(tenant_id="acme"), platform.add_scope(tenant_id="globex")
    platform.configure("fan-out", hook={"url": app.url})
    app.respond = lambda request: Reply(400)
    for _ in range(2):
        platform.run("fan-out")
    app.requests.clear()

    assert platform.sweeper("retry", "fan-out", "--tenant", "acme", "--json").json["cleared"] == 1
    assert platform.sweeper("retry", "fan-out", "--tenant", "nobody").code == 2
    platform.run("fan-out")
    assert app.scope_ids == [ours.id]


@toy.ONE_STATE
def test_a_restore_needs_its_preview_and_happens_once(site):
    site.keep("exports").make_history().start()
    client, archive = site.client("operator"), "jobs/exports/archive"
    assert (
        "1 object and 0 manifests verified, 0 damaged" in Page(client.press(archive, "Verify")).text
    )
    assert client.press(archive, "Preview").status_code == 400

    preview = finished(client, client.press(archive, "Preview", tenant="acme", keys="id=1\r\nid=2"))
    other = finished(client, client.press(archive, "Preview", all="true"))
    assert "Restore 2 items?" in Page(preview).text and site.count("exports") == 1
    swapped = Page(other).button("Restore").fields["choice"]
    assert client.press(preview, "Restore", choice=swapped).status_code == 400

    assert "restored 2" in Page(finished(client, twice(client, preview, "Restore"))).text
    assert site.count("exports") == 3
    real = [it for it in site.ask("runs") if it["trigger"] == "restore" and not it["plan"]]
    assert [(it["actor"], it["outcome"]) for it in real] == [("sre", "ok")]

    # What is archived after a preview is not a part of it.
    site.shop.execute(f"INSERT INTO exports VALUES (7, 'late', '{OLD}', '')")
    assert site.platform.run("exports").report["deleted"] == 1
    assert "restored 3" in Page(finished(client, client.press(other, "Restore"))).text
    assert site.shop.rows("exports", id=7) == []

    next((site.platform.root / "cold").rglob("*.gz")).write_bytes(b"damaged")
    assert "1 damaged or missing" in Page(client.press(archive, "Verify")).text
    assert "exports has an incident: verification" in client.read("")
    client.press("incidents?job=exports", "End")
    assert "exports has an incident: verification" not in client.read("")


@toy.ONE_STATE
def test_a_preview_or_a_verification_that_fails_is_not_taken_for_an_empty_archive(site):
    client = site.keep("exports").make_history().start().client("operator")
    cold, archive = site.platform.root / "cold", "jobs/exports/archive"
    stored = next(cold.rglob("*.gz"))
    stored.unlink()
    stored.symlink_to(stored)  # which cannot be read, and is not missing

    preview = finished(client, client.press(archive, "Preview", all="true"))
    assert "The preview did not succeed" in preview.text and "nothing to" not in preview.text
    forced = Page(preview).button("Sign out").fields | dict(preview.url.params)
    assert client.post(f"{preview.url.path[4:]}/restore", data=forced).status_code == 400
    assert client.press(archive, "Verify").status_code == 502
    assert "could not check the archive of exports" in client.read("activity")


@toy.ONE_STATE
def test_refused_events_are_found_discarded_and_retried(site):
    site.keep("event-drain").make_history().start()
    client = site.client("operator")
    assert site.event in client.read(f"quarantine?search={site.event[-6:].lower()}")
    assert "No events match" in client.read("quarantine?search=%25")

    question = client.press("quarantine", "Discard")
    assert site.ask("quarantine", "list")[0]["count"] == 1
    assert "The quarantine is empty" in Page(twice(client, question, "Discard")).text
    assert "discarded by sre" in client.read("quarantine?discarded=true")

    twice(client, "quarantine?discarded=true", "Retry")
    assert site.ask("quarantine", "list")[0]["count"] == 1
    assert len(done(site)) == 2


@toy.ONE_STATE
def test_a_hold_is_placed_and_released_and_a_subject_erased(site):
    site.keep("exports", "users").make_history().start()
    client, tenant = site.client("operator"), "tenants?id=acme"
    assert "exports exports deleted 3" in client.read(tenant)

    assert "under a legal hold" in Page(client.press(tenant, "Place", reason="case 7")).text
    unknown = client.press("legal-holds", "Place", on="tenant", id="acne", reason="typo")
    assert "check how it is spelt" in Page(unknown).text
    for _ in range(2):
        twice(client, client.press("legal-holds", "Release"), "Release", reason="over")
    assert [it["released_by"] for it in site.ask("legal-hold", "list", "--all")] == ["sre"] * 2

    unknown = Page(client.press("erasures", "Preview", job="users", key="id=9"))
    assert "no row of users has that key" in unknown.text and "would change" not in unknown.text
    question = client.press("erasures", "Preview", job="users", key="id=2", reference="T-1")
    assert "cannot be undone" in Page(question).text and site.count("users") == 3
    twice(client, question, "Erase")
    wait_until(lambda: "done T-1" in client.read("erasures"))
    (request,) = site.ask("erasures", "list")
    assert "Receipt" in client.read(f"erasures/{request['id']}") and site.count("users") == 2
    assert not any("id=2" in what for _, what in done(site))


def test_the_audit_is_paged_newest_first_and_downloaded_whole(site):
    site.shop.execute("DELETE FROM exports")
    site.fill("exports", [(f"=t{n}", OLD, 1) for n in range(60)])
    site.keep("exports").platform.run("exports")
    site.ask("archive", "restore", "exports", "--tenant", "=t7")
    client = site.start().client("read-only")

    first = client.get("audit?job=exports")
    older = next(it["href"] for _, it in Page(first).tags if it.get("rel") == "next")
    pages = Page(first).text + client.read(client.base_url.join(older))

    assert re.findall(r"=t\d+ (\w+)", pages) == ["restored"] + ["deleted"] * 60
    assert re.findall(r"=t\d+ (\w+)", client.read("audit?tenant=%3DT7")) == ["restored", "deleted"]
    assert "No lines match" in client.read("audit?last=2020-01-01")
    download = client.get("audit.csv?job=exports")
    assert download.text == site.platform.sweeper("audit", "--csv").stdout
    assert list(csv.reader(download.text.splitlines()))[1][3] == "'=t0"


@toy.ONE_STATE
def test_pages_need_none_of_the_users_databases_or_sinks(running):
    client = running.client("operator")
    for name in ("shop.db", "directory.db", "cold"):
        (running.platform.root / name).rename(running.platform.root / f"{name}.gone")

    for place in running.pages():
        assert client.get(place).status_code == 200, place


@toy.ONE_STATE
def test_notifications_link_to_the_page_that_deals_with_them(site):
    with App() as pager:
        site.platform.config["console"] = {"url": "https://ops.example/sweeper/"}
        site.platform.config["channels"] = {
            "pager": {"url": pager.url, "secret": "0123456789abcdef"},
            "team": {"url": f"{pager.url}/slack", "format": "slack"},
        }
        site.keep("tickets", "broken").make_history()

    bodies, root = [request.json for request in pager.requests], "https://ops.example/sweeper/ui"
    links = {f"{root}/approvals/{site.approval}", f"{root}/jobs/broken"}
    assert {body["url"] for body in bodies if "url" in body} == links
    assert {body["text"].rpartition("\n")[2] for body in bodies if "text" in body} == links


def test_the_api_does_what_the_console_does(site):
    site.keep("tickets", "exports", "event-drain", "toy").make_history().start()
    headers = {"Authorization": f"Bearer {TOKENS['operator']}"}
    client = httpx.Client(base_url=f"{site.worker.url}/api/", headers=headers, trust_env=False)
    api, event = site.platform.enter_context(client), {"event": site.event}

    assert api.get("jobs").json()["jobs"][1]["archive"] == "cold"
    assert {"key": "retain", "value": "30d", "default": False} in api.get("jobs/exports").json()[
        "settings"
    ]
    (point,) = api.get("trends?job=exports").json()["trends"]["exports"]
    assert (point["outcome"], point["done"], point["backlog"]) == ("ok", 5, 0)
    assert api.get("failing").json()["count"] == api.post("jobs/toy/retry").json()["count"] == 1
    assert api.post("jobs/event-drain/quarantine/discard", json=event).json() == {"count": 1}
    assert api.get("quarantine?discarded=true&search=type").json()["count"] == 1
    assert api.post("jobs/event-drain/quarantine/retry", json=event).json() == {"count": 1}
    assert api.get("jobs/exports/archive").json()["objects"][0]["deleted"] == 5
    assert api.post("jobs/exports/archive/verify").json()["verified"] == 1
    assert api.get("audit.csv").text == site.platform.sweeper("audit", "--csv").stdout
    assert api.get(f"approvals/{site.approval}").json()["shares"][0]["total"] == 1300
    withdraw = f"approvals/{site.approval}/withdraw"
    assert [api.post(withdraw).status_code for _ in range(2)] == [200, 409]

    restore, key = "jobs/exports/archive/restore", {"Idempotency-Key": "once"}
    assert api.post(restore).status_code == 400
    (id,) = {api.post(restore, json={"all": True}, headers=key).json()["id"] for _ in range(2)}
    assert api.get(f"runs/{id}?wait=30s").json()["report"]["restored"] == 5
    assert api.get("audit?newest_first=true").json()["lines"][0]["action"] == "restored"
    newest = api.get("actions?limit=1").json()
    assert (newest["actions"][0]["run_id"], newest["actions"][0]["interface"]) == (id, "api")
