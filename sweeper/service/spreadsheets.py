"""Keeps text in a CSV file from being read as a formula, a number, a date or a truth value."""

import csv
import io
import re
from collections.abc import Iterable

_MONTH = (
    "(?>january|february|march|april|may|june|july|august|september|october|november|december"
    "|jan|feb|mar|apr|jun|jul|aug|sept?|oct|nov|dec)"
)
_NOT_TEXT = re.compile(
    rf"""\W                                 # a formula, a sign, a space, or an apostrophe itself
    | (true|false)\s*$
    | (\d|{_MONTH}(?=.*\d)) ([\W\d]|{_MONTH}|[etz]|[ap]m?)*+ $    # a number, a date or a time
    """,
    re.IGNORECASE | re.VERBOSE,
)


def as_text(text: str) -> str:
    """Put an apostrophe before such text. Removing one leading apostrophe undoes it."""
    return f"'{text}" if _NOT_TEXT.match(text) else text


def row(cells: Iterable[str | int]) -> str:
    """Text is quoted, so that a reader which splits at semicolons or tabs makes no new cell."""
    text = io.StringIO()
    csv.writer(text, quoting=csv.QUOTE_NONNUMERIC).writerow(cells)
    return text.getvalue()
