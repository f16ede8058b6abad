"""A folder as a sink. An object appears whole or not at all, and is never replaced."""

import fcntl
import filecmp
import os
import re
import secrets
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from urllib.parse import unquote, urlsplit

from sweeper.config.sinks import SinkSettings
from sweeper.db import rights
from sweeper.disk import PRIVATE
from sweeper.errors import PassFailed
from sweeper.retry import Retry
from sweeper.sinks.base import CHUNK, Diagnosis, MissingObject, NameTaken, Sink
from sweeper.sinks.objects import ObjectStoreDriver

# Hidden from readers' globs, and on the same file system as the objects.
_STAGING = ".staging"


class FolderDriver(ObjectStoreDriver):
    """A path, or a `file://` URL."""

    description = "folder"
    keys = frozenset({"file_mode", "partition_by"})
    folder: Path

    def __init__(self, name: str, settings: SinkSettings, config_folder: Path) -> None:
        super().__init__(name, settings, config_folder)
        mode = settings.file_mode
        if mode is not None and not re.fullmatch("0?6[046][04]", mode):
            raise ValueError('`file_mode` must be a mode such as "0600", "0640", "0660" or "0644"')
        self._sink = FolderSink(settings.url, config_folder, int(mode, 8) if mode else PRIVATE)
        self.folder = self._sink.root

    def open_objects(self, retry: Retry) -> Sink:
        return self._sink

    def diagnose(self, job: str, retry: Retry, *, must_read: bool) -> Diagnosis:
        root = self.folder
        nearest = next(path for path in (root, *root.parents) if os.path.lexists(path))
        if not os.path.isdir(nearest):  # noqa: PTH112 (Path's raises)
            return Diagnosis("problem", f"{nearest} is not a folder", "correct the sink's `url`")
        if lack := next(rights.on_path(nearest), None):
            return Diagnosis("problem", *lack)
        return Diagnosis("ok", f"{root} can be {'written' if nearest == root else 'made'}")


class FolderSink:
    """Stores each object as a file."""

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

    def has(self, name: str) -> bool:
        try:
            (self.root / name).stat()
        except FileNotFoundError:
            return False
        except OSError as error:
            raise PassFailed(f"the sink {self} cannot find {name}: {error.strerror}") from None
        return True

    def folders(self, parent: str) -> list[str]:
        try:
            with os.scandir(self.root / parent) as found:
                return [f"{parent}{each.name}/" for each in found if each.is_dir()]
        except FileNotFoundError:
            return []
        except OSError as error:
            raise PassFailed(f"the sink {self} cannot list {parent}: {error.strerror}") from None

    def delete(self, name: str) -> None:
        path = self.root / name
        try:
            with suppress(FileNotFoundError):
                path.unlink()
                _sync(path.parent)
        except OSError as error:
            raise PassFailed(f"the sink {self} cannot delete {name}: {error.strerror}") from None
        if path.parent != self.root:
            with suppress(OSError):  # it goes only if it is empty
                path.parent.rmdir()

    def _publish(self, staged: Path, name: str) -> None:
        try:
            os.link(staged, self.root / name)  # unlike a rename, this fails if the name is taken
        except FileExistsError:
            if not filecmp.cmp(staged, self.root / name, shallow=False):
                raise NameTaken(f"the sink {self} cannot take {name}: the name is taken") from None


def _make_folder(path: Path, mode: int) -> None:
    """Make missing folders with `mode` whatever the umask. An inherited set-group-id bit stays."""
    if not path.is_dir():
        _make_folder(path.parent, mode)
        with suppress(FileExistsError):
            path.mkdir(mode)
            if (made := path.stat().st_mode) & 0o777 != mode:
                path.chmod(mode | made & stat.S_ISGID)
        _sync(path.parent)


@contextmanager
def _staging(staged: Path) -> Iterator[None]:
    """Lock the staging folder while `staged` is written, and remove that file afterwards.

    Writers share the lock, so one that gets it alone may delete what killed processes left.
    """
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
