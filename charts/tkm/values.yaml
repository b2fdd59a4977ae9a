image:
  # No image is published, so name the one that you built.
  repository: tkm
  # By default, the chart's appVersion. A digest overrides the tag.
  tag: ""
  digest: ""
# Secrets in the release's namespace for pulling that image, as in [{name: registry}].
imagePullSecrets: []

# The configuration of the operator, the agents and the hub. docs/reference.md lists every key.
config:
  logging:
    level: info
    format: json

# More certificate authorities to trust for registries and proxies, in PEM: --set-file caBundle=ca.crt
caBundle: ""
# The proxy through which registries are reached.
proxy:
  httpsProxy: ""
  noProxy: ""
# openshift, tanzu or gke adds what that platform requires.
platform: ""

# In the next three sections, a map is merged into what TKM sets, and a list is appended to it.
operator:
  replicas: 2
  resources: {}
  nodeSelector: {}
  tolerations: []
  affinity: {}
  priorityClassName: ""
  podLabels: {}
  podAnnotations: {}
  serviceAccountAnnotations: {}
  env: []
  volumes: []
  volumeMounts: []

agent:
  # With false, nothing privileged is installed, and labelled pods get their cache from an init container.
  enabled: true
  kubeletDir: /var/lib/kubelet
  # Set it to nvidia only if the agent cannot find the driver on the node.
  runtimeClassName: ""
  # Takes each node's GPUs from kind-gpu-sim's labels, or from the node annotation tkm.io/simulated-gpus.
  simulateGpus: false
  resources: {}
  nodeSelector: {}
  tolerations: []
  affinity: {}
  priorityClassName: ""
  podLabels: {}
  podAnnotations: {}
  serviceAccountAnnotations: {}
  env: []
  volumes: []
  volumeMounts: []

hub:
  # Declares the hub's claim, which the operator would otherwise create in the default storage class. Uninstalling
  # leaves the claim in place.
  persistence:
    enabled: false
    size: 50Gi
    storageClassName: ""
  resources: {}
  nodeSelector: {}
  tolerations: []
  affinity: {}
  priorityClassName: ""
  podLabels: {}
  podAnnotations: {}
  serviceAccountAnnotations: {}
  env: []
  volumes: []
  volumeMounts: []

# A ServiceMonitor, alerts and a dashboard. They need the Prometheus Operator.
monitoring:
  enabled: false
  # The labels by which your Prometheus selects ServiceMonitors and PrometheusRules.
  labels: {}
# Allows access to metrics only from namespaces labelled metrics=enabled, and to the hub only from TKM's pods.
networkPolicy:
  enabled: false
# Gets the webhook's certificate from cert-manager. Otherwise the operator creates one.
certManager:
  enabled: false
# The CRDs are upgraded with the release. Uninstalling leaves them in place, and with them your caches.
crds:
  enabled: true
# Renders the release's Namespace with the labels that the agent needs. It is meant for Argo CD and `helm template`,
# because Helm itself needs the namespace before it can store a release there.
namespace:
  manage: false
