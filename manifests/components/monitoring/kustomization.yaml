# For the Prometheus Operator, and Grafana's dashboard sidecar. Bind Prometheus to tkm-operator-metrics-reader.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - monitors.yaml
  - rules.yaml
configMapGenerator:
  - name: tkm-dashboard
    namespace: tkm-system
    files: [dashboard.json]
    options:
      disableNameSuffixHash: true
      labels: {grafana_dashboard: "1"}
