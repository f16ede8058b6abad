"""Approvals: what a blocked pass asks of a person, and every attempt to answer.

They are the audit trail of large deletions, so none is ever pruned.
"""

from datetime import datetime
from typing import Literal

import msgspec

from sweeper.errors import Mistake, NotFound
from sweeper.state import memos
from sweeper.state.database import Tx, abbreviated, matching
from sweeper.state.tables import answers, approvals

Answer = Literal["approve", "reject"]
Status = Literal["open", "approved", "spent", "rejected", "expired", "cancelled", "withdrawn"]
Result = Literal["accepted", "adopted", "conflict", "refused"]
LIVE = ("open", "approved")
_STANDING = ("accepted", "adopted")
_SHARES = "shares"  # a memo, by approval
_NEWEST_FIRST = approvals.c.asked_at.desc(), approvals.c.id.desc()


class Question(msgspec.Struct, kw_only=True):
    """The request itself, which never changes once it is stored."""

    id: str
    job: str
    scope: str | None
    tenant: str | None
    run_id: str
    root_request_key: str | None
    plan: str
    as_of: datetime  # the time from which the pass counted back to its cutoff
    cutoff: datetime
    counts: dict[str, int]
    uncounted: list[str]  # the units that are not in the counts, and so are not covered
    units: list[str]  # the stores or scopes that it is for. With none, it is for the whole pass
    settings: str  # the digest of the job's
    digest: str
    asked_at: datetime
    deadline: datetime
    default: Answer | None


class Approval(Question, kw_only=True):
    status: Status = "open"
    answer: Answer | None = None
    decided_by: str | None = None  # None for a timeout, which is nobody's word
    decided_at: datetime | None = None
    channel: str | None = None
    comment: str | None = None
    continuation: str | None = None
    used: dict[str, int] = {}  # of `counts`
    ended_at: datetime | None = None
    ending: str | None = None  # why it is no longer live

    @property
    def limited_to(self) -> set[str]:
        """The stores or scopes that it is for. Empty if it is not limited to any."""
        return set(self.units or filter(None, [self.scope]))

    def left(self, what: str) -> int:
        return self.counts.get(what, 0) - self.used.get(what, 0) if self.status == "approved" else 0


class Attempt(msgspec.Struct, kw_only=True):
    id: str
    approval_id: str
    job: str
    answer: Answer
    actor: str
    channel: str
    comment: str | None
    digest: str | None
    idempotency_key: str | None
    at: datetime
    result: Result
    message: str

    @property
    def stands(self) -> bool:
        return self.result in _STANDING


class OwnersShare(msgspec.Struct):
    """One owner's items in a request."""

    tenant: str | None
    unit: str | None  # the scope or the store, unless the items were counted by tenant alone
    eligible: int
    total: int | None  # None if it could not be counted


class Share(msgspec.Struct, kw_only=True):
    """The items of one sort in a request, against all that there were."""

    what: str
    verb: str
    detail: str
    eligible: int
    total: int | None
    archive: str | None  # the sink from which they could be restored
    keep_archive: str | None = None  # for how long, unless for ever
    cutoff: datetime | None = None  # None unless they are live items that were chosen by age
    owners: list[OwnersShare]  # those that lose the most
    other_owners: int


class Record(msgspec.Struct):
    approval: Approval
    attempts: list[Attempt]
    shares: list[Share]  # empty for a request that an earlier release made


def save(tx: Tx, approval: Approval) -> None:
    tx.put(approvals, [msgspec.structs.asdict(approval)], keep=Question.__struct_fields__)


def lock(tx: Tx, approval_id: str) -> Approval:
    query = approvals.select().where(approvals.c.id == approval_id)
    return tx.all(query.with_for_update(), Approval)[0]


def find(tx: Tx, abbreviation: str) -> Approval:
    """The one approval whose id starts or ends with `abbreviation`."""
    fits = abbreviated(approvals.c.id, abbreviation)
    found = tx.all(approvals.select().where(fits).limit(2), Approval)
    if len(found) > 1:
        raise Mistake(f"more than one approval matches {abbreviation!r}")
    if not found:
        raise NotFound(f"there is no approval {abbreviation!r}; `sweeper approvals` lists them")
    return found[0]


def live(tx: Tx, job: str | None = None) -> list[Approval]:
    query = approvals.select().where(approvals.c.status.in_(LIVE), matching(approvals, job=job))
    return tx.all(query.order_by(approvals.c.id), Approval)


def history(tx: Tx, job: str | None, ended_too: bool, limit: int) -> list[Approval]:
    query = approvals.select().where(matching(approvals, job=job))
    query = query if ended_too else query.where(approvals.c.status.in_(LIVE))
    return tx.all(query.order_by(approvals.c.id.desc()).limit(limit), Approval)


def latest(tx: Tx, job: str, scope: str | None, tenant: str | None) -> Approval | None:
    """The newest one for passes that are narrowed in just this way."""
    c = approvals.c
    narrowed = c.scope.is_not_distinct_from(scope), c.tenant.is_not_distinct_from(tenant)
    query = approvals.select().where(c.job == job, *narrowed)
    return tx.first(query.order_by(*_NEWEST_FIRST).limit(1), Approval)


def vetoes(
    tx: Tx, job: str, settings: str, scope: str | None, tenant: str | None
) -> list[Approval]:
    """People's refusals that bind such a pass, newest first, less what was approved since."""
    c = approvals.c
    rejected = (c.status == "rejected") & c.decided_by.is_not(None)
    taken_back = (c.status == "withdrawn") & (c.answer == "approve")
    asked = {c.scope: scope, c.tenant: tenant}
    overlaps = [column.is_(None) | (column == id) for column, id in asked.items() if id is not None]
    of_job = approvals.select().where(c.job == job).order_by(*_NEWEST_FIRST)

    found = []
    refusals = of_job.where(c.settings == settings, rejected | taken_back, *overlaps)
    for no in tx.all(refusals, Approval):
        approved = c.asked_at > no.asked_at, c.answer == "approve", c.status != "withdrawn"
        later = tx.all(of_job.where(*approved), Approval)
        as_wide = {(None, None), (scope, tenant), (no.scope, no.tenant)}
        if any(not yes.units and (yes.scope, yes.tenant) in as_wide for yes in later):
            continue
        left = no.limited_to.difference(*(yes.limited_to for yes in later))
        if left or not no.limited_to:
            found.append(msgspec.structs.replace(no, units=sorted(left)))
    return found


def log(tx: Tx, attempt: Attempt) -> None:
    tx.put(answers, [msgspec.structs.asdict(attempt)])


def record(tx: Tx, abbreviation: str) -> Record:
    approval = find(tx, abbreviation)
    query = answers.select().where(answers.c.approval_id == approval.id)
    attempts = tx.all(query.order_by(answers.c.at, answers.c.id), Attempt)
    shares = memos.read(tx, approval.job, _SHARES, approval.id).get(approval.id, [])
    return Record(approval, attempts, msgspec.convert(shares, list[Share]))


def save_shares(tx: Tx, approval: Approval, shares: list[Share]) -> None:
    memos.put(tx, approval.job, _SHARES, {approval.id: msgspec.to_builtins(shares)})


def bound_to(tx: Tx, job: str, key: str) -> Attempt | None:
    """The answer that an idempotency key stands for."""
    query = answers.select().where(
        matching(answers, job=job, idempotency_key=key),
        answers.c.result.in_(_STANDING),
    )
    return tx.first(query.limit(1), Attempt)
