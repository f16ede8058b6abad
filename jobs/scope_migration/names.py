"""What a migration's name says: its version, its place in the order, and its marker's key."""

import hashlib
import re
from typing import Literal, NamedTuple

Version = tuple[int, ...]
Sort = Literal["versioned", "baseline", "repeatable"]

_PRISMA = re.compile(r"(.+)/migration\.sql")
_FLYWAY = re.compile(r"(?:([VB])([0-9]+(?:[._][0-9]+)*)(?:__.*)?|R__(.+))\.\w+")
_NUMBERED = re.compile(r"([0-9]+)(?:[-_. ].*)?\.\w+")
_LARGEST_KEY = 2**63 - 1


class Identity(NamedTuple):
    """Which migration a name stands for."""

    layout: Literal["numbered", "Flyway", "Prisma"]
    sort: Sort
    label: str  # the version as people write it, or the name of what has none
    version: Version  # compares as the tool orders its files

    @property
    def number(self) -> int:
        """The key of its marker: the version if that is one number, or else a negative hash."""
        plain = self.sort == "versioned" and self.layout != "Prisma" and len(self.version) == 1
        if plain and self.version[0] <= _LARGEST_KEY:
            return self.version[0]
        return hashed(f"{self.sort} {self.label}")


def identify(name: str) -> Identity | None:
    """Read a file's name, or return None if it is not a migration's."""
    if found := _PRISMA.fullmatch(name):
        return Identity("Prisma", "versioned", found[1], by_name(found[1]))
    if found := _FLYWAY.fullmatch(name):
        if found[3]:
            description = found[3].replace("_", " ")
            return Identity("Flyway", "repeatable", description, by_name(description))
        version = dotted(found[2])
        sort: Sort = "versioned" if found[1] == "V" else "baseline"
        return Identity("Flyway", sort, ".".join(map(str, version)), version)
    if found := _NUMBERED.fullmatch(name):
        return Identity("numbered", "versioned", str(int(found[1])), (int(found[1]),))
    return None


def dotted(text: str) -> Version:
    """A version such as 1.10 or 1_10. As in Flyway, 1.0 is the same as 1."""
    parts = [int(part) for part in re.split("[._]", text)]
    while len(parts) > 1 and not parts[-1]:
        parts.pop()
    return tuple(parts)


def by_name(name: str) -> Version:
    return tuple(map(ord, name))


def hashed(text: str) -> int:
    """A key that no numbered file can have."""
    return -1 - int(hashlib.sha256(text.encode()).hexdigest()[:15], 16)
