"""Refuses a path whose files would be lost with the container.

Only the deployment knows which volumes last, and only we know where a path leads. So it lists them.
"""

import os
from pathlib import Path

VARIABLE = "SWEEPER_PERSISTENT_PATHS"


def require_persistent(path: Path) -> None:
    """Raises ValueError if the variable is set and the nearest folder in it does not last.

    It holds folders with colons between them. One that does not last has a leading `!`.
    """
    if VARIABLE not in os.environ:
        return
    entries = [entry for entry in os.environ[VARIABLE].split(":") if entry]
    lasts = {_real(entry.removeprefix("!")): not entry.startswith("!") for entry in entries}
    real = _real(path)
    if not next((lasts[each] for each in (real, *real.parents) if each in lasts), False):
        known = ", ".join(entry for entry in entries if not entry.startswith("!")) or "none"
        raise ValueError(
            f"{real} is not on a persistent volume, so it would be lost with the Pod;"
            f" mount one there, or use one of those in {VARIABLE}: {known}"
        )


def _real(path: str | Path) -> Path:
    return Path(os.path.realpath(path))  # Path.resolve raises on a loop of links
