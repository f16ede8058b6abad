"""ULIDs: ids that sort by the time they were made."""

import re
import secrets
import threading
from datetime import UTC, datetime

_ALPHABET = "0123456789ABCDEFGHJKMNPQRSTVWXYZ"
_RANDOM_BITS = 80

_lock = threading.Lock()
_last = 0


def ulid(moment: datetime | None = None) -> str:
    """A new id. Those made by one process within one millisecond still sort in order."""
    global _last
    milliseconds = int((moment or datetime.now(UTC)).timestamp() * 1000)
    with _lock:
        if _last >> _RANDOM_BITS == milliseconds:
            _last += 1
        else:
            _last = milliseconds << _RANDOM_BITS | secrets.randbits(_RANDOM_BITS - 1)
        return _encode(_last)


def ulid_floor(moment: datetime) -> str:
    """What every id made at or after `moment` sorts at or above."""
    return _encode(max(0, int(moment.timestamp() * 1000)) << _RANDOM_BITS)


def ulid_time(text: str) -> datetime | None:
    """When the id was made, or None if it is no ULID of this millennium."""
    if not re.fullmatch(f"0[{_ALPHABET}]{{25}}", text):
        return None
    digits = [_ALPHABET.index(letter) for letter in reversed(text[:10])]
    return datetime.fromtimestamp(sum(d << 5 * n for n, d in enumerate(digits)) / 1000, UTC)


def _encode(number: int) -> str:
    return "".join(_ALPHABET[number >> shift & 31] for shift in range(125, -1, -5))
