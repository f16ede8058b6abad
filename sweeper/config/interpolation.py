"""`${VAR}`, `${VAR:-default}` and `${file:PATH}` in the config's strings; `$${` is a plain `${`."""

import os
import re
from pathlib import Path
from urllib.parse import quote

from sweeper.config.text import read_text
from sweeper.errors import Mistake
from sweeper.redaction import conceal, sounds_secret

# A default may hold braces of its own: a template's {scope_id}, or another reference.
_REFERENCE = re.compile(r"\$\$\{|\$\{(?P<inside>(?:\{[^{}]*\}|[^{}])*)(?P<end>\}?)")
_VARIABLE = re.compile(r"(?P<name>[A-Za-z_][A-Za-z0-9_]*)(?::-(?P<default>.*))?", re.S)
_BEFORE_PASSWORD = re.compile(r"[\w+]+://[^/@:]*:[^/@]*")


def interpolate(text: str, folder: Path) -> str:
    def substitute(reference: re.Match[str]) -> str:
        if reference["inside"] is None:
            return "${"
        if not reference["end"]:
            raise Mistake('"${" is never closed or nests too deep; write "$${" for plain text')
        value = _resolve(reference["inside"], folder)
        before = _REFERENCE.sub("", text[: reference.start()])
        if _BEFORE_PASSWORD.fullmatch(before) and "@" in text[reference.end() :]:
            conceal(value)
            return quote(value, safe="")  # so that a password may hold @ % / #
        return value

    return _REFERENCE.sub(substitute, text)


def _resolve(reference: str, folder: Path) -> str:
    if reference.startswith("file:"):
        value = read_text(folder / reference.removeprefix("file:")).rstrip("\n")
        conceal(value)
        return value
    variable = _VARIABLE.fullmatch(reference)
    if not variable:
        raise Mistake("a reference must be ${VAR}, ${VAR:-default} or ${file:PATH}")
    name, default = variable["name"], variable["default"]
    if name not in os.environ and default is None:
        raise Mistake(f"the environment variable {name} is not set")
    # Secrets made from files end in a newline, which is never part of them.
    value = os.environ.get(name, "").rstrip("\r\n") or interpolate(default or "", folder)
    if re.search("[\ud800-\udfff]", value):
        raise Mistake(f"the environment variable {name} is not UTF-8")
    if sounds_secret(name):
        conceal(value)
    return value
