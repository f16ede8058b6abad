"""One request to the console: who makes it, where its links lead, and how it is answered."""

import re
import secrets
from dataclasses import dataclass, field
from urllib.parse import parse_qsl, quote, unquote, urlencode

from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response

from sweeper.console.access import Person
from sweeper.console.rendering import Link, templates
from sweeper.service import Session, actions
from sweeper.service.worker import WorkerProcess

ROOT = "/ui/"


def place(*path: str, **query: object) -> str:
    """A page's address under the console's root. Blank parts of the query are left out."""
    given = {name: value for name, value in query.items() if value not in (None, "", False)}
    return "/".join(quote(part, safe="") for part in path) + ("?" + urlencode(given)) * bool(given)


def with_query(where: str, **changes: object) -> str:
    path, _, query = where.partition("?")
    return path + place(**dict(parse_qsl(query)) | changes)


@dataclass
class Visit:
    """A request, with the session of whoever has signed in."""

    process: WorkerProcess
    request: Request
    session: Session
    person: Person | None = None
    fields: dict[str, str] = field(default_factory=dict)  # of its query, or of its form

    @property
    def root(self) -> str:
        return self.process.console.prefix + ROOT

    @property
    def here(self) -> str:
        """The place that a form should come back to: this page, or the one that led to a form."""
        if self.request.method == "POST":
            return self.fields.get("back", "")
        path = self.request.scope["path"].removeprefix(ROOT)
        return with_query(f"{quote(path)}?{self.request.url.query}", done=None)

    @property
    def is_confirmed(self) -> bool:
        return "confirmed" in self.fields

    def link(self, *path: str, **query: object) -> str:
        return Link(self.root + place(*path, **query))

    def link_here(self, **changes: object) -> str:
        return self.href(with_query(self.here, **changes))

    def href(self, where: str) -> str:
        """The link to a place that anyone may have given. It never leaves the console."""
        path = unquote(where.partition("?")[0])
        is_plain = re.fullmatch(r"[\w./-]*", path) and ".." not in path.split("/")
        return Link(self.root + (where if is_plain and where.isprintable() else ""))

    def form_token(self) -> str:
        """Proves that a form is ours, and tells a second sending of it from another form."""
        assert self.person
        return self.person.sign("form", secrets.token_urlsafe(12))

    def done(self) -> actions.Action | None:
        """The action that this person has just been sent on from."""
        key = self.fields.get("done", "")
        action = actions.with_key(self.session, key) if self.person and key.isalnum() else None
        return action if action and action.actor == self.session.actor else None

    def render(self, template: str, status: int = 200, /, **values: object) -> Response:
        page = templates().get_template(f"{template}.html")
        return HTMLResponse(page.render(values, visit=self, may=self.session.may), status)

    def go_to(self, where: str) -> Response:
        return RedirectResponse(self.href(where), 303)
