"""The envelopes: which columns to read, and how a row becomes a line of JSON.

The payload is always a row's last value, and `encode` raises `Refused` for a row that may not ship.
"""

import re
from collections.abc import Callable
from datetime import datetime
from functools import lru_cache
from typing import Annotated, Any, Literal

import msgspec
import sqlalchemy as sa
from msgspec import Meta, Raw

from sweeper import Scope, Table, instant

from . import raw_json
from .payloads import Payloads, Refused, embedded, one_line

Ulid = Annotated[str, Meta(pattern=r"\A[0-9A-HJKMNP-TV-Z]{26}\Z")]
Text = Annotated[str, Meta(min_length=1)]

_encode = msgspec.json.Encoder().encode
_integer = msgspec.json.Decoder(int).decode
_text = msgspec.json.Decoder(str | None).decode


class _Stored(msgspec.Struct, array_like=True, gc=False):
    """A row of the platform's outbox, in the order of `_RULES`."""

    id: Ulid
    type: Annotated[str, Meta(pattern=r"\A[a-z0-9-]+\.[a-z0-9-]+\Z")]
    schema_version: Annotated[int, Meta(gt=0)]
    occurred_at: Any
    tenant_id: Ulid
    scope_id: Ulid
    actor: str
    entity_type: Text
    entity_id: Text
    pii_class: Literal["none", "pseudonymous", "direct"]
    subject_id: Ulid | None
    authorization: str | None
    impersonation: str | None
    operation: Text | None
    version: Text | None
    caused_by: Ulid | None
    invocation_id: str | None
    payload: Any


# Those that every outbox of the platform has, beside its payload.
PLATFORM_COLUMNS = _Stored.__struct_fields__[: _Stored.__struct_fields__.index("subject_id")]
_RULES = {
    "id": "must be a ULID",
    "type": "must be two lower-case names joined by a dot",
    "schemaVersion": "must be an integer above 0",
    "occurredAt": "must be an instant",
    "tenantId": "must be a ULID",
    "scopeId": "must be a ULID",
    "actor": "must be JSON: a ULID, {system}, {connection}, {capability} or {vertical, scope}",
    "entity.entityType": "must not be empty",
    "entity.entityId": "must not be empty",
    "piiClass": "must be none, pseudonymous or direct",
    "subjectId": "must be a ULID, and is required unless piiClass is none",
    "authorization": "must be JSON: a list of {permission, grant?}",
    "impersonation": "must be JSON: {session, by}, with by a ULID",
    "operation": "must not be empty",
    "version": "must not be empty",
    "causedBy": "must be a ULID",
    "invocationId": "must be text",
}
_ACTORS = [{"system"}, {"connection"}, {"capability"}, {"vertical", "scope"}]


class _Grant(msgspec.Struct, forbid_unknown_fields=True):
    permission: Text
    grant: str | None = None


class _Impersonation(msgspec.Struct, forbid_unknown_fields=True):
    session: Text
    by: Ulid


class _Entity(msgspec.Struct, rename="camel", gc=False):
    entity_type: str
    entity_id: str


class _Event(msgspec.Struct, rename="camel", omit_defaults=True, gc=False):
    id: str
    type: str
    schema_version: int
    occurred_at: str
    tenant_id: str
    scope_id: str
    actor: Raw | None
    entity: _Entity
    pii_class: str
    operation: str | None
    version: str | None
    caused_by: str | None
    invocation_id: str | None
    payload: Raw
    subject_id: str | None = None
    authorization: Raw | None = None
    impersonation: Raw | None = None


def _violation(field: str) -> Refused:
    return Refused(field, _RULES[field])


def _json_column(
    field: str, shape: Any, fits: Callable[[Any], bool] = lambda value: True
) -> Callable[[str], Raw | None]:
    """Make the check for a column that holds JSON. It is cached, as a few values keep recurring."""
    decode = msgspec.json.Decoder(shape).decode

    @lru_cache(maxsize=1024)
    def check(text: str) -> Raw | None:
        try:
            value = decode(text)
        except ValueError:
            raise _violation(field) from None
        if not fits(value):
            raise _violation(field)
        return None if value is None else one_line(text.encode())

    return check


_actor = _json_column(
    "actor", Ulid | dict[str, Text], lambda a: isinstance(a, str) or set(a) in _ACTORS
)
_authorization = _json_column("authorization", list[_Grant] | None)
_impersonation = _json_column("impersonation", _Impersonation | None)


class _PlatformRules:
    """Checks a row against the platform's envelope, and encodes it."""

    def __init__(self, read_time: Callable[[Any], str | None], payloads: Payloads) -> None:
        self._read_time = read_time
        self._payloads = payloads

    def encode(self, row: tuple[Any, ...], scope: Scope | None) -> bytes:
        stored = _checked(row, scope)
        occurred_at = self._read_time(stored.occurred_at)
        if occurred_at is None:
            raise _violation("occurredAt")
        event = _Event(
            stored.id,
            stored.type,
            stored.schema_version,
            occurred_at,
            stored.tenant_id,
            stored.scope_id,
            _actor(stored.actor),
            _Entity(stored.entity_type, stored.entity_id),
            stored.pii_class,
            stored.operation,
            stored.version,
            stored.caused_by,
            stored.invocation_id,
            self._payloads.check(stored.payload, stored.type, stored.schema_version),
            stored.subject_id,
            None if stored.authorization is None else _authorization(stored.authorization),
            None if stored.impersonation is None else _impersonation(stored.impersonation),
        )
        return _line(event)


class PlatformEnvelope(_PlatformRules):
    """The platform's envelope, read from a table."""

    def __init__(self, table: Table, payloads: Payloads) -> None:
        *names, _ = _Stored.__struct_fields__
        table.require(*PLATFORM_COLUMNS)
        as_stored = ("schema_version", "occurred_at")
        self.columns = [table[name] if name in as_stored else table.text(name) for name in names]
        self.places = {table.column("payload").name: -1}  # of the columns that may hold anything
        super().__init__(table.time("occurred_at").text, payloads)


class _PlatformWithStatus(PlatformEnvelope):
    """Reads the status before the envelope's columns, so that a change of it changes the row."""

    def __init__(self, table: Table, payloads: Payloads, status: str) -> None:
        super().__init__(table, payloads)
        self.columns = [table.sql.c[status], *self.columns]

    def encode(self, row: tuple[Any, ...], scope: Scope | None) -> bytes:
        return super().encode(row[1:], scope)


class Served:
    """An event as an app serves it. It is turned back into a row, and checked as one."""

    def __init__(self, payloads: Payloads) -> None:
        self._rules = _PlatformRules(_zoned_time, payloads)

    def encode(self, row: bytes, scope: Scope | None) -> bytes:
        fields = _members("event", row)
        entity = _members("entity", fields.get("entity", b""))
        fields |= {f"entity.{key}": entity.get(key, b"null") for key in ("entityType", "entityId")}
        values = [_column(field, fields.get(field, b"null")) for field in _RULES]
        if "payload" not in fields:
            raise Refused("payload", "is missing")
        payload = None if fields["payload"] == b"null" else fields["payload"]
        return self._rules.encode((*values, payload), scope)


def _members(field: str, data: bytes) -> dict[str, bytes]:
    try:
        return raw_json.members(data)
    except ValueError:
        raise Refused(field, "must be a JSON object") from None


def _column(field: str, data: bytes) -> object:
    """A served field as a table would hold it."""
    try:
        if field in ("actor", "authorization", "impersonation"):
            return data.decode()
        return (_integer if field == "schemaVersion" else _text)(data)
    except ValueError:
        raise _violation(field) from None


def _zoned_time(text: object) -> str | None:
    try:
        moment = msgspec.convert(text, datetime)
        return instant(moment) if moment.tzinfo else None
    except (ValueError, OverflowError):
        return None


def _checked(row: tuple[Any, ...], scope: Scope | None) -> _Stored:
    try:
        stored = msgspec.convert(row, _Stored, strict=False)
    except msgspec.ValidationError as error:
        raise _violation(list(_RULES)[int(re.findall(r"\$\[(\d+)\]", str(error))[-1])]) from None
    except UnicodeError:
        raise Refused("envelope", "is not UTF-8") from None
    if stored.subject_id is None and stored.pii_class != "none":
        raise _violation("subjectId")
    if scope and stored.scope_id != scope.id:
        raise Refused("scopeId", "must be the scope that is being drained")
    if scope and scope.tenant_id not in (None, stored.tenant_id):
        raise Refused("tenantId", "must be the tenant that is being drained")
    return stored


class PlainEnvelope:
    """Any other outbox: the row under its columns' own names."""

    def __init__(self, table: Table, payloads: Payloads, status: str | None) -> None:
        payload = table.column("payload")
        others = [column for column in table.info.columns if column != payload]
        # The database renders what JSON has no type for, so that no digit is lost on the way.
        values, rendered = table.of(others), []
        for n, column in enumerate(others):
            if (as_json := table.dialect.as_json(values[n], column)) is not None:
                values[n] = as_json
                rendered.append(column)
        if "drained_at" in table:  # an event is the same whether or not it has been stamped
            values[others.index(table.column("drained_at"))] = sa.null()
        self.columns = [table.text("type"), table["schema_version"], *values]
        self._names = [column.name for column in others]
        self.places = {name: 2 + n for n, name in enumerate(self._names)} | {payload.name: -1}
        self._rendered = [column.name for column in rendered]
        self._payload = payload.name if "payload" in table else None
        self._payloads = payloads
        self._status = status

    def encode(self, row: tuple[Any, ...], scope: Scope | None) -> bytes:
        type, version, *values, payload = row
        event = dict(zip(self._names, values, strict=True))
        if self._status:  # like the stamp, it is no part of the event
            event[self._status] = None
        for name in self._rendered:
            if event[name] is not None:
                event[name] = embedded(name, event[name])
        if self._payload:
            event[self._payload] = self._payloads.check(payload, type, version)
        return _line(event)


def envelope_of(
    name: str, table: Table, payloads: Payloads, status: str | None
) -> PlatformEnvelope | PlainEnvelope:
    if name == "plain":
        return PlainEnvelope(table, payloads, status)
    if status:
        return _PlatformWithStatus(table, payloads, status)
    return PlatformEnvelope(table, payloads)


def _line(event: object) -> bytes:
    try:
        return _encode(event)
    except UnicodeError:
        raise Refused("envelope", "is not UTF-8") from None
