{{/* The arguments of `shunter`, as a YAML list. */}}
{{- define "shunter.arguments" -}}
{{- $operator := .Values.operator }}
{{- $kinds := list }}
{{- range $kind, $enabled := .Values.kinds }}
{{- if $enabled }}{{ $kinds = append $kinds $kind }}{{ end }}
{{- end }}
{{- $flags := dict
  "enable-scheme" (join "," $kinds)
  "namespace" (join "," .Values.watchNamespaces)
  "metrics-bind-address" ":8080"
  "health-probe-bind-address" ":8081"
  "leader-elect" true
  "leader-election-id" (include "shunter.lease" .)
  "leader-election-lease-duration" .Values.leaderElection.leaseDuration
  "leader-election-renew-deadline" .Values.leaderElection.renewDeadline
  "leader-election-retry-period" .Values.leaderElection.retryPeriod
  "gang-scheduler-name" $operator.gangScheduler
  "worker-services" $operator.workerServices
  "sidecar-containers" (join "," $operator.sidecarContainers)
  "max-replicas" (int $operator.maxReplicas)
  "stop-failed-pods" $operator.stopFailedPods
  "force-delete-after" $operator.forceDeleteAfter
  "failure-log" $operator.failureLog
  "pytorch-init-container-image" (ternary $operator.pytorchInitContainerImage "" $operator.pytorchInitContainer)
  "mpi-kubectl-delivery-image" $operator.mpiKubectlDeliveryImage
  "controller-threads" (int $operator.workers)
  "kube-api-qps" (int $operator.apiQps)
  "kube-api-burst" (int $operator.apiBurst)
  "log-level" $operator.logLevel
  "log-format" $operator.logFormat
}}
{{- if .Values.statusServer.enabled }}
{{- $_ := merge $flags (dict
  "status-server-bind-address" ":10443"
  "status-server-service" (include "shunter.statusService" .)
  "status-server-secret" (include "shunter.statusSecret" .)
  "status-server-secret-external" .Values.statusServer.externalSecret
) }}
{{- end -}}
- run
{{- range $flag, $value := $flags }}
{{- if $value }}
- {{ printf "--%s=%v" $flag $value | quote }}
{{- end }}
{{- end }}
- "--status-server={{ .Values.statusServer.enabled }}"
{{- if not $operator.pytorchInitContainer }}
- "--pytorch-init-container-image="
{{- end }}
{{- range $name, $value := .Values.jobDefaults }}
{{- /* Helm would print a large number as a float, and the kubelet would expand a pattern's dollar signs. */}}
{{- $text := ternary (int64 $value) $value (kindIs "float64" $value) | toString | replace "$" "$$" }}
- {{ printf "--job-default=%s=%s" $name $text | quote }}
{{- end }}
{{- range .Values.extraArgs }}
- {{ quote . }}
{{- end }}
{{- end }}
