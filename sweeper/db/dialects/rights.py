"""How a dialect names a right, and reports one that is missing."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, NamedTuple

Verb = Literal["INSERT", "UPDATE", "DELETE"]
Privilege = Literal["SELECT", "INSERT", "UPDATE", "DELETE", "ALTER"]


class Lack(NamedTuple):
    """A missing right, and how to grant it."""

    text: str
    fix: str


def on_path(path: Path) -> Iterator[Lack]:
    """What prevents writing to a file or a folder."""
    if not os.access(path, os.W_OK):
        fix = f"give uid {os.getuid()} write access to it, on a volume that is not read-only"
        yield Lack(f"{path} cannot be written", fix)
