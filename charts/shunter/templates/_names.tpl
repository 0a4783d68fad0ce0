{{/* 45 characters leave room for suffixes, and keep the name whole in the names of pods. */}}
{{- define "shunter.fullname" -}}
{{- $name := ternary .Release.Name (printf "%s-shunter" .Release.Name) (contains "shunter" .Release.Name) -}}
{{- .Values.fullnameOverride | default $name | trunc 45 | trimSuffix "-" -}}
{{- end }}

{{/* For objects outside the release's namespace, where another release may have the same name. */}}
{{- define "shunter.globalName" -}}
{{ include "shunter.fullname" . }}-{{ .Release.Namespace }}
{{- end }}

{{- define "shunter.serviceAccount" -}}
{{ .Values.serviceAccount.name | default (include "shunter.fullname" .) }}
{{- end }}

{{- define "shunter.lease" -}}
{{ .Values.leaderElection.id | default (include "shunter.fullname" .) }}
{{- end }}

{{- define "shunter.statusService" -}}
{{ .Values.statusServer.serviceName | default (printf "%s-status" (include "shunter.fullname" .)) }}
{{- end }}

{{- define "shunter.statusSecret" -}}
{{ .Values.statusServer.secretName | default (printf "%s-status-tls" (include "shunter.fullname" .)) }}
{{- end }}

{{- define "shunter.image" -}}
{{- $image := .Values.image -}}
{{ required "set image.repository to where you pushed the image" $image.repository }}
{{- if $image.digest }}@{{ $image.digest }}{{ else }}:{{ $image.tag | default .Chart.AppVersion }}{{ end }}
{{- end }}

{{- define "shunter.selectorLabels" -}}
app.kubernetes.io/name: shunter
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "shunter.labels" -}}
{{ include "shunter.selectorLabels" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ .Chart.Name }}-{{ .Chart.Version | replace "+" "_" }}
{{- end }}

{{/* The plurals of the enabled kubeflow.org/v1 kinds, as a JSON list. */}}
{{- define "shunter.v1Plurals" -}}
{{- $plurals := list -}}
{{- range $kind, $enabled := omit .Values.kinds "trainjob" -}}
{{- if $enabled }}{{ $plurals = append $plurals (printf "%ss" $kind) }}{{ end -}}
{{- end -}}
{{ toJson $plurals }}
{{- end }}

{{/*
Not empty if MPIJob is served as v2beta1. Kueue then sees v1 MPIJobs too, and stops those that name a queue, so an
upgrade does not switch it on. This also asks the cluster, since Argo CD renders each sync as an install.
*/}}
{{- define "shunter.mpijobV2beta1" -}}
{{- $served := .Capabilities.APIVersions -}}
{{- $isNew := and .Release.IsInstall (not ($served.Has "kubeflow.org/v1/MPIJob")) -}}
{{- $byDefault := or $isNew ($served.Has "kubeflow.org/v2beta1/MPIJob") -}}
{{- $value := .Values.crds.mpijobV2beta1 -}}
{{- if and .Values.kinds.mpijob (ternary (eq (toString $value) "true") $byDefault (kindIs "bool" $value)) }}true{{ end -}}
{{- end }}

{{/* PromQL matchers for this release's pods. Other programs export workqueue_* and process_* too. */}}
{{- define "shunter.metricsSelector" -}}
{{- $ownPods := printf `namespace="%s", pod=~"%s-[^-]+-[^-]+"` .Release.Namespace (include "shunter.fullname" .) -}}
{{ .Values.metrics.selector | default $ownPods }}
{{- end }}
