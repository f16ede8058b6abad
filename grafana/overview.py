"""The overview, which knows no kind and so serves a user's own too."""

from grafana.layout import Rows, graph, tiles
from grafana.queries import WORKERS, age, gauge, items, levels, rate

_PAUSED = gauge("held", 'reason="paused"') + " == 1"
_CLOSED = gauge("held", 'reason="hours"') + " == 1"

# A job shows the first of these that is true of it.
VERDICTS = [
    ("Off", "gray", gauge("job_info", 'mode="off"')),
    ("Paused", "blue", _PAUSED),
    ("Held", "yellow", gauge("held", 'reason!="hours"') + " == 1"),
    ("Needs approval", "orange", gauge("open_approvals") + " > 0"),
    ("Pass failed", "red", gauge("last_pass_failed") + " == 1"),
    ("Units failing", "orange", gauge("failing_units") + " > 0"),
    ("Overdue", "red", age("success_due") + " > 60"),
    ("Old backlog", "orange", age("oldest_pending") + f" > 3600 unless {_CLOSED}"),
    ("New quarantine", "yellow", age("last_quarantined") + " < 3600"),
    ("Plan only", "purple", gauge("job_info", 'mode="plan"')),
    ("OK", "green", gauge("last_success_timestamp_seconds")),
    ("No success yet", "gray", gauge("job_info")),
]

ROWS: Rows = {
    "Is anything wrong?": [
        tiles(
            "Jobs",
            "What matters most about each job now. `sweeper status` says more.",
            "\nor ".join(f"({query}) * 0 + {n}" for n, (_, _, query) in enumerate(VERDICTS)),
            {n: (word, colour) for n, (word, colour, _) in enumerate(VERDICTS)},
            width=18,
        ),
        tiles(
            "Workers",
            "Workers with a recent heartbeat in the state.",
            f"max(sweeper_workers{{{WORKERS}}})",
            {0: ("None", "red")},
            legend="alive",
        ),
        tiles(
            "State",
            "Whether every worker can read the state. One that cannot starts no pass.",
            f"min(sweeper_state_up{{{WORKERS}}})",
            {0: ("Down", "red"), 1: ("Up", "green")},
            legend="database",
        ),
    ],
    "Work": [
        graph("Backlog", "Items that the last whole pass left.", "short", gauge("backlog_items")),
        graph(
            "Oldest pending age",
            "How long the oldest item has waited, for kinds that know. Zero with no backlog.",
            "s",
            f"{age('oldest_pending')} or {gauge('backlog_items')} == 0",
        ),
        graph(
            "Throughput",
            "Items that the workers' real passes handled, by result.",
            "cps",
            items(),
            "{{sweep}} {{result}}",
        ),
    ],
    "Passes": [
        graph(
            "Duration against budget",
            "The mean pass as a share of its budget. At 100% passes stop with work left.",
            "percentunit",
            f"{rate('run_duration_seconds_sum')} / ({rate('run_duration_seconds_count')} > 0)"
            f" / {gauge('budget_seconds')}",
        ),
        graph(
            "Time since success",
            "Since a whole pass last ended ok. With shards, that of the slowest.",
            "s",
            age("last_success"),
        ),
        graph(
            "Passes",
            "The workers' passes a minute, by outcome.",
            "opm",
            f"60 * {rate('runs_total', by='sweep, outcome')} > 0",
            "{{sweep}} {{outcome}}",
        ),
    ],
    "Failures and holds": [
        graph(
            "Failed passes",
            "Passes a minute that ended partial, failed or lost. See `sweeper runs`.",
            "opm",
            "60 * " + rate("runs_total", 'outcome=~"partial|failed|lost"'),
        ),
        graph(
            "Failing units",
            "Units whose last try failed. `sweeper failing` says why.",
            "short",
            gauge("failing_units"),
        ),
        graph(
            "Holds",
            "Why a job may not run. Empty while none is held.",
            "bool_yes_no",
            gauge("held", by="sweep, reason") + " == 1",
            "{{sweep}} {{reason}}",
        ),
    ],
    "Incidents": [
        graph(
            "Open incidents",
            "What a person should look at. `sweeper incidents` says more.",
            "short",
            f"sum by (sweep) ({gauge('open_incidents', by='sweep, topic')})",
            width=12,
        ),
        graph(
            "Unconfirmed notifications",
            "Deliveries of the last hour that are pending, failed or ambiguous.",
            "short",
            "max by (channel, status)"
            f' (sweeper_recent_notifications{{{WORKERS}, status!="confirmed"}})'
            f" or on () 0 * max(sweeper_workers{{{WORKERS}}})",
            "{{channel}} {{status}}",
            width=12,
        ),
    ],
    "Approvals": [
        graph(
            "Open approvals",
            "Blocked deletions that wait for an answer. See `sweeper approvals`.",
            "short",
            gauge("open_approvals"),
            width=24,
        ),
    ],
    "Reports": [
        graph(
            "Standing figures",
            "Every level in each job's last report.",
            "short",
            levels(),
            "{{sweep}} {{field}}",
            width=24,
        ),
    ],
}
