{{- $metrics := .Values.metrics }}
{{- if $metrics.serviceMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "shunter.fullname" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- merge (include "shunter.labels" . | fromYaml) $metrics.serviceMonitor.labels | toYaml | nindent 4 }}
spec:
  selector:
    matchLabels:
      {{- include "shunter.selectorLabels" . | nindent 6 }}
      app.kubernetes.io/component: metrics
  endpoints:
    - {port: metrics, interval: {{ $metrics.serviceMonitor.interval }}}
{{- end }}
{{- if $metrics.alerts.enabled }}
{{- $rules := .Files.Get "files/alerts.yaml" | fromYaml }}
{{- range $rules.groups }}
{{- range .rules }}
{{- $_ := set . "expr" (replace "SELECTOR" (include "shunter.metricsSelector" $) .expr) }}
{{- $_ := set .labels "namespace" $.Release.Namespace }}
{{- end }}
{{- end }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "shunter.fullname" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- merge (include "shunter.labels" . | fromYaml) $metrics.alerts.labels | toYaml | nindent 4 }}
spec: {{- toYaml $rules | nindent 2 }}
{{- end }}
{{- if $metrics.dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "shunter.fullname" . }}-dashboard
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- merge (include "shunter.labels" . | fromYaml) $metrics.dashboard.labels | toYaml | nindent 4 }}
data:
  {{- $operator := dict "root" . "file" "panels.yaml" "uid" "shunter" "title" "Shunter" "from" "now-6h" }}
  {{ include "shunter.globalName" . }}.json: | {{- include "shunter.dashboard" $operator | nindent 4 }}
  {{- $jobs := dict "root" . "file" "job-panels.yaml" "uid" "shunter-jobs" "title" "Shunter jobs" "from" "now-24h" }}
  {{ include "shunter.globalName" . }}.jobs.json: | {{- include "shunter.dashboard" $jobs | nindent 4 }}
{{- end }}
