"""The alert rules. An installation is its labels `namespace` and `job`, and may lack the first."""

from collections.abc import Sequence
from typing import Any, NamedTuple

_SITE = "namespace, job"
_SWEEP = f"{_SITE}, sweep"

# An installation that has just stopped answering scrapes, or stopped reading its state.
_UNSCRAPED, _UNREAD = "job:sweeper_state_up:unscraped", "job:sweeper_state_up:unread"
_CONSOLE = "job:sweeper_console_info:last"
_LONGEST_GAP = "10m"


def _max(series: str, by: str = _SWEEP) -> str:
    """Replicas report the same gauges, and a Pod's name must not be part of an alert's identity."""
    return f"max by ({by}) ({series})"


def _age(metric: str) -> str:
    return f"time() - {_max(f'sweeper_{metric}_timestamp_seconds')}"


def _and(series: str) -> str:
    return f"and on ({_SWEEP}) {series}"


def _unless(series: str) -> str:
    return f"unless on ({_SWEEP}) {series}"


_LATELY_UP = f"max_over_time(sweeper_state_up[{_LONGEST_GAP}])"
_RECORDS = {
    _UNSCRAPED: [f"group by ({_SITE}) ({_LATELY_UP})", f"unless on ({_SITE}) sweeper_state_up"],
    _UNREAD: [f"{_max(_LATELY_UP, _SITE)} == 1", f"unless on ({_SITE}) sweeper_state_up == 1"],
    _CONSOLE: [
        _max("sweeper_console_info", f"{_SITE}, url"),
        f"or {_CONSOLE} and on ({_SITE}) {_UNSCRAPED}",
    ],
}

_IS_ON = _and('sweeper_job_info{mode="on"}')
_NOT_PAUSED = _unless('sweeper_held{reason="paused"} == 1')
_NOT_STOPPED = _unless('sweeper_held{reason=~"paused|legal_hold"} == 1')
_CLOSED = 'sweeper_held{reason="hours"} == 1'
_JOB = "{{ $labels.sweep }}"


class Alert(NamedTuple):
    name: str
    summary: str
    lines: Sequence[str]  # of its condition
    wait: str | None = "15m"
    page: str | None = f"/jobs/{_JOB}"  # of the console
    labels: str = _SWEEP
    severity: str = "warning"
    kept_while: str = _UNREAD  # it stays as it was, pending or firing, while this has a series


ALERTS = [
    # One installation has vanished; or none has been seen for so long that none can be named.
    Alert(
        "SweeperWorkerAbsent",
        "No sweeper worker answers scrapes.",
        [
            _max("max_over_time(sweeper_state_up[1d])", _SITE),
            f"unless on ({_SITE}) sweeper_state_up",
            "or absent_over_time(sweeper_state_up[23h])",
        ],
        wait="5m",
        page=None,
        labels=_SITE,
        severity="critical",
        kept_while=f"(up == 0 unless on ({_SITE}) sweeper_state_up)",
    ),
    Alert(
        "SweeperStateDown",
        "No sweeper worker can read the state, so no job runs.",
        [f"{_max('sweeper_state_up', _SITE)} == 0"],
        wait="5m",
        page=None,
        labels=_SITE,
        severity="critical",
        kept_while=_UNSCRAPED,
    ),
    # This gauge is each worker's own, so another replica cannot stand in for a missed scrape.
    Alert(
        "SweeperConfigRefused",
        "A sweeper worker has refused its changed config, and runs on the old one.",
        [
            f"max by ({_SITE}) (",
            "  sweeper_config_refused",
            f"  or last_over_time(sweeper_config_refused[{_LONGEST_GAP}])",
            f"  and on ({_SITE}, instance) up == 0",
            ") == 1",
        ],
        wait="5m",
        page="/",
        labels=_SITE,
        kept_while=_UNSCRAPED,
    ),
    # Only a job in mode "on" that starts unasked has such a time, which allows for its `hours`.
    Alert(
        "SweeperJobOverdue",
        f"{_JOB} has not succeeded when its schedule says it should have.",
        [f"{_age('success_due')} > 0", _NOT_STOPPED],
    ),
    # Waiting for tomorrow's slot is no fault: a pass must have left the item, or be overdue.
    # A job with `hours` gets the first hour of them to catch up.
    Alert(
        "SweeperBacklogOld",
        f"{_JOB} has work that has waited for over an hour.",
        [
            f"{_age('oldest_pending')} > 3600",
            _and("("),
            "  sweeper_last_completed_timestamp_seconds",
            "  - sweeper_oldest_pending_timestamp_seconds > 3600",
            "  or sweeper_success_due_timestamp_seconds < time()",
            ")",
            _and('sweeper_job_info{mode="on", kind!="erase"}'),
            _NOT_STOPPED,
            _unless('max_over_time(sweeper_held{reason="hours"}[1h]) == 1'),
        ],
    ),
    # A pass that cannot count its work, such as one long statement, has no expected total.
    Alert(
        "SweeperPassStalled",
        f"{_JOB} has a pass that has made no progress for half an hour.",
        [
            f"{_age('running_since')} > 1800",
            _and("sweeper_progress_expected"),
            _and("("),
            f"  {_max('max_over_time(sweeper_progress_done[30m])')}",
            f"  == min by ({_SWEEP}) (min_over_time(sweeper_progress_done[30m]))",
            ")",
        ],
        wait="5m",
    ),
    Alert(
        "SweeperHoursTooShort",
        f"{_JOB} does not keep up within its hours: its backlog has grown over two days.",
        [
            _max("sweeper_backlog_items"),
            f"> {_max('max_over_time(sweeper_backlog_items[1h] offset 2d)')}",
            _and(_CLOSED),
            _IS_ON,
            _NOT_STOPPED,
            _unless("min_over_time(sweeper_backlog_items[2d]) == 0"),
        ],
    ),
    Alert(
        "SweeperUnitsFailing",
        f"{_JOB} has a unit that has been failing for over an hour.",
        [f"{_age('failing_since')} > 3600", _IS_ON, _NOT_PAUSED],
        page=f"/jobs/{_JOB}/failing",
    ),
    # A delay ends by itself, and a person chose the others. Outside its `hours` a job would not
    # run anyway.
    Alert(
        "SweeperJobHeld",
        f"{_JOB} has been held by {{{{ $labels.reason }}}} for an hour.",
        [
            _max('sweeper_held{reason!~"off|paused|start_delay|legal_hold"}', f"{_SWEEP}, reason"),
            "== 1",
            _unless(_CLOSED),
        ],
        wait="1h",
        labels=f"{_SWEEP}, reason",
        # A measured hold lapses with its worker, and the next one takes a moment to measure it.
        kept_while=f"({_UNREAD} or time() - sweeper_config_loaded_timestamp_seconds < 120)",
    ),
    Alert(
        "SweeperLegalHoldStopsJob",
        f"A legal hold stops {_JOB} for every tenant, since it cannot tell whose data it has.",
        [_max('sweeper_held{reason="legal_hold"}') + " == 1", _NOT_PAUSED],
        wait="1h",
        page="/legal-holds",
    ),
    # Whatever the job's mode, hours and pauses: the requester's deadline does not wait for them.
    Alert(
        "SweeperErasureWaiting",
        f"{_JOB} has a request for erasure that has waited for over a day.",
        [f"{_age('oldest_request')} > 86400", _and('sweeper_job_info{kind="erase"}')],
        wait=None,
        page="/erasures",
    ),
    # By time, since the count stands still when one event is discarded as another is refused.
    Alert(
        "SweeperNewQuarantine",
        f"{_JOB} has refused an event in the last hour.",
        [f"{_age('last_quarantined')} < 3600"],
        wait=None,
        page=f"/quarantine?job={_JOB}",
    ),
    Alert(
        "SweeperPauseForgotten",
        f"{_JOB} has been under a pause with no end for over a day.",
        [f"{_age('paused_since')} > 86400"],
        wait=None,
    ),
    # Failing units and blocked deletions have alerts of their own.
    Alert(
        "SweeperIncidentOpen",
        f"{_JOB} has an open {{{{ $labels.topic }}}} incident.",
        [_max('sweeper_open_incidents{topic!~"units|blocked"}', f"{_SWEEP}, topic") + " > 0"],
        page='{{ if eq $labels.topic "verification" "restore" }}'
        f"/jobs/{_JOB}/archive{{{{ else }}}}/incidents?job={_JOB}{{{{ end }}}}",
        labels=f"{_SWEEP}, topic",
    ),
    Alert(
        "SweeperChannelFailing",
        "Notifications may not be reaching {{ $labels.channel }}.",
        [
            _max('sweeper_recent_notifications{status=~"failed|ambiguous"}', f"{_SITE}, channel"),
            "> 0",
        ],
        page="/incidents",
        labels=f"{_SITE}, channel",
    ),
    Alert(
        "SweeperApprovalWaiting",
        f"{_JOB} has had a deletion waiting for approval for an hour.",
        [f"{_max('sweeper_open_approvals')} > 0"],
        wait="1h",
        page=f"/approvals?job={_JOB}",
    ),
    Alert(
        "SweeperEventsStale",
        f"{_JOB} finds that expected events have stopped arriving.",
        [_max('sweeper_report_level{field="freshness.stale"}') + " > 0"],
    ),
]


def rules() -> list[dict[str, Any]]:
    """A group is evaluated in order, so the alerts see this round's records."""
    records = [{"record": name, "expr": "\n".join(lines)} for name, lines in _RECORDS.items()]
    return records + [_rule(alert) for alert in ALERTS]


def _rule(alert: Alert) -> dict[str, Any]:
    # `last_over_time` would bridge a gap too, but would delay the end of every alert.
    as_it_was = _max(f'ALERTS{{alertname="{alert.name}"}}', alert.labels)
    lines = [*alert.lines, f"or {as_it_was}", f"  and on ({_SITE}) {alert.kept_while}"]
    annotations = {"summary": alert.summary, "runbook": f"docs/runbooks.md#{alert.name.lower()}"}
    if alert.page:
        annotations["console"] = _link(alert.page)
    return {
        "alert": alert.name,
        "expr": "\n".join(lines),
        **({"for": alert.wait} if alert.wait else {}),
        "labels": {"severity": alert.severity},
        "annotations": annotations,
    }


def _link(page: str) -> str:
    """Empty with no console. As a label, the URL would restart the timer whenever it changed."""
    own = f'printf "{_CONSOLE}{{namespace=%q, job=%q}}" $labels.namespace $labels.job'
    return "{{ with " + own + ' | query }}{{ first . | label "url" }}' + page + "{{ end }}"
