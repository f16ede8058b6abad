"""One request for erasure, and what it remembers from pass to pass."""

import hashlib
import re
from collections.abc import Iterable, Sequence
from typing import Any

import msgspec
from msgspec import Struct, field

from sweeper import Key, Pass, Rejected, Rows, SweeperError, Task

from .settings import Receipt

Packed = str | int | float | list[str] | None  # bytes are their hex, in a list


class Owner(Struct):
    """One row of the subject's table, with the values by which archives know it."""

    key: list[Packed]  # empty if the row has no key that lasts
    values: dict[str, Packed]  # by the archiving job
    tenant_id: str | None = None  # these two only if other tenants or scopes use the same ids
    scope_id: str | None = None


class Part(Struct):
    """The subject in one store."""

    owners: list[Owner]
    # Set while a delete is under way, for the pass that follows a kill: its counts, and a digest
    # of the rows, which tells them from new ones that have been given the same key.
    attempt: tuple[Receipt, str] | None = None
    is_deleted: bool = False
    is_cleared: bool = False  # of the traces that the database keeps


class Progress(Struct):
    parts: dict[str, Part] = field(default_factory=dict)  # by the store's id
    archived: list[Owner] = field(default_factory=list)  # of a subject that has no live row


class Request:
    """A task of the job, with its state in this pass."""

    def __init__(self, sweep: Pass, task: Task) -> None:
        self.task, self._sweep = task, sweep
        self.key: dict[str, str] = task.arguments["key"]
        self.scope: str | None = task.arguments["scope"]
        self.most_rows: int = task.arguments["rows"]
        self.progress = msgspec.convert(task.progress, Progress)
        self.receipt = msgspec.convert(task.receipt, Receipt)
        self.reason: str | None = None  # why this pass cannot finish it
        self.is_held = self.has_ended = False

    @property
    def is_active(self) -> bool:
        return not (self.reason or self.has_ended)

    @property
    def has_begun(self) -> bool:
        """Whether anything may have been erased."""
        parts = self.progress.parts.values()
        return bool(self.progress.archived) or any(p.is_deleted or p.attempt for p in parts)

    def save(self) -> None:
        with self._sweep.lock:
            self.task.progress = msgspec.to_builtins(self.progress)
            self.task.receipt = msgspec.to_builtins(self.receipt)
            self.task.save(self.reason)

    def end(self, failure: str | None = None) -> None:
        self.task.receipt, self.has_ended = msgspec.to_builtins(self.receipt), True
        self.task.end(failure)

    def hold(self, reason: str) -> None:
        self.reason, self.is_held = reason, True

    def fail(self, error: SweeperError) -> None:
        """Record an error of the pass. The request stays, for the next one."""
        self.reason = self.without_values(error)
        self._sweep.units.add_error(f"request {self.task.id}", SweeperError(self.reason))

    def refuse(self, reason: str) -> None:
        """End a request that is mistaken, unless that would leave a subject half erased."""
        self.fail(SweeperError(reason))
        if not self.has_begun:
            self._sweep.report.add("failed", int(not self._sweep.plan))
            self.end(self.reason)

    def without_values(self, error: SweeperError) -> str:
        """The error's message. A database's own words may quote any of the subject's values."""
        if isinstance(error, Rejected):
            said = _CONSTRAINT.search(str(error))
            return (
                f"the database refused the change: {said[0]}"
                if said
                else "a trigger or a value of `mask` was refused by the database,"
                " whose message is left out since it may quote the subject"
            )
        text = re.sub(r': ".*"', ": ***", str(error), flags=re.DOTALL)  # as after a failed cast
        for value in sorted(self.key.values(), key=len, reverse=True):
            if len(value) >= _SHORTEST_HIDDEN:
                text = text.replace(value, "***")
        return text


# Hiding a shorter value would garble other numbers and words, and so point at it.
_SHORTEST_HIDDEN = 4
_CONSTRAINT = re.compile(
    r'(column "[^"]+" of relation "[^"]+" )?violates [a-z -]+ constraint( "[^"]+")?'
    r"|(NOT NULL|UNIQUE|CHECK|FOREIGN KEY) constraint failed(: [\w.]+)?"
)


def pack(values: Iterable[Any]) -> list[Packed]:
    """Values as JSON can hold them."""
    return [
        [value.hex()]
        if isinstance(value, bytes)
        else value
        if isinstance(value, str | int | float | None)
        else str(value)
        for value in values
    ]


def unpack(values: Sequence[Packed]) -> Key:
    return tuple(bytes.fromhex(value[0]) if isinstance(value, list) else value for value in values)


def digest(rows: Rows) -> str:
    """A hash of all that the rows hold."""
    found = rows.read(*rows.table.of(rows.table.info.columns))
    return hashlib.sha256(repr(sorted(map(repr, found))).encode()).hexdigest()
