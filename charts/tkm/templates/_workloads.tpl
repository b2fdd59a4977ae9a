{{- /* Takes (list ROOT WORKLOAD COMPONENT), and edits the Deployment or DaemonSet in place. */}}
{{- define "tkm.editWorkload" }}
{{- $root := index . 0 }}{{ $workload := index . 1 }}{{ $component := index . 2 }}
{{- $values := $root.Values }}{{ $own := get $values $component }}
{{- $template := $workload.spec.template }}{{ $pod := $template.spec }}{{ $container := first $pod.containers }}

{{- $_ := set $container "image" (include "tkm.image" $root) }}
{{- include "tkm.append" (list $pod "imagePullSecrets" $values.imagePullSecrets) }}
{{- /* The checksum restarts the pods when a file that they read at startup changes. */}}
{{- $checksum := list $values.config $values.caBundle $values.proxy | toJson | sha256sum }}
{{- include "tkm.merge" (list $template.metadata "annotations" (dict "checksum/config" $checksum)) }}

{{- if eq $component "operator" }}
  {{- $_ := set $workload.spec "replicas" $own.replicas }}
{{- else if eq $component "agent" }}
  {{- include "tkm.moveKubeletDir" (list $pod (clean $own.kubeletDir)) }}
  {{- with $own.runtimeClassName }}{{ $_ := set $pod "runtimeClassName" . }}{{ end }}
{{- else if $own.persistence.enabled }}
  {{- range $volume := $pod.volumes }}{{ if eq $volume.name "data" }}
    {{- $_ := set (unset $volume "emptyDir") "persistentVolumeClaim" (dict "claimName" "tkm-hub") }}
  {{- end }}{{ end }}
  {{- include "tkm.append" (list $container "env" (list (dict "name" "TKM_DURABLE" "value" "true"))) }}
  {{- /* OpenShift assigns a group itself. */}}
  {{- if ne $values.platform "openshift" }}{{ $_ := set $pod.securityContext "fsGroup" 65532 }}{{ end }}
{{- end }}

{{- range $additions := list (include "tkm.additions" (list $values $component) | fromYaml) $own }}
  {{- include "tkm.merge" (list $template.metadata "labels" $additions.podLabels) }}
  {{- include "tkm.merge" (list $template.metadata "annotations" $additions.podAnnotations) }}
  {{- range $key := list "nodeSelector" "affinity" }}{{ include "tkm.merge" (list $pod $key (get $additions $key)) }}{{ end }}
  {{- range $key := list "tolerations" "volumes" }}{{ include "tkm.append" (list $pod $key (get $additions $key)) }}{{ end }}
  {{- range $key := list "env" "envFrom" "volumeMounts" }}{{ include "tkm.append" (list $container $key (get $additions $key)) }}{{ end }}
  {{- include "tkm.merge" (list $container "resources" $additions.resources) }}
  {{- with $additions.priorityClassName }}{{ $_ := set $pod "priorityClassName" . }}{{ end }}
{{- end }}
{{- end }}

{{- /* Takes (list POD DIRECTORY). The kubelet's paths must be the same in the container as on the node. */}}
{{- define "tkm.moveKubeletDir" }}
{{- $pod := index . 0 }}{{ $directory := index . 1 }}{{ $container := first $pod.containers }}
{{- range $holder := concat $container.env $container.volumeMounts $pod.volumes }}
  {{- $holder = $holder.hostPath | default $holder }}
  {{- range $key, $path := pick $holder "value" "mountPath" "path" }}
    {{- $_ := set $holder $key (replace "/var/lib/kubelet" $directory $path) }}
  {{- end }}
{{- end }}
{{- end }}

{{- /* Takes (list VALUES COMPONENT), and prints what the options add to the component's pods. */}}
{{- define "tkm.additions" }}
{{- $values := index . 0 }}{{ $component := index . 1 }}
{{- $isOperator := eq $component "operator" }}{{ $isAgent := eq $component "agent" }}
{{- $hasCa := $values.caBundle }}
{{- $hasProxy := $values.proxy.httpsProxy }}
{{- $hasCertificate := and $values.certManager.enabled $isOperator }}
{{- $isOnOpenShift := eq $values.platform "openshift" }}
env:
  {{- if $hasCa }}
  - {name: TKM_REGISTRY_CA_FILE, value: /etc/tkm/ca/ca.crt}
  {{- end }}
  {{- if $hasProxy }}
  - {name: NO_PROXY, value: "$(KUBERNETES_SERVICE_HOST),$(NO_PROXY)"}
  {{- end }}
  {{- if $hasCertificate }}
  - {name: TKM_WEBHOOK_CERT_PATH, value: /etc/tkm/webhook}
  {{- end }}
  {{- if and $isOperator (not $values.agent.enabled) }}
  - {name: TKM_DELIVERY, value: init}
  {{- end }}
  {{- if and $isAgent $values.agent.simulateGpus }}
  - {name: TKM_SIMULATE_GPU, value: from-node}
  {{- end }}
  {{- if and $isAgent $isOnOpenShift }}
  - {name: TKM_SELINUX_CONTEXT, value: "system_u:object_r:container_file_t:s0"}
  {{- end }}
envFrom:
  {{- if $hasProxy }}
  - configMapRef: {name: tkm-proxy}
  {{- end }}
volumeMounts:
  {{- if $hasCa }}
  - {name: ca, mountPath: /etc/tkm/ca, readOnly: true}
  {{- end }}
  {{- if $hasCertificate }}
  - {name: webhook, mountPath: /etc/tkm/webhook, readOnly: true}
  {{- end }}
volumes:
  {{- if $hasCa }}
  - {name: ca, configMap: {name: tkm-ca}}
  {{- end }}
  {{- if $hasCertificate }}
  - {name: webhook, secret: {secretName: tkm-operator-serving-cert}}
  {{- end }}
tolerations:
  {{- if and $values.agent.simulateGpus (not $isAgent) }}
  - {key: gpu, operator: Equal, value: "true", effect: NoSchedule}
  {{- end }}
podAnnotations:
  {{- if and $isOnOpenShift (or $isOperator $isAgent) }}
  openshift.io/required-scc: {{ ternary "privileged" "restricted-v2" $isAgent }}
  {{- end }}
{{- end }}
