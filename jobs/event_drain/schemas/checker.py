"""Checks payloads in a child process, since native code in a thread cannot be stopped."""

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
from .validation import SchemaSet

_TOO_SLOW = "takes too long to check against its schema"
_TOO_LARGE = "takes too much memory to check against its schema"
_UNEXPLAINED = "breaks its schema, at a place that is too costly to find"
COSTLY_RULES = (_TOO_SLOW, _TOO_LARGE, _UNEXPLAINED)

# The child limits its own processor time. This many times as long on the clock means it is stuck.
_STUCK_FACTOR = 30
_CHILD_DIED = (EOFError, OSError, pickle.UnpicklingError)


class Checker:
    """Runs one child process, from when it is first needed until the checker is dropped."""

    def __init__(self, checking: SchemaSet, explaining: SchemaSet) -> None:
        self._schemas = [(each.documents, each.formats) for each in (checking, explaining)]
        self._child: _Child | None = None
        self._lock = threading.Lock()

    def violation(self, file: str, data: bytes) -> tuple[str, str] | None:
        """The field and the rule that a JSON payload breaks, or None if it fits the schema."""
        with self._lock:
            child = self._running_child()
            try:
                if child.ask((file, data), _STUCK_FACTOR * validation.seconds_allowed(data)):
                    return None
            except _CHILD_DIED as error:
                child.end()
                slow = isinstance(error, TimeoutError) or child.status() == -signal.SIGPROF
                return "payload", _TOO_SLOW if slow else _TOO_LARGE
            try:
                return child.answer() or ("payload", _UNEXPLAINED)
            except _CHILD_DIED:
                child.end()
                return "payload", _UNEXPLAINED

    def _running_child(self) -> "_Child":
        if self._child is None or self._child.status() is not None:
            self._child = None
            try:
                child = _Child()
                child.ask(self._schemas, _STUCK_FACTOR)
            except _CHILD_DIED as error:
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
