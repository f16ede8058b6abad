"""Asks a person to approve a change, unless a request for it is already in force."""

import hashlib
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field
from datetime import datetime

import msgspec

from sweeper.config.jobs import DestructiveSettings
from sweeper.engine.approvals import decisions
from sweeper.engine.approvals.tally import Tally
from sweeper.engine.job import Job
from sweeper.ids import ulid
from sweeper.plain import instant
from sweeper.state import approvals, incidents, memos
from sweeper.state.approvals import Approval, Share
from sweeper.state.database import Tx
from sweeper.state.runs import Run

_OVER_LIMIT = "over_limit"  # a memo, by approval


@dataclass(frozen=True)
class ApprovalNeed:
    """What a pass would change, and why it may not without approval."""

    cutoff: datetime
    tallies: list[Tally]
    reasons: list[str]
    uncounted: set[str]
    over_limit: Collection[str]  # the stores and scopes that are over `max_share`
    units: list[str] = field(default_factory=list)  # if it is only for some stores or scopes


@dataclass(frozen=True)
class JobApprovals:
    """One job's approvals, for passes with the same `--scope` and `--tenant` as this run."""

    job: Job
    run: Run
    limits: DestructiveSettings

    def latest(self, tx: Tx) -> Approval | None:
        """The newest request, unless the job's settings have changed since."""
        latest = approvals.latest(tx, self.job.name, self.run.scope, self.run.tenant)
        return latest if latest and latest.settings == self.job.digest else None

    def vetoes(self, tx: Tx) -> list[Approval]:
        """The rejections and withdrawals that still make the job ask before any change."""
        job, run = self.job, self.run
        return approvals.vetoes(tx, job.name, job.digest, run.scope, run.tenant)

    def over_limit(self, tx: Tx, approval: Approval) -> set[str]:
        """The stores and scopes that were over `max_share` when the request was made."""
        return set(memos.read(tx, self.job.name, _OVER_LIMIT, approval.id).get(approval.id, ()))

    def is_recent_rejection(self, approval: Approval, now: datetime) -> bool:
        """Whether it is too soon to ask the same again."""
        if approval.status != "rejected" or not approval.decided_at:
            return False
        return now < approval.decided_at + self.limits.approval.deadline

    def is_asked(self, tx: Tx, need: ApprovalNeed) -> bool:
        """Whether `request` would make no new request."""
        latest = self.latest(tx)
        return latest is not None and self._stands(latest, need, tx.now)

    def request(self, tx: Tx, need: ApprovalNeed, as_of: datetime, shares: list[Share]) -> Approval:
        """Return the request that is in force, or else a new one."""
        if latest := self.latest(tx):
            latest = approvals.lock(tx, latest.id)
            if self._stands(latest, need, tx.now):
                return latest
            if latest.status == "open":
                decisions.end(tx, latest, "cancelled", "its units are within the limits")
        approval = self._create(tx, need, as_of)
        approvals.save_shares(tx, approval, shares)
        return approval

    def _stands(self, latest: Approval, need: ApprovalNeed, now: datetime) -> bool:
        for_others = latest.units and need.units and not {*latest.units} & {*need.units}
        if latest.status == "open" and for_others and need.uncounted <= {*latest.uncounted}:
            return False
        is_rejected = self.is_recent_rejection(latest, now) and not for_others
        return latest.status in approvals.LIVE or is_rejected

    def _create(self, tx: Tx, need: ApprovalNeed, as_of: datetime) -> Approval:
        job, run, plan = self.job, self.run, self._describe(need)
        counts = {tally.what: tally.eligible for tally in need.tallies if not tally.dependent}
        facts = [plan, instant(need.cutoff), counts, job.digest, *need.units]
        approval = Approval(
            id=ulid(tx.now),
            job=job.name,
            scope=run.scope,
            tenant=run.tenant,
            run_id=run.id,
            root_request_key=run.root_request_key,
            plan=plan,
            as_of=as_of,
            cutoff=need.cutoff,
            counts=counts,
            uncounted=sorted(need.uncounted),
            units=need.units,
            settings=job.digest,
            digest=hashlib.sha256(msgspec.json.encode(facts)).hexdigest()[:16],
            asked_at=tx.now,
            deadline=tx.now + self.limits.approval.deadline,
            default=None if self.vetoes(tx) else self.limits.approval.default,
        )
        approvals.save(tx, approval)
        memos.put(tx, job.name, _OVER_LIMIT, {approval.id: sorted(need.over_limit)})
        ask = f"{plan} Answer by {instant(approval.deadline)}: sweeper approve {approval.id}"
        incidents.begin(tx, job.name, decisions.INCIDENT, approval.id, ask, run.id)
        return approval

    def _describe(self, need: ApprovalNeed) -> str:
        live = [tally for tally in need.tallies if not tally.in_archive]
        changes = [self._describe_change(live, need.cutoff)] if live or not need.tallies else []
        changes += [f"{t.verb} {t}, for good" for t in need.tallies if t.in_archive]
        text = (
            f"{self.job.name} would {', and '.join(changes)}."
            f" It asks because {'; '.join(need.reasons)}."
        )
        if need.uncounted:
            text += f" It leaves out the units that could not be counted: {len(need.uncounted)}."
        return text

    def _describe_change(self, tallies: list[Tally], cutoff: datetime) -> str:
        job, run = self.job, self.run
        by_verb = defaultdict(list)
        for tally in tallies:
            if not tally.dependent:
                by_verb[tally.verb].append(str(tally))
        what = " and ".join(f"{verb} {' and '.join(items)}" for verb, items in by_verb.items())
        places = {
            "from" if "delete" in by_verb else "in": self.limits.deletes_from(job.fleet),
            "with": " and ".join(str(tally) for tally in tallies if tally.dependent),
            "of scope": run.scope,
            "of tenant": run.tenant,
        }
        where = "".join(f" {word} {name}" for word, name in places.items() if name)
        undo = f"after archiving them to {job.archive}" if job.archive else "with no archive"
        if not tallies or any(tally.by_age for tally in tallies):
            where += f", up to the cutoff {instant(cutoff)}"
        return f"{what}{where}, {undo}"
