# The panels of the operator's dashboard. The chart replaces SELECTOR with matchers for the release's pods.
- title: Jobs by state
  query: sum by (state) (shunter_jobs{SELECTOR})
  legend: "{{state}}"
  unit: short
- title: Unfinished jobs by kind
  query: sum by (kind) (shunter_jobs{SELECTOR, state!~"succeeded|failed"})
  legend: "{{kind}}"
  unit: short
- title: Restarts in the last hour
  query: sum by (cause) (increase(shunter_restarts_total{SELECTOR}[1h]))
  legend: "{{cause}}"
  unit: short
- title: Submission to pods created, p90
  query: histogram_quantile(0.9, sum by (kind, le) (rate(shunter_job_pods_created_seconds_bucket{SELECTOR}[30m])))
  legend: "{{kind}}"
  unit: s
- title: Submission to running, p90
  query: histogram_quantile(0.9, sum by (kind, le) (rate(shunter_job_running_seconds_bucket{SELECTOR}[30m])))
  legend: "{{kind}}"
  unit: s
- title: Leader
  query: max by (pod) (shunter_leader{SELECTOR})
  legend: "{{pod}}"
  unit: short
- title: Queue depth
  query: sum by (name) (workqueue_depth{SELECTOR})
  legend: "{{name}}"
  unit: short
- title: Wait in the queue, p99
  query: histogram_quantile(0.99, sum by (name, le) (rate(workqueue_queue_duration_seconds_bucket{SELECTOR}[5m])))
  legend: "{{name}}"
  unit: s
- title: Sync duration, p99
  query: histogram_quantile(0.99, sum by (kind, le) (rate(shunter_sync_duration_seconds_bucket{SELECTOR}[5m])))
  legend: "{{kind}}"
  unit: s
- title: Failed syncs
  query: sum by (kind) (rate(shunter_sync_errors_total{SELECTOR}[5m]))
  legend: "{{kind}}"
  unit: ops
- title: API requests by status code
  query: sum by (code) (rate(shunter_api_requests_total{SELECTOR}[5m]))
  legend: "{{code}}"
  unit: reqps
- title: API latency, p99
  query: histogram_quantile(0.99, sum by (method, le) (rate(shunter_api_request_duration_seconds_bucket{SELECTOR}[5m])))
  legend: "{{method}}"
  unit: s
- title: Requests held by rate limits
  query: sum by (source) (rate(shunter_api_throttled_seconds_total{SELECTOR}[5m]))
  legend: "{{source}}"
  unit: short
- title: Watch restarts
  query: sum by (reason) (rate(shunter_watch_restarts_total{SELECTOR}[5m]))
  legend: "{{reason}}"
  unit: ops
- title: CPU cores
  query: sum by (pod) (rate(process_cpu_seconds_total{SELECTOR}[5m]))
  legend: "{{pod}}"
  unit: short
- title: Memory
  query: max by (pod) (process_resident_memory_bytes{SELECTOR})
  legend: "{{pod}}"
  unit: bytes
