{{/*
A runtime's shunter.dev/ annotations, as JSON. The restart budget is one of them, since a runtime's own failurePolicy
cannot be changed once it exists.
*/}}
{{- define "runtimes.annotations" -}}
{{- $annotations := dict }}
{{- range $layer := list .Values .runtime }}
{{- range $settings := list $layer.jobDefaults (dict "max-restarts" $layer.maxRestarts) }}
{{- range $name, $value := $settings }}
{{- if not (kindIs "invalid" $value) }}
{{- /* Helm reads numbers as floats, and would print a large one with an exponent. */}}
{{- $text := ternary (toJson $value) (toString $value) (kindIs "float64" $value) }}
{{- if and (eq $name "max-restarts") (not (regexMatch "^(none|[0-9]{1,9})$" $text)) }}
{{- fail (printf "maxRestarts: %s is not a count; use a whole number, 0 or more" $text) }}
{{- end }}
{{- $_ := set $annotations (print "shunter.dev/" $name) $text }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
{{- toJson $annotations }}
{{- end }}

{{/* Gives the first container of `pod` a /dev/shm of `size`, if there is one. It changes `pod`, and prints nothing. */}}
{{- define "runtimes.addSharedMemory" -}}
{{- with .size }}
{{- if not (regexMatch "^[0-9]+([.][0-9]+)?[KMGT]i$" (toString .)) }}
{{- fail (printf "sharedMemory: %v is not a size; write it like 512Mi or 8Gi" .) }}
{{- end }}
{{- $container := first $.pod.containers }}
{{- $mounts := append ($container.volumeMounts | default list) (dict "name" "dshm" "mountPath" "/dev/shm") }}
{{- $_ := set $container "volumeMounts" $mounts }}
{{- $_ := set $.pod "volumes" (list (dict "name" "dshm" "emptyDir" (dict "medium" "Memory" "sizeLimit" .))) }}
{{- end }}
{{- end }}
