# One sample a minute, in promtool's notation, from one of the release's pods. The alert is read at minute 30.
# `fires` holds the labels that it must have; without it, it must be quiet.
- {alert: ShunterNoLeader, name: only a standby, series: {"shunter_leader{}": 0+0x30}, fires: "{}"}
- {alert: ShunterNoLeader, name: the pods are gone, series: {"shunter_leader{}": 1x10}, fires: "{}"}
- {alert: ShunterNoLeader, name: another release leads, pod: of-another, series: {"shunter_leader{}": 1x30}, fires: "{}"}
- {alert: ShunterNoLeader, name: a hand-over, series: {"shunter_leader{}": 1x28 0 0}}

- {alert: ShunterKindOff, name: no CRD, series: {'shunter_kind_enabled{kind="TFJob"}': 0+0x30}, fires: '{kind="TFJob"}'}
- {alert: ShunterKindOff, name: the CRD came late, series: {'shunter_kind_enabled{kind="TFJob"}': 0x20 1x9}}

- alert: ShunterSyncsFailing
  name: half fail
  series:
    shunter_sync_errors_total{kind="TFJob"}: 0+50x30
    shunter_sync_duration_seconds_count{kind="TFJob"}: 0+100x30
  fires: '{kind="TFJob"}'
- alert: ShunterSyncsFailing
  name: a few fail
  series:
    shunter_sync_errors_total{kind="TFJob"}: 0+5x30
    shunter_sync_duration_seconds_count{kind="TFJob"}: 0+100x30

- alert: ShunterQueueSlow
  name: half wait long
  series:
    workqueue_queue_duration_seconds_bucket{le="1"}: 0+50x30
    workqueue_queue_duration_seconds_bucket{le="10"}: 0+100x30
    workqueue_queue_duration_seconds_bucket{le="+Inf"}: 0+100x30
  fires: "{}"
- alert: ShunterQueueSlow
  name: a few wait long
  series:
    workqueue_queue_duration_seconds_bucket{le="1"}: 0+95x30
    workqueue_queue_duration_seconds_bucket{le="10"}: 0+100x30
    workqueue_queue_duration_seconds_bucket{le="+Inf"}: 0+100x30

- alert: ShunterApiErrors
  name: no answers
  series:
    shunter_api_requests_total{code="0"}: 0+20x30
    shunter_api_requests_total{code="200"}: 0+80x30
  fires: "{}"
- alert: ShunterApiErrors
  name: conflicts and exhausted quotas are ordinary
  series:
    shunter_api_requests_total{code="403"}: 0+40x30
    shunter_api_requests_total{code="409"}: 0+40x30
    shunter_api_requests_total{code="500"}: 0+1x30

- alert: ShunterThrottled
  name: always waiting
  series: {'shunter_api_throttled_seconds_total{source="client"}': 0+300x30}
  fires: '{source="client"}'
- alert: ShunterThrottled
  name: one large job
  series: {'shunter_api_throttled_seconds_total{source="client"}': 0x26 3000x3}

- alert: ShunterWatchesRestarting
  name: a flapping connection
  series: {'shunter_watch_restarts_total{resource="pods", reason="disconnected"}': 0+3x30}
  fires: '{resource="pods"}'
- alert: ShunterWatchesRestarting
  name: routine closes
  series: {'shunter_watch_restarts_total{resource="pods", reason="closed"}': 0+3x30}

# A series that names its `pod` comes from another of the release's pods, which has taken over as the leader.
- alert: ShunterGpusIdle
  name: a job has stalled
  series:
    shunter_gpus_longest_idle_seconds{job_namespace="a"}: 300+60x30
    shunter_gpus_longest_idle_seconds{job_namespace="b"}: 0x30
  fires: '{job_namespace="a"}'
- alert: ShunterGpusIdle
  name: nobody leads for a moment
  series: {'shunter_gpus_longest_idle_seconds{job_namespace="a"}': 300+60x28 stale}
  fires: '{job_namespace="a"}'
- alert: ShunterGpusIdle
  name: some job is always starting
  series: {'shunter_gpus_longest_idle_seconds{job_namespace="a"}': 60+60x9 60+60x9 60+60x10}
- alert: ShunterGpusIdle
  name: it trains again
  series: {'shunter_gpus_longest_idle_seconds{job_namespace="a"}': 1800+60x20 0x9}

- alert: ShunterJobCrashLooping
  name: it runs for a moment between crashes
  series: {'shunter_jobs_crash_looping{job_namespace="a"}': 0x9 1x4 0 0 1x4 0 0 1x4 0 0}
  fires: '{job_namespace="a"}'
- alert: ShunterJobCrashLooping
  name: it recovers
  series: {'shunter_jobs_crash_looping{job_namespace="a"}': 0x19 1x4 0x5}

- alert: ShunterGangPartlyPlaced
  name: it waits through a change of leader
  series:
    shunter_jobs_partly_placed{job_namespace="a"}: 1x20 stale
    shunter_jobs_partly_placed{job_namespace="a", pod="shunter-abc-y"}: _x22 1x8
  fires: '{job_namespace="a"}'
- alert: ShunterGangPartlyPlaced
  name: the autoscaler adds a node
  series: {'shunter_jobs_partly_placed{job_namespace="a"}': 0x19 1x8 0 0}

- alert: ShunterBadNode
  name: three faults under two leaders
  series:
    shunter_node_faults_total{job_node="gpu-7"}: 0 1x5 2x5 stale
    shunter_node_faults_total{job_node="gpu-7", pod="shunter-abc-y"}: _x20 0 1x9
    shunter_node_faults_total{job_node="gpu-8"}: 0 1x29
  fires: '{job_node="gpu-7"}'
- alert: ShunterBadNode
  name: one loss hits four jobs
  series: {'shunter_node_faults_total{job_node="gpu-7"}': 0 4x29}
- alert: ShunterBadNode
  name: two faults, with the operator restarted between them
  series: {'shunter_node_faults_total{job_node="gpu-7"}': 0 1x9 0 1x18}
- alert: ShunterBadNode
  name: the nodes beyond the limit are not one node
  series: {'shunter_node_faults_total{job_node="_other"}': 0+1x30}
