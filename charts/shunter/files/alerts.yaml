# The chart replaces SELECTOR with matchers for the release's pods. docs/monitoring.md says what to do about each alert.
groups:
  - name: shunter
    rules:
      - alert: ShunterNoLeader
        expr: (sum(shunter_leader{SELECTOR}) or vector(0)) == 0
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: No Shunter replica leads, so no job is started, restarted or finished.
      - alert: ShunterKindOff
        expr: max by (kind) (shunter_kind_enabled{SELECTOR}) == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Shunter runs no {{ $labels.kind }}, because its CRD is missing or is not Shunter's, or a list that it needs keeps failing. Its log says which.
      - alert: ShunterSyncsFailing
        expr: >-
          sum by (kind) (rate(shunter_sync_errors_total{SELECTOR}[10m]))
          / sum by (kind) (rate(shunter_sync_duration_seconds_count{SELECTOR}[10m])) > 0.2
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: More than 20% of {{ $labels.kind }} syncs fail.
      - alert: ShunterQueueSlow
        expr: >-
          histogram_quantile(0.9, sum by (le) (rate(workqueue_queue_duration_seconds_bucket{SELECTOR}[10m]))) > 5
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: One job in ten waits more than 5 s for a worker.
      - alert: ShunterApiErrors
        expr: >-
          sum(rate(shunter_api_requests_total{SELECTOR, code=~"0|401|429|5.."}[5m]))
          / sum(rate(shunter_api_requests_total{SELECTOR}[5m])) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: More than 10% of Shunter's API requests fail or get no answer.
      - alert: ShunterThrottled
        expr: sum by (source) (rate(shunter_api_throttled_seconds_total{SELECTOR}[5m])) > 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The {{ $labels.source }} rate limit keeps Shunter's requests waiting.
      - alert: ShunterWatchesRestarting
        # The API server closes every watch after some minutes, which is no fault.
        expr: sum by (resource) (increase(shunter_watch_restarts_total{SELECTOR, reason!="closed"}[10m])) > 10
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The watch on {{ $labels.resource }} breaks more than once a minute, so Shunter's view may be stale.
  # Only the leader serves these series. Each rule looks back a few minutes, so that a change of leader resolves no alert.
  - name: shunter-jobs
    rules:
      - alert: ShunterGpusIdle
        expr: max by (job_namespace) (max_over_time(shunter_gpus_longest_idle_seconds{SELECTOR}[3m])) > 1800
        labels: {severity: warning}
        annotations:
          summary: A job in {{ $labels.job_namespace }} has held GPUs for {{ $value | humanizeDuration }} without training.
      - alert: ShunterJobCrashLooping
        expr: max by (job_namespace) (max_over_time(shunter_jobs_crash_looping{SELECTOR}[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A job in {{ $labels.job_namespace }} keeps crashing or hanging, with next to no training in between.
      - alert: ShunterGangPartlyPlaced
        expr: max by (job_namespace) (max_over_time(shunter_jobs_partly_placed{SELECTOR}[3m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A job in {{ $labels.job_namespace }} holds nodes with some of its pods, and finds no room for the rest.
      - alert: ShunterBadNode
        # This counts the scrapes that showed new faults, since one loss of a node is a fault in every job that was on it.
        expr: >-
          sum by (job_node) (
          changes(shunter_node_faults_total{SELECTOR, job_node!="_other"}[6h])
          - resets(shunter_node_faults_total{SELECTOR, job_node!="_other"}[6h])
          ) >= 3
        labels: {severity: warning}
        annotations:
          summary: Node {{ $labels.job_node }} has failed under jobs {{ $value }} times in six hours.
