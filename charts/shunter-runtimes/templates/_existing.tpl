{{/* Gives "true" if the runtime of this `name` is someone else's, and is to be left to them. */}}
{{- define "runtimes.isKept" -}}
{{- $keep := .root.Values.keepExisting | default false }}
{{- if not (kindIs "bool" $keep) }}
{{- fail "keepExisting must be true or false, without quotes" }}
{{- end }}
{{- if $keep }}
{{- with lookup "trainer.kubeflow.org/v1alpha1" "ClusterTrainingRuntime" "" .name }}
{{- /* This release's own runtimes must stay in it, or an upgrade would delete them. */}}
{{- $marks := .metadata.annotations | default dict }}
{{- $owner := list (get $marks "meta.helm.sh/release-namespace") (get $marks "meta.helm.sh/release-name") }}
{{- if not (deepEqual $owner (list $.root.Release.Namespace $.root.Release.Name)) }}true{{ end }}
{{- end }}
{{- end }}
{{- end }}
