{{- $maps := dict "tkm-config" (dict "config.yaml" (toYaml .Values.config)) }}
{{- with .Values.caBundle }}
{{- $_ := set $maps "tkm-ca" (dict "ca.crt" .) }}
{{- end }}
{{- with .Values.proxy.httpsProxy }}
{{- $_ := set $maps "tkm-proxy" (dict "HTTPS_PROXY" . "NO_PROXY" $.Values.proxy.noProxy) }}
{{- end }}
{{- range $name, $data := $maps }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- include "tkm.labels" $ | nindent 4 }}
data: {{- toYaml $data | nindent 2 }}
{{- end }}
