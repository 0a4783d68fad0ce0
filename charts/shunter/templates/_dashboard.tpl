{{/* Lays out files/panels.yaml as a Grafana dashboard, three panels to a row. */}}
{{- define "shunter.dashboard" -}}
{{- $source := dict "type" "prometheus" "uid" "${datasource}" }}
{{- $panels := list }}
{{- range $index, $panel := .Files.Get "files/panels.yaml" | fromYamlArray }}
{{- $query := replace "SELECTOR" (include "shunter.metricsSelector" $) $panel.query }}
{{- $panels = append $panels (dict
  "id" (add1 $index)
  "type" "timeseries"
  "title" $panel.title
  "datasource" $source
  "gridPos" (dict "x" (mul 8 (mod $index 3)) "y" (mul 8 (div $index 3)) "w" 8 "h" 8)
  "fieldConfig" (dict "defaults" (dict "unit" $panel.unit "min" 0) "overrides" list)
  "targets" (list (dict "refId" "A" "datasource" $source "expr" $query "legendFormat" $panel.legend))
) }}
{{- end }}
{{- dict
  "uid" (printf "shunter-%s" (include "shunter.globalName" . | sha256sum | trunc 12))
  "title" (printf "Shunter (%s/%s)" .Release.Namespace .Release.Name)
  "tags" (list "shunter")
  "schemaVersion" 39
  "refresh" "30s"
  "time" (dict "from" "now-6h" "to" "now")
  "templating" (dict "list" (list (dict "name" "datasource" "type" "datasource" "query" "prometheus")))
  "panels" $panels
| toPrettyJson }}
{{- end }}
