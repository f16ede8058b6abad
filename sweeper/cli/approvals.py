"""The commands that decide a blocked deletion: `approvals`, `approve` and `reject`."""

import shlex
from datetime import datetime
from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer

from sweeper import service
from sweeper.cli import output
from sweeper.cli.options import DEFAULT_CONFIG, Config, JobFilter, Json, Limit, connect, not_empty
from sweeper.config.spans import relative
from sweeper.errors import Mistake
from sweeper.plain import LONGEST_LIST, instant

if TYPE_CHECKING:
    from sweeper.service.types import Answered, Approval, Record

_ID = "An approval's id, or either end of it."
ApprovalId = Annotated[str, typer.Argument(metavar="ID", callback=not_empty, help=_ID)]
Comment = Annotated[str | None, typer.Option(metavar="TEXT", help="Kept with the answer.")]
Digest = Annotated[
    str | None, typer.Option(metavar="D", help="Answer only if the request has this digest.")
]
Key = Annotated[
    str | None,
    typer.Option("--idempotency-key", metavar="K", help="A repeat of K must be the same answer."),
]


def approvals(
    approval_id: Annotated[
        str | None, typer.Argument(metavar="[ID]", callback=not_empty, show_default=False, help=_ID)
    ] = None,
    job: JobFilter = None,
    ended: Annotated[bool, typer.Option("--all", help="Those that have ended too.")] = False,
    withdraw: Annotated[
        bool, typer.Option("--withdraw", help="Take back ID, or the answer to it.")
    ] = False,
    limit: Limit = 50,
    as_json: Json = False,
    config: Config = DEFAULT_CONFIG,
) -> None:
    """List the live approvals, newest first, or show one with every attempt to answer it.

    Example: sweeper approvals --job old-exports --all
    """
    if withdraw and approval_id is None:
        raise Mistake("--withdraw needs an approval's ID")
    with connect(config) as session:
        if approval_id is None:
            found = service.approvals.history(session, job, ended, limit)
            output.show(found, as_json, partial(_show_list, now=session.now()))
            return
        session.require_job(job)
        if withdraw:
            service.approvals.withdraw(session, approval_id)
        output.show(service.approvals.find(session, approval_id), as_json, _show_record)


def approve(
    approval_id: ApprovalId,
    comment: Comment = None,
    digest: Digest = None,
    key: Key = None,
    as_json: Json = False,
    config: Config = DEFAULT_CONFIG,
) -> None:
    """Let a blocked deletion go ahead, up to the cutoff and the count that it asked for.

    Example: sweeper approve 01KE6RZ3 --comment "first cleanup, OPS-1234"
    """
    with connect(config) as session:
        answered = service.approvals.answer(session, approval_id, "approve", comment, digest, key)
    _show_answer_and_exit(answered, as_json)


def reject(
    approval_id: ApprovalId,
    comment: Comment = None,
    digest: Digest = None,
    key: Key = None,
    as_json: Json = False,
    config: Config = DEFAULT_CONFIG,
) -> None:
    """Turn down a blocked deletion.

    Example: sweeper reject 01KE6RZ3 --comment "retain should be 90d"
    """
    with connect(config) as session:
        answered = service.approvals.answer(session, approval_id, "reject", comment, digest, key)
    _show_answer_and_exit(answered, as_json)


def _show_answer_and_exit(answered: "Answered", as_json: bool) -> None:
    attempt = answered.attempt
    output.show(answered, as_json, f"{attempt.result}: {attempt.message}")
    if attempt.stands and answered.waiting:
        (output.aside if as_json else output.say)(_next_step(answered))
    raise typer.Exit(0 if attempt.stands else 1)


def _next_step(answered: "Answered") -> str:
    approval = answered.approval
    if answered.served:
        until = answered.held_until
        when = f", when the job's hours begin at {instant(until)}" if until else ""
        return f"a worker will take the continuation, run {approval.continuation}{when}"
    command = ["sweeper", "run", approval.job, "--until-done"]
    for option, value in {"--scope": approval.scope, "--tenant": approval.tenant}.items():
        command += [option, value] if value else []
    return f"no live worker serves {approval.job}; continue with `{shlex.join(command)}`"


def _show_list(found: list["Approval"], now: datetime) -> None:
    output.table(
        ["id", "job", "status", "covers", "asked", "deadline", "decided by"],
        [
            (
                it.id,
                it.job,
                it.status,
                _amounts(it.counts),
                relative(it.asked_at, now),
                relative(it.deadline, now) if it.status == "open" else None,
                it.decided_by or it.channel,
            )
            for it in found
        ],
    )


def _show_record(record: "Record") -> None:
    it = record.approval
    facts = [
        ("plan", it.plan),
        ("only for", ", ".join(it.units)),
        ("left out", ", ".join(it.uncounted[:LONGEST_LIST])),
        ("digest", it.digest),
        ("asked", f"{instant(it.asked_at)}, by run {it.run_id}"),
        ("deadline", instant(it.deadline)),
        ("default", it.default),
        ("decision", it.answer and service.approvals.decision(it)),
        ("continuation", it.continuation),
        ("used", _amounts(it.used)),
        ("ended", it.ended_at and f"{instant(it.ended_at)}: {it.ending}"),
    ]
    for attempt in record.attempts:
        who = f"{instant(attempt.at)} {attempt.actor} ({attempt.channel})"
        why = "" if attempt.stands else f", {attempt.message}"
        facts.append(("attempt", f"{who} {attempt.answer}: {attempt.result}{why}"))
        facts.append(("  comment", attempt.comment))
    output.say(f"{it.job}: approval {it.id} is {it.status}")
    for name, value in facts:
        if value:
            output.say(f"  {name:12}  {value}")


def _amounts(counts: dict[str, int]) -> str:
    return ", ".join(f"{count} {what}" for what, count in counts.items())
