"""What can go wrong, sorted by what the caller does about it."""

import difflib
from collections.abc import Iterable

from sweeper.redaction import redact

_LONGEST_MESSAGE = 500


class SweeperError(Exception):
    """A failure whose message is written for the operator. Inside a unit it fails that unit."""


class Mistake(SweeperError):
    """Bad usage or config. Outside a pass, the command exits 2."""


class NotFound(Mistake):
    """A name or an id that nothing has."""


class Conflict(SweeperError):
    """What was asked for no longer fits the thing that it names."""


class Transient(SweeperError):
    """Worth trying again in a moment."""

    def __init__(self, message: str, retry_after: float = 0) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class Locked(Transient):
    """Another transaction holds a lock that this one needs."""


class TimedOut(SweeperError):
    """A statement or a call overran its timeout. The same one would only overrun again."""


class Denied(SweeperError):
    """The database's role lacks a privilege."""


class Rejected(SweeperError):
    """The database refused a statement because of a row, by a constraint or a trigger."""


class Obstructed(SweeperError):
    """A table's definition keeps any statement of some sort from working."""

    def __init__(self, cause: str, fix: str) -> None:
        super().__init__(f"{cause}; {fix}")
        self.cause, self.fix = cause, fix


class UnknownZone(SweeperError):
    """The zone of some stored times cannot be told, and `time_zone` does not give it."""


class PassFailed(SweeperError):
    """The pass cannot do its work. It ends as `failed`, and no unit is blamed."""


class Unsupported(SweeperError):
    """The unit's app does not offer this operation. That is counted, and is not an error."""


class Stopped(BaseException):
    """Unwinds a pass that has to stop. Not an `Exception`, so no job swallows it by accident."""


class UnderHold(Stopped):
    """The unit at hand is under a legal hold. A visit goes on with the others."""


def describe(error: BaseException) -> str:
    """One bounded line about `error`, free of secrets."""
    text = str(error) if isinstance(error, SweeperError) else f"{type(error).__name__}: {error}"
    return abridged(" ".join(redact(text).split()), _LONGEST_MESSAGE)


def abridged(text: str, longest: int) -> str:
    return text if len(text) <= longest else text[: longest - 1] + "…"


def suggest(word: str, choices: Iterable[str]) -> str:
    """The end of a message about an unknown `word`: its likely spelling, or else the choices."""
    known = sorted(choices)
    if close := difflib.get_close_matches(word.lower(), known, n=1):
        return f"; did you mean {close[0]!r}?"
    return f"; choose from {', '.join(known)}" if known else ""
