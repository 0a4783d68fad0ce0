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
