"""Pauses: an operator's order that something must not run."""

from datetime import datetime
from typing import Literal

import msgspec

from sweeper.plain import instant
from sweeper.state.database import Tx, matching
from sweeper.state.tables import pauses


class Subject(msgspec.Struct, frozen=True):
    """What is paused: every job, all destruction, one job, or one scope of a job."""

    target: Literal["all", "deletes", "job", "scope"]
    job: str = ""
    scope: str = ""

    def stops(self, job: str, destroys: bool, scope: str | None = None) -> bool:
        if self.target in ("all", "deletes"):
            return self.target == "all" or destroys
        return self.job == job and (self.target == "job" or self.scope == scope)

    @property
    def name(self) -> str:
        if self.target == "scope":
            return f"scope {self.scope} of {self.job}"
        return {"all": "all jobs", "deletes": "deletes", "job": self.job}[self.target]


class Pause(Subject, frozen=True, kw_only=True):
    """A pause, with who set it, why and until when."""

    actor: str
    reason: str | None
    since: datetime
    until: datetime | None
    run_id: str | None = None  # the run that brought it about, under `pause_after`

    def __str__(self) -> str:
        until = f" until {instant(self.until)}" if self.until else ""
        reason = f": {self.reason}" if self.reason else ""
        return f"{self.name} paused by {self.actor}{until}{reason}"


def put(tx: Tx, pause: Pause) -> None:
    tx.put(pauses, [msgspec.structs.asdict(pause)])


def lift(tx: Tx, subject: Subject) -> bool:
    same = matching(pauses, target=subject.target, job=subject.job, scope=subject.scope)
    return tx.execute(pauses.delete().where(same)).rowcount > 0


def in_force(tx: Tx) -> list[Pause]:
    everything = tx.all(pauses.select().order_by(pauses.c.since), Pause)
    return [pause for pause in everything if pause.until is None or pause.until > tx.now]


def prune(tx: Tx) -> None:
    tx.execute(pauses.delete().where(pauses.c.until <= tx.now))
