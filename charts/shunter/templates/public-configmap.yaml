{{- if and .Values.kinds.trainjob .Values.publicConfigMap.create }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: kubeflow-trainer-public
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "shunter.labels" . | nindent 4 }}
data:
  # The release of Kubeflow Trainer whose API is served.
  kubeflow_trainer_version: v2.3.0
  shunter_version: {{ .Chart.AppVersion | quote }}
{{- if .Values.rbac.create }}
{{- $everyone := dict "apiGroup" "rbac.authorization.k8s.io" "kind" "Group" "name" "system:authenticated" }}
{{- $rules := `- {apiGroups: [""], resources: [configmaps], resourceNames: [kubeflow-trainer-public], verbs: [get]}` }}
{{- include "shunter.grant" (dict "root" . "name" "kubeflow-trainer-public" "namespace" .Release.Namespace "rules" $rules "subject" $everyone) }}
{{- end }}
{{- end }}
