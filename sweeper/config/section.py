"""A section of the config file, and the types of keys that several sections have."""

import re
from collections.abc import Iterator
from typing import Annotated, TypeVar
from zoneinfo import ZoneInfo, available_timezones

import msgspec
from msgspec import Meta

from sweeper.redaction import conceal, sounds_secret

T = TypeVar("T")
Name = Annotated[str, Meta(min_length=1)]

UTC_ZONE = ZoneInfo("UTC")


def time_zone(name: str) -> ZoneInfo:
    """The zone with an IANA name, in any case. Raises ValueError."""
    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        zones = {zone.lower(): zone for zone in available_timezones()}
        if name.lower() in zones:
            return ZoneInfo(zones[name.lower()])
        raise ValueError(f'{name!r} is not a time zone, such as "Europe/Berlin"') from None


class SinkName(str):
    """The name of one of the config's `[sinks]`."""


class Headers(dict[str, str]):
    """HTTP headers. Their values are secrets, since any of them may be a credential."""

    @classmethod
    def parse(cls, table: object) -> "Headers":
        if not isinstance(table, dict):
            raise ValueError('expected a table, as in { authorization = "Bearer ${TOKEN}" }')
        headers = cls({name.lower(): str(value).strip() for name, value in table.items()})
        for name, value in headers.items():
            if not re.fullmatch(r"[!#-'*+.^-z|~0-9-]+", name) or re.search(r"[^ -~]", value):
                raise ValueError(f"the header {name!r} holds a character that HTTP does not allow")
            if sounds_secret(name) or name.startswith("x-"):
                conceal(value)
                conceal(value.rpartition(" ")[2])
        return headers


class Section(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A table of the config file. Raise ValueError in `__post_init__` to refuse it."""

    def find(self, wanted: type[T]) -> Iterator[T]:
        """Every setting of the type `wanted`, at any depth."""
        for value in msgspec.structs.astuple(self):
            for item in value if isinstance(value, list) else [value]:
                if isinstance(item, wanted):
                    yield item
                elif isinstance(item, Section):
                    yield from item.find(wanted)
