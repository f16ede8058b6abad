"""Collects what `sweeper doctor` finds."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Literal

import msgspec

from sweeper.errors import Denied, Locked, Obstructed, SweeperError, TimedOut, UnknownZone, describe

Severity = Literal["ok", "warning", "problem"]

SET_ZONE = "set `time_zone` in the job, or for one of the fleet's tables under [fleet.tables.NAME]"


class Finding(msgspec.Struct):
    """One line of the doctor's report."""

    level: Severity
    subject: str  # the part of the config, such as `jobs.NAME`
    text: str
    mend: str | None = None  # how to fix it; every warning and problem has one
    stores: list[str] = []  # where it was found, in a fleet that has several
    next: list[datetime] = []  # a job's next scheduled times


@dataclass(frozen=True)
class Findings:
    """A shared list of findings, with the subject and store that new ones are about."""

    subject: str = "config"
    store: str | None = None
    all: dict[tuple[object, ...], Finding] = field(default_factory=dict)

    def about(self, subject: str, store: str | None = None) -> "Findings":
        return replace(self, subject=subject, store=store)

    def add(self, level: Severity, text: str, fix: str | None = None) -> Finding:
        """Add a finding. One that repeats, as in another store, is listed once."""
        new = Finding(level, self.subject, text, fix)
        finding = self.all.setdefault((level, self.subject, text, fix), new)
        if self.store and self.store not in finding.stores:
            finding.stores.append(self.store)
        return finding

    @contextmanager
    def trying(self, fix: str) -> Iterator[None]:
        """Report an error that ends the block as a problem, with `fix` if no better is known."""
        try:
            yield
        except TimedOut as error:
            self.add("problem", describe(error), "add an index, or raise `statement_timeout`")
        except Locked as error:
            self.add("problem", describe(error), "try again, or end what holds the lock")
        except Denied as error:
            grant = "let the role read it: GRANT USAGE ON SCHEMA, and GRANT SELECT ON the table"
            self.add("problem", describe(error), grant)
        except Obstructed as error:
            self.add("problem", error.cause, error.fix)
        except UnknownZone as error:
            self.add("problem", describe(error), SET_ZONE)
        except SweeperError as error:
            self.add("problem", describe(error), fix)
