"""Counts in words."""

import re


def counted(count: int, what: str, digits: str = "") -> str:
    """A count of `what`, which is a plural: "2 rows", but "1 row". `digits` is a format spec."""
    return f"{count:{digits}} {_singular(what) if count == 1 else what}"


def _singular(what: str) -> str:
    """Turn "rows of steps" into "row of steps". A plural such as "entries" is left as it is."""
    noun, of, rest = what.partition(" of ")
    return re.sub(r"(?<![isxh]e)(?<![su])s$", "", noun) + of + rest
