"""Room on a disk."""

import shutil
from pathlib import Path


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
