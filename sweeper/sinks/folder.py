"""A folder as a sink. An object appears whole or not at all, and is never replaced."""

import fcntl
import filecmp
import os
import secrets
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from urllib.parse import unquote, urlsplit

from sweeper.disk import PRIVATE
from sweeper.errors import PassFailed
from sweeper.sinks import CHUNK, MissingObject, NameTaken

# Readers' globs pass over it, and it is on the same file system as the objects.
_STAGING = ".staging"


class FolderSink:
    def __init__(self, url: str, folder: Path, file_mode: int = PRIVATE) -> None:
        path = unquote(urlsplit(url).netloc + urlsplit(url).path) if "://" in url else url
        self.root = folder / path
        self._file_mode = file_mode
        self._folder_mode = file_mode | (file_mode & 0o444) >> 2  # who may read may also enter

    def __str__(self) -> str:
        return str(self.root)

    def put(self, name: str, data: bytes | Path) -> None:
        """Returns once the object would survive a power cut."""
        path = self.root / name
        staged = self.root / _STAGING / secrets.token_hex(16)
        try:
            _make_folder(staged.parent, self._folder_mode)
            _make_folder(path.parent, self._folder_mode)
            with (
                _staging(staged),
                open(staged, "xb", opener=partial(os.open, mode=PRIVATE)) as file,
            ):
                os.fchmod(file.fileno(), self._file_mode)
                if isinstance(data, bytes):
                    file.write(data)
                else:
                    with data.open("rb") as source:
                        shutil.copyfileobj(source, file)
                file.flush()
                os.fsync(file.fileno())
                self._publish(staged, name)
            _sync(path.parent)
        except OSError as error:
            raise PassFailed(f"the sink {self} cannot take {name}: {error.strerror}") from None

    def read(self, name: str) -> Iterator[bytes]:
        try:
            with (self.root / name).open("rb") as file:
                while chunk := file.read(CHUNK):
                    yield chunk
        except OSError as error:
            failure = MissingObject if isinstance(error, FileNotFoundError) else PassFailed
            raise failure(f"the sink {self} cannot give {name}: {error.strerror}") from None

    def names(self, prefix: str) -> Iterator[str]:
        def refuse(error: OSError) -> None:
            if not isinstance(error, FileNotFoundError):
                raise PassFailed(f"the sink {self} cannot list {prefix}: {error.strerror}")

        for folder, _, files in os.walk(self.root / prefix.rpartition("/")[0], onerror=refuse):
            for file in files:
                name = Path(folder, file).relative_to(self.root).as_posix()
                if name.startswith(prefix) and not name.startswith(f"{_STAGING}/"):
                    yield name

    def _publish(self, staged: Path, name: str) -> None:
        try:
            os.link(staged, self.root / name)  # unlike a rename, this fails if the name is taken
        except FileExistsError:
            if not filecmp.cmp(staged, self.root / name, shallow=False):
                raise NameTaken(f"the sink {self} cannot take {name}: the name is taken") from None


def _make_folder(path: Path, mode: int) -> None:
    """One that is made gets `mode` whatever the umask, and keeps an inherited set-group-id bit."""
    if not path.is_dir():
        _make_folder(path.parent, mode)
        with suppress(FileExistsError):
            path.mkdir(mode)
            if (made := path.stat().st_mode) & 0o777 != mode:
                path.chmod(mode | made & stat.S_ISGID)
        _sync(path.parent)


@contextmanager
def _staging(staged: Path) -> Iterator[None]:
    """Writers share a lock, so whoever gets it alone finds only what killed processes left."""
    lock = os.open(staged.parent, os.O_RDONLY)
    try:
        with suppress(OSError):
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            for path in staged.parent.iterdir():
                path.unlink()
        with suppress(OSError):  # a file system that has no locks is never cleaned
            fcntl.flock(lock, fcntl.LOCK_SH)
        yield
    finally:
        os.close(lock)
        staged.unlink(missing_ok=True)


def _sync(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
