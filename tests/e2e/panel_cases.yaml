# Twenty minutes of one namespace, a sample a minute, with a change of leader halfway. Each leader counts 6 GPU-hours of
# training and 2 of restarting, and one crash.
series:
  shunter_gpu_seconds_total{job_namespace="a", bucket="training"}: 0 0+3600x6 21600 21600
  shunter_gpu_seconds_total{job_namespace="a", bucket="restarting"}: 0 0+1200x6 7200 7200
  shunter_incidents_total{job_namespace="a", cause="crash"}: 0x4 1x4
  shunter_node_faults_total{job_node="gpu-7"}: 0x4 1x4
  shunter_gpus_held{job_namespace="a", bucket="training"}: 60x9
  shunter_gpus_held{job_namespace="a", bucket="restarting"}: 20x9
  shunter_gpus_longest_idle_seconds{job_namespace="a"}: 90x9
  shunter_jobs_crash_looping{job_namespace="a"}: 1x9
  shunter_jobs_partly_placed{job_namespace="a"}: 2x9
# What each panel of the jobs' dashboard shows at the end, to within the 6% that `increase` extrapolates over so few samples.
panels:
  GPUs held, by bucket: {'{bucket="training"}': 60, '{bucket="restarting"}': 20}
  GPUs held but not training: {'{job_namespace="a"}': 20}
  Goodput over the last hour: {'{job_namespace="a"}': 0.75}
  GPU-hours by namespace: {'{job_namespace="a"}': 16}
  GPU-hours lost, by namespace: {'{job_namespace="a"}': 4}
  GPU-hours lost, by bucket: {'{bucket="restarting"}': 4}
  Longest that a job has held idle GPUs: {'{job_namespace="a"}': 90}
  Jobs in a crash loop: {'{job_namespace="a"}': 1}
  Partly placed jobs: {'{job_namespace="a"}': 2}
  Incidents in the last hour: {'{cause="crash"}': 2}
  Incidents by namespace: {'{job_namespace="a"}': 2}
  Faults by node: {'{job_node="gpu-7"}': 2}
