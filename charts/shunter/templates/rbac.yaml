{{- if .Values.serviceAccount.create }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "shunter.serviceAccount" . | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "shunter.labels" . | nindent 4 }}
  {{- with .Values.serviceAccount.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}

{{- if .Values.rbac.create }}
{{- $name := include "shunter.globalName" . }}
{{- $jobRules := include "shunter.jobRules" . }}
{{- $clusterRules := include "shunter.clusterRules" . }}

{{- $ownName := printf "%s-self" (include "shunter.fullname" .) }}
{{- include "shunter.grant" (dict "root" . "name" $ownName "namespace" .Release.Namespace "rules" (include "shunter.ownRules" .)) }}

{{- /* Only agents can time a node out, and they need the status server. */}}
{{- if and .Values.rbac.readNodeLeases .Values.statusServer.enabled }}
{{- $rules := "- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get]}" }}
{{- include "shunter.grant" (dict "root" . "name" (printf "%s-node-leases" $name) "namespace" "kube-node-lease" "rules" $rules) }}
{{- end }}

{{- range .Values.watchNamespaces }}
{{- include "shunter.grant" (dict "root" $ "name" $name "namespace" . "rules" $jobRules) }}
{{- else }}
{{- $clusterRules = print $jobRules $clusterRules }}
{{- end }}

{{- if and .Values.rbac.clusterScoped $clusterRules }}
{{- include "shunter.grant" (dict "root" . "name" $name "rules" $clusterRules) }}
{{- end }}
{{- end }}
