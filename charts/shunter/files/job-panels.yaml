# The panels of the jobs' dashboard. The chart replaces SELECTOR with matchers for the release's pods.
# A panel with `bars` shows one figure for the whole time range that the viewer has chosen, which is Grafana's $__range.
- title: GPUs held, by bucket
  query: sum by (bucket) (shunter_gpus_held{SELECTOR})
  legend: "{{bucket}}"
  unit: short
  stacked: true
- title: GPUs held but not training
  query: sum by (job_namespace) (shunter_gpus_held{SELECTOR, bucket!="training"})
  legend: "{{job_namespace}}"
  unit: short
  stacked: true
- title: Goodput over the last hour
  query: >-
    sum by (job_namespace) (increase(shunter_gpu_seconds_total{SELECTOR, bucket="training"}[1h]))
    / (sum by (job_namespace) (increase(shunter_gpu_seconds_total{SELECTOR}[1h])) > 0)
  legend: "{{job_namespace}}"
  unit: percentunit
- title: GPU-hours by namespace
  query: sort_desc(topk(20, sum by (job_namespace) (increase(shunter_gpu_seconds_total{SELECTOR}[$__range])))) / 3600
  legend: "{{job_namespace}}"
  unit: short
  bars: true
- title: GPU-hours lost, by namespace
  query: >-
    sort_desc(topk(20, sum by (job_namespace)
    (increase(shunter_gpu_seconds_total{SELECTOR, bucket!="training"}[$__range])))) / 3600
  legend: "{{job_namespace}}"
  unit: short
  bars: true
- title: GPU-hours lost, by bucket
  query: sort_desc(sum by (bucket) (increase(shunter_gpu_seconds_total{SELECTOR, bucket!="training"}[$__range]))) / 3600
  legend: "{{bucket}}"
  unit: short
  bars: true
- title: Longest that a job has held idle GPUs
  query: max by (job_namespace) (shunter_gpus_longest_idle_seconds{SELECTOR})
  legend: "{{job_namespace}}"
  unit: s
- title: Jobs in a crash loop
  query: sum by (job_namespace) (shunter_jobs_crash_looping{SELECTOR})
  legend: "{{job_namespace}}"
  unit: short
- title: Partly placed jobs
  query: sum by (job_namespace) (shunter_jobs_partly_placed{SELECTOR})
  legend: "{{job_namespace}}"
  unit: short
- title: Incidents in the last hour
  query: sum by (cause) (increase(shunter_incidents_total{SELECTOR}[1h]))
  legend: "{{cause}}"
  unit: short
  stacked: true
- title: Incidents by namespace
  query: sort_desc(topk(20, round(sum by (job_namespace) (increase(shunter_incidents_total{SELECTOR}[$__range])))))
  legend: "{{job_namespace}}"
  unit: short
  bars: true
- title: Faults by node
  query: sort_desc(topk(20, round(sum by (job_node) (increase(shunter_node_faults_total{SELECTOR}[$__range])))))
  legend: "{{job_node}}"
  unit: short
  bars: true
