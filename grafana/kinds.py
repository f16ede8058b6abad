"""A row for each built-in kind, showing every job of that kind."""

from grafana.layout import Rows, graph
from grafana.queries import age, gauge, items, levels, of_kind, rate

_BACKLOG = gauge("backlog_items")
_SIZES = "live_bytes|over_cap_bytes"
_LEGEND = "{{sweep}} {{result}}{{field}}{{outcome}}"
_PASSES = (
    "Passes",
    "The workers' passes a minute, by outcome.",
    "opm",
    f"60 * {rate('runs_total', by='sweep, outcome')} > 0",
)
_DURATION = (
    "Duration",
    "How long the mean pass took.",
    "s",
    f"{rate('run_duration_seconds_sum')} / ({rate('run_duration_seconds_count')} > 0)",
)
_SUCCESS = ("Time since success", "Since a whole pass last ended ok.", "s", age("last_success"))

# Each panel's title, description, unit and query.
_PANELS = {
    "event-drain": [
        ("Events", "Events shipped, and refused for the first time.", "cps", items()),
        ("Events waiting", "Events that the last pass left in the outboxes.", "short", _BACKLOG),
        (
            "Lag",
            "How long the oldest unshipped event has waited.",
            "s",
            f"{age('oldest_pending')} or {_BACKLOG} == 0",
        ),
        ("Quarantine", "Events that stand refused.", "short", gauge("quarantined_events")),
    ],
    "provision-reconcile": [
        ("Reconciles", "Calls of the hook, by result.", "cps", items()),
        ("Scopes behind", "Scopes not provisioned at their version.", "short", levels("behind")),
        (
            "Scopes put off",
            "Scopes left for a later pass, or waiting after a failure.",
            "short",
            levels("deferred|backing_off"),
        ),
    ],
    "snapshot-sweep": [
        ("Deletions", "Forks, runs and their records deleted.", "cps", items()),
        ("Eligible", "What the last pass found to have expired.", "short", levels(".*eligible")),
        (
            "Kept",
            "Spared because they are pinned, or their time cannot be read.",
            "short",
            levels(".*(pinned|unreadable)"),
        ),
    ],
    "file-archive": [
        ("Files", "Files moved, brought back or left, by result.", "cps", items()),
        ("Files waiting", "Old files that the last pass did not move.", "short", _BACKLOG),
        ("Live size", "What the folders hold, and how far past the cap.", "bytes", levels(_SIZES)),
    ],
    "reap": [
        ("Reaped", "Scopes that lost their storage, and tenants marked.", "cps", items()),
        ("Due", "Scopes and tenants that the last pass found due.", "short", levels(".*eligible")),
        (
            "Spared",
            "Waiting for their events to ship, or of unknown age.",
            "short",
            levels(".*(waiting|unknown_age)"),
        ),
    ],
    "retention": [
        ("Rows", "Rows archived and deleted, and the children that went too.", "cps", items()),
        ("Rows eligible", "What the last pass found that it may delete.", "short", levels()),
        ("Rows left", "Eligible rows that the last pass did not delete.", "short", _BACKLOG),
    ],
    "scope-schedules": [
        ("Operations", "Operations fired, by result, and verdicts recorded.", "cps", items()),
        ("Freshness", "Event types of all scopes, by verdict.", "short", levels("freshness.+")),
        (
            "Not served",
            "Stores that still have the old key, and scopes left for a later pass.",
            "short",
            levels("awaiting_migration|deferred"),
        ),
    ],
    "fan-out": [
        ("Calls", "Calls, by result.", "cps", items("answered|unreachable|failed|unsupported")),
        ("Counts", "The sums of what the hook answered.", "cps", items("counts.+")),
        ("Units", "Units in all, and those that the last pass did not call.", "short", levels()),
    ],
    "scope-migration": [
        ("Rollout", "Stores migrated or failed.", "cps", items()),
        ("Fleet", "Stores in all, current and pending.", "short", levels("total|current|pending")),
        ("Stragglers", "Stores that have failed three times.", "short", levels("stragglers")),
    ],
    "schedule-state-migration": [
        ("Migrations", "Stores migrated or failed, and rows carried over.", "cps", items()),
        ("Stores", "Stores in all, already current, and still pending.", "short", levels()),
        ("Stores failing", "Stores whose last try failed.", "short", gauge("failing_units")),
    ],
    "backfill": [
        ("Rows updated", "Rows whose columns were set.", "cps", items()),
        ("Rows to update", "Rows that met `where` when the last pass began.", "short", levels()),
        ("Rows not yet updated", "Those that it left. At zero it is complete.", "short", _BACKLOG),
    ],
    "erase": [
        ("Erasures", "Requests erased or failed, and the subjects' rows deleted.", "cps", items()),
        ("Requests", "Requests that have not ended.", "short", gauge("pending_requests")),
        (
            "Longest wait",
            "How long the oldest pending request has waited.",
            "s",
            f"{age('oldest_request')} or {gauge('pending_requests')} == 0",
        ),
    ],
    "sql": [
        ("Statements", "Statements committed, and the rows that they changed.", "cps", items()),
        _PASSES,
        _DURATION,
    ],
    "http": [_PASSES, _DURATION, _SUCCESS],
    "command": [_PASSES, _DURATION, _SUCCESS],
}

ROWS: Rows = {
    kind: [
        graph(title, description, unit, of_kind(kind, query), _LEGEND, width=24 // len(panels))
        for title, description, unit, query in panels
    ]
    for kind, panels in _PANELS.items()
}
