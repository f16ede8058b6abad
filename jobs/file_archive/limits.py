"""What bounds the moving of files, either way: the rate, and the room on the disk."""

import fcntl
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath
from typing import IO

from sweeper import Pass, Size, SweeperError, free_space

from .settings import Settings
from .tree import shown

_SCRATCH = "sweeper-file-archive-"
_BETWEEN_LOOKS = 0.2


class NoRoom(SweeperError):
    def __init__(self, folder: Path, needed: int, free: int) -> None:
        super().__init__(
            f"it needs {Size(needed)} with the headroom, and {folder} has {Size(free)}"
        )
        self.folder = folder
        self.needed = needed


class Limits:
    """One for the pass, shared by its threads."""

    def __init__(self, sweep: Pass, settings: Settings) -> None:
        self._sweep = sweep
        self._settings = settings
        self._promised = 0  # to files that are being written
        self._paid_until = 0.0
        self._alarm = sweep.alarm("disk")
        self._memo = sweep.memo("no_room")  # by folder, the largest size that was refused
        self._refused: dict[str, int] = {}
        self._fitting = [
            folder
            for folder, size in self._memo.all().items()
            if (free_space(Path(folder)) or 0) >= size + settings.headroom
        ]

    def paced(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        """A pause or a signal ends a file midway. The budget lets it finish."""
        for chunk in chunks:
            self._sweep.permit()
            due = self._due(len(chunk))
            while (wait := due - time.monotonic()) > 0:
                time.sleep(min(wait, _BETWEEN_LOOKS))
                self._sweep.permit()
            yield chunk

    @contextmanager
    def room(self, folder: Path | None, size: int) -> Iterator[None]:
        """The one place where a file is refused for want of disk. A bucket has no folder."""
        needed = size + self._settings.headroom
        with self._sweep.lock:
            if folder and (free := (free_space(folder) or 0) - self._promised) < needed:
                raise self._refuse(NoRoom(folder, needed, max(free, 0)), size)
            self._promised += size
        try:
            yield
        finally:
            with self._sweep.lock:
                self._promised -= size

    def review(self) -> None:
        """At the pass's end: there is room where what was refused fitted, and nothing new was."""
        for folder in set(self._fitting) - self._refused.keys():
            self._alarm.clear(folder, f"what was refused now fits in {folder}")
            self._memo.remove([folder])

    def _refuse(self, refusal: NoRoom, size: int) -> NoRoom:
        folder = shown(PurePosixPath(refusal.folder))
        if size > self._refused.get(folder, -1):
            self._refused[folder] = size
            earlier = 0 if folder in self._fitting else self._memo.get(folder) or 0
            self._memo.put({folder: max(size, earlier)})
            self._alarm.sound(folder, f"a file was refused: {refusal}")
        return refusal

    def _due(self, size: int) -> float:
        if not (rate := self._settings.max_bytes_per_s):
            return 0
        with self._sweep.lock:
            self._paid_until = max(self._paid_until, time.monotonic()) + size / rate
            return self._paid_until


@contextmanager
def scratch() -> Iterator[IO[bytes]]:
    """A temporary file, whose lock tells it from one that a crash left."""
    with tempfile.NamedTemporaryFile(prefix=_SCRATCH) as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield file


def clear_scratch() -> None:
    for path in Path(tempfile.gettempdir()).glob(f"{_SCRATCH}*"):
        # An empty one may be about to be locked.
        with suppress(OSError):
            if path.lstat().st_size:
                with path.open("rb") as file:
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    path.unlink()
