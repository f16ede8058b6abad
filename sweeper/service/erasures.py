"""Asking for one subject's erasure. No message here quotes a value of the key."""

from collections.abc import Iterable, Mapping
from typing import Any

import msgspec

from sweeper.errors import Mistake
from sweeper.service import tasks
from sweeper.service.session import Session
from sweeper.state.runs import Run

COMMAND = "erase"
_SHORTEST_TELLING = 5  # a shorter value may be in a reference by chance


class Subject(msgspec.Struct, frozen=True):
    """Whom to erase."""

    key: Mapping[str, str]  # values by column
    scope: str | None = None
    rows: int = 1  # the most rows that the key may match

    def arguments(self) -> dict[str, Any]:
        if not self.key:
            raise Mistake("give the subject's key")
        for column, value in self.key.items():
            if not (column.strip() and value.strip()):
                raise Mistake("a key needs a column and a value, and one of them is empty")
            if any(c == "\0" or "\ud800" <= c <= "\udfff" for c in column + value):
                raise Mistake("a key must be UTF-8 text; give bytes in hex")
        return {"key": dict(self.key), "scope": self.scope, "rows": self.rows}


def parse_key(pairs: Iterable[str]) -> dict[str, str]:
    """A key from texts such as `id=4711`."""
    key: dict[str, str] = {}
    for pair in pairs:
        column, equals, value = pair.partition("=")
        if not equals:
            raise Mistake("a key is given as COLUMN=VALUE")
        if column in key:
            raise Mistake("the key names a column twice; a request is for one subject")
        key[column] = value
    return key


def submit(session: Session, job: str, subject: Subject, reference: str | None) -> tasks.Submitted:
    """Store a request to erase the subject."""
    telling = [value.lower() for value in subject.key.values() if len(value) >= _SHORTEST_TELLING]
    if reference and any(value in reference.lower() for value in telling):
        raise Mistake("the reference is kept for ever, so it must not hold the subject's key")
    eraser = tasks.job_for(session, job, COMMAND)
    return tasks.submit(session, eraser, subject.arguments(), reference)


def plan(session: Session, job: str, subject: Subject) -> Run:
    """Count what erasing the subject would change, and store no request."""
    return tasks.preview(session, tasks.job_for(session, job, COMMAND), subject.arguments())
