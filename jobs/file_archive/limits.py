"""Limits on moving files in either direction: the rate, and free disk space."""

import fcntl
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from sweeper import Pass, Size, SweeperError, free_space

from .settings import Settings
from .tree import printable

_PREFIX = "sweeper-file-archive-"
_POLL_SECONDS = 0.2


class NoRoom(SweeperError):
    """A file does not fit on the disk."""


class Limits:
    """The rate and disk limits of one pass, shared by its threads."""

    def __init__(self, sweep: Pass, settings: Settings) -> None:
        self._sweep = sweep
        self._settings = settings
        self._reserved = 0  # bytes, for files that are being written
        self._busy_until = 0.0
        self._alarm = sweep.alarm("disk")
        self._memo = sweep.memo("no_room")  # by folder, the largest size that was refused
        self._refused: dict[str, int] = {}
        self._fits_again = [
            folder
            for folder, size in self._memo.all().items()
            if (free_space(Path(folder)) or 0) >= size + settings.headroom
        ]

    def throttled(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        """Yield at `max_bytes_per_s`. A pause or a signal stops midway; the budget does not."""
        for chunk in chunks:
            self._sweep.permit()
            due = self._next_slot(len(chunk))
            while (wait := due - time.monotonic()) > 0:
                time.sleep(min(wait, _POLL_SECONDS))
                self._sweep.permit()
            yield chunk

    @contextmanager
    def reserve(self, folder: Path | None, size: int) -> Iterator[None]:
        """Reserve disk space for the block, or raise `NoRoom`. A bucket has no folder to check."""
        needed = size + self._settings.headroom
        with self._sweep.lock:
            if folder and (free := (free_space(folder) or 0) - self._reserved) < needed:
                message = f"it needs {Size(needed)} with the headroom, and {folder} has"
                error = NoRoom(f"{message} {Size(max(free, 0))}")
                self._record_refusal(printable(folder), size, error)
                raise error
            self._reserved += size
        try:
            yield
        finally:
            with self._sweep.lock:
                self._reserved -= size

    def clear_incidents(self) -> None:
        """End the incident of each folder that has room again, and refused nothing in this pass."""
        for folder in set(self._fits_again) - self._refused.keys():
            self._alarm.clear(folder, f"what was refused now fits in {folder}")
            self._memo.remove([folder])

    def _record_refusal(self, folder: str, size: int, refusal: NoRoom) -> None:
        if size > self._refused.get(folder, -1):
            self._refused[folder] = size
            earlier = 0 if folder in self._fits_again else self._memo.get(folder) or 0
            self._memo.put({folder: max(size, earlier)})
            self._alarm.sound(folder, f"a file was refused: {refusal}")

    def _next_slot(self, size: int) -> float:
        if not (rate := self._settings.max_bytes_per_s):
            return 0
        with self._sweep.lock:
            self._busy_until = max(self._busy_until, time.monotonic()) + size / rate
            return self._busy_until


@contextmanager
def temporary_file() -> Iterator[IO[bytes]]:
    """A temporary file. It is locked, to tell it from one that a crash left."""
    with tempfile.NamedTemporaryFile(prefix=_PREFIX) as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield file


def remove_stale_files() -> None:
    """Remove the temporary files that no process has locked."""
    for path in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*"):
        # An empty one may be about to be locked.
        with suppress(OSError):
            if path.lstat().st_size:
                with path.open("rb") as file:
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    path.unlink()
