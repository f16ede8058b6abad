"""Judges payloads in a child process, since native code in a thread cannot be stopped."""

import os
import pickle
import signal
import socket
import subprocess
import sys
import threading
import weakref
from typing import Any

from sweeper import PassFailed

from . import validation
from .validation import Folder

_TOO_SLOW = "takes too long to check against its schema"
_TOO_LARGE = "takes too much memory to check against its schema"
_UNEXPLAINED = "breaks its schema, at a place that is too costly to find"

# The child limits its own processor time. This many times as long on the clock means it is stuck.
_PATIENCE = 30
_GONE = (EOFError, OSError, pickle.UnpicklingError)


class Judge:
    """One child at a time, started when it is needed and ended when the judge is dropped."""

    def __init__(self, folder: Folder, explaining: Folder) -> None:
        self._folders = [(each.documents, each.formats) for each in (folder, explaining)]
        self._child: _Child | None = None
        self._lock = threading.Lock()

    def violation(self, file: str, data: bytes) -> tuple[str, str] | None:
        """The field and the rule that a JSON payload breaks, or None if it fits the schema."""
        with self._lock:
            child = self._ready()
            try:
                if child.ask((file, data), _PATIENCE * validation.seconds_allowed(data)):
                    return None
            except _GONE as error:
                child.end()
                slow = isinstance(error, TimeoutError) or child.status() == -signal.SIGPROF
                return "payload", _TOO_SLOW if slow else _TOO_LARGE
            try:
                return child.answer() or ("payload", _UNEXPLAINED)
            except _GONE:
                child.end()
                return "payload", _UNEXPLAINED

    def _ready(self) -> "_Child":
        if self._child is None or self._child.status() is not None:
            self._child = None
            try:
                child = _Child()
                child.ask(self._folders, _PATIENCE)
            except _GONE as error:
                raise PassFailed(
                    f"the process that checks payloads did not start, by {sys.executable}: {error}"
                ) from None
            self._child = child
        return self._child


class _Child:
    def __init__(self) -> None:
        self._socket, theirs = socket.socketpair()
        self._answers = self._socket.makefile("rb")
        with theirs:
            process = subprocess.Popen(
                [sys.executable, "-P", validation.__file__],
                stdin=theirs.fileno(),
                stdout=theirs.fileno(),
                stderr=subprocess.DEVNULL,  # a crash may quote the payload
                env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
                start_new_session=True,  # out of reach of Ctrl-C
            )
        self.status = process.poll
        self.end = weakref.finalize(self, _end, process, self._answers, self._socket)

    def ask(self, request: object, timeout: float) -> Any:
        self._socket.settimeout(timeout)
        self._socket.sendall(pickle.dumps(request))
        return self.answer()

    def answer(self) -> Any:
        return pickle.load(self._answers)


def _end(process: subprocess.Popen[bytes], *files: Any) -> None:
    process.kill()
    process.wait()
    for file in files:
        file.close()
