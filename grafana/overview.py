"""The overview, which knows no kind and so serves a user's own too."""

from grafana.layout import Rows, graph, links, tiles
from grafana.queries import CONSOLE, WORKERS, age, gauge, items, levels, of_kind, rate

_PAUSED = gauge("held", 'reason="paused"') + " == 1"
_CLOSED = gauge("held", 'reason="hours"') + " == 1"
_JOB = "${__field.labels.sweep}"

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
        links(
            "Jobs in the console",
            "Click a job for its pages. It needs `url` under `[console]`.",
            f"{gauge('job_info')} * on () group_left (url) {CONSOLE}",
            "{{sweep}}",
            {
                "Job": f"/jobs/{_JOB}",
                "Failed runs": f"/runs?job={_JOB}&outcome=failed",
                "Failing units": f"/jobs/{_JOB}/failing",
                "Approvals": f"/approvals?job={_JOB}",
                "Incidents": f"/incidents?job={_JOB}",
                "Quarantine": f"/quarantine?job={_JOB}",
            },
            width=18,
        ),
        links(
            "Console",
            "Click for the pages of the whole installation. It needs `url` under `[console]`.",
            CONSOLE,
            "Open",
            {"Overview": "/", "Legal holds": "/legal-holds", "Erasures": "/erasures"},
            width=6,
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
    "Progress": [
        graph(
            "Done",
            "The share of their work that the passes under way have done, where they can count it.",
            "percentunit",
            f"{gauge('progress_done')} / ({gauge('progress_expected')} > 0)",
        ),
        graph(
            "Time left",
            "How long the passes under way need at their mean rate so far.",
            "s",
            f"clamp_min({gauge('progress_finish_timestamp_seconds')} - time(), 0)",
        ),
        graph(
            "Running for",
            "Since the job's oldest pass under way started. Zero while it has none.",
            "s",
            f"{age('running_since')} or {gauge('running_passes')} == 0",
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
    "Hours": [
        graph(
            "Outside hours",
            "Whether the job's `hours` keep it from running. Always no for a job without them.",
            "bool_yes_no",
            gauge("held", 'reason="hours"'),
            width=12,
        ),
        graph(
            "Next pass in",
            "Until the next slot, moved into the job's `hours`. Zero while one is due.",
            "s",
            f"clamp_min({gauge('next_due_timestamp_seconds')} - time(), 0)",
            width=12,
        ),
    ],
    "Legal holds and erasure": [
        graph(
            "Legal holds",
            "Legal holds in force. See `sweeper legal-hold list`.",
            "short",
            f"max(sweeper_legal_holds{{{WORKERS}}})",
            "in force",
        ),
        graph(
            "Stopped by a legal hold",
            "Whether a hold stops the whole job, since it cannot tell whose data it has.",
            "bool_yes_no",
            gauge("held", 'reason="legal_hold"'),
        ),
        graph(
            "Pending erasures",
            "Requests that have not ended. See `sweeper erasures list`.",
            "short",
            of_kind("erase", gauge("pending_requests")),
        ),
    ],
    "Reloads": [
        graph(
            "Config age",
            "Since each worker started or last took up a changed config.",
            "s",
            f"time() - max by (instance) (sweeper_config_loaded_timestamp_seconds{{{WORKERS}}})",
            "{{instance}}",
            width=12,
        ),
        graph(
            "Config refused",
            "Whether a worker runs on its old config. Its log event `config.refused` says why.",
            "bool_yes_no",
            f"max by (instance) (sweeper_config_refused{{{WORKERS}}})",
            "{{instance}}",
            width=12,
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
