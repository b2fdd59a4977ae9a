# Runs the agent under NVIDIA's runtime, where that is not the default, so that it can ask NVML.
# Every node that the agent runs on must have that runtime.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - patch: |
      apiVersion: apps/v1
      kind: DaemonSet
      metadata: {name: tkm-agent, namespace: tkm-system}
      spec:
        template:
          spec:
            runtimeClassName: nvidia
