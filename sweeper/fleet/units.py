"""Units: what succeeds or fails alone within a pass."""

from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import msgspec

from sweeper.db.table import Table


class Unit(msgspec.Struct, kw_only=True):
    """One piece of a pass's work, such as a scope, a store or a file."""

    id: str
    scope_id: str | None = None
    tenant_id: str | None = None
    # The goal, such as a version. A new target resets the count of its failed tries.
    target: str | None = None
    # Why it cannot be worked on at all. A visit reports that as the unit's failure.
    problem: str | None = None
    # The values for a template's placeholders.
    values: Mapping[str, Any] = {}

    def connected(self) -> AbstractContextManager[None]:
        """Keep the unit's connection open while it is worked on, if it has one."""
        return nullcontext()


class Scope(Unit, kw_only=True):
    """A row of the directory. Its ids are text; `key` is the id as the database holds it."""

    key: Any
    forked: bool
    has_storage: bool

    def key_in(self, table: Table) -> Any:
        """Its id, in the form that compares with a store's `scope_id`."""
        as_held = table.dialect.compares_any_types or table.column("scope_id").family == "bytes"
        return self.key if as_held else self.id


def as_text(value: object) -> str:
    """An id as text that any log, URL or database can hold."""
    if isinstance(value, bytes):
        return value.hex()
    text = str(value)
    if text.isprintable():
        return text
    return text.encode(errors="backslashreplace").decode().replace("\0", r"\x00")
