{{/* Combinations that the values schema cannot refuse in plain words. */}}
{{- if not (has true (values .Values.kinds)) }}
{{- fail "every kind is off: set at least one of kinds.* to true" }}
{{- end }}
{{- if and .Values.rbac.create (not .Values.rbac.clusterScoped) }}
{{- if not .Values.watchNamespaces }}
{{- fail "rbac.clusterScoped=false needs watchNamespaces: watching all namespaces takes a ClusterRole" }}
{{- end }}
{{- if .Values.statusServer.enabled }}
{{- fail "rbac.clusterScoped=false needs statusServer.enabled=false: reviewing tokens takes a ClusterRole" }}
{{- end }}
{{- if .Values.operator.forceDeleteAfter }}
{{- fail "rbac.clusterScoped=false rules out operator.forceDeleteAfter: reading nodes takes a ClusterRole" }}
{{- end }}
{{- end }}
{{- if and (not .Values.serviceAccount.create) (not .Values.serviceAccount.name) }}
{{- fail "serviceAccount.create=false needs serviceAccount.name" }}
{{- end }}
{{- if and .Values.statusServer.externalSecret (not .Values.statusServer.secretName) }}
{{- fail "statusServer.externalSecret needs statusServer.secretName" }}
{{- end }}
{{- /*
Kueue starts its TrainJob integration when the TrainJob CRD appears, and that integration watches JobSets.
The test is whether the cluster has the CRD already, and not .Release.IsInstall: Argo CD renders every sync as an
install, and an upgrade can be what first brings the CRD. Argo CD gives a chart the served APIs, but no `lookup`.
*/}}
{{- $crds := .Values.crds }}
{{- if and .Values.kinds.trainjob $crds.install (not (has "trainjobs" $crds.skip)) (not $crds.allowKueueWithoutJobSet) }}
{{- $served := printf " %s " (join " " .Capabilities.APIVersions) }}
{{- $trainerKinds := regexFindAll ` trainer\.kubeflow\.org/\w+/\w+` $served -1 }}
{{- /* A renderer may name only groups and versions. The group must then stand for the kind. */}}
{{- $hasTrainJob := regexMatch (ternary ` trainer\.kubeflow\.org/` ` trainer\.kubeflow\.org/\w+/TrainJob ` (empty $trainerKinds)) $served }}
{{- if and (contains " kueue.x-k8s.io/" $served) (not (contains " jobset.x-k8s.io/" $served)) (not $hasTrainJob) }}
{{- fail (join "\n" (list
  "this cluster has Kueue and no JobSet CRD. Once the TrainJob CRD is installed, Kueue in its default configuration exits every two minutes, and the cluster refuses new pods while it is down. Do one of these:"
  "  - Install JobSet's real CRD, jobsets.jobset.x-k8s.io. Its controller is not needed."
  "  - Remove trainer.kubeflow.org/trainjob from integrations.frameworks in Kueue's configuration, restart Kueue, and set crds.allowKueueWithoutJobSet=true."
  "  - Set kinds.trainjob=false, to install without TrainJobs."
  "crds.allowKueueWithoutJobSet=true overrides this check. `shunter doctor` reads Kueue's configuration, and tells whether that is safe."
)) }}
{{- end }}
{{- end }}
