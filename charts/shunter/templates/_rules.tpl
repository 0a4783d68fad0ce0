{{/* What the operator may do wherever it watches jobs. */}}
{{- define "shunter.jobRules" -}}
{{- $kinds := .Values.kinds }}
{{- $gangScheduler := lower .Values.operator.gangScheduler }}
{{- $manage := "[get, list, watch, create, patch, delete]" -}}
- {apiGroups: [""], resources: [pods, services], verbs: {{ $manage }}}
- {apiGroups: [""], resources: [events], verbs: [list, create, patch]}
{{- if eq .Values.operator.failureLog "fetch" }}
- {apiGroups: [""], resources: [pods/log], verbs: [get]}
{{- end }}
{{- range include "shunter.v1Plurals" . | fromJsonArray }}
- {apiGroups: [kubeflow.org], resources: [{{ . }}], verbs: [get, list, watch, delete]}
- {apiGroups: [kubeflow.org], resources: [{{ . }}/status], verbs: [update, patch]}
- {apiGroups: [kubeflow.org], resources: [{{ . }}/finalizers], verbs: [update]}
{{- end }}
{{- if $kinds.pytorchjob }}
- {apiGroups: [autoscaling], resources: [horizontalpodautoscalers], verbs: {{ $manage }}}
{{- end }}
{{- if $kinds.mpijob }}
- {apiGroups: [""], resources: [serviceaccounts], verbs: {{ $manage }}}
- {apiGroups: [rbac.authorization.k8s.io], resources: [roles, rolebindings], verbs: {{ $manage }}}
{{- /* The operator never execs, but it can grant a launcher only what it holds. */}}
- {apiGroups: [""], resources: [pods/exec], verbs: [create]}
{{- end }}
{{- if include "shunter.mpijobV2beta1" . }}
{{- /* To take a job over from MPI Operator, we delete its launcher's batch Job and keep the pod. */}}
- {apiGroups: [batch], resources: [jobs], verbs: [get, delete]}
{{- end }}
{{- if or $kinds.trainjob (include "shunter.mpijobV2beta1" .) }}
- {apiGroups: [""], resources: [secrets], verbs: {{ $manage }}}
{{- end }}
{{- if $kinds.trainjob }}
- {apiGroups: [trainer.kubeflow.org], resources: [trainjobs], verbs: [get, list, watch]}
- {apiGroups: [trainer.kubeflow.org], resources: [trainjobs/status], verbs: [update, patch]}
- {apiGroups: [trainer.kubeflow.org], resources: [trainjobs/finalizers], verbs: [update]}
- {apiGroups: [trainer.kubeflow.org], resources: [trainingruntimes], verbs: [get, list, watch, patch]}
{{- /* A TrainJob that owns a JobSet is Kubeflow Trainer's, and is left alone. */}}
- {apiGroups: [jobset.x-k8s.io], resources: [jobsets], verbs: [get, list, watch]}
- {apiGroups: [""], resources: [persistentvolumeclaims], verbs: {{ $manage }}}
{{- end }}
{{- if or $kinds.mpijob $kinds.trainjob .Values.statusServer.enabled }}
- {apiGroups: [""], resources: [configmaps], verbs: {{ $manage }}}
{{- end }}
{{- if or $kinds.trainjob (eq $gangScheduler "volcano") }}
- {apiGroups: [scheduling.volcano.sh], resources: [podgroups], verbs: {{ $manage }}}
{{- end }}
{{- if or $kinds.trainjob (has $gangScheduler (list "kai" "kai-scheduler")) }}
- {apiGroups: [scheduling.run.ai], resources: [podgroups], verbs: {{ $manage }}}
{{- end }}
{{- if or $kinds.trainjob (not (has $gangScheduler (list "" "volcano" "kai" "kai-scheduler"))) }}
- {apiGroups: [scheduling.x-k8s.io], resources: [podgroups], verbs: {{ $manage }}}
{{- end }}
{{- end }}

{{/* What it may do with objects that have no namespace. May be empty. */}}
{{- define "shunter.clusterRules" -}}
{{- if .Values.kinds.trainjob }}
- {apiGroups: [trainer.kubeflow.org], resources: [clustertrainingruntimes], verbs: [get, list, watch, patch]}
{{- end }}
{{- if or .Values.kinds.trainjob .Values.operator.gangScheduler }}
- {apiGroups: [scheduling.k8s.io], resources: [priorityclasses], verbs: [get, list, watch]}
{{- end }}
{{- if .Values.rbac.readNamespaces }}
- {apiGroups: [""], resources: [namespaces], verbs: [get, list, watch]}
{{- end }}
{{- if .Values.operator.forceDeleteAfter }}
- {apiGroups: [""], resources: [nodes], verbs: [get]}
{{- end }}
{{- if .Values.statusServer.enabled }}
- {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
{{- end }}
{{- end }}

{{/* What it may do in its own namespace. RBAC cannot limit `create` by name. */}}
{{- define "shunter.ownRules" -}}
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
- {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [{{ include "shunter.lease" . | quote }}], verbs: [get, update]}
{{- if .Values.statusServer.enabled }}
{{- $secret := include "shunter.statusSecret" . | quote }}
- {apiGroups: [""], resources: [secrets], resourceNames: [{{ $secret }}], verbs: [get]}
{{- if not .Values.statusServer.externalSecret }}
- {apiGroups: [""], resources: [secrets], resourceNames: [{{ $secret }}], verbs: [update]}
- {apiGroups: [""], resources: [secrets], verbs: [create]}
{{- end }}
{{- end }}
{{- end }}

{{/* A role and its binding. Takes root, name, rules, namespace (none for a ClusterRole) and subject (the operator if none). */}}
{{- define "shunter.grant" -}}
{{- $kind := ternary "ClusterRole" "Role" (empty .namespace) }}
{{- $metadata := dict "name" .name "labels" (include "shunter.labels" .root | fromYaml) }}
{{- with .namespace }}{{ $_ := set $metadata "namespace" . }}{{ end }}
{{- $operator := dict "kind" "ServiceAccount" "name" (include "shunter.serviceAccount" .root) "namespace" .root.Release.Namespace }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata: {{- toYaml $metadata | nindent 2 }}
rules: {{- trim .rules | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata: {{- toYaml $metadata | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ quote .name }}}
subjects: {{- list (.subject | default $operator) | toYaml | nindent 2 }}
{{- end }}
