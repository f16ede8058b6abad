"""The demo's folder, which is the only place where it writes or removes anything."""

import fcntl
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sweeper.errors import Mistake

MARKER = ".sweeper-demo"
DATABASES = ("directory.sqlite", "sweeper.db")
# A new demo replaces these and nothing else, so a user's own files beside them survive.
MADE = (
    "files",
    "lake",
    "migrations",
    "schemas",
    "scopes",
    "sweeper.toml",
    "token",
    "vault",
    "worker.log",
    *(name + suffix for name in DATABASES for suffix in ("", "-wal", "-shm")),
)


@contextmanager
def claim(folder: Path) -> Iterator[None]:
    """Hold a new or empty folder, or clear that of an earlier demo. Refuse any other."""
    marker = folder / MARKER
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if not marker.is_file() and any(folder.iterdir()):
            raise Mistake(f"{folder} holds files that no demo made; name a new folder")
        lock = marker.open("a")
    except OSError as error:
        raise Mistake(f"cannot use {folder} as the demo's folder: {error.strerror}") from None
    with lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise Mistake(f"a demo is running in {folder}; stop it or name a new folder") from None
        for name in MADE:
            _remove(folder / name)
        yield


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
