"""Keeps secrets out of everything that is printed or stored."""

import json
import re
from functools import lru_cache
from urllib.parse import quote

# Masking anything shorter would garble ordinary words, and so point at the secret.
_SHORTEST_SECRET = 4
_URL_PASSWORD = re.compile(r"(://[^\s:/@]*:)\S+@")
_LONGEST_LOGIN = 4096  # in a URL
_SECRET_NAME = re.compile(r"token|secret|pass|pwd|key|auth|credential|signature|cookie", re.I)
# Any other part of a path may be a secret, as the id in a monitor's ping URL is.
_PLAIN_WORDS = re.compile(r"([a-z]{0,15}[-_.]){0,4}[a-z]{0,15}|v\d|\$?\{\w+\}")

_secrets: frozenset[str] = frozenset()


def conceal(secret: str) -> None:
    """Mask `secret` from now on, also as a URL, JSON or a Python error would escape it."""
    global _secrets
    if len(secret) >= _SHORTEST_SECRET:
        in_url = quote(secret, safe="", errors="replace")
        _secrets |= {secret, in_url, json.dumps(secret)[1:-1], repr(secret)[1:-1]}


def sounds_secret(name: str) -> bool:
    return _SECRET_NAME.search(name) is not None


def redact(text: str) -> str:
    """`text` without secrets, and fit to be stored in any database."""
    if _secrets:
        text = _pattern(_secrets).sub("***", text)
    text = _URL_PASSWORD.sub(r"\1***@", text)
    return text.encode(errors="replace").decode().replace("\0", "?")


def masked_url(url: str) -> str:
    """An HTTP URL without its login, its query, or any part of its path that is not plain words."""
    address, _, query = url.partition("#")[0].partition("?")
    scheme, _, rest = address.partition("://")
    host, *path = rest.split("/")  # not by `urlsplit`, which raises on some templates
    shown = [host.rpartition("@")[2], *(p if _PLAIN_WORDS.fullmatch(p) else "***" for p in path)]
    return f"{scheme}://{'/'.join(shown)}{'?***' if query else ''}"


class Tail:
    """The last `size` characters of a stream, with no secret in them, whole or cut."""

    def __init__(self, size: int) -> None:
        self._size = size
        # So many characters at the start of what is kept may be the end of a secret.
        self._margin = max([_LONGEST_LOGIN, *map(len, _secrets)])
        self._room = 4 * (size + self._margin)  # bytes
        self._kept = b""

    def add(self, data: bytes) -> None:
        self._kept = (self._kept + data)[-self._room :]

    def text(self) -> str:
        kept = self._kept
        text = redact(kept.decode(errors="replace"))
        if len(kept) == self._room:
            text = text[self._margin :]
        return _without_begun_secret(text)[-self._size :]


def _without_begun_secret(text: str) -> str:
    """Mask the first part of a secret at the end of a text, whose rest may be yet to come."""
    for secret in _secrets:
        opening = secret[:_SHORTEST_SECRET]
        start = text.find(opening, max(0, len(text) - len(secret)))
        while start >= 0:
            if secret.startswith(text[start:]):
                return f"{text[:start]}***"
            start = text.find(opening, start + 1)
    return text


@lru_cache(maxsize=1)
def _pattern(secrets: frozenset[str]) -> re.Pattern[str]:
    # A weak password such as "postgres" is masked only where it is a whole word.
    return re.compile(
        "|".join(
            rf"\b{secret}\b" if secret.isalpha() and len(secret) <= 8 else re.escape(secret)
            for secret in sorted(secrets, key=len, reverse=True)
        )
    )
