# Generated from alerts.py by `make generate`.
groups:
- name: sweeper
  rules:
  - record: job:sweeper_state_up:unscraped
    expr: |-
      group by (namespace, job) (max_over_time(sweeper_state_up[10m]))
      unless on (namespace, job) sweeper_state_up
  - record: job:sweeper_state_up:unread
    expr: |-
      max by (namespace, job) (max_over_time(sweeper_state_up[10m])) == 1
      unless on (namespace, job) sweeper_state_up == 1
  - record: job:sweeper_console_info:last
    expr: |-
      max by (namespace, job, url) (sweeper_console_info)
      or job:sweeper_console_info:last and on (namespace, job) job:sweeper_state_up:unscraped
  - alert: SweeperWorkerAbsent
    expr: |-
      max by (namespace, job) (max_over_time(sweeper_state_up[1d]))
      unless on (namespace, job) sweeper_state_up
      or absent_over_time(sweeper_state_up[23h])
      or max by (namespace, job) (ALERTS{alertname="SweeperWorkerAbsent"})
        and on (namespace, job) (up == 0 unless on (namespace, job) sweeper_state_up)
    for: 5m
    labels:
      severity: critical
    annotations:
      summary: No sweeper worker answers scrapes.
      runbook: docs/runbooks.md#sweeperworkerabsent
  - alert: SweeperStateDown
    expr: |-
      max by (namespace, job) (sweeper_state_up) == 0
      or max by (namespace, job) (ALERTS{alertname="SweeperStateDown"})
        and on (namespace, job) job:sweeper_state_up:unscraped
    for: 5m
    labels:
      severity: critical
    annotations:
      summary: No sweeper worker can read the state, so no job runs.
      runbook: docs/runbooks.md#sweeperstatedown
  - alert: SweeperConfigRefused
    expr: |-
      max by (namespace, job) (
        sweeper_config_refused
        or last_over_time(sweeper_config_refused[10m])
        and on (namespace, job, instance) up == 0
      ) == 1
      or max by (namespace, job) (ALERTS{alertname="SweeperConfigRefused"})
        and on (namespace, job) job:sweeper_state_up:unscraped
    for: 5m
    labels:
      severity: warning
    annotations:
      summary: A sweeper worker has refused its changed config, and runs on the old one.
      runbook: docs/runbooks.md#sweeperconfigrefused
      console: '{{ with printf "job:sweeper_console_info:last{namespace=%q, job=%q}" $labels.namespace $labels.job | query }}{{ first . | label "url" }}/{{ end }}'
  - alert: SweeperJobOverdue
    expr: |-
      time() - max by (namespace, job, sweep) (sweeper_success_due_timestamp_seconds) > 0
      unless on (namespace, job, sweep) sweeper_held{reason=~"paused|legal_hold"} == 1
      or max by (namespace, job, sweep) (ALERTS{alertname="SweeperJobOverdue"})
        and on (namespace, job) job:sweeper_state_up:unread
    for: 15m
    labels:
      severity: warning
    annotations:
      summary: '{{ $labels.sweep }} has not succeeded when its schedule says it should have.'
      runbook: docs/runbooks.md#sweeperjoboverdue
      console: '{{ with printf "job:sweeper_console_info:last{namespace=%q, job=%q}" $labels.namespace $labels.job | query }}{{ first . | label "url" }}/jobs/{{ $labels.sweep }}{{ end }}'
  - alert: SweeperBacklogOld
    expr: |-
      time() - max by (namespace, job, sweep) (sweeper_oldest_pending_timestamp_seconds) > 3600
      and on (namespace, job, sweep) (
        sweeper_last_completed_timestamp_seconds
        - sweeper_oldest_pending_timestamp_seconds > 3600
        or sweeper_success_due_timestamp_seconds < time()
      )
      and on (namespace, job, sweep) sweeper_job_info{mode="on", kind!="erase"}
      unless on (namespace, job, sweep) sweeper_held{reason=~"paused|legal_hold"} == 1
      unless on (namespace, job, sweep) max_over_time(sweeper_held{reason="hours"}[1h]) == 1
      or max by (namespace, job, sweep) (ALERTS{alertname="SweeperBacklogOld"})
        and on (namespace, job) job:sweeper_state_up:unread
    for: 15m
    labels:
      severity: warning
    annotations:
      summary: '{{ $labels.sweep }} has work that has waited for over an hour.'
      runbook: docs/runbooks.md#sweeperbacklogold
      console: '{{ with printf "job:sweeper_console_info:last{namespace=%q, job=%q}" $labels.namespace $labels.job | query }}{{ first . | label "url" }}/jobs/{{ $labels.sweep }}{{ end }}'
  - alert: SweeperPassStalled
    expr: |-
      time() - max by (namespace, job, sweep) (sweeper_running_since_timestamp_seconds) > 1800
      and on (namespace, job, sweep) sweeper_progress_expected
      and on (namespace, job, sweep) (
        max by (namespace, job, sweep) (max_over_time(sweeper_progress_done[30m]))
        == min by (namespace, job, sweep) (min_over_time(sweeper_progress_done[30m]))
      )
      or max by (namespace, job, sweep) (ALERTS{alertname="SweeperPassStalled"})
        and on (namespace, job) job:sweeper_state_up:unread
    for: 5m
    labels:
      severity: warning
    annotations:
      summary: '{{ $labels.sweep }} has a pass that has made no progress for half an hour.'
      runbook: docs/runbooks.md#sweeperpassstalled
      console: '{{ with printf "job:sweeper_console_info:last{namespace=%q, job=%q}" $labels.namespace $labels.job | query }}{{ first . | label "url" }}/jobs/{{ $labels.sweep }}{{ end }}'
  - alert: SweeperHoursTooShort
    expr: |-
      max by (namespace, job, sweep) (sweeper_backlog_items)
      > max by (namespace, job, sweep) (max_over_time(sweeper_backlog_items[1h] offset 2d))
      and on (namespace, job, sweep) sweeper_held{reason="hours"} == 1
      and on (namespace, job, sweep) sweeper_job_info{mode="on"}
      unless on (namespace, job, sweep) sweeper_held{reason=~"paused|legal_hold"} == 1
      unless on (namespace, job, sweep) min_over_time(sweeper_backlog_items[2d]) == 0
      or max by (namespace, job, sweep) (ALERTS{alertname="SweeperHoursTooShort"})
        and on (namespace, job) job:sweeper_state_up:unread
    for: 15m
    labels:
      severity: warning
    annotations:
      summary: '{{ $labels.sweep }} does not keep up within its hours: its backlog has grown over two days.'
      runbook: docs/runbooks.md#sweeperhourstooshort
      console: '{{ with printf "job:sweeper_console_info:last{namespace=%q, job=%q}" $labels.namespace $labels.job | query }}{{ first . | label "url" }}/jobs/{{ $labels.sweep }}{{ end }}'
  - alert: SweeperUnitsFailing
    expr: |-
      time() - max by (namespace, job, sweep) (sweeper_failing_since_timestamp_seconds) > 3600
      and on (namespace, job, sweep) sweeper_job_info{mode="on"}
      unless on (namespace, job, sweep) sweeper_held{reason="paused"} == 1
      or max by (namespace, job, sweep) (ALERTS{alertname="SweeperUnitsFailing"})
        and on (namespace, job) job:sweeper_state_up:unread
    for: 15m
    labels:
      severity: warning
    annotations:
      summary: '{{ $labels.sweep }} has a unit that has been failing for over an hour.'
      runbook: docs/runbooks.md#sweeperunitsfailing
      console: '{{ with printf "job:sweeper_console_info:last{namespace=%q, job=%q}" $labels.namespace $labels.job | query }}{{ first . | label "url" }}/jobs/{{ $labels.sweep }}/failing{{ end }}'
  - alert: SweeperJobHeld
    expr: |-
      max by (namespace, job, sweep, reason) (sweeper_held{reason!~"off|paused|start_delay|legal_hold"})
      == 1
      unless on (namespace, job, sweep) sweeper_held{reason="hours"} == 1
      or max by (namespace, job, sweep, reason) (ALERTS{alertname="SweeperJobHeld"})
        and on (namespace, job) (job:sweeper_state_up:unread or time() - sweeper_config_loaded_timestamp_seconds < 120)
    for: 1h
    labels:
      severity: warning
    annotations:
      summary: '{{ $labels.sweep }} has been held by {{ $labels.reason }} for an hour.'
      runbook: docs/runbooks.md#sweeperjobheld
      console: '{{ with printf "job:sweeper_console_info:last{namespace=%q, job=%q}" $labels.namespace $labels.job | query }}{{ first . | label "url" }}/jobs/{{ $labels.sweep }}{{ end }}'
  - alert: SweeperLegalHoldStopsJob
    expr: |-
      max by (namespace, job, sweep) (sweeper_held{reason="legal_hold"}) == 1
      unless on (namespace, job, sweep) sweeper_held{reason="paused"} == 1
      or max by (namespace, job, sweep) (ALERTS{alertname="SweeperLegalHoldStopsJob"})
        and on (namespace, job) job:sweeper_state_up:unread
    for: 1h
    labels:
      severity: warning
    annotations:
      summary: A legal hold stops {{ $labels.sweep }} for every tenant, since it cannot tell whose data it has.
      runbook: docs/runbooks.md#sweeperlegalholdstopsjob
      console: '{{ with printf "job:sweeper_console_info:last{namespace=%q, job=%q}" $labels.namespace $labels.job | query }}{{ first . | label "url" }}/legal-holds{{ end }}'
  - alert: SweeperErasureWaiting
    expr: |-
      time() - max by (namespace, job, sweep) (sweeper_oldest_request_timestamp_seconds) > 86400
      and on (namespace, job, sweep) sweeper_job_info{kind="erase"}
      or max by (namespace, job, sweep) (ALERTS{alertname="SweeperErasureWaiting"})
        and on (namespace, job) job:sweeper_state_up:unread
    labels:
      severity: warning
    annotations:
      summary: '{{ $labels.sweep }} has a request for erasure that has waited for over a day.'
      runbook: docs/runbooks.md#sweepererasurewaiting
      console: '{{ with printf "job:sweeper_console_info:last{namespace=%q, job=%q}" $labels.namespace $labels.job | query }}{{ first . | label "url" }}/erasures{{ end }}'
  - alert: SweeperNewQuarantine
    expr: |-
      time() - max by (namespace, job, sweep) (sweeper_last_quarantined_timestamp_seconds) < 3600
      or max by (namespace, job, sweep) (ALERTS{alertname="SweeperNewQuarantine"})
        and on (namespace, job) job:sweeper_state_up:unread
    labels:
      severity: warning
    annotations:
      summary: '{{ $labels.sweep }} has refused an event in the last hour.'
      runbook: docs/runbooks.md#sweepernewquarantine
      console: '{{ with printf "job:sweeper_console_info:last{namespace=%q, job=%q}" $labels.namespace $labels.job | query }}{{ first . | label "url" }}/quarantine?job={{ $labels.sweep }}{{ end }}'
  - alert: SweeperPauseForgotten
    expr: |-
      time() - max by (namespace, job, sweep) (sweeper_paused_since_timestamp_seconds) > 86400
      or max by (namespace, job, sweep) (ALERTS{alertname="SweeperPauseForgotten"})
        and on (namespace, job) job:sweeper_state_up:unread
    labels:
      severity: warning
    annotations:
      summary: '{{ $labels.sweep }} has been under a pause with no end for over a day.'
      runbook: docs/runbooks.md#sweeperpauseforgotten
      console: '{{ with printf "job:sweeper_console_info:last{namespace=%q, job=%q}" $labels.namespace $labels.job | query }}{{ first . | label "url" }}/jobs/{{ $labels.sweep }}{{ end }}'
  - alert: SweeperIncidentOpen
    expr: |-
      max by (namespace, job, sweep, topic) (sweeper_open_incidents{topic!~"units|blocked"}) > 0
      or max by (namespace, job, sweep, topic) (ALERTS{alertname="SweeperIncidentOpen"})
        and on (namespace, job) job:sweeper_state_up:unread
    for: 15m
    labels:
      severity: warning
    annotations:
      summary: '{{ $labels.sweep }} has an open {{ $labels.topic }} incident.'
      runbook: docs/runbooks.md#sweeperincidentopen
      console: '{{ with printf "job:sweeper_console_info:last{namespace=%q, job=%q}" $labels.namespace $labels.job | query }}{{ first . | label "url" }}{{ if eq $labels.topic "verification" "restore" }}/jobs/{{ $labels.sweep }}/archive{{ else }}/incidents?job={{ $labels.sweep }}{{ end }}{{ end }}'
  - alert: SweeperChannelFailing
    expr: |-
      max by (namespace, job, channel) (sweeper_recent_notifications{status=~"failed|ambiguous"})
      > 0
      or max by (namespace, job, channel) (ALERTS{alertname="SweeperChannelFailing"})
        and on (namespace, job) job:sweeper_state_up:unread
    for: 15m
    labels:
      severity: warning
    annotations:
      summary: Notifications may not be reaching {{ $labels.channel }}.
      runbook: docs/runbooks.md#sweeperchannelfailing
      console: '{{ with printf "job:sweeper_console_info:last{namespace=%q, job=%q}" $labels.namespace $labels.job | query }}{{ first . | label "url" }}/incidents{{ end }}'
  - alert: SweeperApprovalWaiting
    expr: |-
      max by (namespace, job, sweep) (sweeper_open_approvals) > 0
      or max by (namespace, job, sweep) (ALERTS{alertname="SweeperApprovalWaiting"})
        and on (namespace, job) job:sweeper_state_up:unread
    for: 1h
    labels:
      severity: warning
    annotations:
      summary: '{{ $labels.sweep }} has had a deletion waiting for approval for an hour.'
      runbook: docs/runbooks.md#sweeperapprovalwaiting
      console: '{{ with printf "job:sweeper_console_info:last{namespace=%q, job=%q}" $labels.namespace $labels.job | query }}{{ first . | label "url" }}/approvals?job={{ $labels.sweep }}{{ end }}'
  - alert: SweeperEventsStale
    expr: |-
      max by (namespace, job, sweep) (sweeper_report_level{field="freshness.stale"}) > 0
      or max by (namespace, job, sweep) (ALERTS{alertname="SweeperEventsStale"})
        and on (namespace, job) job:sweeper_state_up:unread
    for: 15m
    labels:
      severity: warning
    annotations:
      summary: '{{ $labels.sweep }} finds that expected events have stopped arriving.'
      runbook: docs/runbooks.md#sweepereventsstale
      console: '{{ with printf "job:sweeper_console_info:last{namespace=%q, job=%q}" $labels.namespace $labels.job | query }}{{ first . | label "url" }}/jobs/{{ $labels.sweep }}{{ end }}'
