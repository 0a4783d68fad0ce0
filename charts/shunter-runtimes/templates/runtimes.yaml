{{- $shapes := dict "torch" "single" "jax" "single" "xgboost" "single" "mpi" "mpi" "torchtune" "torchtune" }}
{{- range $name, $runtime := .Values.runtimes }}
{{- if and (dig "enabled" true $runtime) (not (include "runtimes.isKept" (dict "name" $name "root" $))) }}
{{- $shape := get $shapes (toString $runtime.policy) }}
{{- if not $shape }}
{{- fail (printf "runtimes.%s.policy: use one of %s" $name (keys $shapes | sortAlpha | join ", ")) }}
{{- end }}
{{- $_ := required (printf "runtimes.%s.image is required" $name) $runtime.image }}
{{- $inputs := dict "runtime" $runtime "Values" $.Values "sharedMemory" (dig "sharedMemory" $.Values.sharedMemory $runtime) }}
---
apiVersion: trainer.kubeflow.org/v1alpha1
kind: ClusterTrainingRuntime
metadata:
  name: {{ quote $name }}
  labels:
    trainer.kubeflow.org/framework: {{ $runtime.framework | default $runtime.policy | quote }}
    app.kubernetes.io/name: {{ $.Chart.Name }}
    app.kubernetes.io/instance: {{ quote $.Release.Name }}
  {{- with include "runtimes.annotations" $inputs | fromJson }}
  annotations: {{ toJson . }}
  {{- end }}
spec:
  {{- include (printf "runtimes.%s" $shape) $inputs | nindent 2 }}
{{- end }}
{{- end }}
