"""A worker with something on every page of its console, and a client that fills in its forms."""

from dataclasses import dataclass, field
from html.parser import HTMLParser

import httpx

from tests.engine import toy
from tests.support import Reply, wait_until

TOKENS = {role: f"{role}-0123456789abcdef" for role in ("read-only", "approver", "operator")}
NAMES = {"read-only": "wall", "approver": "legal", "operator": "sre"}
MARKUP = "<img src=x onerror=alert(1)>"  # a tenant's id, and part of an error
ROW_VALUE = "only-in-a-row"
OLD, NEW = "2001-01-01T00:00:00Z", "2999-01-01T00:00:00Z"


class Site:
    """`tickets` waits for approval, `exports` has an archive, `toy` a failing unit, and the drain
    a refused event; `broken` has an incident. Nothing changes until a test asks."""

    def __init__(self, platform, app):
        self.platform, self.app = platform, app
        self.shop = shop = platform.create_database("shop")
        for table in ("tickets", "exports", "users"):
            shop.execute(
                f"CREATE TABLE {table} (id integer PRIMARY KEY, org text, at text, body text)"
            )
        shop.execute(
            "CREATE TABLE comments (id integer PRIMARY KEY, ticket integer REFERENCES tickets)"
        )
        self.fill("tickets", [("acme", OLD, 900), (MARKUP, OLD, 300), ("acme", NEW, 100)])
        self.fill("exports", [("acme", OLD, 3), ("globex", OLD, 2), ("acme", NEW, 1)])
        self.fill("users", [("acme", NEW, 3)])
        shop.execute("INSERT INTO comments SELECT id, id FROM tickets WHERE id % 2 = 0")
        on = {"mode": "on", "database": shop.url, "tenant_column": "org"}
        aged = on | {"kind": "retention", "age_column": "at", "retain": "30d", "batch_pause": "0s"}
        platform.config["sinks"]["cold"] = {"url": "cold"}
        platform.configure("tickets", table="tickets", children=["comments"], **aged)
        platform.configure("exports", table="exports", archive="cold", **aged)
        platform.configure("users", kind="erase", table="users", **on)
        platform.configure("event-drain", sink="lake")
        platform.configure("broken", kind="sql", mode="on", database=shop.url, sql="VACUUM nothing")
        toy.add(platform, app)
        app.respond = lambda it: Reply(400, MARKUP.encode()) if it.scope_id == "a" else None
        self.scope = platform.add_scope()
        self.event = self.scope.add_event(type="not a type", payload={"text": ROW_VALUE})
        platform.config["api"] = {
            "tokens": {NAMES[role]: {"token": it, "role": role} for role, it in TOKENS.items()}
        }

    def fill(self, table, groups):
        """Add rows with ids from 1, by a statement for each group."""
        last = 0
        for org, at, count in groups:
            first, last = last + 1, last + count
            self.shop.execute(
                f"WITH RECURSIVE n (id) AS (SELECT {first} UNION ALL"
                f" SELECT id + 1 FROM n WHERE id < {last})"
                f" INSERT INTO {table} SELECT id, '{org}', '{at}', '{ROW_VALUE}' FROM n"
            )

    def keep(self, *jobs):
        """Leave out the other jobs, which would only make a test slower."""
        config = self.platform.config
        config["jobs"] = {job: config["jobs"][job] for job in jobs}
        return self

    def make_history(self):
        history = "tickets", "exports", "event-drain", "toy", *["broken"] * 3
        jobs = [job for job in history if job in self.platform.config["jobs"]]
        self.runs = {job: self.platform.run(job) for job in jobs}
        self.approval = self.ask("approvals")[0]["id"] if "tickets" in jobs else None
        return self

    def start(self, **options):
        self.worker = worker = self.platform.worker(env=toy.ENV, **options)
        wait_until(lambda: worker.get("/readyz").is_success)
        return self

    def ask(self, *command):
        return self.platform.sweeper(*command, "--json").lines

    def count(self, table):
        return self.shop.execute(f"SELECT count(*) FROM {table}")[0][0]

    def client(self, role=None, root="/ui/", **options):
        """A client of the console, signed in if it is given a role."""
        client = self.platform.enter_context(Client(self.worker.url + root, **options))
        if role:
            assert client.press(client.get("sign-in"), "Sign in", token=TOKENS[role]).is_success
        return client

    def pages(self):
        """The address of every page that there is to look at."""
        fixed = ["", "runs", "approvals", "incidents", "activity", "quarantine", "archives"]
        fixed += ["tenants", "legal-holds", "erasures", "audit", "tenants?id=acme"]
        jobs = [f"jobs/{job}" for job in self.platform.config["jobs"]]
        runs = [f"runs/{run.id}" for run in self.runs.values()]
        others = ["jobs/toy/failing", "jobs/exports/archive", f"approvals/{self.approval}"]
        return [*fixed, *jobs, *runs, *others, f"tenants?id={self.scope.tenant_id}"]


@dataclass
class Button:
    action: str
    fields: dict
    label: str = ""


@dataclass
class _Form:
    action: str
    fields: dict = field(default_factory=dict)


class Page(HTMLParser):
    """The words of a page, and the buttons of its forms with what each would send."""

    def __init__(self, response):
        super().__init__()
        self.buttons, self.tags, self._words = [], [], []
        self._form = self._button = None
        self.feed(response.text)
        self.text = " ".join("".join(self._words).split())

    def handle_starttag(self, tag, attributes):
        given = dict(attributes)
        self.tags.append((tag, given))
        self._words.append(" " * (tag not in ("a", "strong", "span", "time", "code")))
        if tag == "form" and given["method"] == "post":
            self._form = _Form(given["action"])
        elif self._form and tag == "input" and given["type"] != "checkbox":
            self._form.fields[given["name"]] = given.get("value", "")
        elif self._form and tag == "button":
            own = {given["name"]: given["value"]} if "name" in given else {}
            self._button = Button(
                given.get("formaction", self._form.action), self._form.fields | own
            )
            self.buttons.append(self._button)

    def handle_endtag(self, tag):
        self._button = None if tag == "button" else self._button
        self._form = None if tag == "form" else self._form

    def handle_data(self, data):
        self._words.append(data)
        if self._button:
            self._button.label += data

    def button(self, label):
        found = [it for it in self.buttons if it.label.strip().startswith(label)]
        assert found, f"no button {label!r} in: {self.text}"
        return found[0]


class Client(httpx.Client):
    def __init__(self, root, **options):
        defaults = {"trust_env": False, "timeout": 30, "follow_redirects": True, "verify": False}
        super().__init__(base_url=root, **defaults | options)

    def read(self, place):
        response = self.get(place)
        assert response.status_code == 200, response.text
        return Page(response).text

    def press(self, page, label, **filled):
        """Press a button of a page, which is a response or a place."""
        button = Page(self.get(page) if isinstance(page, str) else page).button(label)
        return self.post(self.base_url.join(button.action), data=button.fields | filled)
