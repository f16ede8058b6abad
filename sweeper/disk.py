"""The local disk: its free space, and files that only their owner may read."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

PRIVATE = 0o600


def make_private_file(path: Path) -> None:
    """Make an empty file, unless there is one. SQLite gives its -wal and -shm the same mode."""
    if not path.exists():  # to open and close a database would drop this process's locks on it
        with suppress(FileExistsError):
            Path(os.path.realpath(path)).touch(PRIVATE, exist_ok=False)


def free_space(path: Path) -> int | None:
    """The bytes free at `path`, or at its nearest ancestor that exists. None if unreadable."""
    path = path.absolute()
    for place in (path, *path.parents):
        try:
            return shutil.disk_usage(place).free
        except FileNotFoundError:
            continue
        except OSError:
            break
    return None
