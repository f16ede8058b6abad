"""Runs and the status, as text for people."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from sweeper.cli.output import say, table
from sweeper.config.spans import relative, span
from sweeper.plain import instant

if TYPE_CHECKING:
    from sweeper.service.types import JobStatus, Outcome, Overview, Run

_EXIT_CODES = {
    "failed": 1,
    "partial": 1,
    "interrupted": 5,
    "lost": 5,
    "blocked": 4,
    "busy": 3,
    "held": 3,
    "queued": 6,
    "running": 6,
}


def exit_code(outcome: Outcome) -> int:
    return _EXIT_CODES.get(outcome, 0)


def show_run(run: Run, *, detailed: bool = False) -> None:
    took = f" in {_took(run)}" if _took(run) else ""
    say(f"{run.job}: {run.outcome}{took}" + (f" ({run.reason})" if run.reason else ""))
    facts = [("run", run.id), *(_details(run) if detailed else []), *_flatten(run.report or {})]
    if run.outcome in ("running", "lost") and (progress := _progress(run)):
        facts.append(("progress", progress))
    if run.more:
        facts.append(("more", "work is left for another pass"))
    facts += [("note", note) for note in run.notes] + [("warning", w) for w in run.warnings]
    facts += [("error", f"{error.unit}: {error.error}") for error in run.errors]
    if run.error_count > len(run.errors):
        facts.append(
            ("error", f"and {run.error_count - len(run.errors)} more; see `sweeper failing`")
        )
    width = max(len(name) for name, _ in facts)
    for name, value in facts:
        say(f"  {name:{width}}  {value}")


def show_runs(runs: list[Run]) -> None:
    table(
        ["id", "job", "outcome", "trigger", "started", "took", "errors", "reason"],
        [
            (
                run.id,
                run.job if run.shards == 1 else f"{run.job} {run.part}",
                run.outcome,
                run.trigger,
                instant(run.started_at or run.requested_at)[:19] + "Z",
                _took(run),
                run.error_count,
                run.reason,
            )
            for run in runs
        ],
    )


def show_status(view: Overview) -> None:
    table(
        ["job", "mode", "schedule", "outcome", "last ok", "next", "backlog", "failing", "refused"],
        [
            (
                job.job,
                job.mode,
                job.schedule or "manual",
                "running" if job.running else job.last_run and job.last_run.outcome,
                relative(job.last_success_at, view.now) or "never",
                _next(job, view),
                _backlog(job, view),
                job.failing_units,
                job.quarantined_events,
            )
            for job in view.jobs
        ],
    )
    remarks = [str(pause) for pause in view.pauses]
    remarks += [f"{hold}, by {hold.placed_by}: {hold.reason}" for hold in view.legal_holds]
    remarks += [f"{job.job}: {remark}" for job in view.jobs for remark in _remarks(job, view)]
    if remarks:
        say()
    for line in remarks:
        say(line)


def _backlog(job: JobStatus, view: Overview) -> int | str | None:
    """The backlog, with its age if a pass has failed since. A stale zero would look healthy."""
    run = job.last_run
    if job.backlog is None or not (job.measured_at and run and run.outcome in ("failed", "lost")):
        return job.backlog
    stale = job.measured_at < (run.started_at or run.requested_at)
    return f"{job.backlog} ({relative(job.measured_at, view.now)})" if stale else job.backlog


def _next(job: JobStatus, view: Overview) -> str | None:
    if held := [hold.name for hold in job.holds if hold.name != "hours"]:
        return held[0]
    due = job.next_due_at and job.next_due_at <= view.now
    return "due" if due else relative(job.next_due_at, view.now)


def _remarks(job: JobStatus, view: Overview) -> Iterator[str]:
    serving = {w.settings[job.job]: w.id for w in view.workers if job.job in w.settings}
    if len(serving) > 1:
        yield f"its settings differ between the workers {' and '.join(serving.values())}"
    for each in job.under_way:
        if so_far := _so_far(each):
            yield f"run {each.id} so far: {so_far}"
    yield from (hold.reason for hold in job.holds if hold.name not in ("off", "paused"))
    yield from (f"incident ({it.topic}): {it.message}" for it in job.incidents)
    for it in job.approvals:
        until = f" until {instant(it.deadline)}" if it.status == "open" else ""
        yield f"approval {it.id} is {it.status}{until}"
    if run := job.last_run:
        yield from (f"its last run had a warning: {warning}" for warning in run.warnings)
        stuck = run.outcome == "blocked" and not job.approvals
        told = any(f"{run.id} ended {run.outcome}" in it.message for it in job.incidents)
        if (run.outcome in ("failed", "lost") or stuck) and not told:
            yield f"its last run ended {run.outcome}: {run.reason}"


def _so_far(run: Run) -> str:
    """A running pass's progress, and the numbers of its report that are not zero."""
    figures = _flatten(run.report or {})
    counts = [f"{name} {value}" for name, value in figures if value.isdigit() and value != "0"]
    return "; ".join(filter(None, [_progress(run), ", ".join(counts)]))


def _progress(run: Run) -> str | None:
    progress = run.progress
    if progress is None or progress.done is None:
        return None
    parts = [f"{progress.done}" + (" done" if progress.total is None else f" of {progress.total}")]
    if progress.per_second:
        parts.append(f"{progress.per_second:.10g} a second")
    if progress.finish_at and not run.finished:
        parts.append(f"finishing at {instant(progress.finish_at)[:19]}Z")
    return ", ".join(parts)


def _took(run: Run) -> str | None:
    if run.started_at is None or run.finished_at is None:
        return None
    return span(max(0, (run.finished_at - run.started_at).total_seconds()))


def _details(run: Run) -> list[tuple[str, str]]:
    facts = {
        "kind": run.kind,
        "trigger": f"{run.trigger}, by {run.actor}",
        "plan": run.plan and "nothing was changed",
        "root key": run.root_request_key != run.id and run.root_request_key,
        "cause": run.caused_by,
        "parent": run.parent,
        "scope": run.scope,
        "tenant": run.tenant,
        "shard": run.shards > 1 and str(run.part),
        "slot": run.slot and instant(run.slot),
        "started": run.started_at and instant(run.started_at),
        "finished": run.finished_at and instant(run.finished_at),
    }
    return [(name, value) for name, value in facts.items() if isinstance(value, str)]


def _flatten(report: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for name, value in report.items():
        if isinstance(value, dict) and not prefix:
            yield from _flatten(value, f"{prefix}{name}.")
        elif isinstance(value, list) and value and isinstance(value[0], dict):
            yield from ((prefix + name, _brief(item)) for item in value)
        elif isinstance(value, str):  # such as a command's output
            first, *rest = value.rstrip("\n").split("\n")
            yield from [(prefix + name, first), *(("", line) for line in rest)]
        elif value != []:
            yield prefix + name, _brief(value)


def _brief(value: Any) -> str:
    if isinstance(value, dict):
        return "  ".join(f"{name}={_brief(item)}" for name, item in value.items())
    if isinstance(value, list):
        return ", ".join(map(_brief, value[:3])) + (", …" if len(value) > 3 else "")
    return "-" if value is None else str(value)
