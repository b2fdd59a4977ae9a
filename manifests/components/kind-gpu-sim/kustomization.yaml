# For clusters with no GPUs, such as those of kind-gpu-sim. A node labelled nvidia.com/gpu.present=true passes for
# cuda:90, and one labelled rocm.amd.com/gpu.present=true for hip:gfx942. The annotation tkm.io/simulated-gpus
# names others.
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
            containers:
              - name: agent
                env:
                  - {name: TKM_SIMULATE_GPU, value: from-node}
  - patch: |
      apiVersion: apps/v1
      kind: Deployment
      metadata: {name: tkm-operator-controller-manager, namespace: tkm-system}
      spec:
        template:
          spec:
            tolerations: # every worker has this taint
              - {key: gpu, operator: Equal, value: "true", effect: NoSchedule}
