"""The API's queries, headers and bodies. The names of the bodies are in the OpenAPI document."""

from datetime import datetime, timedelta
from typing import Annotated

import msgspec
from msgspec import Meta, field

from sweeper.config.duration import Duration, period
from sweeper.errors import Mistake
from sweeper.service.requests import Receipt
from sweeper.service.types import Account, Approval, Outcome

LONGEST_WAIT = Duration(minutes=5)

Id = Annotated[str, Meta(max_length=200, pattern=r"^[^\x00]*[^\x00\s][^\x00]*$")]
LongId = Annotated[str, Meta(max_length=2000, pattern=r"^[^\x00]+$")]  # an event's, or an object's
Limit = Annotated[int, Meta(ge=1, le=1000)]
Moment = Annotated[datetime, Meta(tz=True)]
Time = Annotated[str, Meta(max_length=50, description="A duration, such as 30s or 2h.")]


class Input(msgspec.Struct, kw_only=True, forbid_unknown_fields=True):
    """Input that refuses unknown fields, so that a misspelt `dry_run` starts no real pass."""


class KeyHeader(msgspec.Struct):
    key: str | None = field(default=None, name="Idempotency-Key")


class TriggerHeaders(KeyHeader):
    lineage: str | None = field(default=None, name="Sweeper-Lineage")


class WaitQuery(Input):
    wait: Time | None = None

    def timeout(self) -> timedelta:
        timeout = timedelta() if self.wait is None else period("wait", self.wait)
        if timeout > LONGEST_WAIT:
            raise Mistake(f"wait: the limit is {LONGEST_WAIT}; ask again to wait longer")
        return timeout


class RunQuery(Input):
    job: Id | None = None
    outcome: Outcome | None = None
    since: Moment | None = None
    before: Id | None = None
    limit: Limit = 50


class TreeQuery(Input):
    id: Annotated[str, Meta(min_length=1, max_length=2000)]  # not in the path: it may hold slashes
    limit: Annotated[int, Meta(ge=1, le=100_000)] = 20_000


class IncidentQuery(Input):
    job: Id | None = None
    limit: Limit = 50


class ActionQuery(IncidentQuery):
    before: Id | None = None


class ApprovalQuery(Input):
    job: Id | None = None
    all: bool = False
    limit: Limit = 50


class PassWanted(Input):
    lineage: msgspec.Raw = field(default_factory=msgspec.Raw)  # a malformed one is no error
    dry_run: bool = False
    scope: Id | None = None
    tenant: Id | None = None


class Target(Input):
    job: Id | None = None
    scope: Id | None = None
    tenant: Id | None = None
    deletes: bool = False
    all: bool = False


class PauseWanted(Target):
    reason: Annotated[str, Meta(max_length=1000)] | None = None
    length: Time | None = field(default=None, name="for")


class Remarks(Input):
    comment: str | None = None
    digest: str | None = None


class Reference(Input):
    reference: str


class Triggered(Receipt):
    url: str
    message: str


class Incidents(msgspec.Struct):
    incidents: list[Account]


class Approvals(msgspec.Struct):
    approvals: list[Approval]


class Problem(msgspec.Struct):
    error: str
