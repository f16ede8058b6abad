"""Loads a config where its secrets are absent, with a stand-in for each value that needs one."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import msgspec
from msgspec import inspect

from sweeper.config.duration import Duration
from sweeper.config.file import ConfigFile
from sweeper.config.interpolation import interpolate
from sweeper.config.libpq import is_keywords
from sweeper.config.section import SinkName
from sweeper.config.sinks import SinkSettings
from sweeper.config.size import Size
from sweeper.config.urls import DatabaseUrl
from sweeper.errors import Mistake

T = TypeVar("T")

_GAP = "UNSET_VALUE"  # marks the place of a reference in a string
# By the name of a key whose text has a form of its own. None of these is ever used.
_TEXTS = {
    "cron": "@daily",
    "call": "builtins:print",
    "query": "select 1",
    "stores": "postgresql://unset.invalid/{scope_id}",
    **dict.fromkeys(["url", "endpoint", "base_url", "proxy_url"], "https://unset.invalid"),
}


class Unchecked(msgspec.Struct, frozen=True):
    """A value that could not be checked in full, and why."""

    key: str
    reason: str


def load_offline(path: Path, load: Callable[[ConfigFile], T]) -> tuple[T, list[Unchecked]]:
    """What `load` makes of the config, and the values that needed an absent variable or file."""
    file = _OfflineFile(path)
    while True:
        try:
            return load(file), [Unchecked(*entry) for entry in file.unchecked.items()]
        except Mistake:
            if not file.drop_refused_guess():
                raise


class _OfflineFile(ConfigFile):
    def __init__(self, path: Path) -> None:
        self.unchecked: dict[str, str] = {}
        self._numbers: dict[str, int] = {}  # so that only equal strings have equal stand-ins
        self._guesses: set[str] = set()  # the keys whose stand-ins may not suit them
        self._maps: set[str] = set()  # tables such as `options`, where the name may be the mistake
        self._blamed = ""
        super().__init__(path)

    def mistake(self, key: str, problem: str) -> Mistake:
        self._blamed = key
        if key in self._guesses:
            problem = f"the rest cannot be checked without this value: {self.unchecked[key]}"
        return super().mistake(key, problem)

    def drop_refused_guess(self) -> bool:
        """Go on without the key of the last mistake, if that may be the fault of its stand-in."""
        key, self._blamed = self._blamed, ""
        return key in self._guesses and not key.endswith(".kind") and _remove(self._document, key)

    def convert(self, key: str, value: object, settings: type[T]) -> T:
        converted = super().convert(key, value, settings)
        if not isinstance(converted, SinkSettings) or converted.url != _TEXTS["url"]:
            return converted
        # Its URL says what sort of sink it is. A folder can do all that a job may ask of one.
        for name in converted.specific_keys():
            self.unchecked[f"{key}.{name}"] = "it depends on the sink's `url`"
        return cast(T, SinkSettings(url="unset", format=converted.format))

    def _field(self, key: str, name: str, parent: inspect.Type | None) -> inspect.Type | None:
        if isinstance(parent, inspect.DictType):
            self._maps.add(key)
        return super()._field(key, name, parent)

    def _resolve(self, key: str, text: str, expected: inspect.Type | None) -> Any:
        reasons: list[str] = []

        def absent(reason: str) -> str:
            reasons.append(reason)
            return _GAP

        value = interpolate(text, self.folder, absent)
        if not reasons:
            return value
        self.unchecked[key] = "; ".join(dict.fromkeys(reasons))
        number = self._numbers.setdefault(text, len(self._numbers) + 1)
        if url := _partial_url(value, number):
            return url
        return self._stand_in(key, _scalar(expected), value, number)

    def _stand_in(self, key: str, expected: inspect.Type | None, text: str, number: int) -> Any:
        table, _, name = key.rpartition(".")
        filled = text.replace(_GAP, f"unset_value_{number:04}")
        match expected:
            case inspect.BoolType():
                return False
            case inspect.CustomType(cls) if issubclass(cls, Duration):
                return "1h"
            case inspect.CustomType(cls) if cls is Size:
                return "1GB"
            case inspect.CustomType(cls) if cls is DatabaseUrl:
                is_partial = is_keywords(text) and not re.search(rf"(^|\s|sslmode=){_GAP}", text)
                return text.replace(_GAP, "1") if is_partial else f"postgresql://unset/{number}"
            case inspect.CustomType(cls) if cls is SinkName and self.names("sinks"):
                return self._likeliest_sink()
            case inspect.StrType() if name in _TEXTS:
                return _TEXTS[name]
            case inspect.StrType() if name == "job" and self.names("jobs"):
                return self.names("jobs")[0]
            case inspect.ListType() | inspect.DictType() | inspect.StructType():
                return filled  # no text would do
        if table not in self._maps:
            self._guesses.add(key)
        match expected:
            case inspect.IntType() | inspect.FloatType():
                return _number(expected)
            case inspect.LiteralType(values):
                return values[-1]
            case inspect.CustomType(cls) if cls is Path:
                return "."
        return filled

    def _likeliest_sink(self) -> str:
        """One that is no HTTP endpoint, if there is one, since it may have to hold an archive."""
        urls = {name: str(table.get("url")) for name, table in self.entries("sinks")}
        return min(urls, key=lambda name: urls[name].startswith("http"))


def _partial_url(text: str, number: int) -> str | None:
    """A server's URL with its gaps filled, so that the parts that are written can be checked."""
    start, separator, rest = text.partition("://")
    if not separator or _GAP in start or not re.fullmatch(r"(?!sqlite)[\w:+]+", start):
        return None
    place, _, query = rest.partition("?")
    options = "&".join(option for option in query.split("&") if _GAP not in option)
    return f"{start}://{place.replace(_GAP, str(number))}{options and f'?{options}'}"


def _scalar(expected: inspect.Type | None) -> inspect.Type | None:
    """The member of a union that text would be read as."""
    if isinstance(expected, inspect.Metadata):
        return _scalar(expected.type)
    if not isinstance(expected, inspect.UnionType):
        return expected
    members = [_scalar(m) for m in expected.types if not isinstance(m, inspect.NoneType)]
    return min(members, key=lambda m: isinstance(m, inspect.CollectionType | inspect.StructType))


def _number(expected: inspect.IntType | inspect.FloatType) -> float:
    """A number within the type's bounds."""
    low = next((bound for bound in (expected.ge, expected.gt) if bound is not None), 0)
    if isinstance(expected, inspect.IntType):
        return max(1, low + (expected.gt is not None))
    high = next((bound for bound in (expected.le, expected.lt) if bound is not None), low + 2)
    return (low + high) / 2


def _remove(value: object, key: str, at: str = "") -> bool:
    """Delete the entry of a table that messages call `key`, and say whether it was there."""
    if isinstance(value, list):
        return any(_remove(item, key, f"{at}[{n}]") for n, item in enumerate(value))
    if isinstance(value, dict):
        for name, item in value.items():
            own = f"{at}.{name}" if at else name
            if own == key:
                del value[name]
                return True
            if key.startswith(own) and _remove(item, key, own):
                return True
    return False
