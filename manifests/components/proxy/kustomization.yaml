# Reaches registries through a proxy. Generate a ConfigMap tkm-proxy with HTTPS_PROXY and NO_PROXY.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - patch: |
      apiVersion: apps/v1
      kind: Deployment
      metadata: {name: tkm-operator-controller-manager, namespace: tkm-system}
      spec:
        template:
          spec:
            containers:
              - name: manager
                envFrom:
                  - configMapRef: {name: tkm-proxy}
                env:
                  - {name: NO_PROXY, value: "$(KUBERNETES_SERVICE_HOST),$(NO_PROXY)"}
  - patch: |
      apiVersion: apps/v1
      kind: DaemonSet
      metadata: {name: tkm-agent, namespace: tkm-system}
      spec:
        template:
          spec:
            containers:
              - name: agent
                envFrom:
                  - configMapRef: {name: tkm-proxy}
                env:
                  - {name: NO_PROXY, value: "$(KUBERNETES_SERVICE_HOST),$(NO_PROXY)"}
  - patch: |
      apiVersion: apps/v1
      kind: Deployment
      metadata: {name: tkm-hub, namespace: tkm-system}
      spec:
        template:
          spec:
            containers:
              - name: hub
                envFrom:
                  - configMapRef: {name: tkm-proxy}
                env:
                  - {name: NO_PROXY, value: "$(KUBERNETES_SERVICE_HOST),$(NO_PROXY)"}
