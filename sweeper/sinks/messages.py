"""Turns lines of JSON into a broker's messages, by a sink's `topic` and `key` templates."""

import base64
from collections.abc import Collection, Sequence
from functools import lru_cache
from operator import attrgetter
from string import Formatter
from typing import Literal, NamedTuple

import msgspec
from msgspec import Raw

from sweeper.errors import PassFailed, suggest
from sweeper.sinks.base import EventShape

_members = msgspec.json.Decoder(dict[str, Raw]).decode
_string = msgspec.json.Decoder(str).decode
_strings = msgspec.json.Decoder(list[str | None]).decode
_encode = msgspec.json.Encoder().encode
_NULL = Raw(b"null")
UNIQUE_ID = "_event_id"

Texts = Sequence[str | None]


class Template:
    """Text with `{field}` or `{field.member}` in it, which is filled in from each event."""

    def __init__(self, setting: str, text: str) -> None:
        """Raises ValueError, which names `setting`."""
        mistake = ValueError(f"`{setting}` may have braces only around a field, as in {{type}}")
        try:
            parts = list(Formatter().parse(text))
        except ValueError:
            raise mistake from None
        if any(name == "" or spec or conversion for _, name, spec, conversion in parts):
            raise mistake
        self.fields = [name for _, name, _, _ in parts if name]
        self._pattern = "".join(
            literal.replace("%", "%%") + ("%s" if name else "") for literal, name, _, _ in parts
        )

    def filled_with(self, text: str) -> str:
        return self._pattern % ((text,) * len(self.fields))

    def topics(self, events: "Events") -> Texts:
        """Each event's topic, and None where a field is null or empty."""
        return [self._pattern % row if all(row) else None for row in self._rows(events)]

    def keys(self, events: "Events") -> Texts:
        """Each event's key, and None where every field is null."""
        if self._pattern == "%s":
            return events.texts(self.fields[0])
        nothing = (None,) * len(self.fields) or None
        return [
            None if row == nothing else self._pattern % tuple(text or "" for text in row)
            for row in self._rows(events)
        ]

    def _rows(self, events: "Events") -> list[tuple[str | None, ...]]:
        if not self.fields:
            return [()] * len(events.lines)
        return list(zip(*map(events.texts, self.fields), strict=True))


class Events:
    """Some fields of many lines. They are read a field at a time, which is several times faster."""

    def __init__(self, lines: list[bytes], paths: Sequence[str], optional: Collection[str]) -> None:
        self.lines = lines
        self._optional = optional
        self._paths = list(dict.fromkeys(paths))
        self._columns = dict(zip(self._paths, self._read(), strict=True))

    def raw(self, path: str) -> Sequence[Raw | None]:
        """Each event's field as JSON, and None where an optional one is missing."""
        return self._columns[path]

    def texts(self, path: str) -> Texts:
        """Each event's field: a string as itself, null as None, and anything else as JSON."""
        column = self._columns[path]
        try:
            return _strings(_encode(column))
        except msgspec.ValidationError:
            return [_text(value) for value in column]

    def _read(self) -> Sequence[Sequence[Raw | None]]:
        first = _members(self.lines[0])
        names = [_find(path, first) for path in self._paths]
        places = {name: f"f{n}" for n, name in enumerate(dict.fromkeys(names)) if name}
        if all(
            name or path in self._optional for name, path in zip(names, self._paths, strict=True)
        ):
            try:
                events = _decoder(tuple(places.items())).decode_lines(b"\n".join(self.lines))
            except ValueError:  # the stores' columns differ, or a name holds a quote
                pass
            else:
                return [
                    list(map(attrgetter(places[name]), events)) if name else self._slowly(path)
                    for name, path in zip(names, self._paths, strict=True)
                ]
        return [self._slowly(path) for path in self._paths]

    def _slowly(self, path: str) -> list[Raw | None]:
        needle = _encode(path)
        return [
            None if path in self._optional and needle not in line else self._field(line, path)
            for line in self.lines
        ]

    def _field(self, line: bytes, path: str) -> Raw | None:
        event = _members(line)
        if name := _find(path, event):
            return event[name]
        head, *rest = path.split(".")
        if name := _find(head, event):
            return _member(event[name], rest)
        if head in self._optional:
            return None
        raise PassFailed(f"the events have no field {head!r}{suggest(head, event)}")


@lru_cache(maxsize=64)
def _decoder(places: tuple[tuple[str, str], ...]) -> msgspec.json.Decoder[msgspec.Struct]:
    fields = [(attribute, Raw) for _, attribute in places]
    names = {attribute: name for name, attribute in places}
    return msgspec.json.Decoder(msgspec.defstruct("Event", fields, rename=names, gc=False))


def _find(wanted: str, names: Collection[str]) -> str | None:
    """The field for a name from the config, where it may be quoted or in another case."""
    bare = wanted.strip('"')
    if bare in names:
        return bare
    return next((name for name in names if name.lower() == bare.lower()), None)


def _member(value: Raw, path: Sequence[str]) -> Raw:
    try:
        for name in path:
            value = _members(value)[name]
    except (KeyError, msgspec.ValidationError):
        return _NULL
    return value


def _text(value: Raw | None) -> str | None:
    if value is None or value == _NULL:
        return None
    data = bytes(value)
    return _string(data) if data.startswith(b'"') else data.decode()


class Messages(NamedTuple):
    """The messages for some lines, as lists of one length."""

    lines: list[bytes]
    topics: Texts
    keys: Texts
    values: Sequence[bytes]
    ids: Texts
    unique_ids: Texts  # of events whose `id` may be another store's too


class Router(NamedTuple):
    """How a sink makes a message of an event."""

    topic: Template
    key: Template | None
    value: Literal["payload", "event"] | None

    def messages(self, lines: list[bytes], shape: EventShape) -> Messages:
        wanted = [*self.topic.fields, *(self.key.fields if self.key else []), shape.id, UNIQUE_ID]
        optional = {UNIQUE_ID, *shape.optional}
        sends_payload = (self.value or shape.value) == "payload"
        if sends_payload:
            wanted.append(shape.payload)
        events = Events(lines, wanted, optional)
        return Messages(
            lines,
            self.topic.topics(events),
            self.key.keys(events) if self.key else [None] * len(lines),
            _payloads(events, shape) if sends_payload else lines,
            events.texts(shape.id),
            events.texts(UNIQUE_ID),
        )


def _payloads(events: Events, shape: EventShape) -> list[bytes]:
    """Each payload as it was stored. A null one is never None, which would be a tombstone."""
    if shape.payload_format == "json":
        return list(map(bytes, events.raw(shape.payload)))  # type: ignore[arg-type]
    decode = str.encode if shape.payload_format == "text" else base64.b64decode
    return [decode(text or "") for text in events.texts(shape.payload)]
