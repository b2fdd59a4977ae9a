{{- define "tkm.labels" -}}
app.kubernetes.io/name: tkm
app.kubernetes.io/part-of: tkm
app.kubernetes.io/managed-by: {{ .Release.Service }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "tkm.image" -}}
{{- with .Values.image }}
{{- /* Helm reads a number in a values file as a float. */}}
{{- $tag := ternary (int64 .tag) .tag (kindIs "float64" .tag) | default $.Chart.AppVersion }}
{{- .repository }}{{ if .digest }}@{{ .digest }}{{ else }}:{{ $tag }}{{ end }}
{{- end }}
{{- end }}

{{- /* Takes (list PARENT KEY MAP), and merges the map into the one at that key. */}}
{{- define "tkm.merge" }}
{{- $parent := index . 0 }}{{ $key := index . 1 }}
{{- with index . 2 }}{{ $_ := set $parent $key (mergeOverwrite (get $parent $key | default dict) (deepCopy .)) }}{{ end }}
{{- end }}

{{- /* Takes (list PARENT KEY LIST), and appends the list to the one at that key. */}}
{{- define "tkm.append" }}
{{- $parent := index . 0 }}{{ $key := index . 1 }}
{{- with index . 2 }}{{ $_ := set $parent $key (concat (get $parent $key | default list) .) }}{{ end }}
{{- end }}
