"""What the doctor has to say."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Literal

import msgspec

from sweeper.errors import Denied, Locked, SweeperError, TimedOut, UnknownZone, describe

Severity = Literal["ok", "warning", "problem"]

SET_ZONE = "set `time_zone` in the job, or for one of the fleet's tables under [fleet.tables.NAME]"


class Finding(msgspec.Struct):
    level: Severity
    subject: str  # the part of the config, such as `jobs.NAME`
    text: str
    mend: str | None = None  # all but what is ok have one
    stores: list[str] = []  # where it holds, in a fleet that has several
    next: list[datetime] = []  # a job's coming slots


@dataclass(frozen=True)
class Findings:
    """A list of findings, as seen by whoever adds those of one subject and store."""

    subject: str = "config"
    store: str | None = None
    all: dict[tuple[object, ...], Finding] = field(default_factory=dict)

    def about(self, subject: str, store: str | None = None) -> "Findings":
        return replace(self, subject=subject, store=store)

    def add(self, level: Severity, text: str, mend: str | None = None) -> Finding:
        """What is found again, as in another store, is listed once."""
        new = Finding(level, self.subject, text, mend)
        finding = self.all.setdefault((level, self.subject, text, mend), new)
        if self.store and self.store not in finding.stores:
            finding.stores.append(self.store)
        return finding

    @contextmanager
    def trying(self, mend: str) -> Iterator[None]:
        """An error ends the block, and becomes a problem with this mend."""
        try:
            yield
        except TimedOut as error:
            self.add("problem", describe(error), "add an index, or raise `statement_timeout`")
        except Locked as error:
            self.add("problem", describe(error), "try again, or end what holds the lock")
        except Denied as error:
            grant = "let the role read it: GRANT USAGE ON SCHEMA, and GRANT SELECT ON the table"
            self.add("problem", describe(error), grant)
        except UnknownZone as error:
            self.add("problem", describe(error), SET_ZONE)
        except SweeperError as error:
            self.add("problem", describe(error), mend)
