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
