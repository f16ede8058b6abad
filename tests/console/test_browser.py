"""The console in Chromium: each page and action as each role, checked by axe-core."""

import logging
import re
import subprocess

import httpx
import pytest
from oidc_provider_mock import run_server_in_thread
from playwright.sync_api import expect, sync_playwright

from tests.console.site import NAMES, TOKENS
from tests.engine import toy
from tests.support import free_port, need, npm, wait_until

pytestmark = [toy.ONE_STATE, pytest.mark.slow, pytest.mark.timeout(300)]

WIDE, PHONE = {"width": 1280, "height": 800}, {"width": 320, "height": 640}
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
# Without these, Chromium needs less CPU to go to a page.
UNUSED = "RenderDocument,PaintHolding,Translate,MediaRouter,OptimizationHints"
LEAN = ["--disable-gpu", f"--disable-features={UNUSED}"]
AXE = """async (only) => (window.axe ?? loadAxe(), await axe.run({
    runOnly: only ?? ["wcag2a", "wcag2aa", "wcag21a", "wcag21aa", "wcag22aa", "best-practice"],
    resultTypes: ["violations"], preload: false,
})).violations.map((it) => [it.id, it.nodes.map((node) => node.html)])"""
SHOW = """async (url) => {
    const page = new DOMParser().parseFromString(await (await fetch(url)).text(), "text/html");
    document.querySelector("main").replaceWith(page.querySelector("main"));
    history.replaceState(null, "", url);
    enhance();
}"""
# An operator's pages have all that the others' have. These rules depend on the width or the scheme.
OF_WIDTH, OF_SCHEME = ["target-size", "scrollable-region-focusable"], ["color-contrast"]


class Reader:
    """A person at a browser. Any error in a page, or request to another host, fails the test."""

    def __init__(self, browser, root, **options):
        self.root, self.problems = root, []
        context = browser.new_context(locale="en-GB", timezone_id="Asia/Tokyo", **options)
        context.route(re.compile(r"^(?!http://127\.0\.0\.1:)"), self._block)
        self.page = page = context.new_page()
        page.on("pageerror", self.problems.append)
        page.on("dialog", self.problems.append)
        page.on(
            "console", lambda it: "Security Policy" in it.text and self.problems.append(it.text)
        )
        folder = npm.installed("axe-4.10.3", "axe-core@4.10.3")
        axe = (folder / "node_modules/axe-core/axe.min.js").read_text()
        page.add_init_script(f"window.loadAxe = () => {{ {axe} }}")  # sent once, run on demand

    def _block(self, route):
        self.problems.append(route.request.url)
        route.abort()

    def sign_in(self, role):
        self.open("")
        self.page.keyboard.type(TOKENS[role])
        with self.page.expect_navigation():
            self.page.keyboard.press("Enter")
        return self

    def open(self, place):
        self.page.goto(self.root + place)

    def show(self, place):
        """Put a page's content in place of this one's, which costs far less than going there."""
        self.page.evaluate(SHOW, self.root + place)

    def press(self, name):
        with self.page.expect_navigation():
            self.page.get_by_role("button", name=name).first.press("Enter")

    def fill(self, label, text):
        self.page.get_by_role("textbox", name=label).first.fill(text)

    def sees(self, text):
        expect(self.page.locator("main")).to_contain_text(text, timeout=30_000, use_inner_text=True)

    def check(self, only=None):
        """The page meets WCAG AA as far as a program can tell, and fits its window."""
        assert self.page.evaluate(AXE, only) == [], self.page.url
        assert self.page.evaluate("document.documentElement.scrollWidth <= innerWidth"), (
            self.page.url
        )
        assert self.problems == [], self.page.url


@pytest.fixture
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=need("chromium"), args=QUIET + LEAN)


def test_every_page_is_accessible_to_each_role(running, browser):
    running.ask("legal-hold", "add", "--tenant", "globex", "--reason", "a case")
    running.ask("pause", "exports", "--tenant", "acme")
    running.ask("erase", "users", "--key", "id=1", "--wait")
    erasure = f"erasures/{running.ask('erasures', 'list')[0]['id']}"
    alike = {f"jobs/{job}" for job in running.platform.config["jobs"] if job != "exports"}
    alike |= {f"runs/{running.runs[job].id}" for job in ("exports", "event-drain", "broken")}
    alike.add(f"tenants?id={running.scope.tenant_id}")
    places = [place for place in (*running.pages(), erasure, "nowhere") if place not in alike]

    for role, viewport, scheme, rules in [
        ("operator", WIDE, "light", None),
        ("approver", PHONE, "light", OF_WIDTH),
        ("read-only", WIDE, "dark", OF_SCHEME),
    ]:
        reader = Reader(
            browser, f"{running.worker.url}/ui/", viewport=viewport, color_scheme=scheme
        )
        reader.open("sign-in")
        reader.check(rules)
        reader.sign_in(role)
        for place in places:
            (reader.open if role == "operator" else reader.show)(place)
            reader.check(rules)
            forms = reader.page.locator("main form[method=post]").count()
            may_answer = role == "approver" and place.startswith("approvals/")
            assert role == "operator" or forms == may_answer, place
        reader.page.context.close()


def test_an_approver_answers_on_a_phone(site, browser):
    site.keep("tickets").make_history().start()
    reader = Reader(browser, f"{site.worker.url}/ui/", viewport=PHONE, color_scheme="dark")
    page = reader.sign_in("approver").page

    page.get_by_role("link", name="Review").click()
    reader.sees("900")
    reader.fill("Comment", "not this week")
    assert page.get_by_role("button", name="Reject").bounding_box()["height"] >= 44
    reader.press("Reject")

    reader.sees("not this week")
    reader.check()
    (approval,) = site.ask("approvals", "--all")
    assert (approval["status"], approval["decided_by"]) == ("rejected", NAMES["approver"])
    page.get_by_role("button", name="Menu").click()
    reader.press("Sign out")
    reader.sees("Sign in")


def test_an_operator_does_everything_by_keyboard(running, browser):
    reader = Reader(browser, f"{running.worker.url}/ui/", viewport=WIDE).sign_in("operator")
    restore, erase = {"Keys": "id=1"}, {"Key": "id=1"}
    # Each: a page, what to fill in, and the buttons to press, each with what then shows.
    actions = [
        ("jobs/exports", {"Tenant": "acme"}, {"Preview": "planned"}),
        ("jobs/exports", {}, {"Run": "for all tenants?", "Run exports": "Finished"}),
        (
            "jobs/exports",
            {},
            {"Pause": "Pause exports?", "Pause ": "You paused", "Resume": "You resumed"},
        ),
        ("jobs/toy", {}, {"Retry failing": "failing units: 1"}),
        ("jobs/exports/archive", {}, {"Verify": "0 damaged"}),
        (
            "jobs/exports/archive",
            restore,
            {"Preview": "Restore 1 item?", "Restore 1": "Protected until"},
        ),
        ("quarantine", {}, {"Retry": "again", "Discard": "Discard this", "Discard ": "is empty"}),
        (
            "erasures",
            erase,
            {"Preview": "cannot be undone", "Erase the": "You asked users to erase"},
        ),
        (f"approvals/{running.approval}", {}, {"Approve": "takes up the work"}),
        ("incidents", {}, {"End": "You ended"}),
        ("tenants?id=globex", {"Reason": "a case"}, {"Place": "You placed"}),
        ("legal-holds", {}, {"Release": "may delete", "Release the": "You released"}),
    ]

    for place, fields, buttons in actions:
        reader.open(place)
        for label, text in fields.items():
            reader.fill(label, text)
        for button, text in buttons.items():
            reader.press(button.strip())
            reader.sees(text)
            reader.page.wait_for_load_state()
            if reader.page.locator(".ask").count():  # the other test has the other pages
                reader.check()
    assert reader.problems == []

    counts = {"tickets": 100, "exports": 2, "users": 2}
    wait_until(lambda: {table: running.count(table) for table in counts} == counts)
    assert {action["actor"] for action in running.ask("actions")} == {NAMES["operator"]}


def test_a_run_is_followed_live_and_cancelled(site, browser):
    site.keep("toy").make_history().start()
    reader = Reader(browser, f"{site.worker.url}/ui/", viewport=WIDE).sign_in("operator")
    site.app.respond = lambda request: site.app.hang() if request.scope_id == "c" else None
    site.ask("retry", "toy")
    reader.open("jobs/toy")
    reader.press("Run")
    reader.press("Run toy")

    reader.sees(" of 3")
    reader.check()
    reader.press("Cancel")
    site.app.release()

    reader.sees("Finished")
    assert site.ask("runs")[0]["cancelled_by"] == NAMES["operator"]


def test_times_are_in_the_reader_s_zone_and_filters_in_the_address(site, browser):
    site.keep("tickets", "exports").make_history().start()
    reader = Reader(browser, f"{site.worker.url}/ui/", viewport=WIDE).sign_in("read-only")
    page = reader.page
    reader.open("runs")
    page.keyboard.press("Tab")
    expect(page.get_by_role("link", name="Skip to the content")).to_be_focused()

    page.get_by_label("Outcome").select_option("blocked")
    reader.press("Filter")
    page.reload()

    assert "outcome=blocked" in page.url
    expect(page.get_by_label("Outcome")).to_have_value("blocked")
    hour = int(site.runs["tickets"].started_at[11:13])
    expect(page.locator("time")).to_contain_text(f" {(hour + 9) % 24:02}:")
    page.get_by_role("button", name="Times in UTC").click()
    page.reload()
    expect(page.locator("time")).to_contain_text(f" {hour:02}:")


def test_a_person_signs_in_through_oauth2_proxy(site, browser, request):
    secret, front = "proxy-0123456789abcdef", f"127.0.0.1:{free_port()}"
    root = f"http://{front}/sweeper"
    del site.platform.config["api"]
    site.platform.config["console"] = {
        "url": root,
        "proxy": {"secret": secret, "roles": {"legal": "approver"}},
    }
    site.keep("tickets").make_history().start()
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    provider = site.platform.enter_context(run_server_in_thread())
    issuer = f"http://127.0.0.1:{provider.server_port}"
    claims = {"email": "counsel@example.com", "email_verified": True, "groups": ["staff", "legal"]}
    httpx.put(f"{issuer}/users/counsel", json=claims, trust_env=False).raise_for_status()
    options = {
        "http-address": front,
        "upstream": f"{site.worker.url}/sweeper/",
        "provider": "oidc",
        "oidc-issuer-url": issuer,
        "client-id": "sweeper",
        "client-secret": "any",
        "redirect-url": f"http://{front}/oauth2/callback",
        "email-domain": "example.com",
        "cookie-secret": "0123456789abcdef",
        "cookie-secure": "false",
        "skip-provider-button": "true",
        "scope": "openid email profile",
        "basic-auth-password": secret,
    }
    proxy = subprocess.Popen([need("oauth2-proxy"), *(f"--{k}={v}" for k, v in options.items())])
    request.addfinalizer(proxy.wait)
    request.addfinalizer(proxy.terminate)
    wait_until(lambda: answers(f"http://{front}/ping"))
    forged = {"X-Forwarded-Email": "boss@example.com", "X-Forwarded-Groups": "sre"}
    reader = Reader(browser, f"{root}/ui/", extra_http_headers=forged)

    reader.open(f"approvals/{site.approval}")
    reader.page.locator("input[name=sub]").fill("counsel")
    reader.press("Authorize")
    reader.press("Approve")

    reader.sees("You answered approve")
    assert site.ask("approvals", "--all")[0]["decided_by"] == "counsel@example.com"


def answers(url):
    try:
        return httpx.get(url, trust_env=False).is_success
    except httpx.TransportError:
        return False
