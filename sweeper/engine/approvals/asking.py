"""Asks a person to approve a deletion, unless a request for it is already in force."""

import hashlib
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
from sweeper.state.approvals import Approval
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
    """The approvals of one job, for passes that are narrowed as this run is."""

    job: Job
    run: Run
    limits: DestructiveSettings

    def latest(self, tx: Tx) -> Approval | None:
        latest = approvals.latest(tx, self.job.name, self.run.scope, self.run.tenant)
        return latest if latest and latest.settings == self.job.digest else None

    def vetoes(self, tx: Tx) -> list[Approval]:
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

    def request(self, tx: Tx, proposal: ApprovalNeed, as_of: datetime) -> Approval:
        """Return the request that is in force, or else a new one."""
        if latest := self.latest(tx):
            latest = approvals.lock(tx, latest.id)
            for_others = latest.units and proposal.units and not {*latest.units} & {*proposal.units}
            if latest.status == "open" and for_others and proposal.uncounted <= {*latest.uncounted}:
                decisions.end(tx, latest, "cancelled", "its units are within the limits")
            if latest.status in approvals.LIVE:
                return latest
            if self.is_recent_rejection(latest, tx.now) and not for_others:
                return latest
        return self._ask(tx, proposal, as_of)

    def _ask(self, tx: Tx, proposal: ApprovalNeed, as_of: datetime) -> Approval:
        job, run, plan = self.job, self.run, self._in_words(proposal)
        counts = {tally.what: tally.eligible for tally in proposal.tallies if not tally.dependent}
        facts = [plan, instant(proposal.cutoff), counts, job.digest, *proposal.units]
        approval = Approval(
            id=ulid(tx.now),
            job=job.name,
            scope=run.scope,
            tenant=run.tenant,
            run_id=run.id,
            root_request_key=run.root_request_key,
            plan=plan,
            as_of=as_of,
            cutoff=proposal.cutoff,
            counts=counts,
            uncounted=sorted(proposal.uncounted),
            units=proposal.units,
            settings=job.digest,
            digest=hashlib.sha256(msgspec.json.encode(facts)).hexdigest()[:16],
            asked_at=tx.now,
            deadline=tx.now + self.limits.approval.deadline,
            default=None if self.vetoes(tx) else self.limits.approval.default,
        )
        approvals.save(tx, approval)
        memos.put(tx, job.name, _OVER_LIMIT, {approval.id: sorted(proposal.over_limit)})
        ask = f"{plan} Answer by {instant(approval.deadline)}: sweeper approve {approval.id}"
        incidents.begin(tx, job.name, decisions.INCIDENT, approval.id, ask, run.id)
        return approval

    def _in_words(self, proposal: ApprovalNeed) -> str:
        job, run, tallies = self.job, self.run, proposal.tallies
        what = " and ".join(f"{tally.verb} {tally}" for tally in tallies if not tally.dependent)
        places = {
            "from": self.limits.deletes_from(job.fleet),
            "with": " and ".join(str(tally) for tally in tallies if tally.dependent),
            "of scope": run.scope,
            "of tenant": run.tenant,
        }
        where = "".join(f" {word} {name}" for word, name in places.items() if name)
        undo = f"after archiving them to {job.archive}" if job.archive else "with no archive"
        text = (
            f"{job.name} would {what}{where}, up to the cutoff {instant(proposal.cutoff)}, {undo}."
            f" It asks because {'; '.join(proposal.reasons)}."
        )
        if proposal.uncounted:
            text += (
                f" It leaves out the units that could not be counted: {len(proposal.uncounted)}."
            )
        return text
