"""Who gets in, what they may do, and what another site or a crafted link can make them do."""

import ast
import time
from dataclasses import replace
from pathlib import Path

import pytest

import sweeper
from sweeper import service
from sweeper.config.api import ApiToken, Callers
from sweeper.console import access
from sweeper.console.app import ROUTES
from sweeper.server.api import ENDPOINTS
from sweeper.service.archives import Selection
from sweeper.service.session import Forbidden
from tests.console.site import MARKUP, ROW_VALUE, TOKENS, Page
from tests.engine import toy
from tests.support import wait_until

pytestmark = toy.ONE_STATE

SECRET = "proxy-0123456789abcdef"
PROXY = {"secret": SECRET, "roles": {"sre": "operator", "legal": "approver"}}


def test_it_is_closed_until_there_is_a_token_or_a_proxy(site):
    del site.platform.config["api"]
    client = site.keep("users").start().client()

    for place in ("", "sign-in", "audit.csv"):
        response = client.get(place)
        assert (response.status_code, "console is off" in response.text) == (404, True)
    assert site.worker.get("/").headers["location"] == "/ui/"


def test_a_cookie_works_on_every_replica_and_dies_with_its_token(site):
    anonymous = site.keep("users").start().client(follow_redirects=False)
    for route in ROUTES:
        response = anonymous.request(route.method, route.path.replace("{", "").replace("}", ""))
        assert response.headers["location"].startswith("/ui/sign-in"), route.path

    response = anonymous.press("sign-in", "Sign in", token=f" {TOKENS['operator']}\n")
    cookie = response.headers["set-cookie"]
    assert all(it in cookie for it in ("HttpOnly", "SameSite=lax", "Max-Age=43200", "Path=/ui/"))
    assert TOKENS["operator"] not in cookie and "Secure" not in cookie
    form = anonymous.get("")

    replica = site.start(reloads=True).client(cookies=anonymous.cookies)
    assert "Pause deletes?" in Page(replica.press(form, "Pause deletes")).text
    site.platform.config["api"]["tokens"]["sre"]["token"] = "another-0123456789"
    site.platform.write_config()
    wait_until(lambda: replica.get("").url.path == "/ui/sign-in")


def test_a_cookie_expires_but_bears_a_clock_that_is_behind(monkeypatch):
    callers = Callers({"sre": ApiToken(TOKENS["operator"], "operator")}, {})
    cookie, now = access.new_cookie(callers.tokens["sre"]), time.time()

    for hours, is_good in [(-0.01, True), (11.9, True), (12.1, False)]:
        monkeypatch.setattr(time, "time", lambda hours=hours: now + hours * 3600)
        assert bool(access.by_cookie(callers, cookie)) == is_good
    for forged in ("", "x", cookie[:-3], "é.é.é"):
        assert access.by_cookie(callers, forged) is None


def test_failed_sign_ins_are_limited(site):
    client = site.keep("users").start().client()
    codes = [client.press("sign-in", "Sign in", token="guess").status_code for _ in range(11)]

    assert codes == [403] * 10 + [429]
    assert client.press("sign-in", "Sign in", token=TOKENS["operator"]).status_code == 429
    assert "guess" not in site.worker.log


def test_a_guesser_with_many_addresses_is_limited_too_for_a_while(monkeypatch):
    failures = access.FailedSignIns()
    for number in range(100):
        failures.check(str(number))
        failures.add(str(number))

    with pytest.raises(access.HTTPException):
        failures.check("new")
    later = time.monotonic() + 301
    monkeypatch.setattr(time, "monotonic", lambda: later)
    failures.check("new")


def test_a_proxy_s_headers_count_only_with_its_secret(site):
    del site.platform.config["api"]
    site.platform.config["console"] = {"proxy": PROXY}
    client = site.keep("users").start().client()
    who = {"X-Forwarded-Email": "zoë@example.com".encode(), "X-Forwarded-Groups": "x, legal,sre"}
    secret = {"Sweeper-Proxy-Secret": SECRET}

    for headers in (who, who | {"Sweeper-Proxy-Secret": SECRET[:-1]}, secret):
        assert client.get("", headers=headers).status_code == 403
    assert "no group" in client.get("", headers=who | secret | {"X-Forwarded-Groups": "x"}).text
    twice = [*who.items(), *secret.items(), ("X-Forwarded-Email", "other@example.com")]
    assert client.get("", headers=twice).status_code == 403
    assert client.get("", headers=who, auth=("zoe", SECRET)).status_code == 200
    assert site.worker.get("/api/status").status_code == 404

    client.headers.update(who | secret)
    client.press(client.press("", "Pause deletes"), "Pause")
    assert site.ask("status")[0]["pauses"][0]["actor"] == "zoë@example.com"


def test_a_form_works_only_for_the_sign_in_that_was_given_it(shared):
    mine, other = shared.client("operator"), shared.client("operator")
    theirs = Page(other.get("")).button("Pause all").fields | {"confirmed": "true"}

    for route in ROUTES:
        if route.role:
            path = route.path.replace("{", "").replace("}", "")
            for fields in (theirs, theirs | {"form": ""}):
                assert mine.post(path, data=fields).status_code == 403, path
            assert mine.get(path).status_code in (404, 405), path
    assert shared.ask("actions") == []
    assert shared.client().post("sign-in", data={"token": TOKENS["operator"]}).status_code == 403


def test_each_role_can_do_only_its_own(shared):
    for role, allowed in [("read-only", {"read-only"}), ("approver", {"read-only", "approver"})]:
        client = shared.client(role)
        token = Page(client.get("")).button("Sign out").fields
        buttons = {it.label for page in shared.pages() for it in Page(client.get(page)).buttons}
        assert buttons == {"Sign out", *["Approve", "Reject"] * (role == "approver")}
        for route in ROUTES:
            if route.role not in (None, *allowed):
                path = route.path.replace("{", "").replace("}", "")
                assert f"this needs {route.role}" in client.post(path, data=token).text
        for route in ENDPOINTS:
            if route.role:
                headers = {"Authorization": f"Bearer {TOKENS[role]}"}
                response = client.request(
                    route.method, shared.worker.url + route.path, headers=headers
                )
                assert (response.status_code == 403) == (route.role not in allowed), route.path
    assert shared.ask("actions") == []


def test_the_service_itself_checks_the_role(site):
    site.keep("tickets", "exports", "users", "toy").make_history()
    everything, subject = Selection(), service.erasures.Subject({"id": "1"})
    pause = service.steering.subject("toy", None, None, False, False)
    operations = [
        (service.requests.submit, "toy", service.requests.PassOptions(plan=True), None),
        (service.steering.pause, pause, None, None),
        (service.steering.resume, pause),
        (service.steering.cancel, site.runs["toy"].id),
        (service.steering.retry, "toy", None),
        (service.approvals.withdraw, site.approval),
        (service.quarantine.retry, "event-drain", None, None),
        (service.quarantine.discard, "event-drain", None, site.event),
        (service.archives.verify, "exports", everything),
        (service.archives.restore, "exports", everything, True, None),
        (service.archives.forget, "exports", everything, True, False, None),
        (service.archives.clear_protected, "exports"),
        (service.restores.start, "exports", everything, True, None, None),
        (service.legal_holds.add, "acme", None, "why"),
        (service.legal_holds.release, "id", None),
        (service.erasures.plan, "users", subject),
        (service.erasures.submit, "users", subject, None),
        (service.tasks.cancel, "id"),
        (service.incidents.end, "id"),
        (service.runs.attach, site.runs["toy"].id, "ticket"),
    ]
    with service.Session.open(site.platform.write_config(), "legal", print) as session:
        for operation, *arguments in operations:
            with pytest.raises(Forbidden):
                operation(replace(session, role="approver"), *arguments)
        answer = site.approval, "reject", None, None, None
        with pytest.raises(Forbidden):
            service.approvals.answer(replace(session, role="read-only"), *answer)
        assert service.approvals.answer(replace(session, role="approver"), *answer).attempt.stands


def test_no_address_leads_out_of_the_console(shared):
    client = shared.client("operator")
    away = [
        "//127.0.0.1:1",
        "http://127.0.0.1:1",
        "/\\127.0.0.1",
        "../metrics",
        "%2e%2e/x",
        "a\r\nb: c",
    ]

    for back in away:
        response = client.get("sign-in", params={"back": back}, follow_redirects=False)
        location = client.base_url.join(response.headers["location"])
        assert str(location).startswith(str(client.base_url)) and "%2e" not in str(location), back
    client.cookies.clear()
    signed_in = client.press("runs?outcome=failed", "Sign in", token=TOKENS["read-only"])
    assert signed_in.url.raw_path == b"/ui/runs?outcome=failed"
    assert client.press(signed_in, "Sign out").url.path == client.get("").url.path == "/ui/sign-in"


def test_pages_have_no_markup_of_others_no_secret_and_no_value_of_a_row(site, monkeypatch):
    monkeypatch.setenv("PLAIN", "from-the-environment")
    secrets = [
        "pw-in-url",
        "0a1b2c3d",
        "in-query",
        "in-header",
        "in-body",
        "in-args",
        "in-env",
        "in-sql",
    ]
    url = "http://u:pw-in-url@127.0.0.1:1/ping/0a1b2c3d?k=in-query"
    site.platform.configure("http", url=url, headers={"a": "in-header"}, body={"b": "in-body"})
    site.platform.configure(
        "command", command=["true", "in-args"], env={"A": "in-env", "B": "${PLAIN}"}
    )
    site.platform.configure("sql", sql="ALTER ROLE app PASSWORD 'in-sql'", database=site.shop.url)
    site.make_history()
    site.ask("pause", "toy", "--reason", MARKUP)
    site.ask("legal-hold", "add", "--tenant", MARKUP, "--reason", MARKUP)
    client = site.start().client("operator")

    pages = {place: client.get(place) for place in [*site.pages(), f"tenants?id={MARKUP}", MARKUP]}

    for place, response in pages.items():
        assert response.status_code == (404 if place == MARKUP else 200), place
        for text in [*secrets, *TOKENS.values(), "from-the-environment", ROW_VALUE, "<img src=x"]:
            assert text not in response.text, place
        for tag, attributes in Page(response).tags:
            assert tag != "style" and (tag != "script" or attributes["src"].startswith("/ui/"))
            assert not any(name == "style" or name.startswith("on") for name in attributes)
        policy = response.headers["content-security-policy"]
        assert "default-src 'none'" in policy and "unsafe" not in policy
        assert response.headers["cache-control"] == "no-store"
    for place in ("", "legal-holds", "jobs/toy/failing", f"approvals/{site.approval}"):
        assert MARKUP in Page(pages[place]).text, place
    assert "env.A *** env.B ${PLAIN}" in Page(pages["jobs/command"]).text
    assert "Sends POST http://127.0.0.1:1/ping/***?***." in Page(pages["jobs/http"]).text


def test_bad_input_gets_a_clear_page(shared):
    client = shared.client("operator")
    wrong = {
        "runs?outcome=fine": 400,
        "runs?job=nothing": 404,
        "runs/nothing": 404,
        "runs?job=%00": 400,
        "jobs/%00": 404,
        "audit?first=yesterday": 400,
        "audit?first=2026-02-01&last=2026-01-01": 400,
        "audit?after=x": 400,
        "jobs/toy/archive": 400,
        "quarantine?offset=-1": 400,
        "audit?first=0001-01-01&last=9999-12-31": 200,
        "jobs/exports/archive?first=0001-01-01&last=9999-12-31": 200,
        "?done=%00": 200,
    }

    assert {place: client.get(place).status_code for place in wrong} == wrong
    assert (
        "not a duration"
        in Page(client.press(client.press("", "Pause all"), "Pause", length="x")).text
    )
    assert client.post("pause", content=b"x" * 70_000).status_code == 413


def test_it_works_behind_a_prefix_whether_or_not_that_is_taken_off(site):
    site.platform.config["console"] = {"url": "http://ops.example/tools/sweeper/ui/"}
    # A password that is also a word of the prefix, or a job's name, must not be masked in links.
    for word in ("sweeper", "exports"):
        site.platform.configure(
            word[:3], kind="http", url=f"http://me:{word}@127.0.0.1:1", mode="off"
        )
    client = site.make_history().start().client("operator", root="/tools/sweeper/ui/")
    cookie = {"Cookie": f"{access.COOKIE}={client.cookies[access.COOKIE]}"}

    for place in site.pages():
        for response in (
            client.get(place),
            client.get(f"{site.worker.url}/ui/{place}", headers=cookie),
        ):
            links = [
                it.get(name) for _, it in Page(response).tags for name in ("href", "src", "action")
            ]
            assert response.status_code == 200 and "Sign out" in response.text
            assert all(link.startswith(("/tools/sweeper/ui/", "#")) for link in filter(None, links))
    assert client.press(client.press("jobs/exports", "Pause"), "Pause").is_success
    assert [it["job"] for it in site.platform.state.rows("sweeper_pauses")] == ["exports"]
    assert client.get("static/console.css").status_code == 200
    assert site.worker.get("/tools/sweeper").headers["location"] == "/tools/sweeper/ui/"
    assert site.worker.get("/tools/sweeper/metrics").status_code == 404
    assert 'info{url="http://ops.example/tools/sweeper/ui"} 1' in site.worker.get("/metrics").text


def test_a_cookie_is_for_https_alone_where_the_console_is(site):
    site.platform.config["console"] = {"url": "https://ops.example"}

    assert "Secure" in site.keep("users").start().client().get("sign-in").headers["set-cookie"]


@pytest.mark.parametrize(
    ("console", "problem"),
    [
        ({"url": "ops.example"}, "console.url"),
        ({"url": "https://me:pw@ops.example/a?b"}, "console.url"),
        ({"proxy": PROXY | {"secret": "short"}}, "at least 16"),
        ({"proxy": PROXY | {"roles": {"a": "admin"}}}, "choose from"),
        ({"proxy": PROXY | {"user_header": "X User"}}, "user_header"),
    ],
)
def test_a_mistake_in_its_config_is_named(platform, console, problem):
    platform.config["console"] = console
    result = platform.sweeper("check")

    assert (result.code, problem in result.stderr) == (2, True), result.stderr


def test_the_api_has_a_route_for_all_that_the_console_does():
    def operations(package):
        """The functions of the service that take a session, among those that a package names."""
        paths = (Path(sweeper.__file__).parent / package).rglob("*.py")
        nodes = [node for path in paths for node in ast.walk(ast.parse(path.read_text()))]
        named = {
            (it.value.id, it.attr)
            for it in nodes
            if isinstance(getattr(it, "value", 0), ast.Name) and hasattr(it, "attr")
        }
        found = {
            getattr(getattr(service, m), name, None) for m, name in named if m in service.__all__
        }
        return {
            f"{it.__module__}.{it.__name__}"
            for it in found
            if "session" in getattr(it, "__annotations__", ())
        }

    console = operations("console")
    # These look up one of what a route lists, or wait as a route does.
    helpers = {"actions.with_key", "legal_holds.find", "legal_holds.wait", "quarantine.find"}

    assert len(console) > 30
    assert console - operations("server") == {f"sweeper.service.{name}" for name in helpers}
