"""Keeps secrets out of everything that is printed or stored."""

import json
import re
from functools import lru_cache
from urllib.parse import quote

# Masking anything shorter would garble ordinary words, and so point at the secret.
_SHORTEST_SECRET = 4
_URL_PASSWORD = re.compile(r"(://[^\s:/@]*:)\S+@")
_SECRET_NAME = re.compile(r"token|secret|pass|pwd|key|auth|credential|signature|cookie", re.I)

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


@lru_cache(maxsize=1)
def _pattern(secrets: frozenset[str]) -> re.Pattern[str]:
    # A weak password such as "postgres" is masked only where it is a whole word.
    return re.compile(
        "|".join(
            rf"\b{secret}\b" if secret.isalpha() and len(secret) <= 8 else re.escape(secret)
            for secret in sorted(secrets, key=len, reverse=True)
        )
    )
