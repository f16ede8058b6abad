"""`${VAR}`, `${VAR:-default}` and `${file:PATH}` in the config's strings; `$${` is a plain `${`."""

import os
import re
from collections.abc import Callable
from pathlib import Path
from urllib.parse import quote

from sweeper.config.text import read_text
from sweeper.errors import Mistake
from sweeper.redaction import conceal, sounds_secret

# A default may hold braces of its own: a template's {scope_id}, or another reference.
_REFERENCE = re.compile(r"\$\$\{|\$\{(?P<inside>(?:\{[^{}]*\}|[^{}])*)(?P<end>\}?)")
_VARIABLE = re.compile(r"(?P<name>[A-Za-z_][A-Za-z0-9_]*)(?::-(?P<default>.*))?", re.S)
_BEFORE_PASSWORD = re.compile(r"[\w+:]+://[^/@:]*:[^/@]*")
_BEFORE_PASSWORD_OPTION = re.compile(r"(jdbc:)?postg[^?]*(\?|\?.*&)password=[^&]*", re.I)
_BEFORE_PASSWORD_KEY = re.compile(r"\s*(?>\w+ ?= ?('[^']*'|[^\s']*)\s+)*password ?= ?(?P<quote>'?)")
_SERVER_KEY = re.compile(r"(^|\s)(host|hostaddr|dbname|service) ?=")


class _Absent(Mistake):
    """A variable that is not set, or a file that cannot be read."""


def interpolate(text: str, folder: Path, absent: Callable[[str], str] | None = None) -> str:
    """Replace the references. If one has no value, `absent` is told why, and gives its text."""

    def substitute(reference: re.Match[str]) -> str:
        if reference["inside"] is None:
            return "${"
        if not reference["end"]:
            raise Mistake('"${" is never closed or nests too deep; write "$${" for plain text')
        try:
            value = _resolve(reference["inside"], folder)
        except _Absent as error:
            if absent is None:
                raise
            return absent(str(error))
        return _escaped(value, text[: reference.start()], text[reference.end() :])

    return _REFERENCE.sub(substitute, text)


def _escaped(value: str, before: str, after: str) -> str:
    """The value as it must be written between two texts. A password may hold any character."""
    before = _REFERENCE.sub("", before)
    in_login = _BEFORE_PASSWORD.fullmatch(before) and "@" in after
    if in_login or _BEFORE_PASSWORD_OPTION.fullmatch(before):
        conceal(value)
        return quote(value, safe="")
    if _SERVER_KEY.search(before + after) and (key := _BEFORE_PASSWORD_KEY.fullmatch(before)):
        conceal(value)
        return re.sub(r"[\s'\\]", r"\\\g<0>", value) or ("" if key["quote"] else "''")
    return value


def _resolve(reference: str, folder: Path) -> str:
    if reference.startswith("file:"):
        path = folder / reference.removeprefix("file:")
        try:
            value = read_text(path).rstrip("\n")
        except Mistake as error:
            raise (error if os.access(path, os.R_OK) else _Absent(error)) from None
        conceal(value)
        return value
    variable = _VARIABLE.fullmatch(reference)
    if not variable:
        raise Mistake("a reference must be ${VAR}, ${VAR:-default} or ${file:PATH}")
    name, default = variable["name"], variable["default"]
    if name not in os.environ and default is None:
        raise _Absent(f"the environment variable {name} is not set")
    # Secrets made from files end in a newline, which is never part of them.
    value = os.environ.get(name, "").rstrip("\r\n") or interpolate(default or "", folder)
    if re.search("[\ud800-\udfff]", value):
        raise Mistake(f"the environment variable {name} is not UTF-8")
    if sounds_secret(name):
        conceal(value)
    return value
