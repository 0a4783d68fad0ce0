# docs/reference.md describes each value.

image:
  # Required: where you pushed the image that the Dockerfile builds.
  repository: ""
  tag: ""
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []
fullnameOverride: ""

# A kind that is off gets no CRD, no rights and no watch.
kinds:
  pytorchjob: true
  tfjob: true
  xgboostjob: true
  paddlejob: true
  jaxjob: true
  mpijob: true
  trainjob: true

# Empty means all namespaces.
watchNamespaces: []

crds:
  install: true
  # Plurals of the CRDs that something else installs, such as [clustertrainingruntimes].
  skip: []
  # Whether MPIJob is also served as v2beta1. With null it is at a first install, and an upgrade changes nothing.
  mpijobV2beta1: null
  # A first install is refused where the TrainJob CRD would crash Kueue. With true, it goes ahead.
  allowKueueWithoutJobSet: false

rbac:
  create: true
  clusterScoped: true
  aggregatedRoles: true
  # Without it, the annotations of a namespace give its jobs no defaults.
  readNamespaces: true
  # A Role in kube-node-lease. Without it, node-timeout forces no pod off a dead node.
  readNodeLeases: true
serviceAccount:
  create: true
  name: ""
  annotations: {}

# An empty value leaves the choice to the operator.
operator:
  gangScheduler: ""
  workerServices: false
  sidecarContainers: []
  maxReplicas: null
  stopFailedPods: false
  forceDeleteAfter: ""
  failureLog: fetch
  pytorchInitContainer: true
  pytorchInitContainerImage: ""
  mpiKubectlDeliveryImage: ""
  workers: null
  apiQps: null
  apiBurst: null
  logLevel: info
  logFormat: json

# The settings that every new job inherits, without their shunter.dev/ prefix, such as {profile: resilient}.
jobDefaults: {}

leaderElection:
  id: ""
  leaseDuration: 15s
  renewDeadline: 10s
  retryPeriod: 2s

statusServer:
  enabled: true
  serviceName: ""
  secretName: ""
  externalSecret: false

# The ConfigMap that the kubeflow SDK reads.
publicConfigMap:
  create: true

metrics:
  scrapeAnnotations: true
  selector: ""
  serviceMonitor:
    enabled: false
    interval: 30s
    labels: {}
  alerts:
    enabled: false
    labels: {}
  dashboard:
    enabled: false
    labels:
      grafana_dashboard: "1"

replicas: 2
podDisruptionBudget:
  enabled: true
# No CPU limit: a throttled leader renews its Lease late.
resources:
  requests:
    cpu: 100m
    memory: 256Mi
  limits:
    memory: 1Gi
podSecurityContext:
  runAsNonRoot: true
  seccompProfile:
    type: RuntimeDefault
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]
podLabels: {}
podAnnotations: {}
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}
topologySpreadConstraints: []
extraArgs: []
extraEnv: []
extraVolumes: []
extraVolumeMounts: []
