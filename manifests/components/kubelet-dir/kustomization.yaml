# For a kubelet whose root is not /var/lib/kubelet. Generate a ConfigMap tkm-kubelet with the key dir.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
replacements:
  - source: {kind: ConfigMap, name: tkm-kubelet, fieldPath: data.dir}
    targets:
      - select: {kind: DaemonSet, name: tkm-agent}
        fieldPaths:
          - spec.template.spec.containers.[name=agent].env.[name=TKM_KUBELET_DIR].value
      - select: {kind: DaemonSet, name: tkm-agent}
        options: {delimiter: /pods, index: 0}
        fieldPaths:
          - spec.template.spec.containers.[name=agent].volumeMounts.[name=pods].mountPath
          - spec.template.spec.volumes.[name=pods].hostPath.path
      - select: {kind: DaemonSet, name: tkm-agent}
        options: {delimiter: /plugins, index: 0}
        fieldPaths:
          - spec.template.spec.containers.[name=agent].volumeMounts.[name=plugin].mountPath
          - spec.template.spec.containers.[name=agent].volumeMounts.[name=registration].mountPath
          - spec.template.spec.volumes.[name=plugin].hostPath.path
          - spec.template.spec.volumes.[name=registration].hostPath.path
