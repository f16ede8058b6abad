"""Works on files under a root. Each folder is opened from its parent, so no link is followed."""

import fcntl
import os
import re
import signal
import stat
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import BinaryIO

from msgspec.structs import replace

from sweeper import SweeperError, ulid

from . import permissions
from .objects import FileHeader
from .permissions import Permissions

PARTIAL = re.compile(r"\.sweeper-[0-9A-Z]{26}\.partial")
_FOLDER = os.O_RDONLY | os.O_DIRECTORY


def printable(name: object) -> str:
    """Escape a name into one line of valid text. Different names stay different."""
    return "".join(
        c if c.isprintable() and c != "\\" else c.encode("unicode_escape").decode()
        for c in str(name)
    )


@dataclass(frozen=True)
class Location:
    """A file name within an open folder. There may be no such file."""

    folder: int
    name: str

    def beside(self, name: str) -> "Location":
        return Location(self.folder, name)

    def stat(self) -> os.stat_result | None:
        try:
            return os.stat(self.name, dir_fd=self.folder, follow_symlinks=False)
        except FileNotFoundError:
            return None

    def open(self) -> BinaryIO:
        # Without O_NONBLOCK, a pipe that took the file's place would hang the pass.
        flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
        return os.fdopen(os.open(self.name, flags, dir_fd=self.folder), "rb")

    def unlink(self) -> None:
        with suppress(FileNotFoundError):
            os.unlink(self.name, dir_fd=self.folder)

    def has_content(self, content: Iterable[bytes]) -> bool:
        found = self.stat()
        if found is None or not stat.S_ISREG(found.st_mode):
            return False
        with self.open() as file:
            return all(file.read(len(chunk)) == chunk for chunk in content) and not file.read(1)

    def create(self, header: FileHeader, content: Iterable[bytes]) -> bool:
        """Write the file atomically. Return False if something else has taken its name."""
        draft = self.beside(f".sweeper-{ulid()}.partial")
        flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
        try:
            with os.fdopen(os.open(draft.name, flags, 0o600, dir_fd=self.folder), "wb") as file:
                file.writelines(content)
                file.flush()
                permissions.apply(file.fileno(), header.permissions)
                os.utime(file.fileno(), ns=(header.mtime_ns, header.mtime_ns))
                os.fsync(file.fileno())
            return self.link_from(draft)
        finally:
            draft.unlink()

    def link_from(self, other: "Location") -> bool:
        """Rename `other` to this name. Return False if another file has the name."""
        here = self.folder
        try:  # unlike a rename, this never overwrites
            os.link(other.name, self.name, src_dir_fd=here, dst_dir_fd=here, follow_symlinks=False)
        except FileExistsError:
            ours, theirs = self.stat(), other.stat()
            if not (ours and theirs and os.path.samestat(ours, theirs)):
                return False
        other.unlink()
        os.fsync(here)
        return True

    def rename_to(self, aside: "Location") -> None:
        os.rename(self.name, aside.name, src_dir_fd=self.folder, dst_dir_fd=self.folder)


@dataclass(frozen=True)
class FileTree:
    """The files under one root folder."""

    base: Path  # the operator's own choice, so it may be reached through links
    home: PurePosixPath  # from there to the root

    @property
    def root(self) -> Path:
        return self.base / self.home

    @contextmanager
    def locate(
        self, path: PurePosixPath, *, create: FileHeader | None = None
    ) -> Iterator[Location]:
        """Open a path's folder. With `create`, make missing folders as that header describes."""
        if path.is_absolute() or ".." in path.parts or not path.name:
            raise SweeperError(f"{printable(path)} is not a path inside the folder")
        with self._folder(path.parent, create) as folder:
            yield Location(folder, path.name)

    def permissions_above(self, path: PurePosixPath) -> list[Permissions]:
        """The permissions of each folder between the base and a file, outermost first."""
        found = []
        for folder in reversed((self.home / path).parents[:-1]):
            with FileTree(self.base, folder)._folder(PurePosixPath()) as opened:
                found.append(permissions.read(opened))
        return found

    def walk(
        self, top: PurePosixPath, deep: bool, unreadable: Callable[[PurePosixPath, OSError], None]
    ) -> Iterator[tuple[PurePosixPath, os.stat_result]]:
        """Yield everything but folders under `top`, in subfolders too if `deep`."""
        waiting = [top]
        while waiting:
            folder = waiting.pop()
            try:
                with self._folder(folder) as opened, os.scandir(opened) as entries:
                    for entry in entries:
                        found = Location(opened, entry.name).stat()
                        if found and not stat.S_ISDIR(found.st_mode):
                            yield folder / entry.name, found
                        elif found and deep:
                            waiting.append(folder / entry.name)
            except FileNotFoundError:
                continue
            except OSError as error:
                unreadable(folder, error)

    @contextmanager
    def _folder(self, path: PurePosixPath, create: FileHeader | None = None) -> Iterator[int]:
        names = (self.home / path).parts
        opened = os.open(self.base, _FOLDER)
        try:
            for level, name in enumerate(names):
                if create and Location(opened, name).stat() is None:
                    _make_folder(opened, name, _missing_folders(create, len(names))[level])
                parent, opened = opened, os.open(name, _FOLDER | os.O_NOFOLLOW, dir_fd=opened)
                os.close(parent)
            yield opened
        finally:
            os.close(opened)


def is_being_written(file: BinaryIO) -> bool:
    """Whether a process has the file open for writing. Only Linux tells, by refusing a lease."""
    if sys.platform == "linux":
        try:
            fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)  # the default, SIGIO, would kill us
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_UNLCK)
        except OSError as error:
            return isinstance(error, BlockingIOError)
    return False


def _missing_folders(header: FileHeader, depth: int) -> list[Permissions]:
    """The permissions for each of the `depth` folders above a file, in case it must be made.

    One that the object does not describe is private to the file's owner. An owner always has full
    use of a folder, or the next file could not be put there.
    """
    private = Permissions(stat.S_IRWXU, header.permissions.uid, header.permissions.gid)
    known = [replace(each, mode=each.mode | stat.S_IRWXU) for each in header.folders]
    return ([private] * depth + known)[len(known) :]


def _make_folder(parent: int, name: str, wanted: Permissions) -> None:
    with suppress(FileExistsError):
        os.mkdir(name, stat.S_IRWXU, dir_fd=parent)
        made = os.open(name, _FOLDER | os.O_NOFOLLOW, dir_fd=parent)
        try:
            permissions.apply(made, wanted)
        finally:
            os.close(made)
    os.fsync(parent)
