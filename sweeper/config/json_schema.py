"""The config's JSON Schema, for editors. It knows keys and types, and no rule that joins two keys.

msgspec's own generator describes JSON. This file is TOML, which has no null, and in which a
`${VAR}` may stand for any scalar.
"""

from collections.abc import Mapping
from typing import Any

from msgspec import NODEFAULT, inspect

from sweeper.config.api import ApiToken, Webhook
from sweeper.config.channels import Channel
from sweeper.config.console import ConsoleSettings
from sweeper.config.duration import Duration
from sweeper.config.file import NAME
from sweeper.config.fleet import FleetSettings
from sweeper.config.jobs import JobSettings
from sweeper.config.section import Headers, Section
from sweeper.config.sinks import SinkSettings
from sweeper.config.size import Size
from sweeper.config.state import StateSettings
from sweeper.config.worker import WorkerSettings

Schema = dict[str, Any]

_REFERENCE = r"\$\{"
_DURATION = rf"^\s*([0-9]+(\.[0-9]+)?\s*[A-Za-z]+\s*)+$|{_REFERENCE}"
_BOUNDS = {"ge": "minimum", "gt": "exclusiveMinimum", "le": "maximum", "lt": "exclusiveMaximum"}


def config_schema(kinds: Mapping[str, type[JobSettings]]) -> Schema:
    """The schema in draft 7, which is the newest that the common TOML editors read."""
    state = _table(StateSettings)
    del state["required"]  # the file supplies a default `url`
    sections = {
        "state": state,
        "worker": _table(WorkerSettings),
        "fleet": _table(FleetSettings),
        "sinks": _named(_table(SinkSettings)),
        "jobs": _named(_ref("job")) | {"properties": {kind: _named_after(kind) for kind in kinds}},
        "api": _closed({"tokens": _named(_table(ApiToken))}),
        "webhooks": _named(_table(Webhook)),
        "channels": _named(_table(Channel)),
        "console": _table(ConsoleSettings),
    }
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "Sweeper's config",
        **_closed(sections),
        "definitions": {"job": _job(list(kinds))} | {k: _table(v) for k, v in kinds.items()},
    }


def _job(kinds: list[str]) -> Schema:
    """A job that names its kind. The keys of a `package.module:name` are not known here."""
    return {
        "type": "object",
        "required": ["kind"],
        "properties": {
            "kind": {"anyOf": [{"enum": kinds}, {"type": "string", "pattern": f":|{_REFERENCE}"}]}
        },
        "allOf": [
            {
                "if": {"required": ["kind"], "properties": {"kind": {"const": kind}}},
                "then": _ref(kind),
            }
            for kind in kinds
        ],
    }


def _named_after(kind: str) -> Schema:
    """A job that is called after a kind is of that kind, unless it names another."""
    return {"if": {"required": ["kind"]}, "then": _ref("job"), "else": _ref(kind)}


def _table(settings: type[Section]) -> Schema:
    return _value(inspect.type_info(settings))


def _value(expected: inspect.Type) -> Schema:
    match expected:
        case inspect.Metadata():
            return _value(expected.type)
        case inspect.StructType():
            keys = {f.encode_name: _value(f.type) | _default(f.default) for f in expected.fields}
            required = [field.encode_name for field in expected.fields if field.required]
            return _closed(keys) | ({"required": required} if required else {})
        case inspect.UnionType():
            members = [_value(t) for t in expected.types if not isinstance(t, inspect.NoneType)]
            return members[0] if len(members) == 1 else {"anyOf": members}
        case inspect.ListType():
            return {"type": "array", "items": _value(expected.item_type)}
        case inspect.DictType():
            return {"type": "object", "additionalProperties": _value(expected.value_type)}
        case inspect.LiteralType():
            reference = {"type": "string", "pattern": _REFERENCE}
            return {"anyOf": [{"enum": list(expected.values)}, reference]}
        case inspect.IntType() | inspect.FloatType():
            bounds = {word: getattr(expected, name) for name, word in _BOUNDS.items()}
            number = _or_reference("integer" if type(expected) is inspect.IntType else "number")
            return number | {word: bound for word, bound in bounds.items() if bound is not None}
        case inspect.BoolType():
            return _or_reference("boolean")
        case inspect.StrType():
            return {"type": "string"}
        case inspect.CustomType():
            return _parsed(expected.cls)
    return {}


def _parsed(wanted: type) -> Schema:
    """A value that `ConfigFile` decodes itself."""
    if issubclass(wanted, Duration):
        return {"type": "string", "pattern": _DURATION}
    if issubclass(wanted, Size):
        return {"type": ["string", "integer"]}
    return {"type": "object" if issubclass(wanted, Headers) else "string"}


def _default(value: object) -> Schema:
    if value in (NODEFAULT, None, "") or isinstance(value, Section):
        return {}
    return {"default": value if type(value) in (bool, int, float) else str(value)}


def _or_reference(name: str) -> Schema:
    return {"type": [name, "string"], "pattern": _REFERENCE}


def _closed(keys: dict[str, Schema]) -> Schema:
    return {"type": "object", "additionalProperties": False, "properties": keys}


def _named(each: Schema) -> Schema:
    names = {"pattern": f"^{NAME.pattern}$"}
    return {"type": "object", "propertyNames": names, "additionalProperties": each}


def _ref(name: str) -> Schema:
    return {"$ref": f"#/definitions/{name}"}
