"""Reads the top-level fields of a line of JSON that is ready to ship."""

from collections.abc import Collection

import msgspec
from msgspec import Raw

fields = msgspec.json.Decoder(dict[str, Raw]).decode
_string = msgspec.json.Decoder(str | None).decode


def find(column: str, names: Collection[str]) -> str:
    """The field for a column of the config, where it may be quoted or in another case."""
    if column in names:
        return column
    bare = column.strip('"')
    return bare if bare in names else next((n for n in names if n.lower() == bare.lower()), bare)


def text(value: Raw | None) -> str | None:
    """A string as itself, and any other value as JSON."""
    try:
        return None if value is None else _string(value)
    except msgspec.DecodeError:
        return json_text(value)


def json_text(value: Raw | None) -> str | None:
    return None if value is None else bytes(value).decode()
