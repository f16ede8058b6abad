"""A folder as a sink. An object appears whole or not at all, and is never replaced."""

import os
import secrets
import time
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote, urlsplit

from sweeper.errors import PassFailed

# Readers' globs pass over it, and it is on the same file system as the objects.
_STAGING = ".staging"
# Seconds after which a staged file can only be what a killed process left.
_ABANDONED_AFTER = 24 * 3600


class FolderSink:
    def __init__(self, url: str, folder: Path) -> None:
        path = unquote(urlsplit(url).netloc + urlsplit(url).path) if "://" in url else url
        self.root = folder / path

    def __str__(self) -> str:
        return str(self.root)

    def put(self, name: str, data: bytes) -> None:
        """Returns once the object would survive a power cut."""
        path = self.root / name
        staged = self.root / _STAGING / secrets.token_hex(16)
        try:
            _make_folder(staged.parent)
            _make_folder(path.parent)
            _remove_abandoned(staged.parent)
            try:
                with staged.open("xb") as file:
                    file.write(data)
                    file.flush()
                    os.fsync(file.fileno())
                os.link(staged, path)  # unlike a rename, this fails if the name is taken
            finally:
                staged.unlink(missing_ok=True)
            _sync(path.parent)
        except OSError as error:
            raise PassFailed(f"the sink {self} cannot take {name}: {error.strerror}") from None


def _make_folder(path: Path) -> None:
    if not path.is_dir():
        _make_folder(path.parent)
        path.mkdir(exist_ok=True)
        _sync(path.parent)


def _remove_abandoned(staging: Path) -> None:
    for path in staging.iterdir():
        with suppress(OSError):  # another writer's file may go at any moment
            if path.stat().st_mtime < time.time() - _ABANDONED_AFTER:
                path.unlink()


def _sync(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
