{{/* Roles for people, under Kubeflow's names. They flow into Kubernetes' and Kubeflow's admin, edit and view roles. */}}
{{- if and .Values.rbac.create .Values.rbac.clusterScoped .Values.rbac.aggregatedRoles }}
{{- $families := dict }}
{{- with include "shunter.v1Plurals" . | fromJsonArray }}
{{- $_ := set $families "kubeflow-training" (dict "group" "kubeflow.org" "plurals" .) }}
{{- end }}
{{- if .Values.kinds.trainjob }}
{{- $_ := set $families "kubeflow-trainer" (dict "group" "trainer.kubeflow.org" "plurals" (list "trainjobs" "trainingruntimes")) }}
{{- end }}

{{- range $name, $family := $families }}
{{- range $level := list "admin" "edit" "view" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}-{{ $level }}
  labels:
    {{- include "shunter.labels" $ | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-{{ $level }}: "true"
    rbac.authorization.kubeflow.org/aggregate-to-kubeflow-{{ $level }}: "true"
    {{- if eq $level "edit" }}
    rbac.authorization.kubeflow.org/aggregate-to-{{ $name }}-admin: "true"
    {{- end }}
{{- if eq $level "admin" }}
aggregationRule:
  clusterRoleSelectors:
    - matchLabels:
        rbac.authorization.kubeflow.org/aggregate-to-{{ $name }}-admin: "true"
{{- else }}
rules:
  {{- range $family.plurals }}
  - {apiGroups: [{{ $family.group }}], resources: [{{ . }}], verbs: [get, list, watch]}
  {{- if hasSuffix "jobs" . }}
  - {apiGroups: [{{ $family.group }}], resources: [{{ . }}/status], verbs: [get]}
  {{- end }}
  {{- if eq $level "edit" }}
  - {apiGroups: [{{ $family.group }}], resources: [{{ . }}], verbs: [create, update, patch, delete, deletecollection]}
  {{- if eq . "pytorchjobs" }}
  - {apiGroups: [{{ $family.group }}], resources: [{{ . }}/scale], verbs: [get, update, patch]}
  {{- end }}
  {{- end }}
  {{- end }}
{{- end }}
{{- end }}
{{- end }}

{{- /* A RoleBinding cannot grant this, and the SDK reads a cluster runtime before it submits any job. */}}
{{- if .Values.kinds.trainjob }}
{{- $everyone := dict "apiGroup" "rbac.authorization.k8s.io" "kind" "Group" "name" "system:authenticated" }}
{{- $rules := "- {apiGroups: [trainer.kubeflow.org], resources: [clustertrainingruntimes], verbs: [get, list, watch]}" }}
{{- include "shunter.grant" (dict "root" . "name" "kubeflow-trainer-view-cluster-runtimes" "rules" $rules "subject" $everyone) }}
{{- end }}
{{- end }}
