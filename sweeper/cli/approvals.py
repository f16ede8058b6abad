"""The commands that decide a blocked deletion: `approvals`, `approve` and `reject`."""

from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sweeper.cli.options import (
    DEFAULT_CONFIG,
    Config,
    Json,
    Limit,
    actor,
    existing_state,
    not_empty,
)
from sweeper.errors import Mistake, SweeperError

if TYPE_CHECKING:
    from sweeper.engine.approvals.decisions import Answered
    from sweeper.state.approvals import Answer, Approval, Record
    from sweeper.state.database import State

_ID = "An approval's id, or either end of it."
ApprovalId = Annotated[str, typer.Argument(metavar="ID", callback=not_empty, help=_ID)]
Comment = Annotated[str | None, typer.Option(metavar="TEXT", help="Kept with the answer.")]
Digest = Annotated[
    str | None, typer.Option(metavar="D", help="Answer only if the request has this digest.")
]
Key = Annotated[
    str | None, typer.Option("--idempotency-key", metavar="K", help="K stands for one answer.")
]


def approvals(
    approval_id: Annotated[
        str | None, typer.Argument(metavar="[ID]", callback=not_empty, show_default=False, help=_ID)
    ] = None,
    job: Annotated[
        str | None, typer.Option("--job", metavar="JOB", help="This job's only.")
    ] = None,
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
    from sweeper.cli import output
    from sweeper.state.approvals import history, record

    if withdraw and approval_id is None:
        raise Mistake("--withdraw needs an approval's ID")
    with existing_state(config, job) as state:
        if withdraw and approval_id:
            _withdraw(state, approval_id)
        with state.read() as tx:
            if approval_id:
                return (output.emit if as_json else _show)(record(tx, approval_id))
            found = history(tx, job, ended, limit)
            return output.emit(*found) if as_json else _list(found, tx.now)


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
    _answer(config, approval_id, "approve", comment, digest, key, as_json)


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
    _answer(config, approval_id, "reject", comment, digest, key, as_json)


def _withdraw(state: "State", approval_id: str) -> None:
    from sweeper.engine.approvals import decisions
    from sweeper.state.approvals import find

    with state.write() as tx:
        if not decisions.withdraw(tx, approval_id, f"withdrawn by {actor()}"):
            status = find(tx, approval_id).status
            raise SweeperError(f"it is {status} already, so nothing was withdrawn")


def _answer(
    config: Path,
    approval_id: str,
    answer: "Answer",
    comment: str | None,
    digest: str | None,
    key: str | None,
    as_json: bool,
) -> None:
    from sweeper.cli import output
    from sweeper.engine.approvals import decisions

    reply = decisions.Reply(
        answer=answer,
        actor=actor(),
        channel="command",
        comment=comment,
        digest=digest,
        idempotency_key=key,
    )
    with existing_state(config) as state, state.write() as tx:
        answered = decisions.answer(tx, approval_id, reply)
    attempt = answered.attempt
    if as_json:
        output.emit(answered)
    else:
        output.say(f"{attempt.result}: {attempt.message}")
    if attempt.stands and answered.waiting:
        (output.aside if as_json else output.say)(_outlook(answered))
    raise typer.Exit(0 if attempt.stands else 1)


def _outlook(answered: "Answered") -> str:
    import shlex

    approval = answered.approval
    if answered.served:
        return f"a worker will take the continuation, run {approval.continuation}"
    command = ["sweeper", "run", approval.job, "--until-done"]
    for option, value in {"--scope": approval.scope, "--tenant": approval.tenant}.items():
        command += [option, value] if value else []
    return f"no live worker serves {approval.job}; continue with `{shlex.join(command)}`"


def _list(found: list["Approval"], now: datetime) -> None:
    from sweeper.cli.output import relative, table

    table(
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


def _show(record: "Record") -> None:
    from sweeper.cli.output import say
    from sweeper.engine.approvals.decisions import decision
    from sweeper.plain import LONGEST_LIST, instant

    it = record.approval
    facts = [
        ("plan", it.plan),
        ("only for", ", ".join(it.units)),
        ("left out", ", ".join(it.uncounted[:LONGEST_LIST])),
        ("digest", it.digest),
        ("asked", f"{instant(it.asked_at)}, by run {it.run_id}"),
        ("deadline", instant(it.deadline)),
        ("default", it.default),
        ("decision", it.answer and decision(it)),
        ("continuation", it.continuation),
        ("used", _amounts(it.used)),
        ("ended", it.ended_at and f"{instant(it.ended_at)}: {it.ending}"),
    ]
    for attempt in record.attempts:
        who = f"{instant(attempt.at)} {attempt.actor} ({attempt.channel})"
        why = "" if attempt.stands else f", {attempt.message}"
        facts.append(("attempt", f"{who} {attempt.answer}: {attempt.result}{why}"))
        facts.append(("  comment", attempt.comment))
    say(f"{it.job}: approval {it.id} is {it.status}")
    for name, value in facts:
        if value:
            say(f"  {name:12}  {value}")


def _amounts(counts: dict[str, int]) -> str:
    return ", ".join(f"{count} {what}" for what, count in counts.items())
