"""Turns the file's sections into settings, one at a time, so a command resolves only its own."""

import importlib
import os
import re
import sys
import tomllib
import unicodedata
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeVar
from zoneinfo import ZoneInfo

import msgspec
from msgspec import inspect

from sweeper.config.duration import Duration
from sweeper.config.interpolation import interpolate
from sweeper.config.section import Headers, SinkName, time_zone
from sweeper.config.size import Size
from sweeper.config.state import StateSettings
from sweeper.config.text import read_text
from sweeper.config.urls import DatabaseUrl, conceal_credentials
from sweeper.errors import Mistake, describe, suggest

T = TypeVar("T")

SECTIONS = ("state", "worker", "fleet", "sinks", "jobs", "api", "webhooks", "channels", "console")
DEEPEST = 32
NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,62}")


class ConfigFile:
    """A parsed config file, whose sections are checked as they are asked for."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.folder = path.absolute().parent
        if not os.path.lexists(path):
            raise Mistake(
                f"there is no config file {path}; name one with -c, or try `sweeper demo`"
            )
        self.text = text = read_text(path)
        try:
            self._document = tomllib.loads(text)
        except Exception as error:  # it lets Python's own limits through, on digits and on depth
            raise Mistake(f"{path}: not valid TOML: {_unreadable(text, error)}") from None
        for name, section in self._document.items():
            if name not in SECTIONS:
                raise self.mistake(name, f"unknown section{suggest(name, SECTIONS)}")
            if not isinstance(section, dict):
                raise self.mistake(name, f"expected a table, as in [{name}]")
            self._check_limits(name, section, depth=1)

    def mistake(self, key: str, problem: str) -> Mistake:
        return Mistake(f"{self.path}: {key}: {problem}")

    def state(self) -> StateSettings:
        table = {"url": "sqlite:///sweeper.db"} | self._document.get("state", {})
        return self.convert("state", table, StateSettings)

    def section(self, name: str, settings: type[T]) -> T | None:
        table = self._document.get(name)
        return None if table is None else self.convert(name, table, settings)

    def names(self, section: str) -> list[str]:
        return list(self.written(section))

    def written(self, section: str) -> dict[str, Any]:
        """A section as the file has it, with its references unresolved."""
        table: dict[str, Any] = self._document.get(section, {})
        return table

    def entries(self, section: str) -> Iterator[tuple[str, dict[str, Any]]]:
        """The named tables of a section such as `[jobs]` or `[api.tokens]`."""
        tables = self._document
        for part in section.split("."):
            tables = tables.get(part, {})
        for name, table in tables.items():
            if not NAME.fullmatch(name):
                problem = "a name is up to 63 letters, digits, dots, dashes and underscores"
                raise self.mistake(f"{section}.{name}", problem)
            if not isinstance(table, dict):
                raise self.mistake(f"{section}.{name}", f"expected a table, as in [{section}.NAME]")
            yield name, table

    def convert(self, key: str, value: object, settings: type[T]) -> T:
        value = self._prepare(key, value, inspect.type_info(settings))
        try:
            return msgspec.convert(value, settings, strict=False, dec_hook=self._decode)
        except msgspec.ValidationError as error:
            raise self.invalid(key, error) from None
        except Exception as error:  # from a check of the settings, such as one of a path
            raise self.mistake(key, describe(error)) from None

    def invalid(self, key: str, error: Exception) -> Mistake:
        """The mistake for an error that the validation of the table at `key` raised."""
        return self.mistake(*_explain(key, str(error)))

    def load(self, key: str, reference: str) -> Any:
        """The object that `package.module:name` refers to; the config's folder is searched too."""
        module, _, name = reference.partition(":")
        if not module or not name:
            raise self.mistake(key, f'{reference!r} must look like "package.module:name"')
        if str(self.folder) not in sys.path:
            sys.path.append(str(self.folder))
        try:
            return getattr(importlib.import_module(module), name)
        except (Exception, SystemExit) as error:
            raise self.mistake(key, f"cannot load {reference}: {describe(error)}") from None

    def _check_limits(self, key: str, value: object, depth: int) -> None:
        """Refuse what the reader lets through, but no message, path or database could hold."""
        if depth > DEEPEST:
            raise self.mistake(key, f"tables and lists may be nested at most {DEEPEST} deep")
        if isinstance(value, dict):
            for name, item in value.items():
                self._check_limits(f"{key}.{name}", item, depth + 1)
        elif isinstance(value, list):
            for position, item in enumerate(value):
                self._check_limits(f"{key}[{position}]", item, depth + 1)
        elif isinstance(value, int) and not -(2**63) <= value < 2**63:
            raise self.mistake(key, "a whole number must fit in 64 bits")

    def _prepare(self, key: str, value: Any, declared: inspect.Type | None) -> Any:
        """Interpolate, and catch misspellings while the choices are known."""
        expected = _narrow(declared, value)
        if isinstance(value, dict):
            return {
                name: self._prepare(f"{key}.{name}", item, self._field(key, name, expected))
                for name, item in value.items()
            }
        if isinstance(value, list):
            each = expected.item_type if isinstance(expected, inspect.ListType) else None
            return [self._prepare(f"{key}[{n}]", item, each) for n, item in enumerate(value)]
        if isinstance(value, str):
            try:
                value = self._resolve(key, value, declared)
            except Mistake as error:
                raise self.mistake(key, str(error)) from None
            if "\0" in str(value):
                raise self.mistake(key, "it holds a NUL character")
        return self._choice(key, value, expected)

    def _resolve(self, key: str, text: str, expected: inspect.Type | None) -> Any:
        """The value of a string, which may hold references."""
        return interpolate(text, self.folder)

    def _choice(self, key: str, value: Any, expected: inspect.Type | None) -> Any:
        """The word that `value` spells in any case, if only certain words are allowed."""
        if not isinstance(expected, inspect.LiteralType) or value in expected.values:
            return value
        if (word := str(value).lower()) in expected.values:
            return word
        hint = suggest(word, map(str, expected.values))
        raise self.mistake(key, f"{value!r} is not allowed{hint}")

    def _field(self, key: str, name: str, parent: inspect.Type | None) -> inspect.Type | None:
        if isinstance(parent, inspect.DictType):
            if (word := self._choice(f"{key}.{name}", name, parent.key_type)) != name:
                raise self.mistake(f"{key}.{name}", f"unknown key; did you mean {word!r}?")
            return parent.value_type
        if not isinstance(parent, inspect.StructType):
            return None
        fields = {field.encode_name: field.type for field in parent.fields}
        if name not in fields:
            raise self.mistake(f"{key}.{name}", f"unknown key{suggest(name, fields)}")
        return fields[name]

    def _decode(self, wanted: Any, value: Any) -> Any:
        if issubclass(wanted, Duration | Headers | Size):
            return wanted.parse(value)
        if not isinstance(value, str):
            raise ValueError(f"expected text in quotes, got {type(value).__name__}")
        if wanted is DatabaseUrl:
            url = DatabaseUrl.parse(value, self.folder)
            conceal_credentials(url.password, url.address)
            return url
        if wanted is Path:
            return self.folder / os.path.expanduser(value)  # noqa: PTH111 (Path's raises)
        if wanted is ZoneInfo:
            return time_zone(value)
        if wanted is SinkName and value not in self.names("sinks"):
            raise ValueError(f"there is no [sinks.{value}]{suggest(value, self.names('sinks'))}")
        return wanted(value)


def _unreadable(text: str, error: Exception) -> str:
    """Why the reader refused `text`."""
    if isinstance(error, tomllib.TOMLDecodeError):
        return f"{error}{_lookalike(text, str(error))}"
    if isinstance(error, RecursionError):
        return "its tables or lists are nested too deep"
    if isinstance(error, ValueError) and (number := re.search(r"[0-9_]{640}", text)):
        line = text.count("\n", 0, number.start()) + 1
        return f"a whole number must fit in 64 bits (at line {line})"
    return describe(error)


def _lookalike(text: str, error: str) -> str:
    """Name a pasted no-break space or curly quote, which looks right in an editor."""
    place = re.search(r"line (\d+), column (\d+)", error)
    found = text.split("\n")[int(place[1]) - 1][int(place[2]) - 1 :][:1] if place else ""
    return "" if found.isascii() else f"; found {unicodedata.name(found, ascii(found))}"


def _narrow(expected: inspect.Type | None, value: object) -> inspect.Type | None:
    """The member of a union that `value` is meant as."""
    if isinstance(expected, inspect.Metadata):
        return _narrow(expected.type, value)
    if not isinstance(expected, inspect.UnionType):
        return expected
    fitting: dict[type, Any] = {
        dict: (inspect.StructType, inspect.DictType),
        list: (inspect.ListType,),
    }
    wanted = fitting.get(type(value), (inspect.LiteralType,))
    return next((member for member in expected.types if isinstance(member, wanted)), None)


def _explain(key: str, message: str) -> tuple[str, str]:
    """The key and the problem in one of msgspec's messages, in the words of a TOML file."""
    problem, _, path = message.partition(" - at `$")
    key += path.rstrip("`").replace("[...]", "")
    if missing := re.fullmatch(r"Object missing required field `(.+)`", problem):
        return f"{key}.{missing[1]}", "this key is required"
    if named := re.match(r"`([^`]+)` (.*)", problem, re.S):
        return f"{key}.{named[1]}", named[2]
    if problem.startswith("Expected"):
        problem = "e" + problem[1:].replace(" | null", "").replace(" | ", "` or `")
        for name, words in _TYPE_WORDS.items():
            problem = problem.replace(f"`{name}`", words)
    return key, problem


_TYPE_WORDS = {
    "int": "a whole number",
    "float": "a decimal number",
    "str": "text",
    "bool": "true or false",
    "object": "a table",
    "array": "a list",
}
