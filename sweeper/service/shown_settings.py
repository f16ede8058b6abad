"""A job's settings as anyone may be shown them: as written, with no secret."""

import json
import re
from collections.abc import Iterator
from typing import Any

import msgspec

from sweeper.config.file import ConfigFile
from sweeper.config.section import Section
from sweeper.engine.job import Job
from sweeper.redaction import masked_url, redact, sounds_secret

_MASK = "***"
_REFERENCE = re.compile(r"\$\{[^{}-]*\}")  # with no default, which would be a value
_URL = re.compile(r"https?://\S+", re.I)
_PASSWORD = re.compile(r"(password\s*=?\s*)('[^']*'|(?<==)[^\s&]+)", re.I)


class Setting(msgspec.Struct):
    """One key of a job. A reference such as `${DATABASE_URL}` is not resolved."""

    key: str
    value: str
    default: bool  # the file does not set it


def of(file: ConfigFile, job: Job) -> list[Setting]:
    """The keys that the file sets, and then the defaults of the others."""
    written = file.written("jobs")[job.name]
    hidden = {"headers", *job.settings.secret_keys}
    given = [Setting(key, _text(value), False) for key, value in _flat(_safe(written, hidden))]
    keys = {setting.key for setting in given}
    others = [(key, value) for key, value in _defaults(job.settings) if key not in keys]
    return given + [
        Setting(key, _text(_safe(value, hidden)), True)
        for key, value in others
        if key.partition(".")[0] not in hidden
    ]


def _safe(value: Any, hidden: set[str], is_secret: bool = False) -> Any:
    if isinstance(value, dict):
        return {
            key: _safe(item, hidden, is_secret or key in hidden or _is_secret(key, item))
            for key, item in value.items()
        }
    if isinstance(value, list):
        return [_safe(item, hidden, is_secret) for item in value]
    if not isinstance(value, str):
        return _MASK if is_secret else value
    if _REFERENCE.fullmatch(value):
        return value
    if is_secret:
        return _MASK
    value = _URL.sub(lambda url: masked_url(url[0]), value)
    return redact(_PASSWORD.sub(rf"\1{_MASK}", value))


def _is_secret(key: str, value: object) -> bool:
    """A bare `key` names columns."""
    return sounds_secret(key) and key != "key" and not isinstance(value, bool)


def _flat(table: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in table.items():
        if isinstance(value, dict) and value:
            yield from _flat(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def _defaults(settings: Section, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """The keys that have their default, where that says anything."""
    for field in msgspec.structs.fields(settings):
        value = getattr(settings, field.name)
        if isinstance(value, Section):
            yield from _defaults(value, f"{prefix}{field.encode_name}.")
        elif value == field.default and value not in (None, "", ()):
            yield prefix + field.encode_name, value if type(value) in (bool, int) else str(value)


def _text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
