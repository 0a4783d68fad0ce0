{{- /*
An upgrade deletes whatever the last revision listed and this one does not, whoever owns it, unless the live object has
this annotation. A kept runtime is in that list if, for example, an attempt to take it over has failed.
*/}}
{{- $unprotected := list }}
{{- range $name, $runtime := .Values.runtimes }}
{{- if and (dig "enabled" true $runtime) (include "runtimes.isKept" (dict "name" $name "root" $)) }}
{{- $live := lookup "trainer.kubeflow.org/v1alpha1" "ClusterTrainingRuntime" "" $name }}
{{- if ne (dig "metadata" "annotations" "helm.sh/resource-policy" "" $live) "keep" }}
{{- $unprotected = append $unprotected $name }}
{{- end }}
{{- end }}
{{- end }}
{{- with $unprotected }}
{{- fail (printf "keepExisting=true needs a mark on each kept runtime, so that Helm never deletes it. Run this first:\nkubectl annotate --overwrite clustertrainingruntimes %s helm.sh/resource-policy=keep" (join " " .)) }}
{{- end }}
