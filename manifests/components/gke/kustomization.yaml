# GKE Standard keeps NVIDIA's driver in a directory of its own, and admits critical pods only under a quota.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - resource-quota.yaml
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
                  - {name: LD_LIBRARY_PATH, value: /usr/local/nvidia/lib64}
                volumeMounts:
                  - {name: nvidia, mountPath: /usr/local/nvidia, readOnly: true, mountPropagation: HostToContainer}
                  - {name: devices, mountPath: /dev} # the driver makes its devices after the agent has started
            volumes:
              - name: nvidia
                hostPath: {path: /home/kubernetes/bin/nvidia, type: DirectoryOrCreate}
              - name: devices
                hostPath: {path: /dev, type: Directory}
