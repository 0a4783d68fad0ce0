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
{{- range (first $rules.groups).rules }}
{{- $_ := set . "expr" (replace "SELECTOR" (include "shunter.metricsSelector" $) .expr) }}
{{- $_ := set .labels "namespace" $.Release.Namespace }}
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
  {{ include "shunter.globalName" . }}.json: | {{- include "shunter.dashboard" . | nindent 4 }}
{{- end }}
