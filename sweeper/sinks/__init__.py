"""Sinks: where events and archives go."""

from collections.abc import Iterator
from pathlib import Path
from typing import Protocol

from sweeper.errors import PassFailed

CHUNK = 8 << 20


class MissingObject(PassFailed):
    """The sink answered, and has no object of that name."""


class NameTaken(PassFailed):
    """The name belongs to an object that differs, or that we may not read to find out."""


class Sink(Protocol):
    """A folder or an object store. Whatever goes wrong is a `PassFailed`."""

    def put(self, name: str, data: bytes | Path) -> None:
        """Returns once the object is durable. It never replaces one, but may be repeated."""

    def read(self, name: str) -> Iterator[bytes]:
        """The object, in chunks."""

    def names(self, prefix: str) -> Iterator[str]:
        """The names that begin with `prefix`, in no promised order."""
