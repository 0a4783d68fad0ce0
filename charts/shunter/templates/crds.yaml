{{/* Templates rather than a crds/ folder, because Helm never upgrades that folder. */}}
{{- if .Values.crds.install }}
{{- range $path, $_ := .Files.Glob "files/crds/*.json" }}
{{- $crd := $.Files.Get $path | mustFromJson }}
{{- $kind := ternary "trainjob" (lower $crd.spec.names.kind) (eq $crd.spec.group "trainer.kubeflow.org") }}
{{- if and (get $.Values.kinds $kind) (not (has $crd.spec.names.plural $.Values.crds.skip)) }}
{{- if and (eq $kind "mpijob") (not (include "shunter.mpijobV2beta1" $)) }}
{{- $_ := set $crd.spec "versions" (list (first $crd.spec.versions)) }}
{{- end }}
{{- /* Deleting a CRD deletes every job of its kind. */}}
{{- $keep := dict
  "helm.sh/resource-policy" "keep"
  "argocd.argoproj.io/sync-options" "Prune=false,Delete=false"
  "kustomize.toolkit.fluxcd.io/prune" "disabled"
}}
{{- $_ := merge $crd.metadata (dict "annotations" $keep "labels" (include "shunter.labels" $ | fromYaml)) }}
---
# A comment first, so that the JSON below is read as one of several YAML documents.
{{ toRawJson $crd }}
{{- end }}
{{- end }}
{{- end }}
