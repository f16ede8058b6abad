"""Counts of what a pass would change, and which of them are over the limits."""

import math
from collections import defaultdict
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import NamedTuple

from sweeper.config.jobs import DestructiveSettings
from sweeper.fleet.units import Unit
from sweeper.words import counted


@dataclass(frozen=True)
class Tally:
    """How many items of one sort a job would change, over all its stores and shards."""

    what: str  # a plural, such as "rows"
    eligible: int
    total: Callable[[int], int]  # counts all there are, and may stop at the number it is given
    small: int = 1000  # a total under this is exempt from `max_share`
    detail: str = ""  # for whoever is asked to approve it
    # The same count for each store or scope, by its id. Each is judged on its own as well.
    parts: Mapping[str, "Tally"] = field(default_factory=dict)
    dependent: bool = False  # they go with another tally's items, and are not taken separately
    verb: str = "delete"  # what the job would do to them
    by_age: bool = True  # they were chosen by a cutoff, which a request then names
    in_archive: bool = False  # they are the archive's own copies, and not live data
    # Counts all there are, or raises. Needed only where `total` may give a lower bound.
    size: Callable[[], int] | None = None
    units: Sequence[Unit] = ()  # the items, where each is a whole scope or tenant
    cutoff: datetime | None = None  # its own, where a pass has several

    def __str__(self) -> str:
        return counted(self.eligible, self.what) + (f" ({self.detail})" if self.detail else "")

    def among(self, ids: Container[str]) -> list["Tally"]:
        """The parts with these ids, at any depth."""
        found = []
        for id, part in self.parts.items():
            found += [part] if id in ids else part.among(ids)
        return found

    def only(self, ids: Container[str]) -> "Tally":
        return replace(self, eligible=sum(part.eligible for part in self.among(ids)))

    def without(self, ids: Container[str]) -> "Tally":
        return replace(self, eligible=self.eligible - self.only(ids).eligible)

    def excess(self, share: float, waiting: Container[str]) -> str | None:
        """Describe how it exceeds the share. None if it does not, or only through `waiting`."""
        # A total of `enough` shows the share to be safe, so the count goes no further.
        enough = math.ceil(round(self.eligible / share, 6))
        if share == 1 or enough <= self.small:
            return None
        total = self.total(enough)
        if not self.small <= total < enough:
            return None

        rest = total - sum(part.total(total) for part in self.among(waiting))
        if 0 < rest < total and self.without(waiting).eligible <= share * rest:
            return None
        return f"{self.eligible} of {total} {self.what} is more than max_share = {share:g}"


class Excess(NamedTuple):
    """The reasons why tallies are over `max_share`."""

    whole: list[str]  # why all of it must wait
    parts: dict[str, list[str]]  # why each of these stores or scopes must


def find_excess(tallies: Sequence[Tally], share: float) -> Excess:
    """Judge each part on its own, and then the whole."""
    parts: dict[str, list[str]] = {}
    for id, own in _by_part(tallies).items():
        inner = find_excess(own, share)
        parts |= {id: inner.whole} if inner.whole else inner.parts
    return Excess([excess for t in tallies if (excess := t.excess(share, parts))], parts)


def other_limits(tallies: Sequence[Tally], limits: DestructiveSettings) -> list[str]:
    """Why `max_rows` or `approval.always` calls for an approval, if either does."""
    eligible, reasons = sum(tally.eligible for tally in tallies), []
    if limits.max_rows is not None and eligible > limits.max_rows:
        reasons.append(f"{eligible} is more than max_rows = {limits.max_rows}")
    if eligible and limits.approval.always:
        reasons.append("the job always asks")
    return reasons


def parts_outside(tallies: Sequence[Tally], ids: Container[str]) -> set[str]:
    """The ids of the parts that neither are among `ids` nor contain one that is."""
    outside: set[str] = set()
    for id, own in _by_part(tallies).items():
        if id not in ids:
            contains_one = any(part.among(ids) for part in own)
            outside |= parts_outside(own, ids) if contains_one else {id}
    return outside


def _by_part(tallies: Sequence[Tally]) -> dict[str, list[Tally]]:
    parts = defaultdict(list)
    for tally in tallies:
        for id, part in tally.parts.items():
            parts[id].append(part)
    return parts
