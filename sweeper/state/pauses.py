"""Pauses: an operator's order that something must not run."""

from datetime import datetime
from typing import Literal

import msgspec

from sweeper.plain import instant
from sweeper.state.database import Tx, matching
from sweeper.state.tables import pauses

# A tenant's pause is stored as that of a scope with this before its id. An earlier release that
# shares the state then refuses to delete, where it would ignore a new sort of pause.
_TENANT = "(tenant) "


class Subject(msgspec.Struct, frozen=True):
    """What is paused: every job, all destruction, one job, or one scope or tenant of a job."""

    target: Literal["all", "deletes", "job", "scope", "tenant"]
    job: str = ""
    scope: str = ""
    tenant: str = ""

    def stops(
        self, job: str, destroys: bool, scope: str | None = None, tenant: str | None = None
    ) -> bool:
        """Whether it stops all of a pass that is narrowed in this way."""
        if self.target in ("all", "deletes"):
            return self.target == "all" or destroys
        return self.job == job and (
            self.target == "job" or self.scope == scope or self.tenant == tenant
        )

    @property
    def narrowing(self) -> tuple[str | None, str | None]:
        """Its scope and its tenant, as a run has them."""
        return self.scope or None, self.tenant or None

    @property
    def key(self) -> dict[str, str]:
        """How it is stored."""
        if self.tenant:
            return {"target": "scope", "job": self.job, "scope": _TENANT + self.tenant}
        return {"target": self.target, "job": self.job, "scope": self.scope}

    @property
    def name(self) -> str:
        if self.target in ("scope", "tenant"):
            return f"{self.target} {self.scope or self.tenant} of {self.job}"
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
    row = msgspec.structs.asdict(pause) | pause.key
    del row["tenant"]
    tx.put(pauses, [row])


def lift(tx: Tx, subject: Subject) -> bool:
    return tx.execute(pauses.delete().where(matching(pauses, **subject.key))).rowcount > 0


def in_force(tx: Tx) -> list[Pause]:
    everything = map(_as_given, tx.all(pauses.select().order_by(pauses.c.since), Pause))
    return [pause for pause in everything if pause.until is None or pause.until > tx.now]


def prune(tx: Tx) -> None:
    tx.execute(pauses.delete().where(pauses.c.until <= tx.now))


def _as_given(stored: Pause) -> Pause:
    if not stored.scope.startswith(_TENANT):
        return stored
    tenant = stored.scope.removeprefix(_TENANT)
    return msgspec.structs.replace(stored, target="tenant", scope="", tenant=tenant)
