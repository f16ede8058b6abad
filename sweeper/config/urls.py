"""Database URLs, and templates that are filled safely with the user's data."""

import base64
import os
import re
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import quote, unquote, urlsplit

from sweeper.caching import cached_property
from sweeper.config import libpq
from sweeper.config.backends import BY_SCHEME, Backend
from sweeper.errors import SweeperError
from sweeper.redaction import conceal, sounds_secret

_SCHEME = re.compile(r"(?P<name>[a-z]+)(?:\+\w+)?://", re.I)
_PLACEHOLDER = re.compile(r"\{(\w+)\}")
_NOT_TEXT = re.compile("[\0\ud800-\udfff]")
_HOST = re.compile(r"[\w-]+(?:\.[\w-]+)*(?::[0-9]+)?", re.ASCII)
_LABEL = re.compile(r"[\w-]+", re.ASCII)


class DatabaseUrl:
    """Where a database is. The password is kept apart, so printing one is always safe."""

    def __init__(self, dialect: str, address: str, password: str | None = None) -> None:
        self.dialect = dialect  # its name
        self.address = address  # a file's absolute path, or a server's URL
        self.password = password

    @classmethod
    def parse(cls, text: str, folder: Path) -> "DatabaseUrl":
        """Read a URL, or raise ValueError. A relative path starts from `folder`."""
        text = text.strip()
        if _NOT_TEXT.search(text):
            raise ValueError("a database URL must be UTF-8, with no NUL character")
        text = libpq.as_url(text)
        backend, rest = _backend_of(text), text.partition("://")[2]
        if backend is None:
            *others, last = dict.fromkeys(
                form for known in BY_SCHEME.values() for form in _forms(known)
            )
            raise ValueError(f"a database URL starts with {', '.join(others)} or {last}")
        if backend.parse:
            return cls(backend.name, *backend.parse(rest))
        if not rest.startswith("/") or rest in ("/", "/:memory:"):
            raise ValueError(f"a {backend.title} URL names a file: {' or '.join(_forms(backend))}")
        if re.search(r"\?\w+=", rest):  # they would become part of the file's name
            raise ValueError(f"a {backend.title} URL takes no options after the file's name")
        return cls(backend.name, os.path.normpath(os.path.join(folder, rest[1:])))  # noqa: PTH118

    @property
    def file(self) -> Path | None:
        """The database's file, or None if it is on a server."""
        return Path(self.address) if self._is_file else None

    @cached_property
    def conninfo(self) -> str:
        """A server's address, with only the options that its driver knows."""
        return libpq.conninfo(self.address)

    @cached_property
    def search_path(self) -> str | None:
        """The schemas in which a server is to look for names, if the URL gives them."""
        return None if self._is_file else libpq.search_path(self.address)

    def looks_in(self, schema: str | None) -> bool:
        """Whether a schema is among those that the URL gives. With none given, any is."""
        names = re.findall(r'"((?:[^"]|"")*)"|([^\s,]+)', self.search_path or "")
        given = [exact.replace('""', '"') or plain.lower() for exact, plain in names]
        return not given or schema in given

    @property
    def is_missing_file(self) -> bool:
        """Whether the database is a file that does not exist."""
        return self._is_file and not Path(self.address).exists()

    def require_schemas(self, key: str) -> None:
        """Raise ValueError if the database has no schemas, which the config's `key` needs."""
        backend = BY_SCHEME[self.dialect]
        if not backend.has_schemas:
            able = sorted({known.title for known in BY_SCHEME.values() if known.has_schemas})
            raise ValueError(f"`{key}` needs {' or '.join(able)}; {backend.title} has no schemas")

    @property
    def _is_file(self) -> bool:
        return BY_SCHEME[self.dialect].is_file

    def __str__(self) -> str:
        return f"{self.dialect}:///{self.address}" if self._is_file else self.address


def _backend_of(url: str) -> Backend | None:
    scheme = _SCHEME.match(url)
    return BY_SCHEME.get(scheme["name"].lower()) if scheme else None


def _forms(backend: Backend) -> list[str]:
    start = f"{backend.name}://"
    return [f"{start}/relative", f"{start}//absolute"] if backend.is_file else [start]


def check_http_url(url: str) -> None:
    """Refuse a URL that no request could be sent to, and conceal the credentials in it."""
    if not re.match(r"https?://[^/\s]", url, re.I):
        raise ValueError("`url` must start with http:// or https:// and name a host")
    if _NOT_TEXT.search(url):
        raise ValueError("`url` must be UTF-8, with no NUL character")
    try:
        parts = urlsplit(_PLACEHOLDER.sub("1", url))
        usable = parts.hostname and parts.port != 0 and not re.search(r"\s", parts.netloc)
    except ValueError:
        usable = False
    if not usable:
        raise ValueError("`url` has a bad host or port; percent-encode any / ? # in a password")
    if parts.password:  # it travels in base64, and an app may echo that
        conceal(base64.b64encode(unquote(f"{parts.username}:{parts.password}").encode()).decode())
    conceal_credentials(parts.password and unquote(parts.password), url)


def conceal_credentials(password: str | None, url: str) -> None:
    """Mask a URL's password, and those of its options that sound secret."""
    conceal(password or "")
    for name, value in re.findall(r"[?&]([^=&]+)=([^&]*)", url):
        if sounds_secret(name):
            conceal(value)
            conceal(unquote(value))


def placeholders(template: str) -> list[str]:
    return _PLACEHOLDER.findall(template)


def fill_name(template: str, values: Mapping[str, object]) -> str:
    """Fill a template for a name that will be quoted, such as a schema's."""
    return _PLACEHOLDER.sub(lambda found: _value(found[1], values), template)


def fill_path(template: str, values: Mapping[str, object]) -> str:
    """Fill a template for a path. No value can lead into another folder."""

    def substitute(found: re.Match[str]) -> str:
        value = _value(found[1], values)
        if value in (".", "..") or re.search(r"[/\\\0]", value):
            raise SweeperError(f"{found[1]} {value!r} cannot be part of a file's name")
        return value

    return _PLACEHOLDER.sub(substitute, template)


def fill_url(template: str, values: Mapping[str, object]) -> str:
    """Fill a template for a URL. No value can change more than the part that it stands in."""
    template = libpq.as_url(template)
    backend = _backend_of(template)
    if backend and backend.is_file:
        url = fill_path(template.rstrip(), values)
        if url != url.rstrip():  # parsing would trim it, to the name of another scope's file
            raise SweeperError(f"{url!r} cannot name a store, as it ends in white space")
        return url
    parts = re.match(r"[^:/]+://(?:[^/?#]*@)?([^/?#]*)", template)
    host_start, host_end = parts.span(1) if parts else (0, len(template))

    def substitute(found: re.Match[str]) -> str:
        value = _value(found[1], values)
        if host_start <= found.start() < host_end:
            whole = re.fullmatch(r"\{\w+\}(:[0-9]+)?", template[host_start:host_end])
            if not (_HOST if whole else _LABEL).fullmatch(value):
                raise SweeperError(f"{found[1]} {value!r} cannot be part of a host's name")
            return value
        if value in (".", "..") or _NOT_TEXT.search(value):
            raise SweeperError(f"{found[1]} {value!r} cannot be part of a URL's path")
        return quote(value, safe="")

    return _PLACEHOLDER.sub(substitute, template)


def _value(name: str, values: Mapping[str, object]) -> str:
    value = values.get(name)
    if value is None or value == "":
        raise SweeperError(f"there is no {name} to put in {{{name}}}")
    return str(value)
