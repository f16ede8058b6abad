# Replicas report the same gauges, so each rule takes their `max`. The labels `namespace` and `job`
# keep installations apart, whatever their values are.
groups:
  - name: sweeper
    rules:
      # One installation has vanished; or none has been seen for so long that none can be named.
      - alert: SweeperWorkerAbsent
        expr: |
          (
            max by (namespace, job) (max_over_time(sweeper_state_up[1d]))
            unless on (namespace, job) sweeper_state_up
          )
          or absent_over_time(sweeper_state_up[23h])
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: No sweeper worker answers scrapes.
          runbook: docs/runbooks.md#sweeperworkerabsent

      - alert: SweeperStateDown
        expr: max by (namespace, job) (sweeper_state_up) == 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: No sweeper worker can read the state, so no job runs.
          runbook: docs/runbooks.md#sweeperstatedown

      - alert: SweeperConfigRefused
        expr: max by (namespace, job) (sweeper_config_refused) == 1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: A sweeper worker has refused its changed config, and runs on the old one.
          runbook: docs/runbooks.md#sweeperconfigrefused

      # Only a job in mode "on" that starts unasked has such a time, which allows for its `hours`.
      - alert: SweeperJobOverdue
        expr: |
          time() - max by (namespace, job, sweep) (sweeper_success_due_timestamp_seconds) > 0
          unless on (namespace, job, sweep) sweeper_held{reason="paused"} == 1
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.sweep }} has not succeeded when its schedule says it should have."
          runbook: docs/runbooks.md#sweeperjoboverdue

      # Waiting for tomorrow's slot is no fault: a pass must have left the item, or be overdue.
      # A job with `hours` gets the first hour of them to catch up.
      - alert: SweeperBacklogOld
        expr: |
          time() - max by (namespace, job, sweep) (sweeper_oldest_pending_timestamp_seconds) > 3600
          and on (namespace, job, sweep) (
            sweeper_last_completed_timestamp_seconds - sweeper_oldest_pending_timestamp_seconds > 3600
            or sweeper_success_due_timestamp_seconds < time()
          )
          and on (namespace, job, sweep) sweeper_job_info{mode="on"}
          unless on (namespace, job, sweep) sweeper_held{reason="paused"} == 1
          unless on (namespace, job, sweep) max_over_time(sweeper_held{reason="hours"}[1h]) == 1
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.sweep }} has work that has waited for over an hour."
          runbook: docs/runbooks.md#sweeperbacklogold

      - alert: SweeperUnitsFailing
        expr: |
          time() - max by (namespace, job, sweep) (sweeper_failing_since_timestamp_seconds) > 3600
          and on (namespace, job, sweep) sweeper_job_info{mode="on"}
          unless on (namespace, job, sweep) sweeper_held{reason="paused"} == 1
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.sweep }} has a unit that has been failing for over an hour."
          runbook: docs/runbooks.md#sweeperunitsfailing

      # A delay ends by itself, and an operator chose the other two. Outside its `hours` a job
      # would not run anyway.
      - alert: SweeperJobHeld
        expr: |
          max by (namespace, job, sweep, reason) (sweeper_held{reason!~"off|paused|start_delay"}) == 1
          unless on (namespace, job, sweep) sweeper_held{reason="hours"} == 1
        for: 1h
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.sweep }} has been held by {{ $labels.reason }} for an hour."
          runbook: docs/runbooks.md#sweeperjobheld

      # By time, since the count stands still when one event is discarded as another is refused.
      - alert: SweeperNewQuarantine
        expr: |
          time() - max by (namespace, job, sweep) (sweeper_last_quarantined_timestamp_seconds) < 3600
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.sweep }} has refused an event in the last hour."
          runbook: docs/runbooks.md#sweepernewquarantine

      - alert: SweeperPauseForgotten
        expr: |
          time() - max by (namespace, job, sweep) (sweeper_paused_since_timestamp_seconds) > 86400
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.sweep }} has been under a pause with no end for over a day."
          runbook: docs/runbooks.md#sweeperpauseforgotten

      # Failing units and blocked deletions have alerts of their own.
      - alert: SweeperIncidentOpen
        expr: |
          max by (namespace, job, sweep, topic) (sweeper_open_incidents{topic!~"units|blocked"}) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.sweep }} has an open {{ $labels.topic }} incident."
          runbook: docs/runbooks.md#sweeperincidentopen

      - alert: SweeperChannelFailing
        expr: |
          max by (namespace, job, channel) (sweeper_recent_notifications{status=~"failed|ambiguous"}) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "Notifications may not be reaching {{ $labels.channel }}."
          runbook: docs/runbooks.md#sweeperchannelfailing

      - alert: SweeperApprovalWaiting
        expr: max by (namespace, job, sweep) (sweeper_open_approvals) > 0
        for: 1h
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.sweep }} has had a deletion waiting for approval for an hour."
          runbook: docs/runbooks.md#sweeperapprovalwaiting

      - alert: SweeperEventsStale
        expr: max by (namespace, job, sweep) (sweeper_report_level{field="freshness.stale"}) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.sweep }} finds that expected events have stopped arriving."
          runbook: docs/runbooks.md#sweepereventsstale
