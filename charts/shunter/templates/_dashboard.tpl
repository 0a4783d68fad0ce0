{{/* Lays out a file of panels as a Grafana dashboard, three panels to a row. */}}
{{- define "shunter.dashboard" -}}
{{- $root := .root }}
{{- $source := dict "type" "prometheus" "uid" "${datasource}" }}
{{- $panels := list }}
{{- range $index, $panel := $root.Files.Get (print "files/" .file) | fromYamlArray }}
{{- $query := replace "SELECTOR" (include "shunter.metricsSelector" $root) $panel.query }}
{{- $target := dict "refId" "A" "datasource" $source "expr" $query "legendFormat" $panel.legend }}
{{- $defaults := dict "unit" $panel.unit "min" 0 }}
{{- $laidOut := dict
  "id" (add1 $index)
  "type" "timeseries"
  "title" $panel.title
  "datasource" $source
  "gridPos" (dict "x" (mul 8 (mod $index 3)) "y" (mul 8 (div $index 3)) "w" 8 "h" 8)
  "fieldConfig" (dict "defaults" $defaults "overrides" list)
  "targets" (list $target)
}}
{{- if $panel.stacked }}
{{- $_ := set $defaults "custom" (dict "stacking" (dict "mode" "normal") "fillOpacity" 60) }}
{{- end }}
{{- if $panel.bars }}
{{- $_ := set $target "instant" true }}
{{- $_ := set $defaults "color" (dict "mode" "fixed" "fixedColor" "blue") }}
{{- $_ := set $defaults "displayName" (printf "${__field.labels.%s}" (trimAll "{}" $panel.legend)) }}
{{- $_ := set $laidOut "type" "bargauge" }}
{{- $_ := set $laidOut "options" (dict "orientation" "horizontal" "displayMode" "basic") }}
{{- end }}
{{- $panels = append $panels $laidOut }}
{{- end }}
{{- dict
  "uid" (printf "%s-%s" .uid (include "shunter.globalName" $root | sha256sum | trunc 12))
  "title" (printf "%s (%s/%s)" .title $root.Release.Namespace $root.Release.Name)
  "tags" (list "shunter")
  "schemaVersion" 39
  "refresh" "30s"
  "time" (dict "from" .from "to" "now")
  "templating" (dict "list" (list (dict "name" "datasource" "type" "datasource" "query" "prometheus")))
  "panels" $panels
| toPrettyJson }}
{{- end }}
