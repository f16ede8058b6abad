"""Notices that the config file has changed."""

import time
from pathlib import Path

from sweeper.config.text import read_text
from sweeper.errors import Mistake

# Seconds for which a new text must stay the same. The first half of a file may be valid TOML.
_SETTLE = 2.0
_SETTLE_IF_CUT = 10.0  # for the known text less its end, as a writer that has stalled leaves it
_READ_EVERY = 0.5


class FileWatch:
    """Compares a file's text, which works for an edit, a rename and a swapped symlink alike."""

    def __init__(self, path: Path, text: str) -> None:
        self._path = path
        self._is_pipe = not path.is_file()
        self._known: str | None = text  # None while the file cannot be read
        self._seen: str | None = text
        self._seen_since = self._read_at = time.monotonic()

    def poll(self) -> bool:
        """True once each time that the file settles on another text."""
        if self._is_pipe or (now := time.monotonic()) - self._read_at < _READ_EVERY:
            return False
        self._read_at = now
        if (text := self._read()) != self._seen:
            self._seen, self._seen_since = text, now
        is_cut = (self._known or "").startswith(text or "")
        if text == self._known or now - self._seen_since < (_SETTLE_IF_CUT if is_cut else _SETTLE):
            return False
        self._known = text
        return True

    def accept(self) -> None:
        """Take the file as it is now, without waiting for it to settle."""
        self._known = self._seen = self._read()

    def is_known(self, text: str) -> bool:
        """Whether `text`, read since, is still what was polled or accepted."""
        if text != self._known:
            self._known = None  # so that whatever it settles on is news
        return text == self._known

    def _read(self) -> str | None:
        try:
            return read_text(self._path) if self._path.is_file() else None
        except (Mistake, OSError):
            return None
