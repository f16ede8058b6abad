"""Where the console is, and the proxy that signs people in to it: `[console]`."""

import re
from typing import Annotated
from urllib.parse import urlsplit

from msgspec import Meta

from sweeper.config.api import Role, check_secret
from sweeper.config.file import ConfigFile
from sweeper.config.section import Section

HeaderName = Annotated[str, Meta(pattern=r"^[A-Za-z0-9][A-Za-z0-9_-]*\Z")]

_URL = re.compile(r"https?://[\w.:\[\]-]+(/[\w~-][\w.~-]*)*/?", re.I | re.A)


class SignInProxy(Section, frozen=True):
    """A proxy that says who a person is, and in which groups."""

    secret: str
    roles: Annotated[dict[str, Role], Meta(min_length=1)]  # by group
    user_header: HeaderName = "X-Forwarded-Email"
    groups_header: HeaderName = "X-Forwarded-Groups"

    def __post_init__(self) -> None:
        check_secret("secret", self.secret)


class _Address(Section, frozen=True):
    url: str | None = None

    def __post_init__(self) -> None:
        if self.url is not None and not _URL.fullmatch(self.url):
            raise ValueError('`url` is a host and a plain path, as "https://ops.example/sweeper"')

    @property
    def root(self) -> str | None:
        """The URL that `/ui/` is under. People also paste that of the first page."""
        if self.url is None:
            return None
        parts = urlsplit(self.url)
        return f"{parts.scheme}://{parts.netloc}{parts.path.rstrip('/').removesuffix('/ui')}"


class ConsoleSettings(_Address, frozen=True):
    """The keys of `[console]`."""

    proxy: SignInProxy | None = None

    @property
    def prefix(self) -> str:
        return urlsplit(self.root or "").path


def load_console(file: ConfigFile) -> ConsoleSettings:
    return file.section("console", ConsoleSettings) or ConsoleSettings()


def console_url(file: ConfigFile) -> str | None:
    """The console's root, for a command that has no need of the proxy's secret."""
    return file.convert("console", {"url": file.written("console").get("url")}, _Address).root
